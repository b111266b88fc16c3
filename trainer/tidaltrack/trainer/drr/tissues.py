"""Split a CT into layers that can move and change contrast independently."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from tidaltrack.protocol.errors import InputError
from tidaltrack.trainer.drr.body import SKIN_HU, bounding_box, round_brush
from tidaltrack.trainer.drr.raycast import WATER_PER_MM, attenuation
from tidaltrack.trainer.planning.patient import Volume

BONE_HU = 100  # what lies above this is counted as bone
VESSEL_MM = 9.0  # anything narrower inside the lung is its texture
FRINGE_MM = 2.5  # a CT smears a tumour this far beyond its contour
SURROUNDINGS_MM = 12.0
SLIDING_MM = 4.0  # the half-width of the border between what slides and what stays
SPINE_MM = np.array([30.0, 58.0])  # how far it reaches to each side, and forwards from the back of the lungs


@dataclass(frozen=True)
class Tissues:
    """Attenuation per millimetre. The first four add up to the whole CT; the tumour is on a part of its grid."""

    bone: Volume
    soft: Volume  # chest wall, heart, diaphragm, and the lungs at their mean density
    lung: Volume  # vessels, airways and other nodules, above and below that density
    tumour: Volume  # what the target adds to its surroundings
    organs: Volume  # the part of `soft` that slides inside the rib cage with the breath: heart, diaphragm and belly


def split(hu: Volume, target: Volume) -> Tissues:
    rest = attenuation(hu)
    tumour = _cut_out(rest, target)
    inside = _lungs(rest)
    organs = _rib_cage(inside, rest)
    # What is as dense as bone inside the rib cage is contrast agent or calcium, and moves with the breath.
    bone = np.maximum(rest.values - _mu(BONE_HU), 0) * (1 - organs)
    soft = rest.values - bone
    density = soft[inside].mean() if inside.any() else 0
    lung = np.where(inside, soft - density, np.float32(0))
    soft -= lung
    organs *= soft - density
    bone_, soft_, lung_, organs_ = (replace(rest, values=each) for each in (bone, soft, lung, organs))
    return Tissues(bone_, soft_, lung_, tumour, organs_)


def resampled(volume: Volume, grid: Volume) -> NDArray[np.float32]:
    """The values of `volume` at the voxels of `grid`, and 0 outside it."""
    scale = (grid.spacing_mm / volume.spacing_mm)[::-1]
    offset = ((grid.origin_mm - volume.origin_mm) / volume.spacing_mm)[::-1]
    moved = ndimage.affine_transform(volume.values, scale, offset, grid.values.shape, order=1, mode="grid-constant")
    return np.asarray(moved, np.float32)


def around(volume: Volume, target: Volume, margin_mm: float) -> Volume:
    """The part of `volume` around a target, sharing its memory."""
    box = bounding_box(target.values > 0, np.zeros(3, int))[::-1]
    corners_mm = target.origin_mm + target.spacing_mm * np.array([(b.start, b.stop - 1) for b in box]).T
    reach = (corners_mm + np.array([[-margin_mm], [margin_mm]]) - volume.origin_mm) / volume.spacing_mm
    first, last = np.maximum(np.floor(reach[0]), 0).astype(int), np.ceil(reach[1]).astype(int) + 1
    values = volume.values[first[2] : last[2], first[1] : last[1], first[0] : last[0]]
    return Volume(values, volume.origin_mm + first * volume.spacing_mm, volume.spacing_mm)


def _mu(hu: float) -> np.float32:
    return np.float32(WATER_PER_MM * (1 + hu / 1000))


def _cut_out(mu: Volume, target: Volume) -> Volume:
    """Fill the target's place in `mu` from its surroundings, and return what was taken away."""
    part = around(mu, target, SURROUNDINGS_MM)
    share = resampled(target, part)
    if not part.values[share > 0].any():
        raise InputError(
            "The target lies in air, outside the body. Check --target, and that the CT shows the whole chest wall."
        )
    spacing = part.spacing_mm[::-1]
    hole = ndimage.distance_transform_edt(share < 0.25 * share.max(), spacing) <= max(FRINGE_MM, spacing.max())
    usable = np.minimum(part.values, _mu(BONE_HU))
    total, weight = np.zeros_like(usable), np.zeros_like(usable)
    # Each wider blur counts far less, so it only matters where the narrower ones do not reach.
    for width_mm, trust in ((2.0, 1.0), (6.0, 1e-2), (18.0, 1e-4)):
        total += trust * ndimage.gaussian_filter(usable * ~hole, width_mm / spacing)
        weight += trust * ndimage.gaussian_filter((~hole).astype(np.float32), width_mm / spacing)
    # A rib beside the tumour stays with the skeleton. A calcification inside it goes with the tumour, and so does
    # the fringe of a target that is itself as dense as bone.
    densest = max(_mu(BONE_HU), np.median(part.values[share >= 0.5 * share.max()]))
    own = np.where(share > 0.5, part.values, np.minimum(part.values, densest))
    tumour = np.where(hole, own - total / (weight + 1e-20), 0).astype(np.float32)
    part.values[:] -= tumour
    return replace(part, values=tumour)


def _rib_cage(lungs: NDArray[np.bool_], grid: Volume) -> NDArray[np.float32]:
    """The share of each voxel that lies between or below the lungs, and in front of the spine."""
    shares, hull = np.zeros_like(grid.values), np.empty((0, 1, 2), np.int32)
    brush, spine = round_brush(2 * SLIDING_MM, grid), np.round(SPINE_MM / grid.spacing_mm[:2]).astype(int).tolist()
    for share, lung in zip(shares[::-1], lungs[::-1], strict=True):
        pieces, _ = cv2.findContours(lung.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        if len(hull := np.vstack([hull, *pieces])):
            left, front, width, depth = cv2.boundingRect(hull := np.asarray(cv2.convexHull(hull), np.int32))
            cage = cv2.fillConvexPoly(np.zeros(share.shape, np.uint8), hull, (1,))
            cv2.ellipse(cage, (left + width // 2, front + depth), spine, 0, 0, 360, (0,), cv2.FILLED)
            share[:] = cv2.blur(cv2.erode(cage, brush).astype(np.float32), brush.shape[::-1])
    return np.asarray(ndimage.uniform_filter1d(shares, 2 * round(SLIDING_MM / grid.spacing_mm[2]) + 1, 0), np.float32)


def _lungs(mu: Volume) -> NDArray[np.bool_]:
    """Air that the body encloses, with the vessels in it but without its rim."""
    brush = round_brush(VESSEL_MM, mu)
    lungs = np.zeros(mu.values.shape, np.uint8)
    for lung, layer in zip(lungs, mu.values, strict=True):
        air = (layer < _mu(SKIN_HU)).view(np.uint8)
        outlines, _ = cv2.findContours(1 - air, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(lung, outlines, -1, (1,), cv2.FILLED)
        islands, _ = cv2.findContours(lung & air, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        lung[:] = 0
        cv2.drawContours(lung, islands, -1, (1,), cv2.FILLED)
        lung[:] = cv2.erode(cv2.morphologyEx(lung, cv2.MORPH_CLOSE, brush), np.ones((3, 3), np.uint8))
    return lungs.view(np.bool_)
