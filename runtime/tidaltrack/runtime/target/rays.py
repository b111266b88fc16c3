"""A sighting as a ray through the room, and rays as a measurement for the filters."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from operator import mul
from typing import Self

import numpy as np

from tidaltrack.protocol.geometry import Floats, Pixel, View
from tidaltrack.protocol.room import MIN_STEREO_DEG
from tidaltrack.runtime.target.filter_bank import FilterBank, Planes

USUAL_ERROR_MM, MIN_ERROR_MM = 0.25, 0.1  # of a sighting
LATE_ERROR_MM_PER_S = 5.0  # of a ray that is carried on to the time of a later one


@dataclass(frozen=True)
class Ray:
    source_mm: Floats
    across: Floats  # [2, 3]: unit vectors at right angles to the ray and to each other
    error_mm: float

    @classmethod
    def through(cls, pixel: Pixel, view: View, error_mm: float | None) -> Self:
        x, y, z = view.ray_from_pixel(pixel).tolist()
        sign, k = math.copysign(1, x), 1 / (1 + abs(x))  # the y and z axes, in the mirror that takes x onto the ray
        across = np.array([[-sign * y, 1 - k * y * y, -k * y * z], [-sign * z, -k * y * z, 1 - k * z * z]])
        return cls(view.source_mm, across, USUAL_ERROR_MM if error_mm is None else max(error_mm, MIN_ERROR_MM))

    def offset_mm(self, point_mm: Floats) -> Floats:
        """The shortest move from the point onto the ray."""
        return np.asarray(self.across @ (self.source_mm - point_mm) @ self.across)


def cross(rays: Iterable[Ray], least_deg: float = MIN_STEREO_DEG) -> bool:
    """Whether these come from views that are far enough apart to show depth."""
    pairs, most = combinations([ray.source_mm.tolist() for ray in rays], 2), math.cos(math.radians(least_deg))
    return any(abs(sum(map(mul, a, b))) <= most * math.hypot(*a) * math.hypot(*b) for a, b in pairs)


def planes_of(aged: Sequence[tuple[float, Ray]], bank: FilterBank) -> Planes:
    """Each ray is where two planes meet. It is carried on by its age."""
    normals = np.concatenate([ray.across for _, ray in aged])
    offsets_mm = np.concatenate([ray.across @ ray.source_mm for _, ray in aged])
    if any(age_s for age_s, _ in aged):
        offsets_mm += normals @ bank.velocity_mm_per_s * np.repeat([age_s for age_s, _ in aged], 2)
    errors_mm = [ray.error_mm + LATE_ERROR_MM_PER_S * abs(age_s) for age_s, ray in aged for _ in range(2)]
    return Planes(normals, offsets_mm, np.array(errors_mm))
