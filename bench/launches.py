"""Count the operations in a step of training on the digital chest, since launching them is what takes a GPU's time.

The count needs no GPU: the CPU runs the GPU's way of rendering. Where there is a GPU, it is also timed against the CPU.
"""

import argparse
import math
from unittest.mock import patch

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tidaltrack.trainer.device import chosen_device, device_name
from tidaltrack.trainer.drr import slabs
from tidaltrack.trainer.drr.warp import add_sampled
from tidaltrack.trainer.segmenter import default_recipe
from tidaltrack.trainer.segmenter.fit import BATCHES_A_DRAW, DRAWS, fit
from tidaltrack.trainer.segmenter.learn import as_poses, learn_views
from tidaltrack.trainer.segmenter.scenes import prepare
from tidaltrack.trainer.segmenter.settings import Training
from tidaltrack.workbench.simulate.demo_room import DEMO_ROOM
from tidaltrack.workbench.simulate.phantom import breathing_chest

COUNTED_STEPS = default_recipe.CUTS * DRAWS * BATCHES_A_DRAW  # which use up what is rendered at one time
TIMED_STEPS = 2000


class Counting(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        self.count += not operation.is_view
        return operation(*arguments, **(options or {}))


def operations_a_step(poses) -> float:
    network, rng = default_recipe.new_network(poses, len(poses)), np.random.default_rng(0)
    with patch.object(slabs, "add_warped", add_sampled), Counting() as counting:
        fit(network, default_recipe, poses, COUNTED_STEPS, math.inf, rng, lambda share: None)
    return counting.count / COUNTED_STEPS


def learning_s(patient, device: torch.device) -> float:
    scenes, training = prepare(patient, DEMO_ROOM, device).scenes, Training(steps=TIMED_STEPS)
    learned = learn_views(scenes, training, math.inf, np.random.default_rng(0), lambda stage, share: None)
    seconds = max(each.effort.seconds for each in learned.values())
    images = sum(effort.images for effort in {each.effort for each in learned.values()})
    print(f"On {device_name(device)}: {TIMED_STEPS} steps took {seconds:.0f} s, and had {images} images.")
    return seconds


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    patient, cpu = breathing_chest(), torch.device("cpu")
    scenes = prepare(patient, DEMO_ROOM, cpu).scenes
    apart, shared = sum(map(operations_a_step, scenes.values())), operations_a_step(as_poses(scenes, list(scenes)))
    print(f"A step for {len(scenes)} views has {apart:.0f} operations with a network each, and {shared:.0f} with one.")
    print(f"That is {shared / apart:.2f} times as many.")
    if (device := chosen_device("auto")) == cpu:
        print("There is no GPU here, so nothing was timed.")
    else:
        print(f"The GPU took {learning_s(patient, device) / learning_s(patient, cpu):.2f} times as long.")


if __name__ == "__main__":
    main()
