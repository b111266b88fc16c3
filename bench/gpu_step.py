"""Time a step of learning on a GPU against the time for which it keeps the GPU busy, on the digital chest.

Both include the rendering. The profiler slows the host, so the busy time comes from a run of its own.
"""

import argparse
import math
import sys

import numpy as np
from torch.profiler import ProfilerActivity, profile

from tidaltrack.trainer.device import chosen_device, device_name
from tidaltrack.trainer.segmenter import default_recipe
from tidaltrack.trainer.segmenter.fit import fit
from tidaltrack.trainer.segmenter.scenes import prepare
from tidaltrack.trainer.threads import without_library_pools
from tidaltrack.workbench.simulate.demo_room import DEMO_ROOM
from tidaltrack.workbench.simulate.phantom import breathing_chest

TIMED_STEPS, PROFILED_STEPS = 6000, 400
MAX_RATIO = 2


def step_ms(scenes, steps: int) -> float:
    network, rng = default_recipe.new_network(scenes), np.random.default_rng(0)
    return 1000 * fit(network, default_recipe, scenes, steps, math.inf, rng, lambda share: None).seconds / steps


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    device = chosen_device("cuda")
    with without_library_pools():
        scenes = prepare(breathing_chest(), {"a": DEMO_ROOM["a"]}, device).scenes["a"]
        step_ms(scenes, PROFILED_STEPS)  # loads the libraries' kernels
        wall_ms = step_ms(scenes, TIMED_STEPS)
        with profile(activities=[ProfilerActivity.CUDA]) as profiled:
            step_ms(scenes, PROFILED_STEPS)
    busy_ms = sum(event.device_time_total for event in profiled.key_averages()) / 1000 / PROFILED_STEPS
    print(f"On {device_name(device)}, a step takes {wall_ms:.2f} ms, and the GPU is busy for {busy_ms:.2f} ms.")
    sys.exit(0 if wall_ms <= MAX_RATIO * busy_ms else f"That is over {MAX_RATIO} times as long.")


if __name__ == "__main__":
    main()
