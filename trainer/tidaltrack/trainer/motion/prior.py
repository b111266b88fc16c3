"""Train the runtime's prior forecast on made-up breathing, and replace its weights.

python -m tidaltrack.trainer.motion.prior
"""

from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.forecast.features import GRID_S, HORIZONS_S, ORIGIN
from tidaltrack.runtime.forecast.from_images import LONG_S
from tidaltrack.runtime.forecast.prior import WEIGHTS, encode
from tidaltrack.trainer.motion.made_up import RATE_HZ, TIME_S, measured_mm, motion_mm

SIGNALS, EXAMPLES_EACH, CUTS_EACH = 8000, 60, 6
STEPS, BATCH = 24_000, 256
WIDTH, HIDDEN_LAYERS = 96, 3
IMAGE_EVERY = (1, 2, 2, 2, 2, 3, 4, 6, 10, 15)  # samples: 30 to 2 images a second
_USUAL_ERROR = torch.tensor(np.interp(HORIZONS_S, [0, 1], [0.15, 0.6]), dtype=torch.float32)  # in the unit of `encode`


def train_prior(path: Path, signals: int = SIGNALS, steps: int = STEPS) -> None:
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    examples = zip(*(_examples(rng) for _ in range(signals)), strict=True)
    inputs, moves = (torch.from_numpy(np.concatenate(each, dtype="f4")) for each in examples)
    hidden = [nn.Linear(size, WIDTH) for size in (inputs.shape[1], *[WIDTH] * (HIDDEN_LAYERS - 1))]
    last = nn.Linear(WIDTH, len(HORIZONS_S))
    network = nn.Sequential(*(part for layer in hidden for part in (layer, nn.ReLU())), last)
    optimiser = torch.optim.AdamW(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.004, total_steps=steps, pct_start=0.05)
    for batch in torch.randint(len(inputs), (steps, BATCH)):
        optimiser.zero_grad()
        _loss(network(inputs[batch]), moves[batch]).backward()
        optimiser.step()
        schedule.step()
    layers = (torch.vstack([layer.weight.T, layer.bias]) for layer in (*hidden, last))
    np.savez(path, *(layer.detach().half().numpy() for layer in layers))


def _examples(rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Moments of one signal, some of them soon after imaging began: the inputs, and the true moves that followed."""
    true_mm, every = motion_mm(rng), int(rng.choice(IMAGE_EVERY))
    images_s = TIME_S[::every]
    now_s = rng.choice(images_s[(images_s > GRID_S[-1]) & (images_s < TIME_S[-1] - HORIZONS_S[-1])], (EXAMPLES_EACH, 1))
    recent_mm = np.interp(now_s - GRID_S, TIME_S, measured_mm(rng, true_mm, every))
    unbroken_s = rng.uniform(LONG_S, 2 * GRID_S[-1], CUTS_EACH)
    encoded = map(encode, np.split(recent_mm, CUTS_EACH), unbroken_s, [every / RATE_HZ] * CUTS_EACH)
    inputs, scale_mm = map(np.concatenate, zip(*encoded, strict=True))
    return inputs, (np.interp(now_s + HORIZONS_S, TIME_S, true_mm) - (recent_mm @ ORIGIN)[:, None]) / scale_mm


def _loss(expected: Tensor, moves: Tensor) -> Tensor:
    """Squared for usual errors and linear beyond, so that a sigh does not outweigh the breaths around it."""
    return nn.functional.huber_loss(expected / _USUAL_ERROR, moves / _USUAL_ERROR)


if __name__ == "__main__":
    with threadpool_limits(1):
        train_prior(WEIGHTS)
