"""Learn all of a room's views at once, each on a thread of its own."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import NamedTuple

import numpy as np
import torch

from tidaltrack.trainer.segmenter import default_recipe, paper_recipe
from tidaltrack.trainer.segmenter.early_stop import EarlyStop
from tidaltrack.trainer.segmenter.finder import Finder
from tidaltrack.trainer.segmenter.fit import Effort, fit
from tidaltrack.trainer.segmenter.recipe import Recipe
from tidaltrack.trainer.segmenter.scene import Scene
from tidaltrack.trainer.segmenter.settings import Training

RECIPES: dict[str, Recipe] = {"default": default_recipe, "paper": paper_recipe}


class Learned(NamedTuple):
    network: Finder
    effort: Effort


def learn_views(
    scenes: Mapping[str, Sequence[Scene]],
    training: Training,
    seconds: float,
    rng: np.random.Generator,
    on_progress: Callable[[str, float], None],
    early: EarlyStop | None = None,
) -> dict[str, Learned]:
    """Each network gets one thread.

    So small a one gains little from more, and runs at half the speed once OpenMP has more threads than cores.
    """
    recipe, stop, threads = RECIPES[training.recipe], Event(), torch.get_num_threads()
    torch.manual_seed(training.seed)
    networks = {name: recipe.new_network(poses) for name, poses in scenes.items()}

    def learn(name: str, own_rng: np.random.Generator) -> Learned:
        def report(share: float) -> None:
            if stop.is_set():
                raise InterruptedError
            on_progress(f"Learning view {name}", share)

        def last_step(step: int, planned: int) -> int:
            return early.last_step(name, network, step, planned) if early else planned

        torch.set_num_threads(1)
        network, steps = networks[name], training.planned_steps
        try:
            with torch.autograd.set_multithreading_enabled(False):  # or all views would queue for the GPU's one thread
                return Learned(network, fit(network, recipe, scenes[name], steps, seconds, own_rng, report, last_step))
        finally:
            if early:
                early.leave()

    with ThreadPoolExecutor(len(scenes)) as pool:
        try:
            return dict(zip(scenes, pool.map(learn, scenes, rng.spawn(len(scenes))), strict=True))
        finally:
            stop.set()  # or Ctrl-C would wait for the views to finish
            torch.set_num_threads(threads)
