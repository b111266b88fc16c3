"""The fast path. A layer is cast once into slabs along the beam; a new pose is the sum of the slabs, warped in 2D."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tidaltrack.protocol.geometry import Floats, View
from tidaltrack.trainer.drr.bends import Bends, cell_basis
from tidaltrack.trainer.drr.camera import Poses, cast, regridded
from tidaltrack.trainer.drr.warp import Warps, add_warped
from tidaltrack.trainer.planning.patient import Patient, Volume

SLABS = 10
_PROBE_BINNING = 8
_PROBE_SLABS = 128


@dataclass(frozen=True)
class Stack:
    view: View  # the slabs' own grid, which is wider than the images that are made from it
    edges_mm: Floats  # of the slabs, from the source
    slabs: Tensor  # [slab, rows, columns]

    @property
    def depths_mm(self) -> Floats:
        return (self.edges_mm[:-1] + self.edges_mm[1:]) / 2


def cast_stack(
    patient: Patient, mu: Volume, view: View, device: torch.device, count: int = SLABS, like: Stack | None = None
) -> Stack:
    """Its slabs cover the layer, or are those of the stack that it is `like`."""
    edges_mm = like.edges_mm if like else np.linspace(*_depth_range_mm(patient, mu, view), count + 1)
    slabs = torch.from_numpy(cast(patient, mu, view, edges_mm))
    return Stack(view, edges_mm, slabs.to(device))


def paint(
    images: Tensor, view: View, corners: Floats, stack: Stack, poses: Poses, gains: Floats, bends: Bends | None = None
) -> None:
    """Add the layer to `images` [n, rows, columns], whose first pixels are at `corners` [n, (u, v)] in `view`."""
    if not len(chosen := np.flatnonzero(gains)):
        return
    corners, poses = corners[chosen], Poses(poses.pivot_mm, poses.shift_mm[chosen], poses.matrix[chosen])
    middle = (np.array(images.shape[:0:-1]) - 1) / 2
    rays = view.ray_from_pixel((corners + middle)[:, None] + np.array([[0, 0], [1, 0], [0, 1]]))
    pivot_depth_mm = np.linalg.norm(poses.pivot_mm - view.source_mm)
    depths_mm = np.append(stack.depths_mm, pivot_depth_mm) + (poses.shift_mm * rays[:, 0]).sum(axis=1)[:, None]
    offsets_mm = np.concatenate([depths_mm[..., None] * rays[:, :1], depths_mm[:, -1:, None] * rays[:, 1:]], axis=1)
    cells = stack.view.pixel_from_room(poses.planned_from_moved(view.source_mm + offsets_mm))
    # Turning and scaling are the same for all slabs, as at the pivot's depth. Only the shift differs between them.
    linear = (cells[:, -2:] - cells[:, -3:-2]).transpose(0, 2, 1)
    thickening = 1 / np.linalg.norm(poses.inverse @ rays[:, 0, :, None], axis=(1, 2))
    starts = cells[:, :-3] - (linear @ middle)[:, None]
    terms = linear.mT[:, :, None]
    if bends is not None:
        pivots = view.pixel_from_room(poses.pivot_mm + poses.shift_mm) - corners
        waves, shifts = bends.in_cells(chosen, pivots, stack.depths_mm - pivot_depth_mm, view.mm_per_px)
        terms = np.concatenate([terms, (waves.reshape(len(chosen), -1, 2) @ linear.mT).reshape(waves.shape)], axis=2)
        starts += shifts @ linear.mT
    basis = cell_basis(max(images.shape[1:]), view.mm_per_px)[:, : terms.shape[2]]
    add_warped(images, stack.slabs, Warps(chosen, basis, terms, starts, gains[chosen] * thickening))


def _depth_range_mm(patient: Patient, mu: Volume, view: View) -> tuple[float, float]:
    """Between which distances from the source the layer lies, found from a few of the view's rays."""
    extent_mm = mu.spacing_mm * mu.values.shape[::-1]
    centre_depth_mm = np.linalg.norm(patient.room_from_patient(mu.origin_mm + extent_mm / 2) - view.source_mm)
    edges_mm = centre_depth_mm + np.linalg.norm(extent_mm) * np.linspace(-0.5, 0.5, _PROBE_SLABS + 1)
    rows, columns = (size // _PROBE_BINNING + 1 for size in view.shape)
    probe = cast(patient, mu, regridded(view, 0, 0, _PROBE_BINNING, (rows, columns)), edges_mm)
    filled = np.flatnonzero(probe.any(axis=(1, 2)))
    return (edges_mm[filled[0]], edges_mm[filled[-1] + 1]) if len(filled) else (edges_mm[0], edges_mm[-1])
