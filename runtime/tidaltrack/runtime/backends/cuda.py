"""GPUs, their contexts and their memory. This is the only module that uses pycuda."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np

from tidaltrack.protocol.errors import InputError
from tidaltrack.runtime.backends import Image

OLDEST_GPU = (7, 5)  # compute capability
_CURE = "Check the driver with nvidia-smi, or export with --backend cpu."

try:
    from pycuda import driver
except ModuleNotFoundError:
    raise
except ImportError as error:  # pycuda is installed, but the NVIDIA driver is not
    raise InputError(f"CUDA cannot start: {error}. {_CURE}") from error


@cache
def open_gpu(number: int) -> "Gpu":
    """It stays open for the life of the process: dropping a primary context may reset it under TensorRT.

    The numbers are nvidia-smi's, by PCI bus. CUDA's own put the fastest card first.
    """
    try:
        driver.init()
        devices = sorted(map(driver.Device, range(driver.Device.count())), key=lambda device: device.pci_bus_id())
    except driver.Error as error:
        raise InputError(f"CUDA cannot start: {error}. {_CURE}") from error
    if not 0 <= number < len(devices):
        cards = ", ".join(f"{each} is {device.name()}" for each, device in enumerate(devices))
        raise InputError(f"There is no GPU {number}. Choose one that CUDA finds: {cards}.")
    return Gpu(number, devices[number])


def newest_cuda() -> tuple[int, int]:
    """The newest version of CUDA that the driver runs."""
    return divmod(int(driver.get_driver_version()) // 10, 100)


class Gpu:
    """One device and its primary context, for any thread."""

    def __init__(self, number: int, device: driver.Device) -> None:
        self.number = number
        self.name: str = device.name()
        self.compute_capability = "{}.{}".format(*device.compute_capability())
        if device.compute_capability() < OLDEST_GPU:
            raise InputError(
                f"GPU {number}, {self.name}, is too old for TensorRT, which needs compute capability 7.5 (Turing). "
                "Export with --backend cpu."
            )
        try:
            self._context = device.retain_primary_context()  # the one that TensorRT uses
        except driver.Error as error:
            raise InputError(f"GPU {number} is full or reserved by another program: {error}. {_CURE}") from error

    @contextmanager
    def current(self) -> Iterator[None]:
        """Hold the context for one job only: a thread that ends with one on its stack aborts the process."""
        self._context.push()
        try:
            yield
        finally:
            driver.Context.pop()


class Lane:
    """A stream, with a pinned and a device buffer for each direction. Use it only while its GPU is current."""

    def __init__(self, image_shape: tuple[int, ...], scores_shape: tuple[int, ...]) -> None:
        self._stream = driver.Stream()
        self._image: Image = driver.pagelocked_empty(image_shape, np.float32)
        self._scores: Image = driver.pagelocked_empty(scores_shape, np.float32)
        self._device_image = driver.mem_alloc(self._image.nbytes)
        self._device_scores = driver.mem_alloc(self._scores.nbytes)
        self.addresses = {"image": int(self._device_image), "scores": int(self._device_scores)}

    def run(self, image: Image, enqueue: Callable[[int], bool]) -> Image:
        """Upload, compute and download in one stream, and wait once."""
        self._image[...] = image
        driver.memcpy_htod_async(self._device_image, self._image, self._stream)
        accepted = enqueue(self._stream.handle)
        driver.memcpy_dtoh_async(self._scores, self._device_scores, self._stream)
        self._stream.synchronize()
        if not accepted:  # the buffer still holds the scores of the previous image
            raise RuntimeError("TensorRT refused to run an engine. Its log has the cause.")
        return self._scores.copy()
