"""Where the tumour was while the beam could be on, and what another window would have given."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tidaltrack.protocol.decision import Hold
from tidaltrack.protocol.geometry import Floats, Point, as_point
from tidaltrack.runtime.settings import Window
from tidaltrack.workbench.evaluate.accuracy import Spread, share, spread
from tidaltrack.workbench.evaluate.history import History

FAR_OUTSIDE_MM = 2.0
OTHER_RADII_MM = (1.5, 2.0, 3.0, 4.0, 5.0, 7.0)
OTHER_BOX_SCALES = (0.5, 0.75, 1.0, 1.5, 2.0)


@dataclass(frozen=True)
class Delivery:
    """A gate, judged by where the tumour was one lead after each decision."""

    duty_cycle: float
    outside: float  # share of the beam time with a known position
    far_outside_s: float
    unknown: float  # share of the beam time
    usable_used: float  # of the time that the tumour spent inside the window, the share with the beam on
    distance_mm: Spread  # from the planned position, while the beam was on
    worst_at_s: float


def offsets_mm(history: History, planned_mm: Point) -> Floats:
    """From the planned position, when each stretch of the timeline reached the beam."""
    return history.tumour_at(history.timeline.start_s + history.lead_s) - planned_mm


def judge(history: History, planned_mm: Point, window: Window, gate: NDArray[np.bool_]) -> Delivery:
    offset_mm, duration_s = offsets_mm(history, planned_mm), history.timeline.duration_s
    distance_mm = np.linalg.norm(offset_mm, axis=1)
    clearance_mm = np.array([window.clearance_mm(offset) for offset in offset_mm])
    known, inside = np.isfinite(distance_mm), clearance_mm >= 0
    on = gate & known
    return Delivery(
        duty_cycle=share(gate, duration_s),
        outside=share(~inside[on], duration_s[on]),
        far_outside_s=float(duration_s[on & (clearance_mm < -FAR_OUTSIDE_MM)].sum()),
        unknown=share(~known[gate], duration_s[gate]),
        usable_used=share(gate[inside], duration_s[inside]),
        distance_mm=spread(distance_mm[on]),
        worst_at_s=history.timeline.start_s[on][distance_mm[on].argmax()] + history.lead_s if on.any() else np.nan,
    )


def other_windows(window: Window) -> list[Window]:
    if window.half_widths_mm:
        return [Window(half_widths_mm=as_point(np.multiply(window.half_widths_mm, by))) for by in OTHER_BOX_SCALES]
    return [Window(radius_mm=radius_mm) for radius_mm in sorted({*OTHER_RADII_MM, window.radius_mm or 0})]


def gate_with(history: History, planned_mm: Point, window: Window) -> NDArray[np.bool_]:
    """The gate on the same forecasts and margins. Depth is in the margin; any other hold stays a hold."""
    timeline = history.timeline
    gate, is_open = [], False
    for outlook_mm, reasons in zip(history.outlooks_mm[timeline.decision], timeline.reasons, strict=True):
        margin_mm = outlook_mm[3] if np.isfinite(outlook_mm[3]) else 0.0
        needed_mm = margin_mm + (0.0 if is_open else history.settings.margin.hysteresis_mm)
        fits = window.clearance_mm(outlook_mm[:3] - planned_mm) >= needed_mm
        is_open = fits and set(reasons) <= {Hold.OUTSIDE_WINDOW, Hold.DEPTH_UNKNOWN}
        gate.append(is_open)
    return np.array(gate)
