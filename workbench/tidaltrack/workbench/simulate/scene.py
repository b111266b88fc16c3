"""A patient on the couch on treatment day, as the X-ray views see them.

The tumour is ray cast at its exact position for every image, so the truth is exact. The rest is cast once
into slabs, which each image warps by a smooth field: the lung stretches from its apex, and the ribs rise.
A view on the gantry is cast afresh every few degrees, and its slabs slide past each other for the rest of the turn.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Self

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Floats, Pose, View
from tidaltrack.runtime.backends import Image
from tidaltrack.trainer.drr.body import body_only
from tidaltrack.trainer.drr.raycast import line_integrals, slab_integrals
from tidaltrack.trainer.drr.tissues import split
from tidaltrack.trainer.planning.patient import Patient, Volume
from tidaltrack.workbench.simulate.conditions import Posture

CELL_MM = 0.75  # between rays at the isocentre: finer than a planning CT
_BORDER_MM = 30.0  # cast beyond the panel, for anatomy that moves into view
_SLABS = 3, 5  # of bone, and of the organs
# Slabs some 30 mm thick, turned by at most 2°, put nothing more than about 0.5 mm from its place.
_CAST_EVERY_DEG, _TURNING_SLABS = 4, (14, 14)
_TURNING_CELL_VOXELS = 0.75  # so many casts can afford no more detail than the CT has
_STRETCH_MM = 150.0  # the lung is still this far above the tumour, and moves more below it
_DRAG_MM = 100.0  # sideways from the tumour, its motion fades over this distance
_RIBS_FOLLOW = -0.12


@dataclass(frozen=True)
class _Slab:
    integrals: Image
    middle_mm: Floats  # where it crosses the ray through the tumour
    follows: Image  # the share of the tumour's motion that each part of it makes


@dataclass(frozen=True)
class _Cast:
    """All but the tumour, from one direction."""

    gantry_deg: float
    grid: "_Grid"
    cells: tuple[Image, Image]  # where the grid's cells lie in the slabs, which have a border
    slabs: list[_Slab]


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
            if not any(view.posed(Pose(gantry_deg)).shows(self.planned_mm) for gantry_deg in range(360)):
                raise InputError(f"The target lies outside the image of view {name}. Check the isocentre and the room.")

        tissues = split(body_only(phase.hu, self._centroid_patient_mm), phase.target)
        corner_mm = posture.size_ratio * (tissues.tumour.origin_mm - self._centroid_patient_mm)
        spacing_mm = posture.size_ratio * tissues.tumour.spacing_mm
        self._tumour = Volume(tissues.tumour.values, self._centroid_patient_mm + corner_mm, spacing_mm)
        self._bone = tissues.bone
        self._organs = replace(tissues.soft, values=tissues.soft.values + tissues.lung.values)
        self._turning_cell_mm = max(CELL_MM, _TURNING_CELL_VOXELS * float(np.cbrt(phase.hu.spacing_mm.prod())))
        self._casts: dict[str, _Cast] = {}  # only the latest of each view

    def image(
        self,
        view: str,
        breath_mm: ArrayLike,
        couch_mm: ArrayLike = (0, 0, 0),
        gantry_deg: float = 0.0,
        tumour: bool = True,
    ) -> Image:
        """Line integrals over the whole panel, with the tumour at `planned_mm + couch_mm + breath_mm`."""
        cast, posed = self._cast_near(view, gantry_deg), self.room[view].posed(Pose(gantry_deg))
        grid, fine = _Grid(posed, cast.grid.shape), _Grid.of(posed, CELL_MM)
        body_mm, stretch_mm = couch_mm + self._skeleton_mm, breath_mm - self._skeleton_mm
        total = np.zeros(grid.shape, np.float32)
        for slab in cast.slabs:
            middle = grid.cell_from_room(slab.middle_mm)
            cells_per_mm = (grid.cell_from_room(slab.middle_mm + np.eye(3)) - middle).T
            turned = middle - cast.grid.cell_from_room(slab.middle_mm)
            rigid, stretch = (cells_per_mm @ body_mm + turned).tolist(), (cells_per_mm @ stretch_mm).tolist()
            u, v = (cv2.addWeighted(cast.cells[i], 1, slab.follows, -stretch[i], -rigid[i]) for i in (0, 1))
            total += cv2.remap(slab.integrals, u, v, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        total = np.asarray(cv2.resize(total, fine.shape[::-1], interpolation=cv2.INTER_CUBIC), np.float32).clip(0)
        if tumour:
            self._add_tumour(total, fine, np.add(couch_mm, breath_mm))
        return total

    def _add_tumour(self, total: Image, grid: "_Grid", shift_mm: Floats) -> None:
        corners = grid.cell_from_room(self._corners_mm(self._tumour) + shift_mm)
        ends = [np.floor(corners.min(axis=0)), np.ceil(corners.max(axis=0)) + 1]
        (left, top), (right, bottom) = np.clip(ends, 0, grid.shape[::-1]).astype(int)
        rays = grid.rays(range(top, bottom), range(left, right)) @ self._room_axes
        if rays.size:
            source = self._patient_from_room(grid.view.source_mm - shift_mm)
            total[top:bottom, left:right] += line_integrals(self._tumour, source, rays)

    def _cast_near(self, name: str, gantry_deg: float) -> _Cast:
        view = self.room[name]
        cast_deg = _CAST_EVERY_DEG * round(gantry_deg / _CAST_EVERY_DEG) if view.on_gantry else 0
        if name not in self._casts or self._casts[name].gantry_deg != cast_deg:
            cell_mm, counts = (self._turning_cell_mm, _TURNING_SLABS) if view.on_gantry else (CELL_MM, _SLABS)
            grid, border = _Grid.of(view.posed(Pose(cast_deg)), cell_mm), round(_BORDER_MM / cell_mm)
            rays = grid.rays(*(range(-border, size + border) for size in grid.shape))
            slabs = [
                *self._slabs(grid, rays, border, self._bone, counts[0]),
                *self._slabs(grid, rays, border, self._organs, counts[1]),
            ]
            v, u = np.indices(grid.shape, np.float32) + np.float32(border)
            self._casts[name] = _Cast(cast_deg, grid, (u, v), slabs)
        return self._casts[name]

    def _slabs(self, grid: "_Grid", rays: Floats, border: int, mu: Volume, count: int) -> Iterator[_Slab]:
        source = grid.view.source_mm
        ahead = (self.planned_mm - source) / np.linalg.norm(self.planned_mm - source)
        corners = self._corners_mm(mu) - source
        edges_mm = np.linspace(max((corners @ ahead).min(), 1), np.linalg.norm(corners, axis=1).max(), count + 1)
        integrals = slab_integrals(mu, self._patient_from_room(source), rays @ self._room_axes, edges_mm)
        for slab, distance_mm in zip(integrals, (edges_mm[:-1] + edges_mm[1:]) / 2, strict=True):
            if not slab.any():
                continue
            if mu is self._bone:
                follows = np.full(grid.shape, _RIBS_FOLLOW)
            else:
                follows = self._organs_follow(source + distance_mm * rays[border:-border, border:-border])
            yield _Slab(slab, source + distance_mm * ahead, follows.astype(np.float32))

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


@dataclass(frozen=True)
class _Grid:
    """Cells that cover a panel edge to edge."""

    view: View
    shape: tuple[int, ...]

    @classmethod
    def of(cls, view: View, cell_mm: float) -> Self:
        return cls(view, tuple(round(size * view.mm_per_px / cell_mm) for size in view.shape))

    @cached_property
    def _cell_px(self) -> Floats:
        return np.divide(self.view.shape, self.shape)[::-1]

    def rays(self, rows: range, columns: range) -> Floats:
        return self.view.ray_from_pixel((np.dstack(np.meshgrid(columns, rows)) + 0.5) * self._cell_px - 0.5)

    def cell_from_room(self, point_mm: Floats) -> Floats:
        return np.asarray((self.view.pixel_from_room(point_mm) + 0.5) / self._cell_px - 0.5)
