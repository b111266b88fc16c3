"""Run the segmenters of a bundle."""

from collections.abc import Collection, Mapping
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.store import Bundle

Image = NDArray[np.float32]


class Backend(Protocol):
    def run(self, images: Mapping[str, Image]) -> dict[str, Image]:
        """From prepared images [rows, columns] to scores [channels, rows, columns], by view."""

    def close(self) -> None: ...


def open_backend(bundle: Bundle, gpus: Mapping[str, int]) -> Backend:
    """The backend that the bundle was exported for. `gpus` gives each view's GPU; the default is 0."""
    views = bundle.manifest.tracking.views
    if bundle.manifest.backend == "cpu":
        from tidaltrack.runtime.backends.cpu import CpuBackend

        return CpuBackend(bundle.folder, views)

    from tidaltrack.runtime.backends.engines import TensorRtBackend

    return TensorRtBackend(bundle, assign_gpus(views, gpus))


def assign_gpus(views: Collection[str], gpus: Mapping[str, int]) -> dict[str, int]:
    """A GPU for every view. A misspelt view is refused, or it would run on GPU 0 unnoticed."""
    if unknown := sorted(gpus.keys() - set(views)):
        raise InputError(f'A GPU is given for "{unknown[0]}", which is not a view. The views are: {", ".join(views)}.')
    return {view: gpus.get(view, 0) for view in views}
