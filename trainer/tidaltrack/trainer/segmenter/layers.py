"""Cast each phase of a patient into the stacks that one view's training images are painted from."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage

from tidaltrack.protocol.geometry import Floats, View
from tidaltrack.trainer.drr.camera import regridded
from tidaltrack.trainer.drr.slabs import Stack, cast_stack
from tidaltrack.trainer.drr.tissues import Tissues, resampled
from tidaltrack.trainer.planning.patient import Patient, Volume

MARGIN_MM = 36.0  # how far a layer can move before its edge shows in the search area
TUMOUR_SLABS = 3
OUTLINE_VOXEL_MM = 0.7
RIM_MM = 1.5
EVENNESS = (0.85, 0.95)  # a tumour's mean over its root mean square: uneven below the first, and even above the second


@dataclass(frozen=True)
class Layers:
    """One phase in one view."""

    centroid_mm: Floats  # of the target, in the room
    bone: Stack
    wall: Stack  # the soft tissue that stays with the bones
    organs: Stack
    lung: Stack
    tumour: Stack
    contour: Stack  # the thickness of the contoured solid, in millimetres
    replaced: float  # these two are those of its `Sharpening`
    edge: Stack

    @property
    def chest(self) -> tuple[Stack, ...]:
        return self.bone, self.wall, self.organs, self.lung


class Sharpening(NamedTuple):
    """A CT blurs a tumour and an X-ray does not. To sharpen it, take away the share `replaced` of it and add `edge`."""

    solid: Volume  # as contoured, with a sharp edge
    replaced: float
    edge: Volume


def cast_layers(patient: Patient, tissues: Tissues, sharp: Sharpening, view: View, device: torch.device) -> Layers:
    margin = round(MARGIN_MM / view.mm_per_px)
    wide = regridded(view, -margin, -margin, 1, (view.shape[0] + 2 * margin, view.shape[1] + 2 * margin))
    bone, soft, lung = (cast_stack(patient, mu, wide, device) for mu in (tissues.bone, tissues.soft, tissues.lung))
    organs = cast_stack(patient, tissues.organs, wide, device, like=soft)
    wall = replace(soft, slabs=soft.slabs - organs.slabs)
    close = _close_up(patient, tissues.tumour, view)
    tumour = cast_stack(patient, tissues.tumour, close, device, TUMOUR_SLABS)
    contour, edge = (cast_stack(patient, volume, close, device, 1) for volume in (sharp.solid, sharp.edge))
    centroid_mm = patient.room_from_patient(sharp.solid.centroid_mm())
    return Layers(centroid_mm, bone, wall, organs, lung, tumour, contour, sharp.replaced, edge)


def _solid(target: Volume) -> Volume:
    """The contoured solid with a sharp edge, which a CT's coarse voxels would otherwise widen."""
    counts = np.ceil((np.array(target.values.shape[::-1]) + 1) * target.spacing_mm / OUTLINE_VOXEL_MM).astype(int)
    grid = Volume(
        np.empty(counts[::-1], np.float32), target.origin_mm - target.spacing_mm, np.full(3, OUTLINE_VOXEL_MM)
    )
    share = resampled(target, grid)
    sharp = replace(grid, values=(share >= 0.5 * share.max()).astype(np.float32))
    return replace(sharp, origin_mm=sharp.origin_mm + target.centroid_mm() - sharp.centroid_mm())


def sharpening(target: Volume, tumour: Volume) -> Sharpening:
    """An even tumour is replaced by its solid. An uneven one is nothing like that, and only regains its edge.

    That edge is as strong as the tumour just inside it. So none is drawn where the contour is generous, or where it
    runs through tissue of the tumour's own density.
    """
    inside, sharp = resampled(target, tumour), _solid(target)
    values, blurred = tumour.values[inside >= 0.5 * inside.max()], resampled(target, sharp)
    replaced = float(np.interp(values.mean() / (np.sqrt(np.mean(values**2)) + 1e-12), EVENNESS, (0, 1)))
    mass = tumour.values.sum() * tumour.spacing_mm.prod() / sharp.spacing_mm.prod()
    contrast, cover = (
        ndimage.gaussian_filter(each * sharp.values, RIM_MM / OUTLINE_VOXEL_MM)
        for each in (resampled(tumour, sharp), 1)
    )
    edge = (sharp.values - blurred * sharp.values.sum() / blurred.sum()) * contrast / (cover + 1e-3)
    added = replaced * mass * sharp.values / sharp.values.sum() + (1 - replaced) * edge
    return Sharpening(sharp, replaced, replace(sharp, values=added.astype(np.float32)))


def _close_up(patient: Patient, tumour: Volume, view: View) -> View:
    """A grid around the tumour at twice the resolution, so that warping it blurs it less."""
    filled = np.argwhere(tumour.values != 0)[:, ::-1]
    if not len(filled):
        filled = np.argwhere(tumour.values == 0)[:, ::-1]  # it has no contrast, but its contour must still be seen
    cells = view.pixel_from_room(patient.room_from_patient(tumour.origin_mm + tumour.spacing_mm * filled))
    margin = tumour.spacing_mm.max() / view.mm_per_px + 2
    left, top = cells.min(axis=0) - margin
    columns, rows = np.ceil(2 * (np.ptp(cells, axis=0) + 2 * margin)).astype(int).tolist()
    return regridded(view, left, top, 0.5, (rows, columns))
