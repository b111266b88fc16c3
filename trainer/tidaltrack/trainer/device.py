"""Choose where training runs. No other module of the trainer asks for a GPU."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from tidaltrack.protocol.errors import InputError
from tidaltrack.trainer.segmenter.settings import Device

_CURE = "To use an NVIDIA card, install the build of torch that suits it and its driver (see pytorch.org)"


def chosen_device(asked: Device) -> torch.device:
    return _choose(asked)[0]


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"


def device_words(asked: Device) -> str:
    """What training will run on, and why if `auto` takes the CPU."""
    device, fault = _choose(asked)
    if fault:
        return f"It runs on the CPU, because torch cannot use a GPU here: {fault}. {_CURE}."
    return f"It runs on the GPU, {device_name(device)}." if device.type == "cuda" else "It runs on the CPU."


@contextmanager
def refusing_a_full_gpu() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise InputError(
            "The GPU has too little free memory. Stop what else `nvidia-smi` shows on it, or give --device cpu."
        ) from error


def _choose(asked: Device) -> tuple[torch.device, str]:
    if asked == "cpu":
        return torch.device("cpu"), ""
    try:
        _try_out(torch.device("cuda"))
    # A build of torch without CUDA raises AssertionError.
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        fault = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".") or type(error).__name__
        if asked == "cuda":
            raise InputError(
                f"--device cuda was asked for, but torch cannot use a GPU here: {fault}. {_CURE}. "
                "Or leave the option out, to train on the CPU."
            ) from error
        return torch.device("cpu"), fault
    return torch.device("cuda"), ""


def _try_out(device: torch.device) -> None:
    """torch calls a card available even if it, or cuDNN, has no kernels for it. Only running some tells."""
    ones = torch.ones(1, 1, 3, 3, device=device)
    torch.nn.functional.conv2d(ones, ones).item()
