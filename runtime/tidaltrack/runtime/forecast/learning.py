"""Estimates that learn one example at a time and slowly forget. Each example stands for a stretch of time."""

import math
from typing import Generic, TypeVar

import numpy as np

from tidaltrack.protocol.geometry import Floats

MEMORY_S = 240.0
MAX_STALENESS, MIN_NEW_S = 0.02, 0.5  # a regression is solved again once this share, and this much, is new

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
    """Ridge regression. There is a penalty for each feature, in its unit squared × seconds."""

    def __init__(self, penalties: Floats, outputs: int) -> None:
        size, self.seen_s = len(penalties), 0.0
        self._penalties = penalties
        self._gram = np.zeros((size, size))
        self._cross, self._weights = np.zeros((2, size, outputs))
        self._waiting: list[tuple[Floats, Floats, float]] = []
        self._waiting_s = 0.0

    def predict(self, features: Floats) -> Floats:
        return features @ self._weights

    def add(self, features: Floats, targets: Floats, step_s: float) -> None:
        self._waiting.append((features, targets, step_s))
        self._waiting_s += step_s
        self.seen_s += step_s

    def refit(self) -> None:
        """Take in the new examples, if they are enough to matter."""
        if self._waiting_s < max(MIN_NEW_S, MAX_STALENESS * min(self.seen_s, MEMORY_S)):
            return
        features, targets, steps_s = map(np.array, zip(*self._waiting, strict=True))
        kept, weighted = math.exp(-self._waiting_s / MEMORY_S), features.T * steps_s
        self._waiting, self._waiting_s = [], 0.0
        self._gram = kept * self._gram + weighted @ features
        self._cross = kept * self._cross + weighted @ targets
        self._weights = np.linalg.solve(self._gram + np.diag(self._penalties), self._cross)
