"""A forecast is a curve through HORIZONS_S. It is read at any time ahead, and scored as each part comes due."""

from dataclasses import dataclass

import numpy as np

from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.forecast.features import HORIZONS_S
from tidaltrack.runtime.forecast.history import SAME_TIME_S

KEPT = 64  # curves, which at MIN_STEP_S span more than the last horizon
MIN_STEP_S = 0.06
MAX_LATE_S = 0.55  # a position that comes later after a horizon does not test it
RECENT_S, USUAL_S = 2.0, 20.0  # errors are averaged over each of these
_LEAST_AGES_S = np.maximum(HORIZONS_S - MIN_STEP_S / 1.5, SAME_TIME_S)[:, None]
_MEMORIES_S = np.array([RECENT_S, USUAL_S])[:, None, None]
_SHARES = np.array([1.0, 0.6])[:, None, None]  # of all trials, at most: a model's first errors soon say little about it
# The trials that are worth one independent error. At a far horizon errors last longer, and rare ones count for more.
_TRIAL_S = HORIZONS_S * (0.6 + HORIZONS_S)
_PLACES = np.arange(len(HORIZONS_S))


@dataclass(frozen=True)
class Estimate:
    position_mm: Floats
    predicted_mm: Floats
    mean_square_mm2: float  # expected of the forecast, against a position as noisy as the images give
    uses_markers: bool


def shares(ahead_s: Floats | float) -> Floats:
    """[..., horizon]: the weights that read a curve this far ahead."""
    places = np.asarray(np.interp(ahead_s, HORIZONS_S, _PLACES))
    return np.asarray(np.maximum(0, 1 - np.abs(places[..., None] - _PLACES)))


class Errors:
    """How far off each of some models has been at each horizon, in forecasts made before the answer was known."""

    def __init__(self, models: int) -> None:
        self._tried_s = np.zeros((models, len(HORIZONS_S)))
        self._squares_mm2 = np.zeros((len(_MEMORIES_S), models, len(HORIZONS_S)))
        self._times_s = np.full(KEPT, -np.inf)
        self._curves_mm = np.full((KEPT, models, 3, len(HORIZONS_S)), np.nan)
        self._next = 0

    def enter(self, time_s: float, curves_mm: Floats) -> None:
        """`curves_mm` is [model, axis, horizon], and NaN from a model that made no forecast."""
        self._times_s[self._next], self._curves_mm[self._next] = time_s, curves_mm
        self._next = (self._next + 1) % KEPT

    def judge(self, time_s: float, position_mm: Floats, step_s: float) -> None:
        """Each horizon is tested on the newest curve that is old enough, so slow imaging never flatters it."""
        ages_s = time_s - self._times_s
        ages_s = np.where(ages_s >= _LEAST_AGES_S, ages_s, np.inf)
        slots, ages_s = ages_s.argmin(axis=1), ages_s.min(axis=1)
        errors_mm = np.einsum("hmak,hk->mha", self._curves_mm[slots], shares(ages_s)) - position_mm
        squares_mm2 = np.square(errors_mm).sum(axis=2)
        tried = np.isfinite(squares_mm2) & (ages_s <= HORIZONS_S + MAX_LATE_S)
        spans_s = np.minimum(_SHARES * self._tried_s, _MEMORIES_S) + step_s
        self._squares_mm2 += np.where(tried, squares_mm2 - self._squares_mm2, 0) * (step_s / spans_s)
        self._tried_s += step_s * tried

    def at(self, reading: Floats) -> tuple[Floats, Floats, Floats]:
        """For each model: how long it was tried, its recent mean square error, and the one to expect."""
        recent_mm2, usual_mm2 = self._squares_mm2 @ reading + 1e-4
        tried_s = self._tried_s @ reading
        doubt = 1 + _TRIAL_S @ reading / np.minimum(np.maximum(tried_s, MIN_STEP_S), USUAL_S)
        return tried_s, recent_mm2, doubt * (recent_mm2 + usual_mm2) / 2
