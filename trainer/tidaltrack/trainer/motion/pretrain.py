"""Train the weights that ship in the package, on made-up breathing alone. It takes about ten minutes on one core.

python -m tidaltrack.trainer.motion.pretrain
"""

import argparse
from itertools import count
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from tidaltrack.runtime.forecast.tcn import SHIPPED, Weights, save_weights
from tidaltrack.trainer.motion.examples import examples
from tidaltrack.trainer.motion.learn import batches, learn, untrained
from tidaltrack.trainer.motion.made_up import made_up_motion

STEPS, BATCH, RATE = 13_000, 768, 0.016
PATIENTS = 500  # that a batch is drawn from


def pretrain(steps: int = STEPS, seed: int = 0) -> Weights:
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    source = (examples(rng, made_up_motion(rng)) for _ in count())
    with threadpool_limits(1):
        return learn(untrained(), batches(source, min(PATIENTS, steps), BATCH), steps, RATE)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, default=SHIPPED, help="by default, over the shipped weights")
    parser.add_argument("--steps", type=int, default=STEPS)
    arguments = parser.parse_args()
    save_weights(arguments.out, pretrain(arguments.steps))
