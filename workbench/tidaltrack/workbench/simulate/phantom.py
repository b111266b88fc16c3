"""A digital chest that breathes, as a planning 4D-CT with a contoured tumour.

Coordinates are DICOM patient millimetres from the middle of the chest: x left, y back, z towards the head.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from tidaltrack.protocol.geometry import Floats, Point
from tidaltrack.protocol.manifest import Identity
from tidaltrack.trainer.planning.patient import ROOM_AXES, BeamDose, Patient, Phase, Segment, Volume

Voxels = NDArray[np.float32]

AIR, LUNG, FAT, SOFT, LIVER, MARROW, BONE = -1000, -830, -90, 35, 60, 350, 1100
TARGET = "GTV"
TUMOUR_MOTION_MM: Point = (1.0, -2.5, -10.0)  # from exhalation to inhalation
ARC = BeamDose("Arc", (Segment(monitor_units=1800, mu_per_min=1400, gantry_deg=181, turn_deg=200),))
_EXTENT_MM = np.array([360.0, 250.0, 270.0])
_APEX_MM = 120.0


@dataclass(frozen=True)
class _Grid:
    """Shapes are drawn as the share of each voxel that they fill."""

    origin_mm: Floats
    voxel_mm: float
    shape: tuple[int, ...]

    @property
    def axes(self) -> tuple[Voxels, Voxels, Voxels]:
        z, y, x = (self.voxel_mm * index for index in np.indices(self.shape, np.float32, sparse=True))
        return x + float(self.origin_mm[0]), y + float(self.origin_mm[1]), z + float(self.origin_mm[2])

    def fill(self, inside_mm: ArrayLike) -> Voxels:
        return np.clip(np.asarray(inside_mm, np.float32) / self.voxel_mm + 0.5, 0, 1)

    def depth_mm(self, centre_mm: ArrayLike, radii_mm: ArrayLike) -> Voxels:
        """Roughly how far each voxel is inside an ellipsoid. With two radii, a cylinder along z."""
        centre, radii = np.asarray(centre_mm).tolist(), np.asarray(radii_mm).tolist()
        squares = sum(((axis - c) / r) ** 2 for axis, c, r in zip(self.axes, centre, radii, strict=False))
        return np.asarray((1 - np.sqrt(squares)) * min(radii), np.float32)

    def ellipsoid(self, centre_mm: ArrayLike, radii_mm: ArrayLike) -> Voxels:
        return self.fill(self.depth_mm(centre_mm, radii_mm))

    def around(self, centre_mm: Floats, reach_mm: float) -> tuple["_Grid", tuple[slice, ...]]:
        """The part of this grid near a point, and where it lies in the whole."""
        ends = np.round((np.add(centre_mm, [[-reach_mm], [reach_mm]]) - self.origin_mm) / self.voxel_mm).astype(int)
        first, last = np.clip(ends, 0, self.shape[::-1])
        part = _Grid(self.origin_mm + first * self.voxel_mm, self.voxel_mm, tuple((last - first)[::-1]))
        return part, tuple(map(slice, first[::-1], last[::-1]))

    def volume(self, values: Voxels) -> Volume:
        return Volume(values.astype(np.float32), self.origin_mm, np.full(3, self.voxel_mm))


def breathing_chest(
    seed: int = 0,
    *,
    voxel_mm: float = 2.0,
    phases: int = 4,
    tumour_mm: float = 22.0,
    tumour_at_mm: Point = (-78.0, 22.0, 10.0),
    motion_mm: Point = TUMOUR_MOTION_MM,
) -> Patient:
    """A head-first, supine patient whose build, ribs, heart and vessels follow from the seed.

    The tumour is an ovoid about `tumour_mm` across. It is contoured on the exhale phase only,
    where its centre is the isocentre, `tumour_at_mm`. It moves by `motion_mm` to full inhalation, at 0%.
    """
    rng = np.random.default_rng(seed)
    counts = np.round(_EXTENT_MM / voxel_mm).astype(int)
    grid = _Grid(-(counts - 1) * voxel_mm / 2, voxel_mm, tuple(counts[::-1]))
    radii_mm = np.array([160.0, 108.0]) * rng.uniform(0.93, 1.05, 2)
    wall, cavity = _chest_wall(grid, radii_mm, rng)
    organs = _organs(grid, rng)
    centre_mm, motion = np.array(tumour_at_mm), np.array(motion_mm)

    percents = [100 * index / phases for index in range(phases)] if phases > 1 else [50.0]
    exhale = int(np.argmin(np.abs(np.array(percents) - 50)))
    depths = np.cos(np.pi * np.array(percents) / 100) ** 2
    series = []
    for index, depth in enumerate(depths - depths[exhale]):
        hu = _paint(wall, cavity, _inhale(grid, organs, depth * motion, centre_mm[2]))
        part, window = grid.around(centre_mm + depth * motion, 0.6 * tumour_mm + 3 * voxel_mm)
        tumour = part.ellipsoid(centre_mm + depth * motion, tumour_mm / 2 * np.array([1.0, 0.9, 1.1]))
        hu[window] = _paint(hu[window], tumour, SOFT)
        hu += 12 * rng.standard_normal(hu.shape, np.float32) * (hu > AIR)
        target = part.volume(tumour) if index == exhale else None
        series.append(Phase(percents[index] if phases > 1 else None, grid.volume(np.maximum(hu, AIR)), target))
    identity = Identity(patient_id=f"PHANTOM-{seed}", plan="Demo", target=TARGET)
    return Patient(identity, series, exhale, centre_mm, ROOM_AXES["HFS"], beams=(ARC,))


def _paint(under: Voxels | float, share: Voxels, over: Voxels | float) -> Voxels:
    return np.asarray(under + share * (over - under), np.float32)


def _chest_wall(grid: _Grid, radii_mm: Floats, rng: np.random.Generator) -> tuple[Voxels, Voxels]:
    """What does not breathe, in HU, and the cavity inside it."""
    x, y, z = grid.axes
    under_skin = grid.depth_mm((0, 0), radii_mm)
    hu = _paint(_paint(AIR, grid.fill(under_skin), FAT), grid.fill(under_skin - 9), SOFT)
    in_cage = grid.depth_mm((0, 0), radii_mm - 24) - 26 * np.clip((z - 20) / 100, 0, None) ** 2

    pitch_mm, fall = rng.uniform(23, 29), rng.uniform(0.25, 0.45)
    along_spine = z - fall * y + rng.uniform(0, pitch_mm) + 0.04 * x + 2 * np.sin(z / 23 + rng.uniform(0, 6))
    off_rib = np.abs(along_spine % pitch_mm - pitch_mm / 2)
    in_rib = 4.5 * (1 - np.hypot((in_cage + 4) / 4.5, off_rib / 6.5))
    bony = grid.fill(y + 0.62 * radii_mm[1])  # in front, ribs are cartilage
    hu = _paint(_paint(hu, grid.fill(in_rib) * bony, BONE), grid.fill(in_rib - 2) * bony, MARROW)
    hu = _paint(hu, grid.ellipsoid((0, 20 - radii_mm[1], 30), (16, 6, 85)), 400)

    spine_mm = np.array([rng.uniform(-5, 5), radii_mm[1] - 52])
    in_spine = grid.depth_mm(spine_mm, (19, 16))
    vertebra = grid.fill(np.abs((z + rng.uniform(0, pitch_mm)) % pitch_mm - pitch_mm / 2) - 2.5)
    hu = _paint(_paint(hu, grid.fill(in_spine) * vertebra, BONE), grid.fill(in_spine - 2.5) * vertebra, MARROW)
    arch = grid.fill(3 - np.abs(grid.depth_mm(spine_mm + np.array([0, 25]), (11, 11))))
    hu = _paint(hu, arch * vertebra, BONE)
    beside_spine = -grid.depth_mm(spine_mm + np.array([0, 18]), (25, 42))
    return hu, grid.fill(np.minimum(np.minimum(in_cage, beside_spine), _APEX_MM - z))


def _organs(grid: _Grid, rng: np.random.Generator) -> Voxels:
    """What fills the cavity at exhalation, in HU: lungs and vessels, the heart, and the domes of the diaphragm."""
    texture = ndimage.gaussian_filter(rng.standard_normal(grid.shape, np.float32), 3 / grid.voxel_mm)
    hu: Voxels = LUNG + 25 * texture / texture.std()
    for side in (-1, 1):
        hilum_mm = np.array([28.0 * side, 8, 25]) + rng.uniform(-6, 6, 3)
        for heading in ((0.6, 0, 0.8), (0.8, -0.6, -0.1), (0.7, 0.3, -0.7), (0.7, 0.7, 0.1)):
            for start, end, radius_mm in _branches(hilum_mm, np.array(heading) * (side, 1, 1), 3.6, rng):
                part, window = grid.around((start + end) / 2, float(np.abs(end - start).max()) / 2 + 7)
                hu[window] = _paint(hu[window], _tube(part, start, end, radius_mm), SOFT)
    for centre_mm, radii_mm, value in (
        ((2, -5, 30), (22, 75, 190), SOFT),  # mediastinum
        ((28, -32, -30), (60, 48, 52), SOFT + 10),  # heart
        ((20, 28, 0), (13, 13, 130), SOFT + 10),  # aorta
        ((-58, 0, -165), (110, 125, 108), LIVER),
        ((66, 8, -175), (100, 120, 102), SOFT),
    ):
        organ = grid.ellipsoid(centre_mm + rng.uniform(-6, 6, 3), radii_mm * rng.uniform(0.94, 1.06, 3))
        hu = _paint(hu, organ, value)
    return _paint(hu, grid.ellipsoid((0, 0, 115), (9, 9, 80)), AIR)  # trachea


def _branches(
    start_mm: Floats, heading: Floats, radius_mm: float, rng: np.random.Generator
) -> Iterator[tuple[Floats, Floats, float]]:
    heading = heading / np.linalg.norm(heading)
    end_mm = start_mm + heading * (12 + 5 * radius_mm) * rng.uniform(0.8, 1.2)
    yield start_mm, end_mm, radius_mm
    if radius_mm > 1.1:
        fork = np.cross(heading, rng.standard_normal(3))
        for side in (-0.6, 0.6):
            yield from _branches(end_mm, heading + side * fork / np.linalg.norm(fork), 0.72 * radius_mm, rng)


def _tube(grid: _Grid, start_mm: Floats, end_mm: Floats, radius_mm: float) -> Voxels:
    offsets = np.stack(np.broadcast_arrays(*grid.axes), axis=-1) - start_mm
    length = end_mm - start_mm
    along = np.clip(offsets @ length / (length @ length), 0, 1)
    return grid.fill(radius_mm - np.linalg.norm(offsets - along[..., None] * length, axis=-1))


def _inhale(grid: _Grid, organs: Voxels, shift_mm: Floats, level_mm: float) -> Voxels:
    """Stretch the organs from the apex, which stays, so that the slice at `level_mm` moves by `shift_mm`."""
    per_mm = shift_mm[::-1] / (_APEX_MM - level_mm - shift_mm[2])
    apex_slice = (_APEX_MM - grid.origin_mm[2]) / grid.voxel_mm
    matrix = np.eye(3) + np.outer(per_mm, [1, 0, 0])
    return np.asarray(ndimage.affine_transform(organs, matrix, -per_mm * apex_slice, order=1, mode="nearest"))
