"""What the regressions read from the last seconds of a signal, and how hard each value's weight is shrunk."""

import math

import numpy as np

from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.forecast.tcn import HEAD_WIDTH, Answer
from tidaltrack.runtime.forecast.window import LAGS_S, MOVING, SIGNED, Windows

# They read it around these lags, more widely the older they are.
KNOTS_S = np.array([0, 0.067, 0.133, 0.2, 0.3, 0.4, 0.55, 0.7, 0.9, 1.1, 1.4, 1.7, 2.0, 2.5, 3.0])
READ_S = LAGS_S[KNOTS_S[-1] >= LAGS_S]  # oldest first
_HATS = np.array([np.interp(READ_S, KNOTS_S, unit) for unit in np.eye(len(KNOTS_S))])
SMOOTHING = _HATS / _HATS.sum(axis=1, keepdims=True)  # [knot, lag]: averages around each knot, as far as the next
_CHANGES = SMOOTHING - SMOOTHING[:4].mean(axis=0)  # from a mean that is less noisy than the last sample
PENALTIES = np.concatenate([(0.2 + KNOTS_S**2).repeat(MOVING), np.ones(6 + 24), np.full(HEAD_WIDTH, 25.0)])


def features(window: Windows, answer: Answer) -> Floats:
    """In the order of PENALTIES: the recent motion, the TCN's answer, the breath's phase and the TCN's hidden values.

    The phase multiplies the main axis's recent shape, so a linear model can treat each part of a breath differently.
    """
    recent = _CHANGES @ window.signals[0, -len(READ_S) :]
    latest, _, *earlier = recent[:9, 0].tolist()
    depth, speed = math.tanh(window.patches[0, -1, SIGNED - MOVING] / 1.5), math.tanh(latest - earlier[2])
    shape = [*(each - latest for each in earlier[::2]), 1.0, float(answer.moves[4, 0])]
    phase = [each * by for by in (depth, speed, depth * depth, depth * speed) for each in shape]
    return np.concatenate([recent.ravel(), answer.moves[0], answer.moves[4], phase, answer.hidden])
