"""What a recipe gives the training loop."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from tidaltrack.protocol.geometry import Floats
from tidaltrack.trainer.segmenter.finder import Finder
from tidaltrack.trainer.segmenter.scene import Scene


@dataclass(frozen=True)
class Batch:
    images: Tensor  # [n, rows, columns], prepared
    masks: Tensor  # likewise: 1 inside the target's outline
    cells: Floats  # [n, (u, v)] of the target's centroid; NaN where there is no target
    sizes: Floats  # its diameter over the plan's

    @classmethod
    def joined(cls, batches: Sequence["Batch"]) -> "Batch":
        images, masks, cells, sizes = zip(*(vars(each).values() for each in batches), strict=True)
        return cls(torch.cat(images), torch.cat(masks), np.concatenate(cells), np.concatenate(sizes))

    def every(self, step: int, first: int) -> "Batch":
        images, *labels = (each[first::step] for each in vars(self).values())
        return Batch(images.contiguous(), *labels)


class Recipe(Protocol):
    """The modules `default_recipe` and `paper_recipe` each have these."""

    def new_network(self, scenes: Sequence[Scene], views: int = 1) -> Finder:
        """For the poses of one view, or for several fixed views."""

    def draw(self, scene: Scene, count: int, shape: tuple[int, int], rng: np.random.Generator) -> Batch: ...

    def batch_shapes(self, scene: Scene, progress: float, rng: np.random.Generator) -> list[tuple[int, int]]:
        """The next batches have these shapes, in equal shares."""

    def loss(self, network: Any, batch: Batch) -> Tensor:
        """Of a network that this recipe made."""

    def optimisers(self, network: Finder) -> list[torch.optim.Optimizer]: ...

    def learning_rate(self, progress: float) -> float:
        """As a share of the optimisers' own."""
