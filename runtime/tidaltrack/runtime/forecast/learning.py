"""Estimates that learn one example at a time and slowly forget. Each example stands for a stretch of time."""

import math
from collections.abc import Iterable
from typing import Generic, TypeVar

import numpy as np

from tidaltrack.protocol.geometry import Floats

MEMORY_S = 240.0
MAX_STALENESS = 0.003
EXAMPLE_S = 0.2  # examples that are closer than this say much the same
BOUND_PER_RMS = 1.75  # Gaussian errors would need 1.6 to 2.0, as they spread over three axes or lie along one

Value = TypeVar("Value", float, Floats)


class Average(Generic[Value]):
    """The mean of about the last `memory_s`, and until then of the last `share` of all values."""

    def __init__(self, zero: Value, memory_s: float, share: float = 1.0) -> None:
        self.value: Value = zero
        self.seen_s = 0.0
        self._memory_s, self._share = memory_s, share

    def add(self, value: Value, step_s: float) -> None:
        self.seen_s += step_s
        span_s = min(step_s + self._share * (self.seen_s - step_s), step_s + self._memory_s)
        self.value = self.value + (value - self.value) * (step_s / span_s)


class Errors:
    """How far off a model has been lately, in forecasts that it made before the answer was known."""

    def __init__(self) -> None:
        # A model's first errors are its worst, and soon say little about it.
        self._recent, self._usual = Average(0.0, 2.0), Average(0.0, 20.0, share=0.3)

    def add(self, error_mm: Floats, step_s: float) -> None:
        squared_mm2 = float(error_mm @ error_mm)
        self._recent.add(squared_mm2, step_s)
        self._usual.add(squared_mm2, step_s)

    @property
    def seen_s(self) -> float:
        return self._usual.seen_s

    @property
    def recent_mm2(self) -> float:
        return self._recent.value + 1e-4

    @property
    def mean_square_mm2(self) -> float:
        return (self.recent_mm2 + self._usual.value) / 2


class Ridge:
    """Ridge regression onto x, y and z. `penalties` is [axis, feature], in mm² s."""

    def __init__(self, penalties: Floats, outputs: int = 1) -> None:
        self.size: int = penalties.shape[1]
        self.seen_s = 0.0
        self._penalties = [np.diag(row) for row in penalties]
        self._gram = np.zeros((self.size, self.size))
        self._cross = np.zeros((3, self.size, outputs))
        self._weights = np.zeros((3, self.size, outputs))
        self._waiting: list[tuple[Floats, Floats, float]] = []
        self._waiting_s = 0.0
        self._axis = 0

    @property
    def doubt(self) -> float:
        """What to multiply its mean square error by, for the kinds of breath that it has not met yet."""
        return 1 + self.size * EXAMPLE_S / self.seen_s

    def predict(self, features: Floats) -> Floats:
        """[axis, output]"""
        return features[: self.size] @ self._weights

    @property
    def staleness(self) -> float:
        """The share of its examples that it has not taken in yet."""
        return self._waiting_s / min(self.seen_s, MEMORY_S) if self._waiting else 0.0

    def add(self, features: Floats, targets: Floats, step_s: float) -> None:
        self._waiting.append((features[: self.size], targets, step_s))
        self._waiting_s += step_s
        self.seen_s += step_s

    def refit(self) -> None:
        """Take in the new examples and solve for the next axis in turn, so that no call takes long."""
        features, targets, steps_s = map(np.array, zip(*self._waiting, strict=True))
        kept, weighted = math.exp(-self._waiting_s / MEMORY_S), features.T * steps_s
        self._waiting, self._waiting_s = [], 0.0
        self._gram = kept * self._gram + weighted @ features
        self._cross = kept * self._cross + weighted @ targets.swapaxes(0, 1)
        axis = self._axis = (self._axis + 1) % 3
        self._weights[axis] = np.linalg.solve(self._gram + self._penalties[axis], self._cross[axis])


def refit_stalest(ridges: Iterable[Ridge]) -> None:
    """At most one, and none while the new examples are too few to matter."""
    ridge = max(ridges, key=lambda each: each.staleness)
    if ridge.staleness >= MAX_STALENESS:
        ridge.refit()
