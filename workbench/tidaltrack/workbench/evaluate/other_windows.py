"""Run the core's gate again on a session's forecasts, with another window."""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from tidaltrack.protocol.geometry import Floats, Point, as_point
from tidaltrack.protocol.holds import RULES, Hold, Scope
from tidaltrack.runtime.gate.beam import BeamSchedule
from tidaltrack.runtime.gate.horizons import Horizons
from tidaltrack.runtime.gate.machine import Gate
from tidaltrack.runtime.gate.outlook import Outlook, WindowCheck
from tidaltrack.runtime.settings import Window
from tidaltrack.runtime.target.couch import EXHALED_S, is_on_plan
from tidaltrack.workbench.evaluate.history import History

OTHER_RADII_MM = (1.5, 2.0, 3.0, 4.0, 5.0, 7.0)
OTHER_BOX_SCALES = (0.5, 0.75, 1.0, 1.5, 2.0)
JUDGED_EVERY_S = 0.05  # a gate is judged at each exposure, and between sparse ones


def other_windows(window: Window) -> list[Window]:
    if window.half_widths_mm:
        return [window.resized(as_point(np.multiply(window.half_widths_mm, by))) for by in OTHER_BOX_SCALES]
    return [window.resized(radius_mm) for radius_mm in sorted({*OTHER_RADII_MM, window.radius_mm or 0})]


def gate_with(history: History, planned_mm: Point, window: Window) -> NDArray[np.bool_] | None:
    """For each stretch of the timeline, with the session's own margins. None if the session does not show it."""
    timeline, settings = history.timeline, replace(history.settings, window=window)
    if (all_holds := _holds_with(history, window)) is None:
        return None
    gate, window_check, schedule = Gate(), WindowCheck(planned_mm, settings), BeamSchedule(settings)
    outlooks_mm, forecasts = history.outlooks_mm[timeline.decision], _Forecasts(history)
    opened, judged_s, outlook = [], -np.inf, None
    margins_mm, positions_mm = np.nan_to_num(outlooks_mm[:, 3]).tolist(), history.tracked_at(timeline.start_s)
    rows = zip(timeline.start_s.tolist(), outlooks_mm[:, :3], margins_mm, positions_mm, all_holds, strict=True)
    for time_s, at_lead_mm, margin_mm, position_mm, holds in rows:
        if math.isnan(at_lead_mm[0]):
            outlook = None
        elif time_s - judged_s >= JUDGED_EVERY_S or outlook is None:
            horizons = Horizons.of(time_s, 0, schedule.starts_s, settings)
            predicted_mm = {each: forecasts.ahead(time_s, each, at_lead_mm) for each in horizons.all_s}
            clearance_mm = window_check.clearance_mm(
                horizons, predicted_mm, None if math.isnan(position_mm[0]) else position_mm
            )
            judged_s, outlook = time_s, Outlook(clearance_mm, margin_mm)
        gate = gate.step(time_s, holds, outlook, True, settings)
        schedule.follow(time_s, gate.open)
        opened.append(gate.open)
    return np.array(opened)


class _Forecasts:
    """A track has only forecasts for the lead. At another horizon, the one for that moment is used."""

    def __init__(self, history: History) -> None:
        predicted_mm = history.outlooks_mm[history.timeline.decision, :3]
        known = np.isfinite(predicted_mm).all(axis=1)
        self._lead_s, self._made_s = history.lead_s, history.timeline.start_s[known]
        self._axes_mm = np.ascontiguousarray(predicted_mm[known].T)

    def ahead(self, time_s: float, ahead_s: float, at_lead_mm: Floats) -> Floats:
        if abs(later_s := ahead_s - self._lead_s) < 1e-6:
            return at_lead_mm
        return np.array([np.interp(time_s + later_s, self._made_s, axis) for axis in self._axes_mm])


def _holds_with(history: History, window: Window) -> list[tuple[Hold, ...]] | None:
    """Whether the patient is off the plan depends on the window too. Any hold that does not stays as it was."""
    timeline, used = history.timeline, history.settings.window
    wider, all_holds = window.inradius_mm > used.inradius_mm, []
    breath_hold = any(Hold.BREATH_NOT_HELD in each for each in timeline.reasons)
    for names, (move_mm, bound_mm, provisional) in zip(timeline.reasons, _corrections(history), strict=True):
        holds = _holds_of_any_window(names)
        if move_mm and not is_on_plan(window, move_mm, bound_mm):
            holds |= set() if wider else {Hold.OFF_PLAN}
        elif move_mm and wider:
            if breath_hold and Hold.OFF_PLAN in holds:
                return None  # that reason hides whether the breath was held
            # Until its first correction, the core holds a patient who seems off the plan as `learning`.
            holds -= {Hold.LEARNING} if provisional and not is_on_plan(used, move_mm, bound_mm) else {Hold.OFF_PLAN}
        all_holds.append(tuple(holds))
    return all_holds


@cache
def _holds_of_any_window(names: tuple[str, ...]) -> frozenset[Hold]:
    # The gate itself judges whether a held breath is inside the window.
    holds = {Hold(name) if name in RULES else Hold.STALE_IMAGE for name in names} - {Hold.WRONG_BREATH}
    return frozenset(hold for hold in holds if hold.rule.scope is not Scope.WINDOW)


def _corrections(history: History) -> Iterator[tuple[Point | None, float, bool]]:
    """For each stretch: the couch correction, the position's bound, and whether that correction was yet to come."""
    track = history.track
    located_s = track.time_s[np.isfinite(track.position_mm[:, 0])]
    rows = np.flatnonzero(np.isfinite(track.couch_correction_mm).all(axis=1))
    moves_mm = [as_point(each) for each in track.couch_correction_mm[rows]]
    bounds_mm, given_s = np.nan_to_num(track.position_uncertainty_mm[rows]).tolist(), track.time_s[rows]
    judged_from_s = located_s.min(initial=np.inf) + EXHALED_S
    starts_s = history.timeline.start_s
    for time_s, count in zip(starts_s.tolist(), np.searchsorted(given_s, starts_s + 1e-6).tolist(), strict=True):
        latest = max(0, count - 1)
        yield (
            (moves_mm[latest], bounds_mm[latest], not count)
            if moves_mm and time_s >= judged_from_s
            else (None, 0, False)
        )
