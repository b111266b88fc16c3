"""Choose where training runs, and get work there."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tidaltrack.protocol.errors import InputError
from tidaltrack.trainer.segmenter.settings import Device

_THREAD = threading.local()
_CURE = "To use an NVIDIA card, install the build of torch that suits it and its driver (see pytorch.org)"


def chosen_device(asked: Device) -> torch.device:
    return _choose(asked)[0]


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"


def to_device(device: torch.device, *arrays: NDArray[Any]) -> list[Tensor]:
    """As float32, in one copy that does not make the host wait for a GPU."""
    sizes = [array.size for array in arrays]
    joined = torch.empty(sum(sizes), pin_memory=device.type == "cuda")
    np.concatenate(arrays, axis=None, out=joined.numpy(), casting="unsafe")
    parts = joined.to(device, non_blocking=True).split(sizes)
    return [part.view(array.shape) for part, array in zip(parts, arrays, strict=True)]


@contextmanager
def own_stream(device: torch.device) -> Iterator[None]:
    """On a GPU, this thread's work runs beside that of other threads, and has ended when the block does."""
    if device.type != "cuda":
        yield
        return
    if not hasattr(_THREAD, "stream"):  # each stream keeps its own free memory, so a thread keeps to one
        _THREAD.stream = torch.cuda.Stream(device)
    _THREAD.stream.wait_stream(torch.cuda.default_stream(device))
    with torch.cuda.stream(_THREAD.stream):
        yield
    _THREAD.stream.synchronize()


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
