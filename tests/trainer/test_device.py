import pytest
import torch
from torch.overrides import TorchFunctionMode

from tidaltrack.protocol.errors import InputError
from tidaltrack.trainer.device import chosen_device, device_words

NO_KERNELS = "CUDA error: no kernel image is available for execution on the device"
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040)"
NO_CUDNN = "GET was unable to find an engine to execute this computation"


class Card(TorchFunctionMode):
    """Computes on the CPU what is meant for a GPU, but for the calls that fail there."""

    def __init__(self, **failing):
        super().__init__()
        self._failing = failing

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func.__name__ in self._failing:
            raise RuntimeError(self._failing[func.__name__])
        return func(*args, **{key: value for key, value in (kwargs or {}).items() if key != "device"})


@pytest.fixture(autouse=True)
def _torch_calls_it_available(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Quadro M6000")
    monkeypatch.setattr(torch.cuda, "_lazy_init", lambda: None)


def test_a_card_that_works_is_taken_and_named_unless_the_cpu_is_asked_for():
    with Card():
        assert [chosen_device(asked).type for asked in ("auto", "cuda", "cpu")] == ["cuda", "cuda", "cpu"]
        assert device_words("auto") == "It runs on the GPU, Quadro M6000."
        assert device_words("cpu") == "It runs on the CPU."


@pytest.mark.parametrize(
    ("call", "cause", "advice"),
    [
        ("ones", NO_KERNELS, "\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1"),
        ("item", NO_KERNELS, ""),  # a kernel's error may only show when its result is fetched
        ("ones", OLD_DRIVER, ". Please update your GPU driver"),
        ("conv2d", NO_CUDNN, ""),
    ],
)
def test_for_a_card_that_cannot_compute_auto_says_why_it_takes_the_cpu_and_cuda_refuses(call, cause, advice):
    with Card(**{call: cause + advice}):
        assert chosen_device("auto").type == "cpu"
        assert f"on the CPU, because torch cannot use a GPU here: {cause}. To use" in device_words("auto")
        with pytest.raises(InputError, match="leave the option out") as refusal:
            chosen_device("cuda")
    assert cause in str(refusal.value)
