"""The live forecast. It takes positions and marker samples as they come, and runs the TCN on the last seconds."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.forecast.adaptation import MIN_STEP_S, Adaptation, BoundFactor
from tidaltrack.runtime.forecast.agreement import Agreement
from tidaltrack.runtime.forecast.curves import Curve, shares
from tidaltrack.runtime.forecast.history import History
from tidaltrack.runtime.forecast.markers import Breathing, Markers
from tidaltrack.runtime.forecast.rehearsal import Recording, Rehearsal
from tidaltrack.runtime.forecast.shape import Shape
from tidaltrack.runtime.forecast.tcn import HORIZONS_S, Weights, answer, shipped_weights
from tidaltrack.runtime.forecast.window import LAGS_S, Windows, read_windows
from tidaltrack.runtime.inputs.chest import Chest

MAX_GAP_S = 0.55  # images further apart do not show the breath's shape
MAX_AGE_S, MAX_CARRIED_S = 0.25, 2.5  # of the last position, for a forecast from it alone, and with the markers
MAX_AHEAD_S = float(HORIZONS_S[-1]) - MAX_AGE_S
FIRST_BREATH_S = 3.5  # until this much has been seen, a pause cannot be told from a tumour that hardly moves
MATURE_S = 6.0  # and until this much, the bound is wider: one breath says little of the next
REHEARSAL_CREDIT_S = 1.5  # of each, what a rehearsal counts for
FAR_S = 1.0  # a forecast that is further ahead waits for a whole window of breaths
UNBROKEN_S = 0.7  # of positions, or of markers, before they are forecast from
REHEARSED_S = 180.0  # only the end of a longer rehearsal is learned, to keep loading quick
FAST_STEP_S = 0.025  # a curve that is newer than this is read on, since the TCN's grid is coarser
SLOW_STEP_S = 0.19  # the shape and the markers are learned no more often
TESTED_S = 0.4  # each sparse image tests what the markers forecast this long before it


@dataclass(frozen=True)
class Forecast:
    position_mm: Floats  # at the time asked for
    predicted_mm: Floats  # the horizon later
    bound95_mm: float  # the radius around `predicted_mm` that should hold the later position 95% of the time
    uses_markers: bool


class Forecaster:
    """Times are seconds from any origin, and rise within each stream. Values are finite."""

    def __init__(self, lead_s: float, rehearsal: Recording | None = None, tuned: Weights | None = None) -> None:
        self.lead_s, self._weights = lead_s, tuned or shipped_weights()
        self._shape, self._adaptation, self._agreement = Shape(), Adaptation(), Agreement()
        self._unlearned_s: float | None = None  # the time from the position before, until the latest is learned from
        self._seen_s, self._rehearsed = 0.0, frozenset[str]()
        self._curve_step_s = MIN_STEP_S  # a rehearsal needs only the curves that are learned from
        self.restart()
        if rehearsal:
            # It is learned as a session is, so it serves any lead.
            self.add_recording(rehearsal.between(rehearsal.positions[-1, 0] - REHEARSED_S, math.inf))
        self._seen_s, self._rehearsed = min(self._seen_s, REHEARSAL_CREDIT_S), self._markers.calibrated
        self._curve_step_s = FAST_STEP_S
        self.restart()

    def restart(self) -> None:
        """Forget where the tumour and the markers are, and keep how this patient breathes."""
        self.catch_up()
        self._shape, self._markers = Shape(self._shape), Markers(self._rehearsed)
        self._adaptation, self._agreement = Adaptation(self._adaptation), Agreement(self._agreement)
        self._path, self._error_mm, self._slow_step_at_s = History(3, MAX_GAP_S), 0.0, -math.inf
        self._latest: Curve | None = None  # from the latest position
        self._carried: Curve | None = None  # the last that was asked for between images, since any input
        self._carried_factor = BoundFactor(1)
        self._recorded_chest = Chest()  # a recording's markers are cleaned as live ones have been

    @property
    def markers_disagree(self) -> bool:
        return self._agreement.disagree

    def add_markers(self, time_s: float, values: Mapping[str, float]) -> None:
        self.catch_up()
        self._markers.add(time_s, values)
        self._carried = None

    def add_position(
        self, time_s: float, position_mm: Floats, lasting95_mm: float = 0.0, error_mm: float = 0.0
    ) -> None:
        """It replaces one at the same time.

        `lasting95_mm` is how far the estimator may yet revise it. `error_mm` is the RMS of the rest of its error, for
        a position that has been through the estimator's filters.
        """
        self.catch_up()
        if (gap_s := time_s - self._path.latest_s) < 0:
            return
        self._path.add(time_s, position_mm)
        self._unlearned_s, self._error_mm, self._carried = gap_s, error_mm, None
        self._seen_s += gap_s if gap_s <= MAX_CARRIED_S else 0.0
        if (step_s := time_s - self._slow_step_at_s) >= SLOW_STEP_S:
            step_s = step_s if step_s <= 1.5 else SLOW_STEP_S
            self._slow_step_at_s = time_s
            self._shape.learn(position_mm, step_s)
            self._agreement.check(self._path, self._shape.axes[:, 0], self._markers, step_s, lasting95_mm)
        if time_s - self._path.unbroken_since_s < UNBROKEN_S:
            self._latest = None
        elif not (self._latest and 0 < time_s - self._latest.time_s < self._curve_step_s):
            window = self._window(time_s, breathing := self.breathing(time_s))
            given = answer(self._weights, window, hedged=True)
            self._latest = self._adaptation.adapted(time_s, window, given, bool(breathing))

    def catch_up(self) -> None:
        """Learn from the latest position, which its own forecast does not wait for. The next input does this too."""
        gap_s, self._unlearned_s = self._unlearned_s, None
        if gap_s is None:
            return
        self._adaptation.learn(self._path)
        self._agreement.catch_up()
        if gap_s > MAX_GAP_S and (curve := self._carry(self._path.latest_s - TESTED_S)):
            error_mm = self._path.before(self._path.latest_s, np.zeros(1)).T - shares(TESTED_S) @ curve.points_mm
            self._carried_factor.add(error_mm, curve.bounds95_mm[None] @ shares(TESTED_S), self._error_mm**2, gap_s)

    def add_recording(self, recording: Recording) -> None:
        for time_s, event in recording.events():
            if isinstance(event, dict):
                self.add_markers(time_s, self._recorded_chest.add(time_s, event)[0])
            else:
                self.add_position(time_s, event)

    def forecast(self, time_s: float, ahead_s: float | None = None) -> Forecast | None:
        """For `ahead_s` after `time_s`, and by default the lead. It changes nothing.

        None during the first breath, when the last position is too old, and beyond MAX_AHEAD_S.
        """
        ahead_s = self.lead_s if ahead_s is None else ahead_s
        if not 0 <= ahead_s <= MAX_AHEAD_S or self._seen_s < (LAGS_S[0] if ahead_s > FAR_S else FIRST_BREATH_S):
            return None
        curve, factor = self._latest, 1.0
        if curve is None or time_s - self._path.latest_s > MAX_AGE_S:
            self.catch_up()  # between sparse images, the latest error is too much of the bound to wait
            if self._carried is None or self._carried.time_s != time_s:
                self._carried = self._carry(time_s)
            curve, factor = self._carried, self._carried_factor.value.item()
        if curve is None:
            return None
        age_s = max(0.0, time_s - curve.time_s)
        now, later = shares(age_s), shares(age_s + ahead_s)
        bound_mm = factor * float(later @ curve.bounds95_mm) * math.sqrt(max(1.0, MATURE_S / self._seen_s))
        return Forecast(now @ curve.points_mm, later @ curve.points_mm, bound_mm, curve.uses_markers)

    def breathing(self, time_s: float) -> Breathing | None:
        """The markers that follow the tumour now."""
        return None if self.markers_disagree else self._markers.trusted(time_s - UNBROKEN_S, time_s)

    def _carry(self, time_s: float) -> Curve | None:
        """The curve from a time between images, with the markers standing in since the last."""
        last, breathing = self._path.sample_until(time_s), self.breathing(time_s)
        if not (last and breathing and self._agreement.proven and time_s - last[0] <= MAX_CARRIED_S):
            return None
        given = answer(self._weights, window := self._window(time_s, breathing))
        return Curve(time_s, window.points_mm(given.moves), given.bounds * window.scale_mm, uses_markers=True)

    def _window(self, time_s: float, breathing: Breathing | None) -> Windows:
        span_s, axes = (time_s - LAGS_S[0], time_s), self._shape.axes[None]
        path, chest = self._path.between(*span_s), breathing.between(*span_s) if breathing else None
        return read_windows(np.array([time_s]), path, chest, axes, np.array([self._error_mm]))


def open_forecaster(rehearsal: Rehearsal | None, lead_s: float) -> Forecaster:
    return Forecaster(lead_s, rehearsal.recording, rehearsal.tuned) if rehearsal else Forecaster(lead_s)
