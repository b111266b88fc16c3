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
    """The mean of about the last `memory_s`, and until then of all values."""

    def __init__(self, zero: Value, memory_s: float) -> None:
        self.value: Value = zero
        self.seen_s = 0.0
        self._memory_s = memory_s

    def add(self, value: Value, step_s: float) -> None:
        self.seen_s += step_s
        span_s = min(self.seen_s, step_s + self._memory_s)
        self.value = self.value + (value - self.value) * (step_s / span_s)


class Ridge:
    """Ridge regression onto one or more axes. `penalties` is [axis, feature], in mm² s."""

    def __init__(self, penalties: Floats, outputs: int = 1) -> None:
        self.size: int = penalties.shape[1]
        self.seen_s = 0.0
        self._penalties = [np.diag(row) for row in penalties]
        self._gram = np.zeros((self.size, self.size))
        self._cross = np.zeros((len(penalties), self.size, outputs))
        self._weights = np.zeros((len(penalties), self.size, outputs))
        self._waiting: list[tuple[Floats, Floats, float, bool]] = []  # the last says that the example is new
        self._waiting_s = 0.0
        self._axis = 0

    @property
    def doubt(self) -> float:
        """What to multiply its mean square error by, for the kinds of breath that it has not met yet."""
        return 1 + self.size * EXAMPLE_S / self.seen_s

    def predict(self, features: Floats) -> Floats:
        """[axis, output], or [axis, row, output] for rows of features."""
        return features[..., : self.size] @ self._weights

    @property
    def staleness(self) -> float:
        """The share of its examples that it has not taken in yet."""
        return self._waiting_s / min(self.seen_s, MEMORY_S) if self._waiting else 0.0

    def add(self, features: Floats, targets: Floats, step_s: float) -> None:
        self._waiting.append((features[: self.size], targets, step_s, True))
        self._waiting_s += step_s
        self.seen_s += step_s

    def revise(self, features: Floats, change: Floats, step_s: float) -> None:
        """Change the targets of an example that it was given a moment ago."""
        self._waiting.append((features[: self.size], change, step_s, False))

    def refit(self) -> None:
        """Take in the new examples and solve for the next axis in turn, so that no call takes long."""
        features, targets, steps_s, new = map(np.array, zip(*self._waiting, strict=True))
        kept, weighted = math.exp(-self._waiting_s / MEMORY_S), features.T * steps_s
        self._waiting, self._waiting_s = [], 0.0
        self._gram = kept * self._gram + (weighted * new) @ features
        self._cross = kept * self._cross + weighted @ targets.swapaxes(0, 1)
        axis = self._axis = (self._axis + 1) % len(self._penalties)
        self._weights[axis] = np.linalg.solve(self._gram + self._penalties[axis], self._cross[axis])


def refit_stalest(ridges: Iterable[Ridge]) -> None:
    """At most one, and none while the new examples are too few to matter."""
    ridge = max(ridges, key=lambda each: each.staleness)
    if ridge.staleness >= MAX_STALENESS:
        ridge.refit()
