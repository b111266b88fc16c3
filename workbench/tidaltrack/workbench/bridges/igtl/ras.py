"""Place points and images of the room in the planning CT's RAS: to the patient's right, anterior and superior."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from tidaltrack.protocol.geometry import Floats, Point
from tidaltrack.protocol.messages import Loaded, PreviewHeader


@dataclass(frozen=True)
class Ras:
    axes: Floats  # its rows are right, anterior and superior, in the room
    isocentre_mm: Floats

    @classmethod
    def of(cls, isocentre_mm: Point, exhale_direction: Point) -> Self:
        """Exhaling goes towards the head, which is level, and a little towards the back, which is up or down."""
        x, y, z = exhale_direction
        superior, anterior = np.array([x, y, 0]) / np.hypot(x, y), np.array([0, 0, -np.sign(z)])
        return cls(np.array([np.cross(anterior, superior), anterior, superior]), np.multiply(isocentre_mm, (-1, -1, 1)))

    def from_room(self, point_mm: ArrayLike) -> Floats:
        return np.asarray(np.asarray(point_mm, float) @ self.axes.T + self.isocentre_mm)

    def placing(self, header: PreviewHeader, loaded: Loaded) -> Floats:
        """The steps to the next column, row and slice, and the centre, of an image laid through the planned target."""
        projection = loaded.views[header.view].geometry.posed(header.pose).projection
        depth_mm = projection[2] @ (*loaded.planned_mm, 1)
        u, v = header.left_px + (header.columns - 1) / 2, header.top_px + (header.rows - 1) / 2
        scaled = depth_mm * np.array([[u, v, 1], [u + 1, v, 1], [u, v + 1, 1]]) - projection[:, 3]
        centre, next_column, next_row = self.from_room(np.linalg.solve(projection[:, :3], scaled.T).T)
        normal = np.cross(across := next_column - centre, down := next_row - centre)
        return np.array([across, down, normal / np.linalg.norm(normal), centre])
