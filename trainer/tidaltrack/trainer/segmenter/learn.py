"""Learn all of a room's views at once: side by side on a CPU's cores, or in the same batches on a GPU."""

from collections.abc import Callable, Mapping, Sequence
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
# There a step's time goes on launching its operations, whatever their size. So views share one network and its steps.
SHARED_ON = {"cuda"}

Scenes = Mapping[str, Sequence[Scene]]  # by view


class Learned(NamedTuple):
    network: Finder
    effort: Effort


def learn_views(
    scenes: Scenes,
    training: Training,
    seconds: float,
    rng: np.random.Generator,
    on_progress: Callable[[str, float], None],
) -> dict[str, Learned]:
    """Each network gets one thread.

    So small a one gains little from more, and runs at half the speed once OpenMP has more threads than cores.
    """
    recipe, stop, threads = RECIPES[training.recipe], Event(), torch.get_num_threads()
    groups = {names: as_poses(scenes, names) for names in _sharing(scenes, recipe)}
    torch.manual_seed(training.seed)
    networks = {names: recipe.new_network(poses, len(names)) for names, poses in groups.items()}

    def learn(names: tuple[str, ...], own_rng: np.random.Generator) -> dict[str, Learned]:
        def report(share: float) -> None:
            if stop.is_set():
                raise InterruptedError
            for name in names:
                on_progress(f"Learning view {name}", share)

        torch.set_num_threads(1)
        network, poses = networks[names], groups[names]
        effort = fit(network, recipe, poses, training.planned_steps, seconds, own_rng, report)
        own = [network.fixed_at(pose.gantry_deg) for pose in poses] if len(names) > 1 else [network]
        return {name: Learned(each, effort) for name, each in zip(names, own, strict=True)}

    with ThreadPoolExecutor(len(groups)) as pool:
        try:
            parts = pool.map(learn, groups, rng.spawn(len(groups)))
            return {name: learned for part in parts for name, learned in part.items()}
        finally:
            stop.set()  # or Ctrl-C would wait for the views to finish
            torch.set_num_threads(threads)


def _sharing(scenes: Scenes, recipe: Recipe) -> list[tuple[str, ...]]:
    """The views of each network. Fixed views can share one if their images can be stacked, and it reads an angle."""
    groups: dict[object, list[str]] = {}
    for name, (scene, *_) in scenes.items():
        shares = scene.device.type in SHARED_ON and scene.gantry_deg is None and recipe is default_recipe
        groups.setdefault(scene.view.shape if shares else name, []).append(name)
    # The first one's cells size the cuts, so it has the finest.
    return [tuple(sorted(names, key=lambda name: scenes[name][0].view.mm_per_px)) for names in groups.values()]


def as_poses(scenes: Scenes, names: Sequence[str]) -> Sequence[Scene]:
    """A network tunes itself to each angle of a gantry. Views that share one are given angles that lie far apart."""
    if len(names) == 1:
        return scenes[names[0]]
    return [replace(scenes[name][0], gantry_deg=360 * place / len(names)) for place, name in enumerate(names)]
