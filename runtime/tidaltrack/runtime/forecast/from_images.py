"""The forecast while images come several times a second: three regressions, blended by their errors."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.forecast import features, markers
from tidaltrack.runtime.forecast.curves import MIN_STEP_S, Errors, Estimate, shares
from tidaltrack.runtime.forecast.features import HORIZONS_S
from tidaltrack.runtime.forecast.history import History
from tidaltrack.runtime.forecast.learning import Ridge, refit_stalest
from tidaltrack.runtime.forecast.markers import Breathing
from tidaltrack.runtime.forecast.shape import Shape

SHORT_KNOTS = 7
SHORT_S, LONG_S = features.KNOTS_S[SHORT_KNOTS], features.KNOTS_S[-1]
NEAR_S = 0.5  # an example is learned this soon, and completed when its last horizon has passed
JUDGE_EVERY_S = 0.13
MAX_STEP_S = 0.25  # the most time that one example or trial counts for
FITTED_S = (2.0, 3.4, 4.2)  # of examples before each regression is tried: a large one fits its first few too well
# Trials in the pause after a first breath say little of the next. With fewer examples than this the bound is wider,
# and there is no forecast as far as LONG_AHEAD_S.
MATURE_S, LONG_AHEAD_S = 7.0, 0.45
PROVEN_S = 1.0  # of trials before a model is believed
SHARPNESS = 2  # of the blend: a model with twice the mean square error gets a quarter of the weight
# A blend errs less than its models do while they agree. Its mean square is these shares of theirs, and of their spread.
OF_ERRORS, OF_SPREAD = 0.82, 1.6
_FAR = HORIZONS_S > NEAR_S


@dataclass(frozen=True)
class _Issued:
    time_s: float
    step_s: float
    origin_mm: Floats  # [axis, 1]
    features: Floats
    guess_mm: Floats  # [axis, horizon]: the forecast itself stands in for the far horizons until they have passed

    def followed_mm(self, path: History) -> Floats:
        return path.before(path.latest_s, path.latest_s - self.time_s - HORIZONS_S)


class FromImages:
    def __init__(self, earlier: "FromImages | None" = None) -> None:
        # Each reads the first so many features. The short one works at once after a gap, the last needs markers.
        short = features.PATH_PENALTIES[:, : 3 * SHORT_KNOTS]
        long = np.hstack([features.PATH_PENALTIES, np.tile(features.PHASE_PENALTIES, (3, 1))])
        fused = np.hstack([long, np.tile(markers.PENALTIES, (3, 1))])
        untrained = (Ridge(penalties, len(HORIZONS_S)) for penalties in (short, long, fused))
        self._ridges: list[Ridge] = earlier._ridges if earlier else list(untrained)
        self._errors = Errors(len(self._ridges))
        self._curves_mm: Floats | None = None  # [model, axis, horizon]
        self._speaking = np.zeros(len(self._ridges), bool)  # the models whose curves those are; others' are filler
        self._pending: deque[_Issued] = deque()
        self._unfinished: deque[_Issued] = deque()
        self._queued_s = self._judged_s = -np.inf

    def judge(self, path: History) -> None:
        """Score the forecasts that have come due."""
        if (step_s := path.latest_s - self._judged_s) >= JUDGE_EVERY_S and (latest := path.sample_until(np.inf)):
            self._errors.judge(*latest, min(step_s, MAX_STEP_S))
            self._judged_s = path.latest_s

    def learn(self, path: History) -> None:
        for issued in _due(self._pending, NEAR_S, path):
            moves_mm = np.where(_FAR, issued.guess_mm, issued.followed_mm(path)) - issued.origin_mm
            for ridge in self._reading(issued.features):
                ridge.add(issued.features, moves_mm, issued.step_s)
            self._unfinished.append(issued)
        for issued in _due(self._unfinished, HORIZONS_S[-1], path):
            missed_mm = _FAR * (issued.followed_mm(path) - issued.guess_mm)
            for ridge in self._reading(issued.features):
                ridge.revise(issued.features, missed_mm, issued.step_s)
        refit_stalest(self._ridges)

    def issue(self, path: History, shape: Shape, breathing: Breathing | None) -> None:
        """Forecast from the path's latest position."""
        time_s = path.latest_s
        unbroken_s = time_s - path.unbroken_since_s
        self._curves_mm = None
        if unbroken_s < SHORT_S:
            return
        recent_mm = path.before(time_s, features.GRID_S)
        origin_mm = recent_mm @ features.ORIGIN[:, None]
        moves_mm, self._speaking[:] = np.zeros((len(self._ridges), 3, len(HORIZONS_S))), False
        parts = [(recent_mm @ features.SMOOTHING - origin_mm).T.ravel()]
        if unbroken_s >= LONG_S:
            parts.append(features.phase_features(shape.axis @ recent_mm, unbroken_s, shape.scale_mm))
            if breathing:
                parts.append(breathing.features(time_s, shape.scale_mm))
        values, best = np.concatenate(parts), 0
        for index, ridge in enumerate(self._reading(values)):
            if ridge.seen_s >= FITTED_S[index]:
                moves_mm[index], self._speaking[index], best = ridge.predict(values), True, index
        self._curves_mm = curves_mm = origin_mm + moves_mm
        if (step_s := min(time_s - self._queued_s, MAX_STEP_S)) >= MIN_STEP_S:
            self._errors.enter(time_s, np.where(self._speaking[:, None, None], curves_mm, np.nan))
            self._pending.append(_Issued(time_s, step_s, origin_mm, values, curves_mm[best]))
            self._queued_s = time_s

    def estimate(self, age_s: float, ahead_s: float) -> Estimate | None:
        """For `age_s` after the latest position, and `ahead_s` after that."""
        maturity = min(1.0, self._ridges[0].seen_s / MATURE_S)
        if self._curves_mm is None or (ahead_s >= LONG_AHEAD_S and maturity < 1):
            return None
        reading = _now_and_later(age_s, ahead_s)
        tried_s, recent_mm2, mean_square_mm2 = self._errors.at(reading[:, 1])
        proven = (tried_s >= PROVEN_S) & self._speaking
        weights = proven * recent_mm2**-SHARPNESS
        if not (total := weights.sum()):
            return None
        weights /= total
        each_mm = (self._curves_mm @ reading).T
        now_mm, predicted_mm = each_mm @ weights
        # Past errors cannot foresee an early breath, but the models start to disagree as it begins.
        apart_mm = each_mm[1].T - predicted_mm
        square_mm2 = float(weights @ (OF_ERRORS * mean_square_mm2 + OF_SPREAD * np.vecdot(apart_mm, apart_mm)))
        return Estimate(now_mm, predicted_mm, square_mm2 / maturity, uses_markers=bool(proven[-1]))

    def _reading(self, values: Floats) -> list[Ridge]:
        """Those that find all their features here."""
        return [ridge for ridge in self._ridges if ridge.size <= len(values)]


@lru_cache(8)
def _now_and_later(age_s: float, ahead_s: float) -> Floats:
    """[horizon, 2]. Exposures keep asking for the same."""
    return shares(np.array([age_s, age_s + ahead_s])).T


def _due(queue: deque[_Issued], after_s: float, path: History) -> Iterator[_Issued]:
    """Take out those that are this old. One with a gap in the images since is dropped."""
    while queue and queue[0].time_s + after_s <= path.latest_s:
        if (issued := queue.popleft()).time_s >= path.unbroken_since_s:
            yield issued
