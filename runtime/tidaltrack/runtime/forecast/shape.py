"""The principal axes of the tumour's path."""

import numpy as np

from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.forecast.learning import MEMORY_S, Average

STEADY_MM2 = np.array([0.03, 0.01, 0])  # keeps the axes of a still tumour where they were


class Shape:
    def __init__(self, earlier: "Shape | None" = None) -> None:
        self.axes: Floats = earlier.axes if earlier else np.eye(3)[:, [1, 2, 0]]  # columns, the main axis first
        self._spread: Average[Floats] = earlier._spread if earlier else Average(np.zeros((3, 3)), MEMORY_S)
        self._centre = Average(np.zeros(3), 8.0)

    def learn(self, position_mm: Floats, step_s: float) -> None:
        self._centre.add(position_mm, step_s)
        offset_mm = position_mm - self._centre.value
        self._spread.add(offset_mm[:, None] * offset_mm, step_s)
        axes = np.linalg.eigh(self._spread.value + self.axes * STEADY_MM2 @ self.axes.T)[1][:, ::-1]
        self.axes = axes * np.copysign(1, np.vecdot(axes.T, self.axes.T))  # what was learned depends on their signs
