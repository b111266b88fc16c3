"""Run TensorRT engines: a thread and a stream for each view, all views at once."""

import logging
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Any

import tensorrt

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.manifest import ENGINE, EngineBuild, view_folder
from tidaltrack.protocol.store import Bundle
from tidaltrack.runtime.backends import Image
from tidaltrack.runtime.backends.cuda import Gpu, Lane, newest_cuda, open_gpu
from tidaltrack.runtime.export_command import export_command

# TensorRT keeps the first logger that it is given for the life of the process.
LOGGER = tensorrt.Logger(tensorrt.Logger.WARNING)

log = logging.getLogger(__name__)


def start_tensorrt(part: Callable[[Any], Any]) -> Any:
    """A `Builder` or a `Runtime`. Where CUDA fails them, the bindings raise a TypeError that names no cause."""
    try:
        return part(LOGGER)
    except TypeError as error:
        failure, (major, minor) = f"TensorRT {tensorrt.__version__} cannot start", newest_cuda()
        if major >= 13:
            raise InputError(f"{failure}; its log has the cause. Check the GPU's memory with nvidia-smi.") from error
        raise InputError(
            f'{failure}. The driver runs CUDA up to {major}.{minor}, and the "gpu" extra is built for CUDA 13. '
            "Update to driver 580 or later, or install for CUDA 12 in a new environment: "
            'pip install ".[export,gpu-cuda12]"'
        ) from error


def engine_build(gpu: Gpu) -> EngineBuild:
    """What an engine that is built here, on this GPU, is tied to."""
    return EngineBuild(gpu=gpu.name, compute_capability=gpu.compute_capability, tensorrt=tensorrt.__version__)


class TensorRtBackend:
    def __init__(self, bundle: Bundle, gpus: Mapping[str, int]) -> None:
        self._threads: dict[str, ThreadPoolExecutor] = {}
        self._engines: dict[str, _Engine] = {}
        with ExitStack() as stack:
            for view in gpus:
                thread = self._threads[view] = stack.enter_context(ThreadPoolExecutor(1, f"view-{view}"))
                engine = self._engines[view] = thread.submit(_Engine, bundle, view, gpus).result()
                stack.callback(thread.submit, engine.close)
            self._stack = stack.pop_all()

    def run(self, images: Mapping[str, Image]) -> dict[str, Image]:
        jobs = {view: self._threads[view].submit(self._engines[view].run, image) for view, image in images.items()}
        wait(jobs.values())
        return {view: job.result() for view, job in jobs.items()}

    def close(self) -> None:
        self._stack.close()


class _Engine:
    """One view's engine. It is made, run and closed on that view's thread."""

    def __init__(self, bundle: Bundle, view: str, gpus: Mapping[str, int]) -> None:
        self._gpu = open_gpu(gpus[view])
        built, here = bundle.manifest.engines[view], engine_build(self._gpu)
        subject, cure = f"The engine for view {view}", f"Rebuild it on this machine: {export_command(bundle, gpus)}"
        if built != here:
            raise InputError(
                f"{subject} was built for {_in_words(built)}, but GPU {self._gpu.number} is {_in_words(here)}. {cure}"
            )
        with self._gpu.current():
            self._runtime = start_tensorrt(tensorrt.Runtime)
            self._engine = self._runtime.deserialize_cuda_engine(
                (view_folder(bundle.folder, view) / ENGINE).read_bytes()
            )
            if self._engine is None:
                raise InputError(f"{subject} does not load in TensorRT. {cure}")
            self._execution = self._engine.create_execution_context()
            if self._execution is None:
                raise InputError(f"{subject} does not fit on GPU {self._gpu.number}. Free some of its memory.")
            self._lane = Lane(*(tuple(self._engine.get_tensor_shape(name)) for name in ("image", "scores")))
            if not all(self._execution.set_tensor_address(*tensor) for tensor in self._lane.addresses.items()):
                raise InputError(f"{subject} does not take an image and give scores. {cure}")
        log.info("View %s runs on GPU %d, %s.", view, self._gpu.number, self._gpu.name)

    def run(self, image: Image) -> Image:
        with self._gpu.current():
            scores: Image = self._lane.run(image, self._execution.execute_async_v3)[0]
            return scores

    def close(self) -> None:
        with self._gpu.current():
            del self._execution, self._engine, self._runtime, self._lane  # each before what made it


def _in_words(build: EngineBuild) -> str:
    return f"{build.gpu} (compute capability {build.compute_capability}) with TensorRT {build.tensorrt}"
