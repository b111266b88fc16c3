"""All that the training images of one view in one pose are made from."""

from dataclasses import dataclass

import torch

from tidaltrack.protocol.geometry import View
from tidaltrack.trainer.segmenter.area import Path
from tidaltrack.trainer.segmenter.layers import Layers


@dataclass(frozen=True)
class Scene:
    view: View  # the search area, with a pixel for each cell
    path: Path
    phases: list[Layers]  # the planned phase first
    gantry_deg: float | None = None  # None for a fixed view

    @property
    def device(self) -> torch.device:
        return self.phases[0].bone.slabs.device
