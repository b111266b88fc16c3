"""The forecast that knows nothing of this patient: a small network that learned from made-up breathing.

`python -m tidaltrack.trainer.motion.prior` trains it again, as any change to `encode` or to the grids requires.
"""

import math
from functools import cache
from pathlib import Path

import numpy as np

from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.forecast.features import CELLS_S, GRID_S, ORIGIN, smoothing

WEIGHTS = Path(__file__).with_name("prior.npz")
STILL_MM = 0.1  # a signal that moves less is not magnified further
_SMOOTHING = smoothing(np.concatenate([np.arange(4) / 15, np.arange(3, 10) / 10, np.arange(5, 46) / 5]))


def encode(signals_mm: Floats, unbroken_s: float, step_s: float) -> tuple[Floats, Floats]:
    """The network's inputs, and the unit of its outputs, for signals on GRID_S that are good for `unbroken_s`.

    `step_s` is the time between the last two samples.
    """
    known = GRID_S.searchsorted(unbroken_s, "right")
    moves_mm, known_s = signals_mm[:, :known] - signals_mm @ ORIGIN[:, None], CELLS_S[:known].sum()
    mean = CELLS_S[:known, None] / known_s
    mean_mm = moves_mm @ mean
    scale_mm = np.sqrt((moves_mm - mean_mm) ** 2 @ mean + STILL_MM**2)
    timing = np.full((len(signals_mm), 2), [math.log(known_s / 4), math.log(step_s * 10)])
    inputs = (moves_mm @ _SMOOTHING[:known] / scale_mm, mean_mm / scale_mm, np.log(scale_mm), timing)
    return np.concatenate(inputs, axis=1, dtype="f4"), scale_mm


def expected_moves_mm(signals_mm: Floats, unbroken_s: float, step_s: float) -> Floats:
    """[signal, horizon], from each signal's ORIGIN."""
    # Averaging with the mirror image makes the answer the same whichever way the patient lies.
    values, scale_mm = encode(np.concatenate([signals_mm, -signals_mm]), unbroken_s, step_s)
    *hidden, last = _layers()
    for layer in hidden:
        values = np.maximum(values @ layer[:-1] + layer[-1], 0)
    moves_mm = (values @ last[:-1] + last[-1]) * scale_mm
    return np.asarray((moves_mm[: len(signals_mm)] - moves_mm[len(signals_mm) :]) / 2)


@cache
def _layers() -> list[Floats]:
    """Each is [input, output], with the biases as its last row."""
    with np.load(WEIGHTS) as stored:
        return [layer.astype("f4") for layer in stored.values()]
