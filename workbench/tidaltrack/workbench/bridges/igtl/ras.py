"""Place points and images of the room in the planning CT's RAS: to the patient's right, anterior and superior."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from tidaltrack.protocol.geometry import Floats, Point, room_axes_from_exhale
from tidaltrack.protocol.messages import Loaded, PreviewHeader

_RAS_FROM_DICOM = np.array([-1.0, -1.0, 1.0])


@dataclass(frozen=True)
class Ras:
    axes: Floats  # its rows are right, anterior and superior, in the room
    isocentre_mm: Floats

    @classmethod
    def of(cls, isocentre_mm: Point, exhale_direction: Point) -> Self:
        return cls((room_axes_from_exhale(exhale_direction) * _RAS_FROM_DICOM).T, _RAS_FROM_DICOM * isocentre_mm)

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
