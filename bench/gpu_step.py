"""Time a step of learning on a GPU against the time for which it keeps the GPU busy, on the digital chest.

Both include the rendering. The profiler slows the host, so they come from two like stretches of one default training.
"""

import argparse
import math
import sys
import time
from contextlib import suppress

import numpy as np
import torch
from torch.profiler import ProfilerActivity, profile

from tidaltrack.trainer.device import chosen_device, device_name
from tidaltrack.trainer.segmenter import default_recipe
from tidaltrack.trainer.segmenter.fit import fit
from tidaltrack.trainer.segmenter.scenes import prepare
from tidaltrack.trainer.segmenter.settings import Training
from tidaltrack.trainer.threads import without_library_pools
from tidaltrack.workbench.simulate.demo_room import DEMO_ROOM
from tidaltrack.workbench.simulate.phantom import breathing_chest

TIMED, PROFILED = (0.58, 0.72), (0.73, 0.765)  # shares of the training, all with the same shapes of batch
MAX_RATIO = 2


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    device, steps, times_s = chosen_device("cuda"), Training().planned_steps, []
    profiler = profile(activities=[ProfilerActivity.CUDA])
    actions = [*[lambda: times_s.append(time.monotonic())] * 2, profiler.start, profiler.stop]
    due = dict(zip((round(steps * share) for share in TIMED + PROFILED), actions, strict=True))

    def on_progress(share: float) -> None:
        if action := due.get(round(steps * share)):
            torch.cuda.synchronize()
            action()
        if share > PROFILED[1]:
            raise InterruptedError

    with without_library_pools(), suppress(InterruptedError):
        scenes = prepare(breathing_chest(), {"a": DEMO_ROOM["a"]}, device).scenes["a"]
        network, rng = default_recipe.new_network(scenes), np.random.default_rng(0)
        fit(network, default_recipe, scenes, steps, math.inf, rng, on_progress)
    wall_ms = 1000 * np.ptp(times_s) / (steps * np.ptp(TIMED))
    busy_ms = sum(event.device_time_total for event in profiler.key_averages()) / 1000 / (steps * np.ptp(PROFILED))
    print(f"On {device_name(device)}, a step takes {wall_ms:.2f} ms, and the GPU is busy for {busy_ms:.2f} ms.")
    sys.exit(0 if wall_ms <= MAX_RATIO * busy_ms else f"That is over {MAX_RATIO} times as long.")


if __name__ == "__main__":
    main()
