"""Drop outliers among the marker values, and read the rest as one chest signal without a unit."""

import math
import statistics
from collections import deque
from collections.abc import Mapping

READY_S, MEMORY_S = 4.0, 30.0  # about a breath; several
MAX_GAP_S = 0.45  # a channel that gives outliers for longer has been moved
FIRST_VALUES = 5  # their median is where a channel starts, so that an outlier among them does no harm
OUTLIER_SIGMAS = 15.0  # a step of about five breaths; cameras report a hidden marker as an extreme value
USUAL_SIGMAS = 4.0  # a value further from the mean is unlike the breaths that the estimator has learned from


class Moments:
    """One channel's running mean and variance."""

    def __init__(self, time_s: float) -> None:
        self.first_s, self.latest_s, self._first = time_s, time_s, deque[float](maxlen=FIRST_VALUES)
        self._last = self.mean = self.variance = 0.0

    @property
    def ready(self) -> bool:
        return self.latest_s - self.first_s >= READY_S

    def add(self, time_s: float, value: float, known_spread: float) -> bool:
        """Whether the value is believed. `known_spread` is from before it was last moved, or NaN."""
        if not self.variance:  # the values of a coarse channel may be alike for a while
            self._first.append(value)
            if len(self._first) < FIRST_VALUES:
                self.latest_s = time_s
                return False
            self._last = self.mean = statistics.median(self._first)
            self.variance = statistics.median(abs(each - self.mean) for each in self._first) ** 2
        spread, off = math.sqrt(self.variance), value - self.mean
        if abs(value - self._last) > OUTLIER_SIGMAS * max(spread, known_spread) or time_s <= self.latest_s:
            return False
        off = math.copysign(min(abs(off), USUAL_SIGMAS * spread), off) if self.ready else off
        share = min(time_s - self.latest_s, MAX_GAP_S) / min(time_s - self.first_s, MEMORY_S)
        self.mean, self.variance = self.mean + share * off, (1 - share) * (self.variance + share * off**2)
        self.latest_s, self._last = time_s, value
        return True


class Chest:
    """It keeps to the channel that moved most in the first breath. The estimator learns what that means in mm."""

    def __init__(self, earlier: "Chest | None" = None) -> None:
        self._moments: dict[str, Moments] = {}
        self.channel: str | None = earlier.channel if earlier else None
        self.scale: float = earlier.scale if earlier else math.nan  # its standard deviation, when last known

    def add(self, time_s: float, values: Mapping[str, float]) -> tuple[dict[str, float], float | None]:
        """The values that are believed, and the chest's in standard deviations from its mean."""
        believed = {}
        for name, value in values.items():
            moments = self._moments[name] = self._moments.get(name) or Moments(time_s)
            if moments.add(time_s, value, self.scale if name == self.channel else math.nan):
                believed[name] = value
            elif time_s - moments.latest_s > MAX_GAP_S:
                self._moments[name] = Moments(time_s)
        if self.channel is None and believed and all(each.ready for each in self._moments.values()):
            self.channel = max(self._moments, key=lambda name: self._moments[name].variance)
        if self.channel not in believed or not (moments := self._moments[self.channel]).ready:
            return believed, None
        self.scale = math.sqrt(moments.variance) + 1e-9
        sigmas = (believed[self.channel] - moments.mean) / self.scale
        return believed, sigmas if abs(sigmas) < USUAL_SIGMAS else None
