"""Learn all of a room's views at once: in one short round if that is enough, and else in a second, long one."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Event
from typing import NamedTuple

import numpy as np
import torch

from tidaltrack.trainer.segmenter import default_recipe, paper_recipe
from tidaltrack.trainer.segmenter.finder import Finder
from tidaltrack.trainer.segmenter.fit import Effort, fit
from tidaltrack.trainer.segmenter.recipe import Recipe
from tidaltrack.trainer.segmenter.scene import Scene
from tidaltrack.trainer.segmenter.settings import Training

RECIPES: dict[str, Recipe] = {"default": default_recipe, "paper": paper_recipe}
FIRST_ROUND = {False: 2200, True: 5500}  # steps, by whether a view is on a gantry
LEAST_SECOND_ROUND = 0.4  # of the time; a shorter one would end little better than the first did


class Learned(NamedTuple):
    network: Finder
    effort: Effort


def learn_in_rounds(
    scenes: Mapping[str, Sequence[Scene]],
    training: Training,
    seconds: float,
    rng: np.random.Generator,
    on_progress: Callable[[str, float], None],
) -> Iterator[dict[str, Learned]]:
    """Yield the networks after each round, which the caller may keep. A round lowers its learning rate to nothing."""
    began, recipe, planned = time.monotonic(), RECIPES[training.recipe], training.planned_steps
    torch.manual_seed(training.seed)
    networks = {name: recipe.new_network(poses) for name, poses in scenes.items()}
    short = FIRST_ROUND[any(poses[0].gantry_deg is not None for poses in scenes.values())]
    first = planned if training.steps or planned < 2 * short else short
    efforts = _round(networks, recipe, scenes, first, seconds, rng, on_progress)
    more = first < planned and time.monotonic() - began < (1 - LEAST_SECOND_ROUND) * seconds
    yield {name: Learned(networks[name], replace(effort, stopped_early=more)) for name, effort in efforts.items()}
    if more:
        left_s = max(seconds - (time.monotonic() - began), 1.0)
        later = _round(networks, recipe, scenes, planned - first, left_s, rng, on_progress, " further")
        yield {name: Learned(networks[name], effort.then(later[name])) for name, effort in efforts.items()}


def _round(
    networks: Mapping[str, Finder],
    recipe: Recipe,
    scenes: Mapping[str, Sequence[Scene]],
    steps: int,
    seconds: float,
    rng: np.random.Generator,
    on_progress: Callable[[str, float], None],
    stage_ending: str = "",
) -> dict[str, Effort]:
    """Each network gets one thread, and a lone one two, each with half of a batch.

    So small a network gains little from OpenMP, and runs at half the speed once that has more threads than cores.
    """
    stop, threads = Event(), torch.get_num_threads()

    def learn(name: str, own_rng: np.random.Generator) -> Effort:
        def report(share: float) -> None:
            if stop.is_set():
                raise InterruptedError
            on_progress(f"Learning view {name}{stage_ending}", share)

        torch.set_num_threads(1)
        with torch.autograd.set_multithreading_enabled(False):  # or all views would queue for the GPU's one thread
            return fit(networks[name], recipe, scenes[name], steps, seconds, own_rng, report, double=len(scenes) == 1)

    with ThreadPoolExecutor(len(scenes)) as pool:
        try:
            return dict(zip(scenes, pool.map(learn, scenes, rng.spawn(len(scenes))), strict=True))
        finally:
            stop.set()  # or Ctrl-C would wait for the views to finish
            torch.set_num_threads(threads)
