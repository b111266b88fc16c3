"""The forecast between sparse images, and the check that the markers still agree with the images.

The last image says where the tumour was. One regression carries the markers' signal on, and another says how far the
tumour moves for a change in that signal.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.forecast import features, markers
from tidaltrack.runtime.forecast.curves import Errors, Estimate, shares
from tidaltrack.runtime.forecast.features import GRID_S, HORIZONS_S
from tidaltrack.runtime.forecast.history import History
from tidaltrack.runtime.forecast.learning import Average, Ridge, refit_stalest
from tidaltrack.runtime.forecast.markers import Breathing, Markers
from tidaltrack.runtime.forecast.shape import Shape

MAX_AGE_S = 2.5
COMPARED_S = 0.8  # the markers' change is compared with the tumour's over at least this long
PRACTICE_AGE_S = 0.4  # it always practises from an image this old, so it is ready when the images thin out
PRACTICE_EVERY_S = 0.2
FITTED_S = 8.0
PROVEN_S = 2.0
# The markers disagree when they miss the tumour's move by this, and by this many times their usual miss.
DISAGREE_MM, DISAGREE_RATIO = 1.5, 3.0
RELEARN_AFTER_S = 8.0
_SMOOTHING = features.SMOOTHING[:, :10]  # the last second
_TIMES_S = np.concatenate([-GRID_S[::-1], HORIZONS_S[1:]])  # of a signal's past, and then its forecast
# [knot, horizon, time]: what _SMOOTHING will read from that at each horizon
_CARRIED = np.array([np.interp(HORIZONS_S[:, None] - GRID_S, _TIMES_S, unit) for unit in np.eye(len(_TIMES_S))])
_CARRIED = (_CARRIED @ _SMOOTHING).T


class FromMarkers:
    def __init__(self, earlier: "FromMarkers | None" = None) -> None:
        self._since: Ridge = earlier._since if earlier else Ridge(np.full((3, _SMOOTHING.shape[1]), 1.0))
        self._ahead: Ridge = earlier._ahead if earlier else Ridge(markers.PENALTIES[None], len(HORIZONS_S) - 1)
        self._usual_miss: Average[float] = earlier._usual_miss if earlier else Average(0.0, 60.0)
        self.disagree = False
        self._relearn_at_s = np.inf
        self._recent_miss, self._todays_miss = Average(0.0, 1.5), Average(0.0, 60.0)
        self._errors = Errors(1)
        self._lesson: Callable[[], None] | None = None

    def check(self, path: History, shape: Shape, sensors: Markers, step_s: float, lasting95_mm: float) -> None:
        """Compare the markers with the path's latest position. Learning from it waits for `catch_up`."""
        time_s = path.latest_s
        anchor, latest = path.sample_until(time_s - COMPARED_S), path.sample_until(time_s)
        if anchor is None or latest is None or time_s - anchor[0] > MAX_AGE_S + PRACTICE_AGE_S:
            return
        anchor_s, moved_mm = anchor[0], latest[1] - anchor[1]
        if time_s >= self._relearn_at_s:
            sensors.relearn()
            self._relearn_at_s = time_s + RELEARN_AFTER_S
        sensors.calibrate(anchor_s, time_s, float(shape.axis @ moved_mm), step_s)
        if (breathing := sensors.trusted(anchor_s - 1, time_s)) is None:
            return
        change = (breathing.signal_mm(time_s) - breathing.signal_mm(anchor_s)) @ _SMOOTHING
        if self._since.seen_s >= FITTED_S:
            self._judge(time_s, moved_mm - self._since.predict(change)[:, 0], step_s, lasting95_mm)
        if not self.disagree:
            self._since.add(change, moved_mm[:, None], step_s)
            self._lesson = partial(self._learn, latest, path, shape, sensors, step_s)

    def catch_up(self) -> None:
        lesson, self._lesson = self._lesson, None
        if lesson:
            lesson()

    def estimate(
        self, time_s: float, ahead_s: float, path: History, shape: Shape, breathing: Breathing
    ) -> Estimate | None:
        self.catch_up()  # between sparse images, the latest error is too much of the bound to wait
        anchor, later = path.sample_until(time_s), shares(ahead_s)
        tried_s, _, square_mm2 = self._errors.at(later)
        if anchor is None or time_s - anchor[0] > MAX_AGE_S or tried_s[0] < PROVEN_S:
            return None
        curve_mm = self._curve_mm(time_s, anchor, shape, breathing)
        growth = max(1.0, (ahead_s + time_s - anchor[0]) / (ahead_s + 2 * PRACTICE_AGE_S))
        return Estimate(curve_mm[:, 0], curve_mm @ later, square_mm2.item() * self._ahead.doubt * growth, True)

    def _learn(
        self, latest: tuple[float, Floats], path: History, shape: Shape, sensors: Markers, step_s: float
    ) -> None:
        time_s, rounds = latest[0], round(step_s / PRACTICE_EVERY_S)
        for at_s in np.linspace(time_s - step_s, time_s, rounds + 1)[1:].tolist():
            self._practise(at_s, path, shape, sensors, step_s / rounds)
        self._errors.judge(*latest, step_s)
        refit_stalest([self._since])
        refit_stalest([self._ahead])

    def _practise(self, time_s: float, path: History, shape: Shape, sensors: Markers, step_s: float) -> None:
        """Make a forecast to be scored, and learn how the signal went on from the last horizon ago."""
        earlier_s = time_s - HORIZONS_S[-1]
        if (breathing := sensors.trusted(earlier_s - 1, time_s)) is None:
            return
        if self._ahead.seen_s >= FITTED_S and (anchor := path.sample_until(time_s - PRACTICE_AGE_S)):
            self._errors.enter(time_s, self._curve_mm(time_s, anchor, shape, breathing)[None])
        went_mm = breathing.signal_mm(time_s, HORIZONS_S[-1] - HORIZONS_S)
        self._ahead.add(breathing.features(earlier_s, shape.scale_mm), (went_mm[1:] - went_mm[0])[None], step_s)

    def _curve_mm(self, time_s: float, anchor: tuple[float, Floats], shape: Shape, breathing: Breathing) -> Floats:
        """[axis, horizon]"""
        past_mm = breathing.signal_mm(time_s)
        future_mm = past_mm[0] + self._ahead.predict(breathing.features(time_s, shape.scale_mm))[0]
        changes = (_CARRIED @ np.concatenate([past_mm[::-1], future_mm])).T - breathing.signal_mm(
            anchor[0]
        ) @ _SMOOTHING
        return anchor[1][:, None] + self._since.predict(changes)[..., 0]

    def _judge(self, time_s: float, miss_mm: Floats, step_s: float, lasting95_mm: float) -> None:
        miss_mm2 = float(miss_mm @ miss_mm)
        self._recent_miss.add(miss_mm2, step_s)
        # Markers may follow less well from where they lie today than they did in the rehearsal.
        limit_mm2 = max(DISAGREE_MM**2, DISAGREE_RATIO**2 * max(self._usual_miss.value, self._todays_miss.value))
        limit_mm2 += (lasting95_mm / 2) ** 2  # a depth that is still settling is no fault of theirs
        if self.disagree:
            if self._recent_miss.value < limit_mm2 / 2:
                self.disagree, self._relearn_at_s = False, np.inf
        elif self._todays_miss.seen_s >= PROVEN_S and self._recent_miss.value > limit_mm2:
            self.disagree, self._relearn_at_s = True, time_s + RELEARN_AFTER_S
        else:
            self._usual_miss.add(miss_mm2, step_s)
            self._todays_miss.add(miss_mm2, step_s)
