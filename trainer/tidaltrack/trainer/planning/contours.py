"""Turn planar contours into a solid, measure it, and lay it on a CT's grid."""

from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage

from tidaltrack.protocol.geometry import Floats
from tidaltrack.trainer.planning.patient import Volume
from tidaltrack.trainer.planning.scans import SAME_PLANE_MM

_MAX_STRIDE_MM = 6.5  # contours farther apart than this, and than a slice, are separate islands


@dataclass(frozen=True)
class Slab:
    area: shapely.Geometry
    z_mm: float
    bottom_mm: float
    top_mm: float

    @property
    def volume_mm3(self) -> float:
        return float(self.area.area * (self.top_mm - self.bottom_mm))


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
    def bounds_mm(self) -> Floats:
        """The lowest and the highest x, y, z."""
        in_plane = shapely.total_bounds([slab.area for slab in self.slabs]).reshape(2, 2)
        return np.column_stack([in_plane, [self.slabs[0].bottom_mm, self.slabs[-1].top_mm]])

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

    A ring within the area so far is a hole, one that overlaps it adds to it, and a repeated one counts once.
    With `exclusive`, as DICOM's CLOSEDPLANAR_XOR asks, every overlap is cut out.
    """
    distinct = dict.fromkeys(shapely.Polygon(ring).normalize() for ring in rings)
    polygons = [shapely.make_valid(polygon).buffer(0) for polygon in distinct]
    area, *others = sorted(polygons, key=lambda polygon: -polygon.area)
    for polygon in others:
        if exclusive:
            area = area.symmetric_difference(polygon)
        elif area.intersection(polygon).area > 0.95 * polygon.area:
            area = area.difference(polygon)
        else:
            area = area.union(polygon)
    return area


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
    bounds_mm = _slab_bounds_mm(np.array([z for z, _ in areas]), levels_mm)
    return Solid([Slab(area, z, *bounds) for (z, area), bounds in zip(areas, bounds_mm, strict=True)])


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
    if (gaps < 1.05).any():
        stride = gaps[gaps < 1.05].max()
    elif len(places) >= 3 and np.diff(planes_mm).min() <= _MAX_STRIDE_MM:
        stride = gaps.min()
    halves = np.r_[stride, np.where(gaps < 1.05 * max(stride, 1), gaps, stride), stride] / 2
    return np.asarray(np.interp(np.column_stack([places - halves[:-1], places + halves[1:]]), slices, z_mm))
