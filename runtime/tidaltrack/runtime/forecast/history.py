"""The last few seconds of a signal, to be read at any time."""

from dataclasses import dataclass

import numpy as np

from tidaltrack.protocol.geometry import Floats

CAPACITY = 2048
MIN_STEP_S = 0.012  # closer samples are thinned, so the half that is always kept spans over 12 s
SAME_TIME_S = 1e-6


@dataclass(frozen=True)
class Samples:
    times_s: Floats  # rising
    values: Floats  # [width, n]

    def at(self, times_s: Floats) -> Floats:
        """[..., width]. The signal is held beyond its ends."""
        read = np.empty((*times_s.shape, len(self.values)))
        for column, row in enumerate(self.values):
            read[..., column] = np.interp(times_s, self.times_s, row)
        return read


class History:
    """Samples in time order. A step longer than `max_gap_s` starts a new unbroken run."""

    def __init__(self, width: int, max_gap_s: float) -> None:
        self._max_gap_s = max_gap_s
        self._times_s = np.empty(CAPACITY)
        self._values = np.empty((width, CAPACITY))
        self._count = 0
        self.unbroken_since_s = np.inf
        self.latest_s = -np.inf

    def add(self, time_s: float, values: Floats | float) -> None:
        """A sample at the latest time replaces the one that is there. An earlier one is ignored."""
        if time_s < self.latest_s:
            return
        if time_s == self.latest_s or (self._count > 1 and self.latest_s - self._times_s[self._count - 2] < MIN_STEP_S):
            self._count -= 1
        if time_s - self.latest_s > self._max_gap_s:
            self.unbroken_since_s = time_s
        if self._count == CAPACITY:
            self._count = half = CAPACITY // 2
            self._times_s[:half], self._values[:, :half] = self._times_s[half:], self._values[:, half:]
        self._times_s[self._count], self._values[:, self._count] = time_s, values
        self._count += 1
        self.latest_s = time_s

    def covers(self, start_s: float, end_s: float) -> bool:
        return self.unbroken_since_s <= start_s and end_s - self.latest_s <= self._max_gap_s

    def before(self, time_s: float, lags_s: Floats) -> Floats:
        """[width, lags]: the signal that long before `time_s`, from no later sample. It is held beyond its ends."""
        count = max(1, self._count_until(time_s))
        times_s, known_s = time_s - lags_s, self._times_s[:count]
        return np.array([np.interp(times_s, known_s, row[:count]) for row in self._values])

    def sample_until(self, time_s: float) -> tuple[float, Floats] | None:
        """The last sample at or before `time_s`, with its time."""
        index = self._count_until(time_s) - 1
        return (float(self._times_s[index]), self._values[:, index].copy()) if index >= 0 else None

    def between(self, start_s: float, end_s: float) -> Samples:
        """With the last sample before `start_s`, so that the whole span can be read. Later additions overwrite it."""
        kept = slice(max(0, self._count_until(start_s) - 1), max(1, self._count_until(end_s)))
        return Samples(self._times_s[kept], self._values[:, kept])

    def _count_until(self, time_s: float) -> int:
        if time_s >= self.latest_s:
            return self._count
        return int(self._times_s[: self._count].searchsorted(time_s + SAME_TIME_S))
