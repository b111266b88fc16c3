"""The training loop for one view. A second thread renders the next batches meanwhile."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch

from tidaltrack.trainer.device import own_stream
from tidaltrack.trainer.segmenter.finder import Finder
from tidaltrack.trainer.segmenter.recipe import Batch, Recipe
from tidaltrack.trainer.segmenter.scene import Scene
from tidaltrack.trainer.segmenter.step import Step

CELLS_IN_BATCH = 72_000
# Drawing has a fixed cost for each call, and a call has one pose and one phase. So a few are made, and split up.
DRAWS = 6
BATCHES_A_DRAW = {"cpu": 4, "cuda": 16}  # a CPU is quickest with what fits its cache
MIN_ROUNDS = 120  # of drawing for each shape, so that a short training still sees many poses
SETTLED = 0.9  # from here on the batch norms are fixed, as they will be in use
GRACE_SHARE = 0.1  # of the time, during which a slow start does not yet shorten the schedule


@dataclass(frozen=True)
class Effort:
    steps: int
    images: int
    seconds: float
    rendering_share: float  # of those seconds, with augmentation
    cut_short: bool  # the clock set the schedule, so the seed alone does not reproduce the result
    stopped_early: bool = False  # because more steps would have gained little

    def then(self, later: "Effort") -> "Effort":
        seconds = self.seconds + later.seconds
        rendering_s = self.seconds * self.rendering_share + later.seconds * later.rendering_share
        counts, cut_short = (self.steps + later.steps, self.images + later.images), self.cut_short or later.cut_short
        return Effort(*counts, round(seconds, 1), round(rendering_s / seconds, 3), cut_short)


def fit(
    network: Finder,
    recipe: Recipe,
    scenes: Sequence[Scene],
    steps: int,
    seconds: float,
    rng: np.random.Generator,
    on_progress: Callable[[float], None],
    double: bool = False,
) -> Effort:
    """Take `steps` steps. The rest of the schedule is fitted into fewer if `seconds` calls for that.

    `double` makes each batch twice as large, which takes a CPU little longer, since it uses two cores.
    """
    device = scenes[0].device
    a_draw = min(BATCHES_A_DRAW[device.type], max(BATCHES_A_DRAW["cpu"], steps // (MIN_ROUNDS * DRAWS)))
    moved(network, device, torch.channels_last).train()
    take_step = Step(network, recipe, as_graphs=device.type == "cuda", in_halves=double and device.type == "cpu")
    began, rendering_s, step, images, progress, cut_short = time.monotonic(), 0.0, 0, 0, 0.0, False

    def render(progress: float) -> tuple[list[Batch], float]:
        began_s = time.thread_time()
        with own_stream(device):
            return _batches(recipe, scenes, progress, a_draw, double, rng), time.thread_time() - began_s

    with ThreadPoolExecutor(1, "render", torch.set_num_threads, (1,)) as renderer:
        coming = renderer.submit(render, 0)
        while progress < 1:
            batches, took_s = coming.result()
            rendering_s += took_s
            if step + len(batches) < steps:
                coming = renderer.submit(render, progress + len(batches) / steps)
            with own_stream(device):
                for batch in batches:
                    if progress >= SETTLED and network.training:
                        network.eval()
                    take_step(batch, recipe.learning_rate(progress))
                    step, images = step + 1, images + len(batch.images)
                    by_clock = ((time.monotonic() - began) / seconds - GRACE_SHARE) / (1 - GRACE_SHARE)
                    progress, cut_short = max(step / steps, by_clock), cut_short or by_clock > step / steps
                    on_progress(min(progress, 1))
                    if progress >= 1:
                        break
    network.eval()
    spent_s = time.monotonic() - began
    return Effort(step, images, round(spent_s, 1), round(rendering_s / spent_s, 3), cut_short)


def moved(network: Finder, device: torch.device, layout: torch.memory_format) -> Finder:
    for layer in network.to(device).modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.to(memory_format=layout)  # type: ignore[call-overload]
    return network


def batch_size(shape: tuple[int, int]) -> int:
    return max(4, CELLS_IN_BATCH // (shape[0] * shape[1]))


def _batches(
    recipe: Recipe, scenes: Sequence[Scene], progress: float, a_draw: int, double: bool, rng: np.random.Generator
) -> list[Batch]:
    batches = []
    for rows, columns in recipe.batch_shapes(scenes[0], progress, rng):
        size = batch_size((rows, columns)) * (2 if double else 1)
        batches += draw_all_round(recipe, scenes, DRAWS, size * a_draw, (rows, columns), rng).split(size)
    # A run of batches of one shape would pull the weights towards it.
    return [batches[index] for index in rng.permutation(len(batches))]


def draw_all_round(
    recipe: Recipe, scenes: Sequence[Scene], draws: int, count: int, shape: tuple[int, int], rng: np.random.Generator
) -> Batch:
    """`count` images from a scene in each of `draws` equal shares of the turn."""
    chosen = ((np.arange(draws) + rng.random(draws)) * len(scenes) / draws).astype(int)
    drawn = [recipe.draw(scenes[index], count, shape, rng) for index in chosen]
    return Batch(*map(torch.cat, zip(*drawn, strict=True)))
