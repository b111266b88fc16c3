"""Measure a forecast against the window."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from tidaltrack.protocol.geometry import Floats, Point
from tidaltrack.runtime.forecast.forecaster import Forecast
from tidaltrack.runtime.settings import Window

STANDS_S = 0.065  # about how long the beam acts on one decision, before the next exposure or tick replaces it
STANDS_SHARE = 0.7  # of the time between exposures, if that is longer: a slow imager sees an inhalation start late
MIN_STEP_S, MAX_STEP_S = 0.05, 0.3  # between two forecasts that give a velocity


@dataclass(frozen=True)
class Outlook:
    clearance_mm: float  # how far inside the window
    bound95_mm: float  # the forecast's own
    depth95_mm: float = 0.0  # the forecast learns from the estimator's positions, so its own bound lacks their doubt

    @property
    def whole_bound95_mm(self) -> float:
        return math.hypot(self.bound95_mm, self.depth95_mm)


class Lookout:
    """The worst errors come as an inhalation starts, when the forecast is still inside but racing for the edge.

    So it must be inside both now and after it has gone on at its own velocity for as long as a decision stands.
    """

    def __init__(self, planned_mm: Point, window: Window) -> None:
        self._planned_mm, self._window = np.array(planned_mm), window
        self._earlier: deque[tuple[float, Floats]] = deque(maxlen=16)

    def outlook(self, time_s: float, forecast: Forecast, depth95_mm: float, measured: bool) -> Outlook:
        """Only forecasts from a new measurement are kept, so that ticks change no later exposure's outlook."""
        offset_mm = forecast.predicted_mm - self._planned_mm
        clearance_mm = self._window.clearance_mm(offset_mm)
        for earlier_s, earlier_mm in reversed(self._earlier):
            if MIN_STEP_S <= (step_s := time_s - earlier_s) <= MAX_STEP_S:
                onward_mm = offset_mm + (offset_mm - earlier_mm) * max(STANDS_S / step_s, STANDS_SHARE)
                clearance_mm = min(clearance_mm, self._window.clearance_mm(onward_mm))
                break
        if measured:
            self._earlier.append((time_s, offset_mm))
        return Outlook(clearance_mm, forecast.bound95_mm, depth95_mm)
