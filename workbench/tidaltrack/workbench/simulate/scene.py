"""A patient on the couch on treatment day, as the X-ray views see them.

The tumour is ray cast at its exact position for every image, so the truth is exact. The rest is cast once
into slabs, which each image warps by a smooth field: the lung stretches from its apex, and the ribs rise.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Floats, View
from tidaltrack.runtime.backends import Image
from tidaltrack.trainer.drr.body import body_only
from tidaltrack.trainer.drr.raycast import line_integrals, slab_integrals
from tidaltrack.trainer.drr.tissues import split
from tidaltrack.trainer.planning.patient import Patient, Volume
from tidaltrack.workbench.simulate.conditions import Posture

CELL_MM = 0.75  # between rays at the isocentre: finer than a planning CT
_BORDER_MM = 30.0  # cast beyond the panel, for anatomy that moves into view
_BONE_SLABS, _SOFT_SLABS = 3, 5
_STRETCH_MM = 150.0  # the lung is still this far above the tumour, and moves more below it
_DRAG_MM = 100.0  # sideways from the tumour, its motion fades over this distance
_RIBS_FOLLOW = -0.12


@dataclass(frozen=True)
class _Slab:
    integrals: Image
    cells_per_mm: Floats  # 2×3: how far a movement in the room carries this slab across the image
    follows: Image  # the share of the tumour's motion that each part of it makes


class Scene:
    """Positions are room millimetres."""

    def __init__(self, patient: Patient, room: Mapping[str, View], posture: Posture) -> None:
        phase = patient.phases[patient.planned_phase]
        assert phase.target is not None
        self.room, self._skeleton_mm = room, np.array(posture.skeleton_mm)
        self._centroid_patient_mm = phase.target.centroid_mm()
        self.planned_mm = patient.room_from_patient(self._centroid_patient_mm)
        self.headwards = patient.room_axes[:, 2]
        self._room_axes = Rotation.from_euler("xyz", posture.turn_deg, degrees=True).as_matrix() @ patient.room_axes
        for name, view in room.items():
            pixel = view.pixel_from_room(self.planned_mm)
            if not np.all((pixel >= 0) & (pixel < view.shape[::-1])):
                raise InputError(f"The target lies outside the image of view {name}. Check the isocentre and the room.")

        tissues = split(body_only(phase.hu, phase.target.centroid_mm()), phase.target)
        organs = replace(tissues.soft, values=tissues.soft.values + tissues.lung.values)
        self._tumour = tissues.tumour
        self._grids = {name: _Grid(view) for name, view in room.items()}
        self._slabs = {
            name: self._cast(grid, tissues.bone, _BONE_SLABS, bone=True) + self._cast(grid, organs, _SOFT_SLABS)
            for name, grid in self._grids.items()
        }

    def image(self, view: str, breath_mm: ArrayLike, couch_mm: ArrayLike = (0, 0, 0), tumour: bool = True) -> Image:
        """Line integrals over the whole panel, with the tumour at `planned_mm + couch_mm + breath_mm`."""
        grid = self._grids[view]
        body_mm, stretch_mm = couch_mm + self._skeleton_mm, breath_mm - self._skeleton_mm
        total = np.zeros(grid.shape, np.float32)
        for slab in self._slabs[view]:
            rigid, stretch = (slab.cells_per_mm @ body_mm).tolist(), (slab.cells_per_mm @ stretch_mm).tolist()
            u, v = (cv2.addWeighted(grid.cells[i], 1, slab.follows, -stretch[i], -rigid[i]) for i in (0, 1))
            total += cv2.remap(slab.integrals, u, v, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        if tumour:
            self._add_tumour(total, grid, np.add(couch_mm, breath_mm))
        return total

    def _add_tumour(self, total: Image, grid: "_Grid", shift_mm: Floats) -> None:
        corners = grid.cell_from_room(self._corners_mm(self._tumour) + shift_mm)
        left, top = np.maximum(np.floor(corners.min(axis=0)), 0).astype(int)
        right, bottom = np.maximum(np.ceil(corners.max(axis=0)) + 1, 0).astype(int)
        rays = grid.rays[grid.inner][top:bottom, left:right] @ self._room_axes
        if rays.size:
            source = self._patient_from_room(grid.view.source_mm - shift_mm)
            total[top:bottom, left:right] += line_integrals(self._tumour, source, rays)

    def _cast(self, grid: "_Grid", mu: Volume, count: int, bone: bool = False) -> list[_Slab]:
        source = grid.view.source_mm
        to_tumour_mm = np.linalg.norm(self.planned_mm - source)
        ahead = (self.planned_mm - source) / to_tumour_mm
        corners = self._corners_mm(mu) - source
        edges_mm = np.linspace(max((corners @ ahead).min(), 1), np.linalg.norm(corners, axis=1).max(), count + 1)
        integrals = slab_integrals(mu, self._patient_from_room(source), grid.rays @ self._room_axes, edges_mm)
        slabs = []
        for slab, distance_mm in zip(integrals, (edges_mm[:-1] + edges_mm[1:]) / 2, strict=True):
            middle = source + distance_mm * ahead
            cells_per_mm = (grid.cell_from_room(middle + np.eye(3)) - grid.cell_from_room(middle)).T
            points_mm = source + distance_mm * grid.rays[grid.inner]
            follows = np.full(grid.shape, _RIBS_FOLLOW) if bone else self._organs_follow(points_mm)
            slabs.append(_Slab(slab, cells_per_mm, follows.astype(np.float32)))
        return slabs

    def _organs_follow(self, points_mm: Floats) -> Floats:
        left, back, head = np.moveaxis((points_mm - self.planned_mm) @ self._room_axes, -1, 0)
        nearness = np.exp(-(left**2 + back**2) / _DRAG_MM**2)
        return np.asarray(np.clip(1 - head / _STRETCH_MM, 0, 1.5) * (0.4 + 0.6 * nearness))

    def _patient_from_room(self, point_mm: Floats) -> Floats:
        return np.asarray((point_mm - self.planned_mm) @ self._room_axes + self._centroid_patient_mm)

    def _corners_mm(self, volume: Volume) -> Floats:
        size_mm = volume.spacing_mm * (np.array(volume.values.shape[::-1]) - 1)
        corners = volume.origin_mm + size_mm * np.array(list(product((0, 1), repeat=3)))
        return np.asarray((corners - self._centroid_patient_mm) @ self._room_axes.T + self.planned_mm)


class _Grid:
    """Cells that cover a panel edge to edge, and a ray for each of them and for a border around them."""

    def __init__(self, view: View) -> None:
        self.view = view
        rows, columns = self.shape = tuple(round(size * view.mm_per_px / CELL_MM) for size in view.shape)
        self._cell_px = np.array(view.shape[::-1]) / (columns, rows)
        border = round(_BORDER_MM / CELL_MM)
        self.inner = slice(border, -border), slice(border, -border)
        v, u = np.indices((rows + 2 * border, columns + 2 * border), np.float32)
        self.cells = u[self.inner].copy(), v[self.inner].copy()  # where the panel's cells lie in the bordered image
        self.rays = view.ray_from_pixel((np.dstack([u, v]) - border + 0.5) * self._cell_px - 0.5)

    def cell_from_room(self, point_mm: Floats) -> Floats:
        return np.asarray((self.view.pixel_from_room(point_mm) + 0.5) / self._cell_px - 0.5)
