"""The forecast between sparse images, and the check that the markers still agree with the images.

The last image says where the tumour was. One regression says how far it has moved since, and another how far it will.
"""

import numpy as np

from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.forecast import features, markers
from tidaltrack.runtime.forecast.from_images import Estimate
from tidaltrack.runtime.forecast.history import History
from tidaltrack.runtime.forecast.learning import Average, Errors, Ridge, refit_stalest
from tidaltrack.runtime.forecast.markers import Breathing, Markers
from tidaltrack.runtime.forecast.shape import Shape

MAX_AGE_S = 2.5
PRACTICE_AGE_S = 0.4  # it always practises from an image this old, so it is ready when the images thin out
FITTED_S = 8.0
PROVEN_S = 2.0
# The markers disagree when they miss the tumour's move by this, and by this many times their usual miss.
DISAGREE_MM, DISAGREE_RATIO = 1.5, 3.0
RELEARN_AFTER_S = 8.0
_SMOOTHING = features.SMOOTHING[:, :10]  # the last second


class FromMarkers:
    def __init__(self, lead_s: float) -> None:
        self._lead_s = lead_s
        self._since = Ridge(np.full((3, _SMOOTHING.shape[1]), 1.0))
        self._ahead = Ridge(np.tile(markers.PENALTIES, (3, 1)))
        self._usual_miss = Average(0.0, 60.0)
        self.restart()

    def restart(self) -> None:
        self.disagree = False
        self._relearn_at_s = np.inf
        self._recent_miss, self._todays_miss = Average(0.0, 1.5), Average(0.0, 60.0)
        self._errors = Errors()

    def learn(self, path: History, shape: Shape, sensors: Markers, step_s: float, depth95_mm: float) -> None:
        """From the path's latest position."""
        time_s = path.latest_s
        issued_s = time_s - self._lead_s
        anchor = path.sample_until(min(issued_s, time_s - PRACTICE_AGE_S) - PRACTICE_AGE_S)
        latest = path.sample_until(time_s)
        if anchor is None or latest is None or issued_s - anchor[0] > MAX_AGE_S:
            return
        anchor_s, moved_mm = anchor[0], latest[1] - anchor[1]
        if time_s >= self._relearn_at_s:
            sensors.relearn()
            self._relearn_at_s = time_s + RELEARN_AFTER_S
        sensors.calibrate(anchor_s, time_s, float(shape.axis @ moved_mm), step_s)
        if (breathing := sensors.trusted(anchor_s - 1, time_s)) is None:
            return
        at_anchor = breathing.signal_mm(anchor_s)
        change = (breathing.signal_mm(time_s) - at_anchor) @ _SMOOTHING
        if self._since.seen_s >= FITTED_S:
            self._judge(time_s, moved_mm - self._since.predict(change)[:, 0], step_s, depth95_mm)
        if self.disagree:
            return
        until_issued = (breathing.signal_mm(issued_s) - at_anchor) @ _SMOOTHING
        ahead_mm = moved_mm[:, None] - self._since.predict(until_issued)
        values = breathing.features(issued_s, shape.scale_mm)
        if self._ahead.seen_s >= FITTED_S:
            self._errors.add((ahead_mm - self._ahead.predict(values))[:, 0], step_s)
        if self._since.seen_s >= FITTED_S / 2:
            self._ahead.add(values, ahead_mm, step_s)
        self._since.add(change, moved_mm[:, None], step_s)
        refit_stalest([self._since])
        refit_stalest([self._ahead])

    def estimate(self, time_s: float, path: History, shape: Shape, breathing: Breathing) -> Estimate | None:
        anchor = path.sample_until(time_s)
        if anchor is None or time_s - anchor[0] > MAX_AGE_S or self._errors.seen_s < PROVEN_S:
            return None
        change = (breathing.signal_mm(time_s) - breathing.signal_mm(anchor[0])) @ _SMOOTHING
        position_mm = anchor[1] + self._since.predict(change)[:, 0]
        predicted_mm = position_mm + self._ahead.predict(breathing.features(time_s, shape.scale_mm))[:, 0]
        growth = max(1.0, (self._lead_s + time_s - anchor[0]) / (self._lead_s + 2 * PRACTICE_AGE_S))
        square_mm2 = self._errors.mean_square_mm2 * self._ahead.doubt * growth
        return Estimate(position_mm, predicted_mm, square_mm2, uses_markers=True)

    def _judge(self, time_s: float, miss_mm: Floats, step_s: float, depth95_mm: float) -> None:
        miss_mm2 = float(miss_mm @ miss_mm)
        self._recent_miss.add(miss_mm2, step_s)
        # Markers may follow less well from where they lie today than they did in the rehearsal.
        limit_mm2 = max(DISAGREE_MM**2, DISAGREE_RATIO**2 * max(self._usual_miss.value, self._todays_miss.value))
        limit_mm2 += (depth95_mm / 2) ** 2  # a depth that is still settling is no fault of theirs
        if self.disagree:
            if self._recent_miss.value < limit_mm2 / 2:
                self.disagree, self._relearn_at_s = False, np.inf
        elif self._todays_miss.seen_s >= PROVEN_S and self._recent_miss.value > limit_mm2:
            self.disagree, self._relearn_at_s = True, time_s + RELEARN_AFTER_S
        else:
            self._usual_miss.add(miss_mm2, step_s)
            self._todays_miss.add(miss_mm2, step_s)
