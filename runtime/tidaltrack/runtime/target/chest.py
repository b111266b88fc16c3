"""The markers as one signal without a unit. The estimator learns for itself what it means in millimetres."""

import math
from collections import deque
from collections.abc import Mapping

READY_S = 4.0  # about a breath
MEMORY_S = 30.0
MAX_AGE_S = 0.25
WILD = 4.0  # standard deviations; cameras report a hidden marker as a wild number


class Chest:
    """It keeps to the channel that moved most in the first breath."""

    def __init__(self) -> None:
        self._moments: dict[str, tuple[int, float, float]] = {}  # each channel's count, mean and variance
        self._channel: str | None = None
        self._first_s = self._latest_s = math.inf
        self._signal: deque[tuple[float, float]] = deque(maxlen=128)

    def add(self, time_s: float, values: Mapping[str, float]) -> None:
        if self._channel is None:
            self._first_s = min(self._first_s, time_s)
            for name, value in values.items():
                count, mean, variance = self._moments.get(name, (0, 0.0, 0.0))
                self._moments[name] = count + 1, *_blended(mean, variance, value - mean, 1 / (count + 1))
            if time_s - self._first_s >= READY_S:
                self._channel, self._latest_s = max(self._moments, key=lambda name: self._moments[name][2]), time_s
        elif self._channel in values and time_s > self._latest_s:
            count, mean, variance = self._moments[self._channel]
            spread, off = math.sqrt(variance) + 1e-9, values[self._channel] - mean
            if abs(off) < WILD * spread:
                self._signal.append((time_s, off / spread))
            share = min(time_s - self._latest_s, MAX_AGE_S) / min(time_s - self._first_s, MEMORY_S)
            tamed = math.copysign(min(abs(off), WILD * spread), off)
            self._moments[self._channel], self._latest_s = (count, *_blended(mean, variance, tamed, share)), time_s

    def at(self, time_s: float) -> float | None:
        """In standard deviations from its recent mean, and from no later sample."""
        at_s, value = next((each for each in reversed(self._signal) if each[0] <= time_s), (-math.inf, 0.0))
        return value if time_s - at_s <= MAX_AGE_S else None


def _blended(mean: float, variance: float, off: float, share: float) -> tuple[float, float]:
    return mean + share * off, (1 - share) * (variance + share * off**2)
