"""Where the tumour must be for the beam to be on: a sphere or a box at the planned position."""

import math
from itertools import product
from typing import Annotated, Self

import numpy as np
from msgspec import Meta, structs
from numpy.typing import ArrayLike

from tidaltrack.protocol.errors import ConflictError
from tidaltrack.protocol.geometry import Floats, Point, as_point
from tidaltrack.protocol.record import Record

DEFAULT_RADIUS_MM = 3.0
MIN_SIZE_MM, MAX_SIZE_MM = 1, 30
MAX_OVERSHOOT_MM = 2.0  # by default, the gate lets a forecast's 95% bound reach this far beyond the window

# The bounds also refuse NaN, infinity and most slips of the unit.
Size = Annotated[float, Meta(ge=MIN_SIZE_MM, le=MAX_SIZE_MM)]


class Window(Record, frozen=True, kw_only=True):
    radius_mm: Size | None = None
    half_widths_mm: tuple[Size, Size, Size] | None = None
    offset_mm: Point = (0.0, 0.0, 0.0)  # of its centre from the planned position, in the room
    source: str = "settings"  # or "default" or "bundle", which may go on to name a PTV

    def __post_init__(self) -> None:
        if self.radius_mm is not None and self.half_widths_mm is not None:
            raise ConflictError("Give radius_mm for a sphere or half_widths_mm for a box, not both")
        if self.radius_mm is None and self.half_widths_mm is None:
            structs.force_setattr(self, "radius_mm", DEFAULT_RADIUS_MM)
            structs.force_setattr(self, "source", "default")

    @classmethod
    def of(cls, size_mm: float | Point, offset_mm: Point = (0.0, 0.0, 0.0), source: str = "settings") -> Self:
        if isinstance(size_mm, tuple):
            return cls(half_widths_mm=size_mm, offset_mm=offset_mm, source=source)
        return cls(radius_mm=size_mm, offset_mm=offset_mm, source=source)

    def resized(self, size_mm: float | Point) -> Self:
        return self.of(size_mm, self.offset_mm, self.source)

    @property
    def size_mm(self) -> float | Point:
        """A box's half-widths, or a sphere's radius."""
        return self.half_widths_mm or self.radius_mm or DEFAULT_RADIUS_MM

    @property
    def inradius_mm(self) -> float:
        return self.clearance_mm(self.offset_mm)

    def clearance_mm(self, from_plan_mm: ArrayLike) -> float:
        """How far inside the window this offset from the planned position is; negative outside."""
        (x, y, z), centre_mm = as_point(from_plan_mm), self.offset_mm
        from_centre_mm = x - centre_mm[0], y - centre_mm[1], z - centre_mm[2]
        if not math.isfinite(distance_mm := math.hypot(*from_centre_mm)):
            return -math.inf
        if self.half_widths_mm:
            return min(half - abs(along) for half, along in zip(self.half_widths_mm, from_centre_mm, strict=True))
        return (self.radius_mm or 0) - distance_mm

    def clearances_mm(self, from_plan_mm: Floats) -> Floats:
        """Likewise for many rows, but NaN for a position that is not known."""
        from_centre_mm = from_plan_mm - self.offset_mm
        if self.half_widths_mm:
            return np.asarray((self.half_widths_mm - abs(from_centre_mm)).min(axis=-1))
        return np.asarray(self.inradius_mm - np.linalg.norm(from_centre_mm, axis=-1))

    def contains(self, other: "Window") -> bool:
        if other.half_widths_mm is None:
            return self.clearance_mm(other.offset_mm) >= other.inradius_mm - 1e-9
        corners_mm = np.array(list(product((-1, 1), repeat=3))) * other.half_widths_mm + other.offset_mm
        return bool(self.clearances_mm(corners_mm).min() >= -1e-9)

    @property
    def words(self) -> str:
        offset = ", offset by {:zg}, {:zg}, {:zg} mm".format(*self.offset_mm) if any(self.offset_mm) else ""
        if self.half_widths_mm:
            return "a box of ±{:g}, ±{:g}, ±{:g} mm in x, y, z".format(*self.half_widths_mm) + offset
        return f"a sphere of {self.radius_mm:g} mm radius{offset}"

    @property
    def words_with_source(self) -> str:
        return f"{self.words} ({'' if self.source == 'default' else 'from '}the {self.source})"
