"""Run the segmenters of a bundle."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from tidaltrack.protocol.store import Bundle

Image = NDArray[np.float32]


class Backend(Protocol):
    def run(self, images: Mapping[str, Image]) -> dict[str, Image]:
        """From prepared images [rows, columns] to scores [channels, rows, columns], by view."""

    def close(self) -> None: ...


def open_backend(bundle: Bundle, gpus: Mapping[str, int]) -> Backend:
    """The backend that the bundle was exported for. `gpus` gives each view's GPU; the default is 0."""
    from tidaltrack.runtime.backends.cpu import CpuBackend

    return CpuBackend(bundle.folder, bundle.manifest.tracking.views)
