"""How an X-ray view maps the room to pixels. docs/geometry.md defines the coordinates."""

import math
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, Literal, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Point = tuple[float, float, float]
Pixel = tuple[float, float]
MatrixRow = tuple[float, float, float, float]
ByAngle = tuple[tuple[float, float, float], ...]  # rows of a gantry angle, and mm at the isocentre along u and v


MAX_ANGLE_DEG = 3600  # some devices give 9999, or the largest float, for "no reading"
MAX_FLEX_MM = 5.0  # at the isocentre; an arm sags by 2 mm at most


def as_point(values: ArrayLike) -> Point:
    x, y, z = np.asarray(values, float).tolist()
    return x, y, z


class Pose(msgspec.Struct, frozen=True):
    """Where an imager was when it took one frame. The default is the view as room.toml describes it."""

    gantry_deg: float | None = None  # of the treatment gantry, by IEC 61217; a fixed view ignores it
    isocentre_px: Pixel | None = None  # where the isocentre falls in this frame, if the arm's flex is known

    def __post_init__(self) -> None:
        if self.gantry_deg is not None and not abs(self.gantry_deg) <= MAX_ANGLE_DEG:
            msgspec.structs.force_setattr(self, "gantry_deg", None)


AS_DESCRIBED = Pose()


def turn_deg(from_deg: float, to_deg: float) -> float:
    """The shorter way round, from -180 to 180."""
    return (to_deg - from_deg + 180) % 360 - 180


class View(msgspec.Struct, frozen=True, dict=True, forbid_unknown_fields=True):
    """One source and panel.

    `matrix` takes (x, y, z, 1) in the room to (u·d, v·d, d): the column, the row, and the
    distance d in millimetres from the source along the panel's normal. On a gantry, it is that at 0°.
    """

    matrix: tuple[MatrixRow, MatrixRow, MatrixRow]
    shape: tuple[int, int]
    scale: Literal["raw", "log"] = "raw"
    bright: Literal["air", "dense"] = "air"
    on_gantry: bool = False
    flex_mm: ByAngle = ()  # how far the isocentre falls from where `matrix` has it
    offset_error_mm: ByAngle = ()  # likewise, from where a frame's pose has it
    nominal_source_deg: float | None = None  # where the machine takes its source to be, if calibration moved it
    dose_mgy_per_frame: float | None = None

    @classmethod
    def from_matrix(cls, matrix: ArrayLike, shape: tuple[int, int]) -> Self:
        """A projection matrix of any scale and sign, with the isocentre in front of the source."""
        scaled = np.asarray(matrix, float)
        scaled = scaled / (np.linalg.norm(scaled[2, :3]) * np.sign(scaled[2, 3]))
        first, second, third = map(tuple, scaled.tolist())
        return cls((first, second, third), shape)

    @classmethod
    def from_vectors(
        cls,
        source_mm: ArrayLike,
        panel_centre_mm: ArrayLike,
        u_axis: ArrayLike,
        v_axis: ArrayLike,
        pixel_mm: float,
        shape: tuple[int, int],
    ) -> Self:
        source, centre, u, v = np.array([source_mm, panel_centre_mm, u_axis, v_axis], float)
        first_pixel = centre - pixel_mm * (u * (shape[1] - 1) + v * (shape[0] - 1)) / 2
        pixel_from_ray = np.linalg.inv(np.column_stack([u * pixel_mm, v * pixel_mm, first_pixel - source]))
        return cls.from_matrix(np.column_stack([pixel_from_ray, -pixel_from_ray @ source]), shape)

    def posed(self, pose: Pose) -> Self:
        """The view as it stood for one frame, which is a fixed view. Without an angle, a gantry is at 0°."""
        if not self.on_gantry and pose.isocentre_px is None:
            return self
        last: tuple[Pose, Self] | None = self.__dict__.get("_last_posed")  # a frame's pose is asked for several times
        if not last or last[0] is not pose:
            last = self.__dict__["_last_posed"] = pose, self._in_pose(pose)
        return last[1]

    def _in_pose(self, pose: Pose) -> Self:
        matrix = self.projection.copy()
        if self.on_gantry and pose.gantry_deg:
            cos, sin = math.cos(math.radians(pose.gantry_deg)), math.sin(math.radians(pose.gantry_deg))
            matrix[:, :3] = matrix[:, :3] @ np.array([[cos, 0, -sin], [0, 1, 0], [sin, 0, cos]])
        if pose.isocentre_px is not None:
            matrix[:2] += np.outer(pose.isocentre_px - matrix[:2, 3] / matrix[2, 3], matrix[2])
        if table := self.flex_mm if pose.isocentre_px is None else self.offset_error_mm:
            angles_deg, *columns_mm = zip(*table, strict=True)
            shift_mm = [np.interp(pose.gantry_deg or 0, angles_deg, column, period=360) for column in columns_mm]
            matrix[:2] += np.outer(shift_mm, matrix[2]) / self.mm_per_px
        first, second, third = map(tuple, matrix.tolist())
        return type(self)((first, second, third), self.shape, self.scale, self.bright)

    def with_matrix(self, matrix: ArrayLike, shape: tuple[int, int] | None = None) -> Self:
        """The same kind of view, with a projection matrix of any scale and sign."""
        placed = self.from_matrix(matrix, shape or self.shape)
        return msgspec.structs.replace(self, matrix=placed.matrix, shape=placed.shape)

    def shows(self, point_mm: ArrayLike) -> bool:
        u, v = self.pixel_from_room(point_mm).tolist()
        return bool(0 <= u <= self.shape[1] - 1 and 0 <= v <= self.shape[0] - 1)

    @cached_property
    def projection(self) -> Floats:
        return np.array(self.matrix)

    @cached_property
    def source_mm(self) -> Floats:
        return -self._ray_from_pixel @ self.projection[:, 3]

    @property
    def source_deg(self) -> float:
        """Where the machine has the source, on the scale of the gantry's angle."""
        if self.nominal_source_deg is not None:
            return self.nominal_source_deg
        return math.degrees(math.atan2(self.source_mm[0], self.source_mm[2]))

    @cached_property
    def _ray_from_pixel(self) -> Floats:
        return np.linalg.inv(self.projection[:, :3]).astype(float)

    def pixel_from_room(self, point_mm: ArrayLike) -> Floats:
        """(u, v) of each point; the last axis holds the coordinates."""
        scaled = np.asarray(point_mm, float) @ self.projection[:, :3].T + self.projection[:, 3]
        return np.asarray(scaled[..., :2] / scaled[..., 2:])

    def ray_from_pixel(self, pixel: ArrayLike) -> Floats:
        """The unit vector in the room from the source towards each (u, v)."""
        ray = np.asarray(pixel, float) @ self._ray_from_pixel[:, :2].T + self._ray_from_pixel[:, 2]
        return np.asarray(ray / np.sqrt(np.vecdot(ray, ray))[..., None])

    @cached_property
    def mm_per_px(self) -> float:
        """The size of a pixel at the isocentre."""
        return float(self.projection[2, 3] * np.linalg.norm(self._ray_from_pixel[:, :2], axis=0).mean())


def room_axes_from_exhale(exhale_direction: Point) -> Floats:
    """3×3: its columns are the patient's DICOM axes (left, back and head) in the room.

    Exhaling goes towards the head and a little towards the back. On a level couch at any angle, the first of these is
    horizontal and the second vertical, so that one direction shows how the patient lies.
    """
    x, y, z = exhale_direction
    head, back = np.array([x, y, 0]) / np.hypot(x, y), np.array([0, 0, math.copysign(1, z)])
    return np.column_stack([np.cross(back, head), back, head])


def resized_from_pixel(shape: tuple[int, ...], resized: tuple[int, ...]) -> Floats:
    """The 3×3 matrix that takes (u, v, 1) to an image of the same field, from edge to edge, with other pixels."""
    down, across = np.divide(resized, shape)
    return np.array([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2], [0, 0, 1]])


def turned_from_pixel(shape: tuple[int, int], turn: Callable[[Any], Any]) -> Floats:
    """The 3×3 matrix that takes (u, v, 1) to where `turn`, which flips or turns an array, puts that pixel."""
    v, u = map(turn, np.broadcast_arrays(*np.indices(shape, sparse=True)))
    back = [[each[0, 1] - each[0, 0], each[1, 0] - each[0, 0], each[0, 0]] for each in (u, v)]
    return np.linalg.inv([*back, [0, 0, 1]]).astype(float)


def triangulate(sightings: Iterable[tuple[View, ArrayLike]]) -> tuple[Floats, float]:
    """The point nearest to the rays through the given pixels, and twice its distance from the farthest ray.

    For two views the second value is the gap between their rays, in millimetres.
    """
    rays = [(view.source_mm, view.ray_from_pixel(pixel)) for view, pixel in sightings]
    sources, directions = np.array(rays).transpose(1, 0, 2)
    across = np.eye(3) - directions[:, :, None] * directions[:, None, :]
    point_mm = np.linalg.solve(across.sum(axis=0), np.einsum("nij,nj->i", across, sources))
    misses = np.einsum("nij,nj->ni", across, point_mm - sources)
    return point_mm.astype(float), 2 * float(np.sqrt((misses**2).sum(axis=1).max()))
