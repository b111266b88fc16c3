"""Train the segmenter's weights that ship in the package, on made-up patients alone. It takes 25 minutes on two cores.

python -m tidaltrack.workbench.pretrain
"""

import argparse
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

import numpy as np
import torch

from tidaltrack.trainer.segmenter import default_recipe as recipe
from tidaltrack.trainer.segmenter.finder import Finder
from tidaltrack.trainer.segmenter.fit import batch_size, moved
from tidaltrack.trainer.segmenter.network import Segmenter
from tidaltrack.trainer.segmenter.scene import Scene
from tidaltrack.trainer.segmenter.step import Input, Step
from tidaltrack.trainer.segmenter.weights import PRETRAINED, save_learned, sharing_weights
from tidaltrack.trainer.threads import in_parallel, without_library_pools
from tidaltrack.workbench.cli.progress import progress_bars
from tidaltrack.workbench.pretrain.patients import made_up_scenes

STEPS, CHESTS, TUMOURS_A_CHEST = 24_000, 24, 8
AT_ONCE, BATCHES_A_DRAW = 24, 3  # so many patients each give so many batches, which are then shuffled


def pretrain(steps: int, chests: int, tumours: int, seed: int = 0) -> Finder:
    """Each patient has a network, with their own rings, and all share their weights. A step learns from two."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    with without_library_pools(), progress_bars() as on_progress:
        with ThreadPoolExecutor(2) as pool:
            scenes = list(chain(*pool.map(made_up_scenes, [tumours] * chests, rng.spawn(chests))))
        networks = [moved(Segmenter([scene]), scene.device, torch.channels_last) for scene in scenes]
        step = Step(networks[0], recipe, as_graphs=False)
        pairs = _pairs([sharing_weights(each, networks[0]) for each in networks], scenes, rng)
        for number in range(steps):
            step.on_both(*next(pairs), recipe.learning_rate(number / steps))
            on_progress("Learning", (number + 1) / steps)
    return networks[0]


def _pairs(
    networks: Sequence[Finder], scenes: Sequence[Scene], rng: np.random.Generator
) -> Iterator[tuple[Input, Input]]:
    def draw(job: tuple[int, np.random.Generator]) -> list[Input]:
        index, own_rng = job
        shapes = recipe.batch_shapes(scenes[index], own_rng.random(), own_rng)
        size = batch_size(shape := shapes[own_rng.integers(len(shapes))])
        batches = recipe.draw(scenes[index], BATCHES_A_DRAW * size, shape, own_rng).split(size)
        return [(networks[index], batch) for batch in batches]

    while True:
        chosen = rng.permutation(len(scenes))[:AT_ONCE].tolist()
        drawn = in_parallel(draw, zip(chosen, rng.spawn(len(chosen)), strict=True))
        for batches in zip(*drawn, strict=True):  # one of each patient
            order = rng.permutation(len(batches))
            yield from ((batches[one], batches[other]) for one, other in zip(order[::2], order[1::2], strict=False))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, default=PRETRAINED, help="by default, over the shipped weights")
    parser.add_argument("--steps", type=int, default=STEPS)
    arguments = parser.parse_args()
    save_learned(pretrain(arguments.steps, CHESTS, TUMOURS_A_CHEST), arguments.out)
