"""What one view's earlier images add to the reading of its latest."""

import math
import statistics
from collections import deque
from dataclasses import replace

from tidaltrack.protocol.decision import Hold
from tidaltrack.protocol.manifest import TrainedView
from tidaltrack.runtime.imaging.scores import Reading

STEP_NS, STEP_CELLS = 200_000_000, 4.0  # from one image to the next
TRUST_NS = 1_500_000_000  # after the last image that was sure by itself
SIZES, FEWEST_SIZES = 64, 5  # a size is the median of a breath or more, since ribs pass over the tumour's edge


class Following:
    def __init__(self, view: TrainedView) -> None:
        self._view, self._sizes = view, deque[float](maxlen=SIZES)
        self._last: tuple[int, tuple[float, float]] | None = None  # the time and place of the last image, if believed
        self._sure_ns = 0

    def add(self, time_ns: int, reading: Reading) -> Reading:
        """The network judges each image alone. A tumour that it half sees, where it just was, is still there."""
        if reading.cell:
            self._sure_ns = time_ns
        elif reading.glimpse and self._last and time_ns - self._sure_ns <= TRUST_NS:
            last_ns, last_cell = self._last
            if 0 < time_ns - last_ns <= STEP_NS and math.dist(reading.glimpse, last_cell) <= STEP_CELLS:
                reading = replace(reading, cell=reading.glimpse)
        fault = reading.fault(self._view)
        self._last = (time_ns, reading.cell) if reading.cell and not fault else None
        if reading.size_ratio and fault in (None, Hold.TUMOUR_CHANGED):
            self._sizes.append(reading.size_ratio)
        return reading

    @property
    def size_ratio(self) -> float | None:
        return statistics.median(self._sizes) if len(self._sizes) >= FEWEST_SIZES else None
