"""What a recipe gives the training loop."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from tidaltrack.trainer.segmenter.finder import Finder
from tidaltrack.trainer.segmenter.scene import Scene


class Batch(NamedTuple):
    images: Tensor  # [n, rows, columns], prepared
    masks: Tensor  # likewise: 1 inside the target's outline
    labels: Tensor  # [n, (u, v, size)]: the target's centroid, NaN without one, and its diameter over the plan's

    def split(self, size: int) -> list["Batch"]:
        """Into batches of `size`, one image to each in turn."""
        parts = (each.unflatten(0, (size, -1)).transpose(0, 1).contiguous() for each in self)
        return [Batch(*each) for each in zip(*parts, strict=True)]


class Recipe(Protocol):
    """The modules `default_recipe` and `paper_recipe` each have these."""

    def new_network(self, scenes: Sequence[Scene]) -> Finder:
        """For the poses of one view."""

    def draw(self, scene: Scene, count: int, shape: tuple[int, int], rng: np.random.Generator) -> Batch: ...

    def batch_shapes(self, scene: Scene, progress: float, rng: np.random.Generator) -> list[tuple[int, int]]:
        """The next batches have these shapes, in equal shares."""

    def loss(self, network: Any, batch: Batch) -> Tensor:
        """Of a network that this recipe made."""

    def optimisers(self, network: Finder) -> list[torch.optim.Optimizer]: ...

    def learning_rate(self, progress: float) -> float:
        """As a share of the optimisers' own."""
