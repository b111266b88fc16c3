"""Train the live TCN's weights, from nothing or from earlier ones."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from tidaltrack.runtime.forecast import tcn
from tidaltrack.runtime.forecast.tcn import HORIZONS_S, Weights
from tidaltrack.runtime.forecast.window import MOVING, SIGNED
from tidaltrack.trainer.motion.examples import PER_PATIENT, Examples
from tidaltrack.trainer.segmenter.muon import Muon

COVERAGE, BOUND_WEIGHT = 0.95, 1.0
SQUARED_UP_TO = 1.0  # of the error of not predicting; a larger error counts only by its size
_EMPHASIS = torch.tensor(np.interp(HORIZONS_S, [0, 0.3, 0.5, 0.8, 1.6, 2.75], [0.5, 2.5, 2.5, 0.8, 0.5, 0.2])).float()

Batch = list[Tensor]  # the fields of Examples


def _as_batch(examples: Examples) -> Batch:
    return [torch.from_numpy(each.astype(np.float32)) for each in vars(examples).values()]


def batches(source: Iterator[Examples], patients: int, size: int) -> Iterator[Batch]:
    """Each is drawn from the latest so many patients. After it, the oldest gives way to a new one."""
    pool = [torch.cat(parts) for parts in zip(*map(_as_batch, islice(source, patients)), strict=True)]
    while True:
        for first in range(0, len(pool[0]), PER_PATIENT):
            chosen = torch.randint(len(pool[0]), (size,))
            yield [each.index_select(0, chosen) for each in pool]
            for each, new in zip(pool, _as_batch(next(source)), strict=True):
                each[first : first + PER_PATIENT] = new


def untrained() -> Weights:
    weights = {name: torch.zeros(shape) for name, shape in tcn.SHAPES.items()}
    for name, (inputs, _) in tcn.LAYERS.items():
        weights[name].normal_(std=(0.1 if name.startswith(("mix", "out")) else 0.7) / inputs**0.5)
    return {name: values.numpy() for name, values in weights.items()}


def loss(weights: dict[str, Tensor], batch: Batch) -> Tensor:
    """The error, and the pinball loss of its bound. Each patient's count as shares of not predicting."""
    patches, summaries, moves, usual = batch
    given, log_bounds, _ = tcn.run(weights, patches, summaries, torch)
    squares = (given - moves).square().sum(dim=2) / usual**2
    beyond = squares.detach().sqrt() - log_bounds.exp() / usual
    pinball = torch.maximum(COVERAGE * beyond, (COVERAGE - 1) * beyond)
    each: Tensor = (squares + SQUARED_UP_TO**2).sqrt() - SQUARED_UP_TO + BOUND_WEIGHT * pinball
    return (each @ _EMPHASIS).mean() / _EMPHASIS.sum()


def mirrored(batch: Batch) -> Batch:
    """With each axis reversed at random, in place. The chest goes with the main one."""
    patches, _, moves, _ = batch
    signs = 1 - 2 * torch.randint(2, (len(patches), 1, 3)).float()
    patches[..., :SIGNED] *= signs[..., [0, 1, 2, 0] * (SIGNED // MOVING)]
    moves *= signs
    return batch


def learn(start: Weights, source: Iterable[Batch], steps: int, rate: float) -> Weights:
    """Muon for the inner layers and Adam for the rest, at a rate that falls to nothing."""
    weights = {name: torch.tensor(values, requires_grad=True) for name, values in start.items()}
    inner = [name for name in tcn.LAYERS if name != "out"]
    others = [values for name, values in weights.items() if name not in inner]
    optimisers = Muon([weights[name] for name in inner], rate), torch.optim.Adam(others, rate / 8, (0.9, 0.98))
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(each, lambda step: min((step + 1) / (0.02 * steps), 1 - step / steps))
        for each in optimisers
    ]
    for batch in islice(source, steps):
        loss(weights, mirrored(batch)).backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
    return {name: values.detach().numpy() for name, values in weights.items()}
