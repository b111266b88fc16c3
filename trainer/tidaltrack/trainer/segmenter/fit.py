"""The training loop for one view."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from tidaltrack.trainer.segmenter.finder import Finder
from tidaltrack.trainer.segmenter.recipe import Batch, Recipe
from tidaltrack.trainer.segmenter.scene import Scene

CELLS_IN_BATCH = {"cpu": 72_000, "cuda": 600_000}
# Drawing has a fixed cost for each call, and a call has one pose and one phase. So a few are made, and dealt out.
DRAWS, BATCHES_A_DRAW = 6, 4
SETTLED = 0.9  # from here on the batch norms are fixed, as they will be in use
HEAD_START = 0.1  # of the time, during which a slow start does not yet shorten the schedule


@dataclass(frozen=True)
class Effort:
    steps: int
    images: int
    seconds: float
    rendering_share: float  # of those seconds, with augmentation
    cut_short: bool  # the clock set the schedule, so the seed alone does not reproduce the result


def fit(
    network: Finder,
    recipe: Recipe,
    scenes: Sequence[Scene],
    steps: int,
    seconds: float,
    rng: np.random.Generator,
    on_progress: Callable[[float], None],
) -> Effort:
    """Take `steps` steps. On a machine too slow for that, fit the whole schedule into `seconds` instead."""
    _move(network, scenes[0].device, torch.channels_last).train()
    optimisers = recipe.optimisers(network)
    groups = [(group, group["lr"]) for optimiser in optimisers for group in optimiser.param_groups]
    began, rendering_s, step, images, progress, cut_short = time.monotonic(), 0.0, 0, 0, 0.0, False
    waiting: list[Batch] = []
    while progress < 1:
        if progress >= SETTLED and network.training:
            network.eval()
        for group, full_rate in groups:
            group["lr"] = full_rate * recipe.learning_rate(progress)
        if not waiting:
            drawing = time.monotonic()
            waiting = _batches(recipe, scenes, progress, rng)
            rendering_s += time.monotonic() - drawing
        batch = waiting.pop()
        network.zero_grad()
        recipe.loss(network, batch).backward()
        for optimiser in optimisers:
            optimiser.step()
        step, images = step + 1, images + len(batch.images)
        by_clock = ((time.monotonic() - began) / seconds - HEAD_START) / (1 - HEAD_START)
        progress, cut_short = max(step / steps, by_clock), cut_short or by_clock > step / steps
        on_progress(min(progress, 1))
    _move(network, torch.device("cpu"), torch.contiguous_format).eval()
    spent_s = time.monotonic() - began
    return Effort(step, images, round(spent_s, 1), round(rendering_s / spent_s, 3), cut_short)


def _move(network: Finder, device: torch.device, layout: torch.memory_format) -> Finder:
    for layer in network.to(device).modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.to(memory_format=layout)  # type: ignore[call-overload]
    return network


def _batches(recipe: Recipe, scenes: Sequence[Scene], progress: float, rng: np.random.Generator) -> list[Batch]:
    batches = []
    for rows, columns in recipe.batch_shapes(scenes[0], progress, rng):
        size = max(4, CELLS_IN_BATCH[scenes[0].device.type] // (rows * columns))
        drawn = draw_all_round(recipe, scenes, DRAWS, size * BATCHES_A_DRAW, (rows, columns), rng)
        batches += [drawn.every(DRAWS * BATCHES_A_DRAW, first) for first in range(DRAWS * BATCHES_A_DRAW)]
    # A run of batches of one shape would pull the weights towards it.
    return [batches[index] for index in rng.permutation(len(batches))]


def draw_all_round(
    recipe: Recipe, scenes: Sequence[Scene], draws: int, count: int, shape: tuple[int, int], rng: np.random.Generator
) -> Batch:
    """`count` images from a scene in each of `draws` equal shares of the turn."""
    chosen = ((np.arange(draws) + rng.random(draws)) * len(scenes) / draws).astype(int)
    return Batch.joined([recipe.draw(scenes[index], count, shape, rng) for index in chosen])
