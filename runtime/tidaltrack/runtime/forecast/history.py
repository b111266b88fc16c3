"""The last few seconds of a signal, to be read at any time."""

import numpy as np

from tidaltrack.protocol.geometry import Floats

CAPACITY = 4096  # at least half of these are always kept: 8 s at 250 Hz


class History:
    """Samples in time order. A step longer than `max_gap_s` starts a new unbroken run."""

    def __init__(self, width: int, max_gap_s: float) -> None:
        self._max_gap_s = max_gap_s
        self._times_s = np.empty(CAPACITY)
        self._values = np.empty((CAPACITY, width))
        self._count = 0
        self._unbroken_since_s = np.inf
        self.latest_s = -np.inf

    def add(self, time_s: float, values: Floats) -> None:
        """A sample at the latest time replaces the one that is there."""
        if time_s < self.latest_s:
            return
        if time_s == self.latest_s:
            self._count -= 1
        elif time_s - self.latest_s > self._max_gap_s:
            self._unbroken_since_s = time_s
        if self._count == CAPACITY:
            self._count = half = CAPACITY // 2
            self._times_s[:half], self._values[:half] = self._times_s[half:], self._values[half:]
            self._unbroken_since_s = max(self._unbroken_since_s, self._times_s[0])
        self._times_s[self._count], self._values[self._count] = time_s, values
        self._count += 1
        self.latest_s = time_s

    def reaches_back_to(self, time_s: float) -> bool:
        return self._unbroken_since_s <= time_s

    def at(self, times_s: Floats) -> Floats:
        """[times, width], interpolated, and held beyond the ends."""
        known_s = self._times_s[: self._count]
        return np.array([np.interp(times_s, known_s, column) for column in self._values[: self._count].T]).T
