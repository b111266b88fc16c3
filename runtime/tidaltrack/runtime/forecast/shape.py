"""The shape of the tumour's path: its main axis, its size, and where a single ray is likely to cross it."""

import math

import numpy as np

from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.forecast.history import History
from tidaltrack.runtime.forecast.learning import MEMORY_S, Average

LAGS_S = np.array([0.0, 0.35, 0.8])  # the path is a loop, so its recent past tells which side the tumour is on
READY_S = 3.0
SIGHTING_MM2 = 0.03  # the variance allowed for a sighting, which also keeps a still tumour's covariance invertible
MIN_SCALE_MM = 0.5


class Shape:
    def __init__(self) -> None:
        self.axis = np.array([0.0, 1.0, 0.0])
        self.scale_mm = MIN_SCALE_MM  # the standard deviation along it
        self._spread = Average(np.zeros((3, 3)), MEMORY_S)
        self._lagged_spread = Average(np.zeros((3 * len(LAGS_S),) * 2), MEMORY_S)
        self.restart()

    def restart(self) -> None:
        self._centre = Average(np.zeros(3), 8.0)

    def learn(self, path: History, step_s: float) -> None:
        """From the path's latest position, which both views saw."""
        recent_mm = path.before(path.latest_s, LAGS_S).T
        self._centre.add(recent_mm[0], step_s)
        offsets_mm = (recent_mm - self._centre.value).ravel()
        products_mm2 = offsets_mm[:, None] * offsets_mm
        self._spread.add(products_mm2[:3, :3], step_s)
        if path.unbroken_since_s <= path.latest_s - LAGS_S[-1]:
            self._lagged_spread.add(products_mm2, step_s)
        # One step of power iteration. Unlike an eigenvector solved afresh, it never flips its sign.
        stretched = self._spread.value @ self.axis + SIGHTING_MM2 * self.axis
        variance_mm2 = math.sqrt(stretched @ stretched)
        self.axis, self.scale_mm = stretched / variance_mm2, max(MIN_SCALE_MM, math.sqrt(variance_mm2))

    def cross(self, path: History, time_s: float, source_mm: Floats, direction: Floats) -> tuple[Floats, float] | None:
        """The likeliest point on a ray and its variance along it, given only what this view can have seen."""
        if self._centre.seen_s < READY_S:
            return None
        centre_mm = self._centre.value
        nearest_mm = source_mm + direction * (direction @ (centre_mm - source_mm))
        spread, seen_mm = self._spread.value, nearest_mm[None]
        if self._lagged_spread.seen_s >= READY_S and path.covers(time_s - LAGS_S[-1], time_s):
            spread, seen_mm = self._lagged_spread.value, np.vstack([nearest_mm, path.before(time_s, LAGS_S[1:]).T])
        across = np.kron(np.eye(len(seen_mm)), np.eye(3) - np.outer(direction, direction))
        with_depth = across @ spread[:, :3] @ direction
        weights = np.linalg.solve(across @ spread @ across + SIGHTING_MM2 * np.eye(len(across)), with_depth)
        depth_mm = weights @ (seen_mm - centre_mm).ravel()
        variance_mm2 = direction @ spread[:3, :3] @ direction - weights @ with_depth
        return nearest_mm + depth_mm * direction, max(0.0, float(variance_mm2))
