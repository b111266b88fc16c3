"""Run the segmenters of a bundle."""

from collections.abc import Collection, Mapping
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.manifest import BackendName
from tidaltrack.protocol.store import Bundle

Image = NDArray[np.float32]

MODEL_PATH = "model_path.txt"  # in a TensorRT bundle: where its MODEL lay, for the command that rebuilds it


class Backend(Protocol):
    def run(self, images: Mapping[str, Image]) -> dict[str, Image]:
        """From prepared images [rows, columns] to scores [channels, rows, columns], by view."""

    def close(self) -> None: ...


def open_backend(bundle: Bundle, gpus: Mapping[str, int]) -> Backend:
    """The backend that the bundle was exported for, warmed up. `gpus` gives each view's GPU; the default is 0."""
    views = bundle.manifest.tracking.views
    gpus = assign_gpus(bundle.manifest.backend, views, gpus)
    backend: Backend
    if bundle.manifest.backend == "cpu":
        from tidaltrack.runtime.backends.cpu import CpuBackend

        backend = CpuBackend(bundle.folder, views)
    else:
        from tidaltrack.runtime.backends.engines import TensorRtBackend

        backend = TensorRtBackend(bundle, gpus)
    backend.run({name: np.zeros(view.area.shape, np.float32) for name, view in views.items()})
    return backend


def assign_gpus(backend: BackendName, views: Collection[str], gpus: Mapping[str, int]) -> dict[str, int]:
    """A GPU for every view. One that was asked for and would not be used is refused."""
    if gpus and backend == "cpu":
        raise InputError("GPUs are given, but the cpu backend uses none. Export with --backend tensorrt, or give none.")
    if unknown := sorted(gpus.keys() - set(views)):
        raise InputError(f'A GPU is given for "{unknown[0]}", which is not a view. The views are: {", ".join(views)}.')
    return {view: gpus.get(view, 0) for view in views}
