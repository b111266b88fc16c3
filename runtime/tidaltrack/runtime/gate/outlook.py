"""Measure a forecast against the window."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from tidaltrack.protocol.geometry import Floats, Point
from tidaltrack.runtime.forecast.forecaster import Forecast
from tidaltrack.runtime.gate.horizons import Horizons
from tidaltrack.runtime.settings import Margin, Settings
from tidaltrack.runtime.target.estimator import State

STANDS_S = 0.065  # about how long the beam acts on one decision, before the next exposure or tick replaces it
STANDS_SHARE = 0.7  # of the time between exposures, if that is longer: a slow imager sees an inhalation start late
MIN_STEP_S, MAX_STEP_S = 0.05, 0.3  # between two forecasts that give a velocity
TREND_S = 0.19  # positions closer together than this give a velocity that is mostly noise
EARLY_OVERSHOOT_MM = 2.25  # how far past the margin a breath may go if it comes early, which is just short of a breach
STRAIGHT_S = 0.4  # the longest for which a breath goes on in a straight line


@dataclass(frozen=True)
class Outlook:
    clearance_mm: float  # how far inside the window the forecast is
    margin_mm: float  # how far inside it must be
    forecast_margin_mm: float = 0.0  # the same, for the forecast's own bound alone
    lasting95_mm: float = 0.0

    @classmethod
    def of(cls, clearance_mm: float, bound95_mm: float, lasting95_mm: float, margin: Margin) -> Self:
        """The forecast learns from the estimator's positions, so its own bound lacks their lasting error."""
        whole_mm = math.hypot(bound95_mm, lasting95_mm)
        return cls(clearance_mm, margin.for_bound_mm(whole_mm), margin.for_bound_mm(bound95_mm), lasting95_mm)


class WindowCheck:
    """The worst errors come as an inhalation starts, when the forecast is still inside but nearing the edge fast.

    So it must be inside both now and after it has gone on at its own velocity for as long as a decision stands.
    """

    def __init__(self, planned_mm: Point, settings: Settings) -> None:
        self._straight_s = min(settings.delays_s[1], STRAIGHT_S)
        self._planned_mm, self._window, self._margin = np.array(planned_mm), settings.window, settings.margin
        self._earlier: deque[tuple[float, Floats]] = deque(maxlen=16)
        self._positions: deque[tuple[float, Floats]] = deque(maxlen=32)  # like the forecasts, from the plan

    def outlook(self, horizons: Horizons, forecasts: Mapping[float, Forecast], state: State, measured: bool) -> Outlook:
        """The worst of the forecasts for a beam that is yet to start, or else of those for one that is running."""
        predicted_mm = {ahead_s: forecast.predicted_mm for ahead_s, forecast in forecasts.items()}
        clearance_mm = self.clearance_mm(horizons, predicted_mm, state.position_mm if measured else None)
        # A revocable start is judged again from nearer by, so it need only be likely to pass then.
        bounded_s = horizons.running_s[-1:] if horizons.revocable else horizons.starting_s or horizons.running_s
        bound95_mm = max(forecasts[each].bound95_mm for each in bounded_s)
        return Outlook.of(clearance_mm, bound95_mm, state.lasting95_mm, self._margin)

    def clearance_mm(self, horizons: Horizons, predicted_mm: Mapping[float, Floats], seen_mm: Floats | None) -> float:
        """`seen_mm` is the position, if an exposure has just given one."""
        time_s, closing_mm = horizons.from_s, predicted_mm[horizons.running_s[0]] - self._planned_mm
        offsets_mm = [predicted_mm[each] - self._planned_mm for each in horizons.starting_s or horizons.running_s]
        if seen_mm is not None:  # so that ticks change no later exposure's outlook
            self._earlier.append((time_s, closing_mm))
            self._positions.append((time_s, seen_mm - self._planned_mm))
        if horizons.revocable:
            return min(map(self._window.clearance_mm, offsets_mm))
        for earlier_s, earlier_mm in reversed(self._earlier):
            if MIN_STEP_S <= (step_s := time_s - earlier_s) <= MAX_STEP_S:
                onward_mm = (closing_mm - earlier_mm) * max(STANDS_S / step_s, STANDS_SHARE)
                offsets_mm.append(offsets_mm[-1] + onward_mm)
                break
        early_mm = (predicted_mm[each] - self._planned_mm for each in horizons.early_s)
        spared_mm = (self._window.clearance_mm(each) + EARLY_OVERSHOOT_MM for each in early_mm)
        return min(*map(self._window.clearance_mm, offsets_mm), *spared_mm, self._leaving_mm(time_s))

    def _leaving_mm(self, time_s: float) -> float:
        """The clearance of a tumour that is on its way out, if going on as measured takes it outside.

        This second opinion has learned no breaths, so an unusual one does not fool it.
        """
        recent = [(at_s, at_mm) for at_s, at_mm in reversed(self._positions) if time_s - at_s <= 2 * MAX_STEP_S]
        for earlier_s, earlier_mm in recent:
            latest_s, latest_mm = recent[0]
            if (step_s := latest_s - earlier_s) >= TREND_S:
                later_mm = self._window.clearance_mm(latest_mm + (latest_mm - earlier_mm) * self._straight_s / step_s)
                leaving = self._window.clearance_mm(latest_mm) < self._window.clearance_mm(earlier_mm)
                return later_mm if leaving and later_mm < 0 else math.inf
        return math.inf
