"""The shape of the tumour's path: its main axis and its size."""

import math

import numpy as np

from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.forecast.learning import MEMORY_S, Average

SIGHTING_MM2 = 0.03  # keeps the axis of a still tumour steady
MIN_SCALE_MM = 0.5


class Shape:
    def __init__(self, earlier: "Shape | None" = None) -> None:
        self.axis: Floats = earlier.axis if earlier else np.array([0.0, 1.0, 0.0])
        self.scale_mm: float = earlier.scale_mm if earlier else MIN_SCALE_MM  # the standard deviation along it
        self._spread: Average[Floats] = earlier._spread if earlier else Average(np.zeros((3, 3)), MEMORY_S)
        self._centre = Average(np.zeros(3), 8.0)

    def learn(self, position_mm: Floats, step_s: float) -> None:
        self._centre.add(position_mm, step_s)
        offset_mm = position_mm - self._centre.value
        self._spread.add(offset_mm[:, None] * offset_mm, step_s)
        # One step of power iteration. Unlike an eigenvector solved afresh, it never flips its sign.
        stretched = self._spread.value @ self.axis + SIGHTING_MM2 * self.axis
        variance_mm2 = math.sqrt(stretched @ stretched)
        self.axis, self.scale_mm = stretched / variance_mm2, max(MIN_SCALE_MM, math.sqrt(variance_mm2))
