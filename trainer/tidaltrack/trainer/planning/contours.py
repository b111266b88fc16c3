"""Turn planar contours into a solid, measure it, and lay it on a CT's grid."""

import math
from dataclasses import dataclass, replace
from itertools import combinations, compress, product

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage
from scipy.sparse.csgraph import connected_components

from tidaltrack.protocol.geometry import Floats, Point
from tidaltrack.trainer.planning.patient import Volume
from tidaltrack.trainer.planning.scans import SAME_PLANE_MM

_MAX_STRIDE_MM = 6.5  # contours farther apart than this, and than a slice, are separate islands
_DUPLICATE_OVERLAP, _THINNEST_WALL_MM = 0.8, 0.5
_THREAD_MM = 2.0
_ROUNDINGS_MM = (1.0, 0.1)


@dataclass(frozen=True)
class Slab:
    area: shapely.Geometry
    z_mm: float
    bottom_mm: float
    top_mm: float

    @property
    def volume_mm3(self) -> float:
        return float(self.area.area * (self.top_mm - self.bottom_mm))

    def gap_mm(self, other: "Slab") -> float:
        along_mm = max(0, other.bottom_mm - self.top_mm, self.bottom_mm - other.top_mm)
        return math.hypot(self.area.distance(other.area), along_mm)


@dataclass(frozen=True)
class Solid:
    slabs: list[Slab]  # from the feet to the head; at least one

    @property
    def volume_cc(self) -> float:
        return sum(slab.volume_mm3 for slab in self.slabs) / 1000

    @property
    def centroid_mm(self) -> Floats:
        centres = [(*slab.area.centroid.coords[0], slab.z_mm) for slab in self.slabs]
        return np.asarray(np.average(centres, axis=0, weights=[slab.volume_mm3 for slab in self.slabs]))

    @property
    def hollow_mm(self) -> list[float]:
        """The levels that have a hole."""
        return [s.z_mm for s in self.slabs if shapely.get_num_interior_rings(shapely.get_parts(s.area)).any()]

    @property
    def bounds_mm(self) -> Floats:
        """The lowest and the highest x, y, z."""
        in_plane = shapely.total_bounds([slab.area for slab in self.slabs]).reshape(2, 2)
        return np.column_stack([in_plane, [self.slabs[0].bottom_mm, self.slabs[-1].top_mm]])

    def distance_mm(self, point_mm: Point) -> float:
        """Zero inside."""
        x, y, z = point_mm
        return min(slab.gap_mm(Slab(shapely.Point(x, y), z, z, z)) for slab in self.slabs)

    def nodules(self) -> list["Solid"]:
        """Its separate bodies, the largest first. A thread that joins two contours is no body."""
        parts = [
            replace(slab, area=part)
            for slab in self.slabs
            for part in shapely.get_parts(slab.area.buffer(-_THREAD_MM / 2).buffer(_THREAD_MM / 2))
            if not part.is_empty
        ]
        joined = np.eye(len(parts), dtype=bool)
        for (first, a), (second, b) in combinations(enumerate(parts), 2):
            joined[first, second] = b.bottom_mm - a.top_mm <= _MAX_STRIDE_MM and a.gap_mm(b) <= _MAX_STRIDE_MM
        count, labels = connected_components(joined, directed=False)
        bodies = [Solid(list(compress(parts, labels == label))) for label in range(count)]
        return sorted(bodies, key=lambda body: -body.volume_cc) or [self]

    def shares(self, grid: Volume) -> Volume:
        """The share of each voxel inside the solid, on the part of the grid around it."""
        ends = np.round((self.bounds_mm - grid.origin_mm) / grid.spacing_mm).astype(int)
        first, last = np.clip(np.add(ends, [[-1], [2]]), 0, grid.values.shape[::-1])
        origin_mm = grid.origin_mm + first * grid.spacing_mm
        x, y, z = (origin_mm[i] + (np.arange(last[i] - first[i] + 1) - 0.5) * grid.spacing_mm[i] for i in range(3))
        pixels = shapely.box(x[None, :-1], y[:-1, None], x[None, 1:], y[1:, None])
        values = np.zeros((last - first)[::-1])
        for slab in self.slabs:
            heights = np.diff(np.clip(z, slab.bottom_mm, slab.top_mm)) / grid.spacing_mm[2]
            values += heights[:, None, None] * _covered(pixels, slab.area)
        # A voxel's share counts at its centre, which would misplace a target of a few voxels. Undo that.
        error_mm = Volume(values.astype(np.float32), origin_mm, grid.spacing_mm).centroid_mm() - self.centroid_mm
        values = ndimage.shift(values, -(error_mm / grid.spacing_mm)[::-1], order=1, mode="grid-constant")
        return Volume(np.clip(values, 0, 1).astype(np.float32), origin_mm, grid.spacing_mm)


def _covered(pixels: NDArray[np.object_], area: shapely.Geometry) -> Floats:
    shapely.prepare(area)
    share: Floats = shapely.contains_properly(area, pixels).astype(float)
    edge = shapely.intersects(area, pixels) & (share == 0)
    share[edge] = shapely.area(shapely.intersection(pixels[edge], area)) / pixels[0, 0].area
    return share


def enclosed(rings: list[Floats], *, exclusive: bool = False) -> shapely.Geometry:
    """The area that the (x, y) rings of one plane enclose.

    A ring within the area so far is a hole, one that overlaps it adds to it, and one drawn twice counts once.
    With `exclusive`, as DICOM's CLOSEDPLANAR_XOR asks, every overlap is cut out.
    """
    polygons: list[shapely.Geometry] = []
    for ring in rings:
        polygon = shapely.make_valid(shapely.Polygon(ring)).buffer(0)
        twins = [other for other in polygons if _drawn_twice(polygon, other)]
        polygons = [other for other in polygons if other not in twins] + [shapely.union_all([polygon, *twins])]
    area, *others = sorted(polygons, key=lambda polygon: -polygon.area)
    for polygon in others:
        if exclusive:
            area = area.symmetric_difference(polygon)
        elif area.intersection(polygon).area > 0.95 * polygon.area:
            area = area.difference(polygon)
        else:
            area = area.union(polygon)
    return area


def _drawn_twice(first: shapely.Geometry, second: shapely.Geometry) -> bool:
    """Taken for a hole, the second would leave only a sliver."""
    smaller, larger = sorted([first.area, second.area])
    return bool(
        smaller > _DUPLICATE_OVERLAP * larger
        and first.intersection(second).area > _DUPLICATE_OVERLAP * larger
        and shapely.dwithin(first.boundary, second.boundary, _THINNEST_WALL_MM)
    )


def solid_from(rings: list[Floats], levels_mm: Floats | None, *, exclusive: bool) -> Solid | None:
    """Give level (x, y, z) rings the thickness of the CT's slices. None if they enclose nothing."""
    planes: list[tuple[float, list[Floats]]] = []
    for ring in sorted(rings, key=lambda ring: ring[0, 2]):
        if not planes or ring[0, 2] - planes[-1][0] > 2 * SAME_PLANE_MM:
            planes.append((ring[0, 2], []))
        planes[-1][1].append(ring[:, :2])
    areas = [(z, area) for z, flat in planes if (area := enclosed(flat, exclusive=exclusive)).area > 1e-6]
    if not areas:
        return None
    planes_mm = _unrounded_mm(np.array([z for z, _ in areas]), levels_mm)
    slabs = zip(areas, planes_mm, _slab_bounds_mm(planes_mm, levels_mm), strict=True)
    return Solid([Slab(area, z, *bounds) for (_, area), z, bounds in slabs])


def _unrounded_mm(planes_mm: Floats, levels_mm: Floats | None) -> Floats:
    """The slices' own levels, if each plane is that of a different slice with its last digits left off."""
    if levels_mm is None:
        return planes_mm
    fits, up = [], np.ones_like(planes_mm)
    # To the nearest, towards zero, down or up: each leaves the true level in another range around the plane.
    for unit_mm, side in product(_ROUNDINGS_MM, [0 * up, np.sign(planes_mm), up, -up]):
        off_mm = np.abs((planes_mm + 0.499 * side * unit_mm)[:, None] - levels_mm)
        whole = np.allclose(planes_mm / unit_mm, np.round(planes_mm / unit_mm), rtol=0, atol=1e-3)
        slices = off_mm.argmin(axis=1)
        if whole and off_mm.min(axis=1).max() < 0.5005 * unit_mm and (np.diff(slices) > 0).all():
            fits.append(slices)
    return levels_mm[min(fits, key=lambda slices: len(set(np.diff(slices))))] if fits else planes_mm


def _slab_bounds_mm(planes_mm: Floats, levels_mm: Floats | None) -> Floats:
    if levels_mm is None or len(levels_mm) < 2:
        levels_mm = planes_mm[0] + np.array([0, min(np.diff(planes_mm), default=1.0)])
    # Count in slices, since their spacing may vary. The end slices' spacing goes on beyond the scan.
    far = 1e4
    below, above = levels_mm[0] - far * np.diff(levels_mm)[0], levels_mm[-1] + far * np.diff(levels_mm)[-1]
    z_mm, slices = np.r_[below, levels_mm, above], np.r_[-far, np.arange(len(levels_mm)), len(levels_mm) - 1 + far]
    places = np.interp(planes_mm, z_mm, slices)
    # Contours may be drawn more finely than the CT, or on every other slice throughout.
    gaps, stride = np.diff(places), 1.0
    if len(adjacent := gaps[gaps < 1.5]):  # either one's levels may be a little off
        stride = max(min(adjacent.max(), 1), adjacent.mean())
    elif len(places) >= 3 and np.diff(planes_mm).min() <= _MAX_STRIDE_MM:
        stride = gaps.min()
    halves = np.r_[stride, np.where(gaps < max(stride, 1) + 0.5, gaps, stride), stride] / 2
    return np.asarray(np.interp(np.column_stack([places - halves[:-1], places + halves[1:]]), slices, z_mm))
