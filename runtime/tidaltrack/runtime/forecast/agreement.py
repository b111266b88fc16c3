"""The check that the markers still agree with the images, by a regression of the tumour's moves on theirs."""

import numpy as np

from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.forecast.features import READ_S, SMOOTHING
from tidaltrack.runtime.forecast.history import History
from tidaltrack.runtime.forecast.learning import Average, Ridge
from tidaltrack.runtime.forecast.markers import Markers

COMPARED_S, MAX_COMPARED_S = 0.8, 2.9  # the markers' change is compared with the tumour's over this long
FITTED_S, PROVEN_S = 8.0, 2.0
# The markers disagree when they miss the tumour's move by this, and by this many times their usual miss.
DISAGREE_MM, DISAGREE_RATIO = 1.5, 3.0
RELEARN_AFTER_S = 8.0
_LAST_SECOND = SMOOTHING[:10]


class Agreement:
    def __init__(self, earlier: "Agreement | None" = None) -> None:
        self._ridge: Ridge = earlier._ridge if earlier else _new_ridge()
        self._new_successor()
        self._usual_miss: Average[float] = earlier._usual_miss if earlier else Average(0.0, 60.0)
        self.disagree = False
        self._relearn_at_s = np.inf
        self._recent_miss, self._todays_miss = Average(0.0, 1.5), Average(0.0, 60.0)

    @property
    def proven(self) -> bool:
        """Whether markers that slipped would now be noticed."""
        return self._todays_miss.seen_s >= PROVEN_S

    def check(self, path: History, axis: Floats, markers: Markers, step_s: float, lasting95_mm: float) -> None:
        """Compare the markers with the path's latest position, and calibrate them along its main axis."""
        time_s = path.latest_s
        anchor, latest = path.sample_until(time_s - COMPARED_S), path.sample_until(time_s)
        if anchor is None or latest is None or time_s - anchor[0] > MAX_COMPARED_S:
            return
        anchor_s, moved_mm = anchor[0], latest[1] - anchor[1]
        if time_s >= self._relearn_at_s:
            markers.relearn()
            self._relearn_at_s = time_s + RELEARN_AFTER_S
        markers.calibrate(anchor_s, time_s, float(axis @ moved_mm), step_s)
        if (breathing := markers.trusted(anchor_s - 1, time_s)) is None:
            return
        change = _LAST_SECOND @ (breathing.signal_mm(time_s, READ_S) - breathing.signal_mm(anchor_s, READ_S))
        if self._ridge.seen_s >= FITTED_S:
            self._judge(time_s, moved_mm - self._ridge.predict(change), step_s, lasting95_mm)
        if not self.disagree:
            self._ridge.add(change, moved_mm, step_s)
        else:
            self._try_successor(change, moved_mm, step_s)

    def catch_up(self) -> None:
        self._ridge.refit()

    def _new_successor(self) -> None:
        """It is learned while they disagree, in case the chest now moves in another way."""
        self._successor, self._successors_miss = _new_ridge(), Average(0.0, 1.5)

    def _try_successor(self, change: Floats, moved_mm: Floats, step_s: float) -> None:
        if self._successor.seen_s < FITTED_S:
            self._successor.add(change, moved_mm, step_s)
            self._successor.refit()
            return
        miss_mm = moved_mm - self._successor.predict(change)
        self._successors_miss.add(float(miss_mm @ miss_mm), step_s)
        if self._successors_miss.seen_s >= PROVEN_S:
            if self._successors_miss.value < self._recent_miss.value / 2:
                self._ridge = self._successor
            self._new_successor()

    def _judge(self, time_s: float, miss_mm: Floats, step_s: float, lasting95_mm: float) -> None:
        miss_mm2 = float(miss_mm @ miss_mm)
        self._recent_miss.add(miss_mm2, step_s)
        # Markers may follow less well from where they lie today than they did in the rehearsal.
        limit_mm2 = max(DISAGREE_MM**2, DISAGREE_RATIO**2 * max(self._usual_miss.value, self._todays_miss.value))
        limit_mm2 += (lasting95_mm / 2) ** 2  # a depth that is still settling is no fault of theirs
        if self.disagree:
            if self._recent_miss.value < limit_mm2 / 2:
                self.disagree, self._relearn_at_s = False, np.inf
        elif self.proven and self._recent_miss.value > limit_mm2:
            self.disagree, self._relearn_at_s = True, time_s + RELEARN_AFTER_S
            self._new_successor()
        else:
            self._usual_miss.add(miss_mm2, step_s)
            self._todays_miss.add(miss_mm2, step_s)


def _new_ridge() -> Ridge:
    return Ridge(np.ones(len(_LAST_SECOND)), 3)
