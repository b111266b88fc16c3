"""The couch correction: the move that would put recent exhalations on the planned position."""

import math
from collections import deque

import numpy as np

from tidaltrack.protocol.geometry import Point, as_point

MEMORY_S = 20.0
MIN_SPAN_S = 6.0  # a slow breath, so that there is an exhalation in it
MIN_POSITIONS = 7
UPDATE_S = 0.5
EXHALED_SHARE = 0.25
STILL_MM = 0.5


class CouchCorrection:
    def __init__(self, planned_mm: Point, exhale_direction: Point) -> None:
        self._planned_mm, self._exhale_direction = np.array(planned_mm), np.array(exhale_direction)
        self.restart()

    def restart(self) -> None:
        self.move_mm: Point | None = None
        self._positions: deque[tuple[float, Point]] = deque()
        self._updated_s = -math.inf

    def add(self, time_s: float, position_mm: Point) -> None:
        self._positions.append((time_s, position_mm))
        while time_s - self._positions[0][0] > MEMORY_S:
            self._positions.popleft()
        if time_s - self._updated_s >= UPDATE_S:
            self._updated_s, self.move_mm = time_s, self._move()

    def _move(self) -> Point | None:
        times_s, positions = zip(*self._positions, strict=True)
        watched_s = np.minimum(np.diff(times_s), 2.0).sum()  # a pause in imaging is not time watched
        if len(positions) < MIN_POSITIONS or watched_s < MIN_SPAN_S:
            return None
        path_mm = np.array(positions)
        variances, axes = np.linalg.eigh(np.cov(path_mm.T))
        if variances[-1] > STILL_MM**2:
            exhaled_mm = path_mm @ axes[:, -1] * math.copysign(1, axes[:, -1] @ self._exhale_direction)
            path_mm = path_mm[exhaled_mm >= np.quantile(exhaled_mm, 1 - EXHALED_SHARE)]
        return as_point(self._planned_mm - path_mm.mean(axis=0))
