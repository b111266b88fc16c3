"""Point the ray caster at a patient who lies in the room, and may have moved."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tidaltrack.protocol.geometry import Floats, View
from tidaltrack.trainer.drr.raycast import EVERY_DEPTH_MM, slab_integrals
from tidaltrack.trainer.planning.patient import Patient, Volume


@dataclass(frozen=True)
class Poses:
    """Where a layer of tissue is in each of n images: turned and stretched about a pivot, then shifted. Room axes."""

    pivot_mm: Floats
    shift_mm: Floats  # [n, 3]
    matrix: Floats  # [n, 3, 3]

    @cached_property
    def inverse(self) -> Floats:
        return np.asarray(np.linalg.inv(self.matrix), float)

    def planned_from_moved(self, points_mm: Floats) -> Floats:
        """[n, points, 3]: where the CT has the tissue that is now at these points."""
        from_pivot = points_mm - self.pivot_mm - self.shift_mm[:, None]
        return np.asarray(from_pivot @ self.inverse.mT + self.pivot_mm)


def regridded(view: View, left_px: float, top_px: float, binning: float, shape: tuple[int, int]) -> View:
    """The same source, with a panel of `shape` cells that starts at this pixel. A cell is `binning` pixels wide."""
    scale = np.array([[1, 0, 0.5 - left_px - binning / 2], [0, 1, 0.5 - top_px - binning / 2], [0, 0, binning]])
    return View.from_matrix(scale @ view.projection, shape)


def resized(view: View, shape: tuple[int, int]) -> View:
    """The same panel from edge to edge, with this many pixels."""
    down, across = np.divide(shape, view.shape)
    scale = np.array([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2], [0, 0, 1]])
    return View.from_matrix(scale @ view.projection, shape)


def rays_of(view: View) -> Floats:
    """[rows, columns, 3]: the direction in the room through each pixel."""
    return view.ray_from_pixel(np.indices(view.shape)[::-1].transpose(1, 2, 0))


def cast(patient: Patient, mu: Volume, view: View, edges_mm: Floats = EVERY_DEPTH_MM) -> NDArray[np.float32]:
    """[slab, rows, columns] of the patient as planned."""
    return slab_integrals(mu, patient.patient_from_room(view.source_mm), rays_of(view) @ patient.room_axes, edges_mm)


def cast_moved(patient: Patient, mu: Volume, view: View, poses: Poses) -> NDArray[np.float32]:
    """[n, rows, columns]: the reference images of a layer in each pose."""
    sources_mm = patient.patient_from_room(poses.planned_from_moved(view.source_mm[None])[:, 0])
    rays = rays_of(view)
    images = [
        slab_integrals(mu, source_mm, rays @ np.linalg.inv(matrix).T @ patient.room_axes, EVERY_DEPTH_MM)
        for source_mm, matrix in zip(sources_mm, poses.matrix, strict=True)
    ]
    return np.concatenate(images)
