"""What each view has shown lately."""

import math
import statistics
from collections import deque

import numpy as np

from tidaltrack.protocol.decision import Hold, Sighting
from tidaltrack.protocol.geometry import Floats, View
from tidaltrack.runtime.evidence.jolts import Jolts

MAX_CARRY_S = 0.15  # beyond this, breathing curves too far from a straight line
MAX_CARRY_UNMOVED_S = 0.04
MAX_VELOCITY_STEP_S = 0.3
COUGH_TIMES_USUAL, MIN_COUGH_MM = 2.0, 2.0


class ViewRecord:
    def __init__(self, geometry: View) -> None:
        self.geometry = geometry
        self.latest_s = -math.inf
        self.fault: Hold | None = None  # of the latest frame
        self.interval_s = 0.0  # the usual time between frames, which one pause does not change
        self._intervals_s: deque[float] = deque(maxlen=3)
        self.restart()

    def restart(self) -> None:
        self._run: deque[tuple[float, Floats]] = deque(maxlen=2)  # the latest sightings
        # Judged in the image, where a change between one view and two makes no step.
        self.jolts = Jolts(COUGH_TIMES_USUAL, MIN_COUGH_MM)

    def add(self, time_s: float, sighting: Sighting) -> None:
        if math.isfinite(self.latest_s):
            self._intervals_s.append(time_s - self.latest_s)
            self.interval_s = statistics.median_low(self._intervals_s)
        self.latest_s, self.fault = time_s, sighting.fault
        if sighting.pixel:
            self._run.append((time_s, np.array(sighting.pixel)))

    def believe(self) -> None:
        """The latest sighting has passed every check."""
        time_s, pixel = self._run[-1]
        self.jolts.add(time_s, (pixel * self.geometry.mm_per_px).tolist())

    def pixel_at(self, time_s: float) -> Floats | None:
        """The latest sighting, carried along its own velocity to the time of another view's exposure."""
        if not self._run:
            return None
        (earlier_s, earlier), (latest_s, latest) = self._run[0], self._run[-1]
        carry_s, step_s = time_s - latest_s, latest_s - earlier_s
        if 0 < step_s <= MAX_VELOCITY_STEP_S and abs(carry_s) <= min(MAX_CARRY_S, 1.5 * step_s):
            return latest + (latest - earlier) * carry_s / step_s
        return latest if abs(carry_s) <= MAX_CARRY_UNMOVED_S else None
