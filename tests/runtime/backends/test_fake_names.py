"""The fake may offer nothing that the real bindings lack, or the tests that use it would prove nothing."""

import inspect
import re
from enum import Enum

import pytest
import tensorrt_lean
import tensorrt_rtx

from tests import fake_gpu


def names(fake):
    found = fake.__members__ if issubclass(fake, Enum) else vars(fake)
    return [name for name in found if not name.startswith("_")]


def documented_arguments(method):
    """For each overload: the names of its arguments, and how many have no default."""
    for signature in re.findall(r"\((self: .*)\) -> ", method.__doc__):
        arguments = re.split(r", (?=\w+: )", signature)
        yield [each.partition(":")[0] for each in arguments], sum(" = " not in each for each in arguments)


# The lean runtime is TensorRT itself, but has no builder. TensorRT for RTX has the same builder calls.
@pytest.mark.parametrize(
    ("bindings", "fake"),
    [(tensorrt_lean, fake) for fake in fake_gpu.RUNNING] + [(tensorrt_rtx, fake) for fake in fake_gpu.BUILDING],
    ids=lambda each: each.__name__,
)
def test_tensorrt_has_every_name_and_argument_of_the_fake(bindings, fake):
    real = getattr(bindings, fake.__name__)
    for name in names(fake):
        assert hasattr(real, name)
        if inspect.isfunction(method := getattr(fake, name)):
            ours = list(inspect.signature(method).parameters)
            overloads = documented_arguments(getattr(real, name))
            assert any(theirs[: len(ours)] == ours and needed <= len(ours) for theirs, needed in overloads), name


def test_pycuda_has_every_name_of_the_fake():
    driver = pytest.importorskip("pycuda.driver", exc_type=ImportError)
    for fake in fake_gpu.CUDA:
        real = getattr(driver, fake.__name__)
        assert all(hasattr(real, name) for name in (names(fake) if inspect.isclass(fake) else []))
