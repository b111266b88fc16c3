"""The temporal convolutional network (TCN): from a window to a curve, with a 95% bound at each horizon.

Each causal convolution is dilated by the reach of those before it. Only the last step's answer is wanted, so a layer is
worked out only at the steps that the next one reads, and the network keeps no state.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.forecast.window import INPUTS, SIGNED, SUMMARIES, Singles, Windows, hide_chest

HORIZONS_S = np.array([0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 1.0, 1.2, 1.4, 1.6, 1.8, 2.0, 2.25, 2.5, 2.75])
KERNELS = 1, 3, 3, 3  # in patches; their product is the window's length
WIDTH, HEAD_WIDTH, HEAD_BLOCKS = 40, 96, 3
RECENT = 2  # the head also reads the last patches themselves
# Each layer's inputs and outputs. A gated one has two outputs for each that it passes on.
LAYERS = {
    "conv0": (INPUTS, WIDTH),
    **{f"conv{depth}": (KERNELS[depth] * WIDTH, 2 * WIDTH) for depth in range(1, len(KERNELS))},
    "join": (SUMMARIES + RECENT * INPUTS + len(KERNELS) * WIDTH, HEAD_WIDTH),
    **{f"gate{block}": (HEAD_WIDTH, 2 * HEAD_WIDTH) for block in range(HEAD_BLOCKS)},
    **{f"mix{block}": (HEAD_WIDTH, HEAD_WIDTH) for block in range(HEAD_BLOCKS)},
    "out": (HEAD_WIDTH, 4 * len(HORIZONS_S)),
}
SHAPES = {**LAYERS, **{f"{name}_bias": (outputs,) for name, (_, outputs) in LAYERS.items()}}
SHIPPED = Path(__file__).with_name("tcn.npz")
_MIRRORS = np.where(np.arange(INPUTS) < SIGNED, [[[1]], [[-1]]], 1).astype(np.float32)

Weights = Mapping[str, Singles]


@dataclass(frozen=True)
class Answer:
    moves: Floats  # [horizon, axis], from the window's origin, along its axes and in its unit
    bounds: Floats  # [horizon], in that unit
    hidden: Floats  # the last layer's inputs


def run(weights: Mapping[str, Any], patches: Any, summaries: Any, xp: ModuleType = np) -> tuple[Any, Any, Any]:
    """Moves [n, horizon, axis], the logarithms of their bounds, and hidden values. Training gives torch as `xp`."""

    def layer(name: str, values: Any) -> Any:
        return values @ weights[name] + weights[f"{name}_bias"]

    def gated(name: str, values: Any) -> Any:
        both = layer(name, values)
        half = both.shape[-1] // 2
        return both[..., :half] * (1 + xp.tanh(both[..., half:]))

    count = len(patches)
    steps = layer("conv0", patches)
    read = [summaries[:, None], patches[:, -RECENT:].reshape(count, 1, -1), steps[:, -1:]]
    for depth in range(1, len(KERNELS)):
        taps = steps.reshape(count, -1, KERNELS[depth] * WIDTH)
        steps = taps[..., -WIDTH:] + gated(f"conv{depth}", taps)
        read.append(steps[:, -1:])
    hidden = layer("join", xp.concatenate(read, axis=2))
    for block in range(HEAD_BLOCKS):
        hidden = hidden + layer(f"mix{block}", gated(f"gate{block}", hidden))
    answers = layer("out", hidden).reshape(count, -1, 4)
    return answers[..., :3], answers[..., 3], hidden[:, 0]


def answer(weights: Weights, window: Windows, hedged: bool = False) -> Answer:
    """For one window. An axis has no natural sign, so this is the mean of the answers for both.

    If `hedged`, the second does not see the chest, which some tumours follow only loosely.
    """
    patches, summaries = window.patches * _MIRRORS, window.summaries.repeat(2, axis=0)
    if hedged:
        hide_chest(patches[1], summaries[1])
    moves, log_bounds, hidden = run(weights, patches, summaries)
    bounds = np.exp((log_bounds[0] + log_bounds[1]) / 2, dtype=float)
    return Answer((moves[0] - moves[1]) / 2, bounds, (hidden[0] - hidden[1]) / 2)


def save_weights(path: Path, weights: Weights) -> None:
    halves: dict[str, Any] = {name: values.astype(np.float16) for name, values in weights.items()}
    np.savez(path, **halves)


def load_weights(path: Path) -> Weights:
    with np.load(path) as stored:
        return {name: stored[name].astype(np.float32) for name in stored.files}


@cache
def shipped_weights() -> Weights:
    """From made-up breathing alone: `python -m tidaltrack.trainer.motion.pretrain` makes them."""
    return load_weights(SHIPPED)
