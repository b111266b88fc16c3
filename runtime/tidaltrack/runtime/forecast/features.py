"""What the regressions read from the last seconds of a signal, and how hard each value's weight is shrunk."""

import math

import numpy as np

from tidaltrack.protocol.geometry import Floats

# Every forecast is a curve through these times ahead.
HORIZONS_S = np.array([0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 1.0, 1.2, 1.4, 1.6, 1.8, 2.0, 2.25, 2.5, 2.75])
# A signal is read at these lags, whatever its own rate.
GRID_S = np.concatenate([np.arange(91) / 30, np.arange(16, 46) / 5])
CELLS_S = np.gradient(GRID_S)
# The regressions read it around these, more widely the older they are.
KNOTS_S = np.array([0, 0.067, 0.133, 0.2, 0.3, 0.4, 0.55, 0.7, 0.9, 1.1, 1.4, 1.7, 2.0, 2.5, 3.0])
_HATS = np.array([np.interp(GRID_S, KNOTS_S, unit, right=0) for unit in np.eye(len(KNOTS_S))]).T
SMOOTHING = _HATS / _HATS.sum(axis=0)  # [lag, knot]: averages GRID_S around each knot, as far as the next
ORIGIN = (GRID_S < 0.25) / np.sum(GRID_S < 0.25)  # moves are measured from here, which is less noisy than one sample

_BY_AGE = 1 + 3 * KNOTS_S**2
_SAME_AXIS = np.tile(np.eye(3, dtype=bool), len(KNOTS_S))
PATH_PENALTIES = np.where(_SAME_AXIS, 0.2 * _BY_AGE.repeat(3), 25.0)  # [axis, knot × axis]
SIGNAL_PENALTIES = 0.07 * _BY_AGE[1:]
PHASE_PENALTIES = np.full(16, 7.0)
_SHAPE_KNOTS = np.array([2, 4, 6, 8, 0])


def phase_features(signal_mm: Floats, unbroken_s: float, scale_mm: float) -> Floats:
    """The breath's recent shape, multiplied by where in the breath it is.

    These let a linear model treat the pause after exhaling differently from the turn after inhaling.
    `signal_mm` is on GRID_S, and good for its first `unbroken_s`.
    """
    good = GRID_S.searchsorted(unbroken_s) + 1
    baseline_mm = signal_mm[:good] @ CELLS_S[:good] / CELLS_S[:good].sum()
    knots_mm = signal_mm @ SMOOTHING
    depth = math.tanh((knots_mm[0] - baseline_mm) / (1.5 * scale_mm))
    speed = math.tanh(1.5 * (knots_mm[0] - knots_mm[4]) / scale_mm)
    shape_mm = knots_mm[_SHAPE_KNOTS] - knots_mm[0]
    shape_mm[-1] = scale_mm
    return np.concatenate([shape_mm * depth, shape_mm * speed, shape_mm * depth**2, [scale_mm]])
