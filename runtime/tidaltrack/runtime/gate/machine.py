"""The gate: a pure state machine. Each comparison is written so that NaN holds the beam."""

import math
from dataclasses import dataclass

from tidaltrack.protocol.holds import Hold
from tidaltrack.runtime.gate.outlook import Outlook
from tidaltrack.runtime.settings import Settings

MIN_HOLD_S = 0.15  # a tick and a late exposure may judge one moment differently; the beam must not flicker
DEPTH_COST_MM = 0.5  # depth is named as the reason only where it adds this much to the margin


@dataclass(frozen=True)
class Gate:
    reasons: tuple[Hold, ...] = (Hold.STALE_IMAGE,)
    closed_s: float = -math.inf

    @property
    def open(self) -> bool:
        return not self.reasons

    def step(
        self, time_s: float, holds: tuple[Hold, ...], outlook: Outlook | None, fresh: bool, settings: Settings
    ) -> "Gate":
        """It opens only if nothing holds it, the forecast fits the window, and a measurement is `fresh`."""
        if reasons := holds or self._window_holds(outlook, settings):
            return Gate(reasons, time_s if self.open else self.closed_s)
        return Gate(()) if fresh and time_s - self.closed_s >= MIN_HOLD_S else self

    def _window_holds(self, outlook: Outlook | None, settings: Settings) -> tuple[Hold, ...]:
        if outlook is None:
            return (Hold.LEARNING,)
        # An error that lasts for many breaths gets none of the overshoot that a forecast's error does.
        if not outlook.lasting95_mm <= settings.window.inradius_mm:
            return (Hold.DEPTH_UNKNOWN,)
        clearance_mm = outlook.clearance_mm - (0 if self.open else settings.margin.hysteresis_mm)
        if clearance_mm >= outlook.margin_mm:
            return ()
        for_depth = outlook.forecast_margin_mm <= min(clearance_mm, outlook.margin_mm - DEPTH_COST_MM)
        return (Hold.DEPTH_UNKNOWN if for_depth else Hold.OUTSIDE_WINDOW,)
