"""What the markers say of this patient: a cough, or a tumour that moves while they stand still."""

import math

from tidaltrack.protocol.geometry import Point
from tidaltrack.protocol.holds import Hold, present
from tidaltrack.runtime.inputs.markers import MarkerSignal
from tidaltrack.runtime.target.cough import CoughDetector

MOVED_MM = 2.0
COUGH_TIMES_USUAL = 3.0  # the chest wall is jerkier than a tumour


class MarkerCheck:
    def __init__(self) -> None:
        self._coughs, self._channels = CoughDetector(COUGH_TIMES_USUAL), 0
        self._still_at_mm: Point | None = None  # where the tumour was when every channel stopped changing
        self._left_behind = False

    def add(self, markers: MarkerSignal) -> bool:
        """Whether the sample is fit to learn from."""
        if len(markers.levels) != self._channels:
            self._coughs, self._channels = CoughDetector(COUGH_TIMES_USUAL), len(markers.levels)
        if markers.moving:
            self._still_at_mm, self._left_behind = None, False
        if fit := markers.measured and not self._left_behind:
            self._coughs.add(markers.time_s, markers.levels)
        return fit

    def compare(self, markers: MarkerSignal, position_mm: Point) -> None:
        """A coarse signal may stand still during a held breath. It is frozen if the tumour moves on without it."""
        if markers.levels and not markers.moving:
            self._still_at_mm = self._still_at_mm or position_mm
            self._left_behind |= math.dist(position_mm, self._still_at_mm) > MOVED_MM

    def faults(self, time_s: float) -> set[Hold]:
        return present({Hold.MARKERS_FROZEN: self._left_behind, Hold.COUGH: self._coughs.unsettled(time_s)})
