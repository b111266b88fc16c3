"""Find the largest window in which the whole target stays inside a PTV."""

import math
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage, signal

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Floats, Point, as_point
from tidaltrack.protocol.manifest import ModelManifest
from tidaltrack.protocol.window import MAX_OVERSHOOT_MM, MAX_SIZE_MM, MIN_SIZE_MM, Window
from tidaltrack.trainer.planning.choices import same_name
from tidaltrack.trainer.planning.contours import Solid
from tidaltrack.trainer.planning.files import read_document, reading
from tidaltrack.trainer.planning.folder import read_folder
from tidaltrack.trainer.planning.plans import xyz_text
from tidaltrack.trainer.planning.structures import Structure, read_structures

STEP_MM = 0.5  # of every grid here, and so of the window's size
SAME_TARGET_MM = 1.0
_REACH = round(MAX_SIZE_MM / STEP_MM)  # the furthest shift that is tried, in steps

Solids = list[tuple[Structure, Solid]]


def window_in_ptv(name: str, sources: Sequence[Path], model: ModelManifest, offset_mm: Point | None) -> Window:
    """A sphere or a box, whichever is larger. Unless `offset_mm` fixes its centre, that moves as the PTV allows."""
    tracking = model.tracking
    if (isocentre_mm := model.training.get("isocentre_mm")) is None:
        raise InputError("The model does not record its isocentre. Train again, or give the window with --window.")
    planned_mm = np.add(isocentre_mm, tracking.planned_mm @ tracking.room_axes)
    targets, ptvs = _read(sources, tracking.identity.patient_id, (tracking.identity.target, name))
    structure, target = min(targets, key=lambda each: math.dist(each[1].centroid_mm, planned_mm))
    if not math.dist(target.centroid_mm, planned_mm) <= SAME_TARGET_MM:
        raise InputError(
            f'"{structure.name}" is at {xyz_text(target.centroid_mm)}, and the model has the target at '
            f"{xyz_text(planned_mm)}. Give the structure set that it was trained on, or the window with --window."
        )
    name, ptv = _only_ptv(ptvs, structure.frame)
    centre_mm = np.array(offset_mm or (0.0, 0.0, 0.0))
    steps = np.moveaxis(np.mgrid[(slice(-_REACH, _REACH + 1),) * 3], 0, -1)
    shifts_mm = centre_mm + STEP_MM * steps
    clearance_mm = _clearance_mm(target, ptv, shifts_mm @ tracking.room_axes + planned_mm - target.centroid_mm)
    clearance_mm -= MAX_OVERSHOOT_MM
    fixed, source = offset_mm is not None, f"bundle, fitted to {name}"
    shapes = _largest_sphere(clearance_mm, shifts_mm, fixed), _largest_box(clearance_mm >= 0, centre_mm, fixed)
    windows = [Window.of(size_mm, at_mm, source) for size_mm, at_mm in shapes]
    usable = [each for each in windows if each.clearance_mm(centre_mm) >= MIN_SIZE_MM]
    if not usable:
        raise InputError(
            f'"{name}" leaves no window around "{structure.name}": that takes a margin of '
            f"{MIN_SIZE_MM + MAX_OVERSHOOT_MM:g} mm on every side. Name this target's PTV, or use --window."
        )
    return max(usable, key=_volume_mm3)


def _read(sources: Sequence[Path], patient_id: str, names: Sequence[str]) -> list[Solids]:
    """Every drawing under each name."""
    structures, scans = [], []
    for path in sources:
        if path.is_dir():
            contents = read_folder(path, patient_id)
            structures += contents.structures
            scans += contents.scans
        else:
            with reading(path):
                structures += read_structures(path, read_document(path, "RTSTRUCT", patient_id))
    found = []
    for name in names:
        named = [(each, each.solid(each.drawn_on(scans))) for each in structures if same_name(each.name, name)]
        found.append([(each, solid) for each, solid in named if solid])
        if not found[-1]:
            listed = ", ".join(dict.fromkeys(each.name for each in structures if each.is_drawn)) or "none"
            raise InputError(f'No contour is named "{name}". There are: {listed}. Check --ptv and --structures.')
    return found


def _only_ptv(drawings: Solids, frame: str) -> tuple[str, Solid]:
    name = drawings[0][0].name
    if not (on_ct := [(each, solid) for each, solid in drawings if each.frame == frame]):
        raise InputError(f'"{name}" is not drawn on the CT that the model was trained on. Check --structures.')
    if len({each.digest for each, _ in on_ct}) > 1:
        places = " and ".join(str(each.document) for each, _ in on_ct)
        raise InputError(f'"{name}" is drawn differently in {places}. Give --structures the files to use.')
    structure, solid = on_ct[0]
    if structure.kind != "PTV" and "ptv" not in structure.name.casefold():
        raise InputError(f'"{name}" is no PTV, by its name or its type. Name the PTV, or use --window.')
    return structure.name, solid


def _clearance_mm(target: Solid, ptv: Solid, shifts_mm: Floats) -> Floats:
    """After each shift in the patient, how much further the target can go before a part of it leaves the PTV."""
    first_mm, last_mm = target.bounds_mm
    shape = np.ceil((last_mm - first_mm) / STEP_MM).astype(int)
    # No shift beyond the PTV's bounding box fits, and the grid has a border of shifts that do not.
    low, high = np.clip(np.round((ptv.bounds_mm - target.bounds_mm) / STEP_MM), -_REACH, _REACH).astype(int)
    low, high = np.minimum(low, 0) - 1, np.maximum(high, 0) + 1
    outside = ~_voxels(ptv, first_mm + STEP_MM * low, shape + high - low)
    overlap = signal.correlate(outside.astype("f4"), _voxels(target, first_mm, shape).astype("f4"), "valid", "fft")
    clearance_mm = ndimage.distance_transform_edt(np.pad(overlap < 0.5, 1), STEP_MM) - STEP_MM / 2
    return np.asarray(ndimage.map_coordinates(clearance_mm, np.moveaxis(shifts_mm / STEP_MM - low + 1, -1, 0), order=1))


def _voxels(solid: Solid, corner_mm: Floats, shape: NDArray[np.int_]) -> NDArray[np.bool_]:
    """Whether each voxel's centre is inside, by [x, y, z]. The slices' steps would otherwise use up the margin.

    This is shape-based interpolation: between two slices, the signed distances from their contours are blended.
    """
    x, y, z = (corner + STEP_MM * (np.arange(count) + 0.5) for corner, count in zip(corner_mm, shape, strict=True))
    depths = np.dstack([_signed_distance(shapely.contains_xy(slab.area, x[:, None], y)) for slab in solid.slabs])
    place = np.interp(z, [slab.z_mm for slab in solid.slabs], np.arange(len(solid.slabs)))
    below, above = np.floor(place).astype(int), np.ceil(place).astype(int)
    blended = depths[..., below] * (1 - place + below) + depths[..., above] * (place - below)
    return np.asarray((blended > 0) & np.any([(s.bottom_mm <= z) & (z < s.top_mm) for s in solid.slabs], axis=0))


def _signed_distance(inside: NDArray[np.bool_]) -> Floats:
    """In pixels from the edge, and positive inside."""
    if not inside.any():
        return np.full(inside.shape, -float(sum(inside.shape)))
    inwards = ndimage.distance_transform_edt(np.pad(inside, 1))[1:-1, 1:-1]
    return np.asarray(np.where(inside, inwards - 0.5, 0.5 - ndimage.distance_transform_edt(~inside)))


def _largest_sphere(clearance_mm: Floats, shifts_mm: Floats, fixed: bool) -> tuple[float, Point]:
    """Of those that hold the planned position, and then the nearest to it."""
    centres = (_REACH,) * 3 if fixed else ...
    radii_mm, centres_mm = STEP_MM * (np.ravel(clearance_mm[centres]) // STEP_MM), shifts_mm[centres].reshape(-1, 3)
    distances_mm = np.linalg.norm(centres_mm, axis=1)
    radii_mm[distances_mm > radii_mm - (0 if fixed else MIN_SIZE_MM)] = 0
    best = np.where(radii_mm == radii_mm.max(), distances_mm, np.inf).argmin()
    return float(radii_mm[best]), as_point(centres_mm[best])


def _largest_box(allowed: NDArray[np.bool_], centre_mm: Floats, fixed: bool) -> tuple[Point, Point]:
    """Its faces move outwards in turn, in pairs if the centre is fixed, until none can."""
    ends, grew = np.full((3, 2), _REACH), True
    while grew:
        grew = False
        for axis, step in product(range(3), [(-1, 1)] if fixed else [(-1, 0), (0, 1)]):
            wider = ends.copy()
            wider[axis] += step
            if abs(wider - _REACH).max() <= _REACH and allowed[tuple(slice(a, b + 1) for a, b in wider)].all():
                ends, grew = wider, True
    return as_point(STEP_MM * np.ptp(ends, axis=1) / 2), as_point(centre_mm + STEP_MM * (ends.mean(axis=1) - _REACH))


def _volume_mm3(window: Window) -> float:
    return 8 * math.prod(window.half_widths_mm) if window.half_widths_mm else 4 / 3 * math.pi * window.inradius_mm**3
