"""The online forecast. It takes positions and marker samples as they come, and learns from each."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.forecast.features import HORIZONS_S
from tidaltrack.runtime.forecast.from_images import LONG_S, FromImages
from tidaltrack.runtime.forecast.from_markers import FromMarkers
from tidaltrack.runtime.forecast.history import History
from tidaltrack.runtime.forecast.learning import BOUND_PER_RMS, Average
from tidaltrack.runtime.forecast.markers import Breathing, Markers
from tidaltrack.runtime.forecast.rehearsal import Recording, Rehearsal
from tidaltrack.runtime.forecast.shape import Shape
from tidaltrack.runtime.inputs.chest import Chest

MAX_GAP_S = 0.55  # images further apart do not show the breath's shape
MAX_AGE_S = 0.25  # of the last position, for a forecast without markers
MAX_AHEAD_S = float(HORIZONS_S[-1]) - MAX_AGE_S
REHEARSED_S = 180.0  # only the end of a longer rehearsal is learned, to keep loading quick
SLOW_STEP_S = 0.19  # the shape and the markers are learned no more often


@dataclass(frozen=True)
class Forecast:
    position_mm: Floats  # at the time asked for
    predicted_mm: Floats  # the horizon later
    bound95_mm: float  # the radius around `predicted_mm` that should hold the later position 95% of the time
    uses_markers: bool


class Forecaster:
    """Times are seconds from any origin, and rise within each stream. Values are finite."""

    def __init__(self, lead_s: float, rehearsal: Recording | None = None) -> None:
        self.lead_s = lead_s
        self._shape, self._from_images, self._from_markers = Shape(), FromImages(), FromMarkers()
        self._unlearned, self._rehearsed = False, frozenset[str]()
        self.restart()
        if rehearsal:
            # It is learned as a session is, so it serves any lead.
            self.add_recording(rehearsal.between(rehearsal.positions[-1, 0] - REHEARSED_S, math.inf))
        self._rehearsed = self._markers.calibrated
        self.restart()

    def restart(self) -> None:
        """Forget where the tumour and the markers are, and keep how this patient breathes."""
        self.catch_up()
        self._shape, self._markers = Shape(self._shape), Markers(self._rehearsed)
        self._from_images, self._from_markers = FromImages(self._from_images), FromMarkers(self._from_markers)
        self._path, self._noise_mm2 = History(3, MAX_GAP_S), Average(0.0, 15.0)
        self._slow_step_at_s, self._put_off = -math.inf, False
        self._recorded_chest = Chest()  # a recording's markers are cleaned as live ones have been

    @property
    def markers_disagree(self) -> bool:
        return self._from_markers.disagree

    def add_markers(self, time_s: float, values: Mapping[str, float]) -> None:
        self.catch_up()
        self._markers.add(time_s, values)

    def add_position(self, time_s: float, position_mm: Floats, lasting95_mm: float = 0.0) -> None:
        """It replaces one at the same time. `lasting95_mm` is how far the estimator may yet revise it."""
        self.catch_up()
        if time_s < self._path.latest_s:
            return
        self._path.add(time_s, position_mm)
        if (step_s := time_s - self._slow_step_at_s) >= SLOW_STEP_S:
            step_s = step_s if step_s <= 1.5 else SLOW_STEP_S
            self._slow_step_at_s = time_s
            if (noise_mm2 := self._path.scatter()) is not None:
                self._noise_mm2.add(noise_mm2, step_s)
            self._shape.learn(position_mm, step_s)
            self._from_markers.check(self._path, self._shape, self._markers, step_s, lasting95_mm)
        self._advance(time_s)

    def catch_up(self) -> None:
        """Learn from the latest position, which its own forecast does not wait for. The next input does this too."""
        self._from_markers.catch_up()
        if self._unlearned:
            self._from_images.learn(self._path)
            self._unlearned = False

    def add_recording(self, recording: Recording) -> None:
        for time_s, event in recording.events():
            if isinstance(event, dict):
                self.add_markers(time_s, self._recorded_chest.add(time_s, event)[0])
            else:
                self.add_position(time_s, event)

    def forecast(self, time_s: float, ahead_s: float | None = None) -> Forecast | None:
        """For `ahead_s` after `time_s`, and by default the lead. It changes nothing.

        None until it is ready for that horizon, when the last position is too old, and beyond MAX_AHEAD_S.
        """
        ahead_s = self.lead_s if ahead_s is None else ahead_s
        if not 0 <= ahead_s <= MAX_AHEAD_S:
            return None
        age_s = max(0.0, time_s - self._path.latest_s)
        estimate = self._from_images.estimate(age_s, ahead_s) if age_s <= MAX_AGE_S else None
        if estimate is None and (breathing := self._breathing(time_s)):
            estimate = self._from_markers.estimate(time_s, ahead_s, self._path, self._shape, breathing)
        if estimate is None:
            return None
        # Errors are measured against the images, whose own noise is no error of a forecast, but is of the present.
        noise_mm2, present = self._noise_mm2.value, max(0.0, 1 - (age_s + ahead_s) / HORIZONS_S[1])
        square_mm2 = max(estimate.mean_square_mm2 - noise_mm2, 0.3 * estimate.mean_square_mm2, present * noise_mm2)
        bound_mm = BOUND_PER_RMS * math.sqrt(square_mm2)
        return Forecast(estimate.position_mm, estimate.predicted_mm, bound_mm, estimate.uses_markers)

    def _advance(self, time_s: float) -> None:
        # The check of the markers and the scoring take turns, so that no exposure waits for both.
        self._put_off = time_s == self._slow_step_at_s and not self._put_off
        if not self._put_off:
            self._from_images.judge(self._path)
            self._unlearned = True
        self._from_images.issue(self._path, self._shape, self._breathing(time_s))

    def _breathing(self, time_s: float) -> Breathing | None:
        return None if self.markers_disagree else self._markers.trusted(time_s - LONG_S, time_s)


def open_forecaster(rehearsal: Rehearsal | None, lead_s: float) -> Forecaster:
    return Forecaster(lead_s, rehearsal.recording if rehearsal else None)
