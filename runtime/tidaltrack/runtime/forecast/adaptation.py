"""Fit the TCN's curves to today's patient: a regression corrects them, and their errors rescale their bounds."""

from collections import deque
from typing import NamedTuple

import numpy as np

from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.forecast.curves import Curve
from tidaltrack.runtime.forecast.features import PENALTIES, features
from tidaltrack.runtime.forecast.history import History
from tidaltrack.runtime.forecast.learning import Average, Ridge
from tidaltrack.runtime.forecast.tcn import HORIZONS_S, Answer
from tidaltrack.runtime.forecast.window import Windows

BANDS = slice(0, 6), slice(6, None)  # of horizons, so that the near ones are learned without waiting for the far
MIN_STEP_S, MAX_STEP_S = 0.06, 0.25  # the time that one example counts for
FITTED_S, FADE_IN_S = 3.0, 20.0  # of examples, over which a regression's corrections come to be applied
PRIOR_S = 0.7  # that schedule counts for as much as corrections the size of the bound do over this long
# The mean square of error ÷ bound for a bound that holds nearly 95% of the time, with each error cut at MAX_RATIO.
USUAL_SQUARE, MAX_RATIO = 0.278, 1.3
FIRST_FACTOR, FIRST_S, MEMORY_S, MIN_FACTOR = 1.025, 10.0, 40.0, 0.4
NOISY_S = 0.3  # nearer horizons share the latest position's noise, so they are neither tested nor fully corrected


class BoundFactor:
    """What today's errors say that the TCN's bound should be multiplied by, at each horizon."""

    def __init__(self, horizons: int) -> None:
        self._squares = Average(np.zeros(horizons), MEMORY_S)
        self._squares.add(np.full(horizons, USUAL_SQUARE * FIRST_FACTOR**2), FIRST_S)
        self.value: Floats = np.full(horizons, FIRST_FACTOR)

    def add(self, errors: Floats, bounds: Floats, noise_square: float, step_s: float) -> None:
        """Errors are measured against the images, whose own noise is no error of the forecast."""
        squares = (np.vecdot(errors, errors) - noise_square) / bounds**2
        self._squares.add(np.minimum(squares, (MAX_RATIO * np.maximum(self.value, 1)) ** 2), step_s)
        self.value = np.sqrt(np.maximum(self._squares.value / USUAL_SQUARE, MIN_FACTOR**2))


class _Issued(NamedTuple):
    time_s: float
    step_s: float
    window: Windows
    features: Floats
    uses_markers: bool
    moves: Floats  # the TCN's own, like the bounds
    bounds: Floats
    correction: Floats
    gain: float


class _Band:
    """Another day's regression is taken over, and is applied less if it does not help today."""

    def __init__(self, horizons: slice, earlier: "_Band | None") -> None:
        self._horizons, self._horizons_s = horizons, HORIZONS_S[horizons]
        count, first_tested = len(self._horizons_s), self._horizons_s.searchsorted(NOISY_S)
        self._tested = np.maximum(np.arange(count), first_tested)
        self._shares = np.minimum(self._horizons_s[:, None] / NOISY_S, 1)
        untrained = (Ridge(PENALTIES, 3 * count) for _ in ("without markers", "with them"))
        self._ridges: list[Ridge] = earlier._ridges if earlier else list(untrained)
        self._helped, self._factor = Average(np.zeros(2), MEMORY_S), BoundFactor(count)
        self._pending: deque[_Issued] = deque()

    def adapted(
        self, time_s: float, step_s: float, window: Windows, values: Floats, uses_markers: bool, answer: Answer
    ) -> tuple[Floats, Floats]:
        """Its part of the moves and of the bounds. They are kept until its last horizon has passed."""
        moves, bounds = answer.moves[self._horizons], answer.bounds[self._horizons]
        ridge = self._ridges[uses_markers]
        correction, gain = ridge.predict(values).reshape(-1, 3) * self._shares, self._gain(ridge)
        if step_s >= MIN_STEP_S:
            issued = _Issued(time_s, step_s, window, values, uses_markers, moves, bounds, correction, gain)
            self._pending.append(issued)
        return moves + gain * correction, bounds * self._factor.value[self._tested]

    def learn(self, path: History) -> None:
        while self._pending and (age_s := path.latest_s - self._pending[0].time_s) >= self._horizons_s[-1]:
            if (issued := self._pending.popleft()).time_s >= path.unbroken_since_s:
                self._learn(issued, path.before(path.latest_s, age_s - self._horizons_s).T)
        for ridge in self._ridges:
            ridge.refit()

    def _learn(self, issued: _Issued, went_mm: Floats) -> None:
        window, bounds, correction, step_s = issued.window, issued.bounds, issued.correction, issued.step_s
        missed = (went_mm - window.origin_mm) @ window.axes[0] / window.scale_mm - issued.moves
        noise = float(window.noise_mm2[0] / window.scale_mm[0] ** 2)
        self._factor.add(missed - issued.gain * correction, bounds, noise, step_s)
        # A sigh says little about the next breath, so a miss counts only as far as its bound.
        missed *= (bounds / np.maximum(np.sqrt(np.vecdot(missed, missed)), bounds))[:, None]
        self._ridges[issued.uses_markers].add(issued.features, missed.ravel(), step_s)
        self._helped.add(np.vecdot([missed, correction], correction) @ bounds**-2 / len(bounds), step_s)

    def _gain(self, ridge: Ridge) -> float:
        """The least-squares share of the corrections to apply."""
        gained, tried = self._helped.value.tolist()
        prior_weight = PRIOR_S / min(self._helped.seen_s + MIN_STEP_S, MEMORY_S)
        expected = min(max(ridge.seen_s - FITTED_S, 0) / FADE_IN_S, 1)
        return float(min(max((gained + prior_weight * expected) / (tried + prior_weight), 0), 1))


class Adaptation:
    def __init__(self, earlier: "Adaptation | None" = None) -> None:
        self._bands: list[_Band] = [_Band(band, earlier._bands[n] if earlier else None) for n, band in enumerate(BANDS)]
        self._queued_s = -np.inf

    def adapted(self, time_s: float, window: Windows, answer: Answer, uses_markers: bool) -> Curve:
        if (step_s := min(time_s - self._queued_s, MAX_STEP_S)) >= MIN_STEP_S:
            self._queued_s = time_s
        values = features(window, answer)
        parts = (band.adapted(time_s, step_s, window, values, uses_markers, answer) for band in self._bands)
        moves, bounds = map(np.concatenate, zip(*parts, strict=True))
        return Curve(time_s, window.points_mm(moves), bounds * window.scale_mm, uses_markers)

    def learn(self, path: History) -> None:
        for band in self._bands:
            band.learn(path)
