"""Fit one trained view to an imager, or an isocentre, that has changed a little.

The network only points at a cell, and the new geometry makes that a ray. So the search area is laid over the same
anatomy, with cells of the same size. What is left, a slight turn or stretch, is like a patient who lies askew.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from msgspec.structs import replace

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Floats, Pose, View, as_point, resized_from_pixel, turned_from_pixel
from tidaltrack.protocol.manifest import SearchArea, TrainedView
from tidaltrack.runtime.backends import Image
from tidaltrack.runtime.imaging.readings import TURNS

# Training turns the anatomy by about 1.2° on each axis and stretches it by 3%, as standard deviations.
MAX_TURN_DEG, MAX_STRETCH = 3.0, 0.05
MAX_CUT_MM = 5.0  # by which the panel's edge may push the search area aside
WHOLE_BINNING = 0.02  # a whole number of pixels to a cell is faster, and is taken if it is as near as this
POSES_A_SECTOR = 3
_CURE = "Check the room file and the isocentre, or train again for them."


@dataclass(frozen=True)
class Change:
    """From the view that was trained to today's."""

    trained: TrainedView
    geometry: View
    planned_mm: Floats  # in the room of the training
    shift_mm: Floats  # of the patient, from there to today's room

    def pixel_map(self, pose: Pose) -> Floats:
        """The 3×3 matrix from (u, v, 1) then to now. It is exact at the target's depth, or if the source stayed."""
        then, now = self.trained.geometry.posed(pose), self.geometry.posed(pose)
        across = np.linalg.svd((self.planned_mm - then.source_mm)[None]).Vh[1:]
        plane_then, plane_now = (
            view.projection @ np.vstack([np.column_stack([*across, point_mm]), [0, 0, 1]])
            for view, point_mm in ((then, self.planned_mm), (now, self.planned_mm + self.shift_mm))
        )
        return np.asarray(plane_now @ np.linalg.inv(plane_then))

    def pixel_steps(self, pose: Pose) -> Floats:
        """2×2: where one step along u, and one along v, now go at the target."""
        at_px = self.trained.geometry.posed(pose).pixel_from_room(self.planned_mm)
        moved_px = self._moved(at_px + np.array([[0, 0], [1, 0], [0, 1]]), pose)
        return np.asarray(moved_px[1:] - moved_px[0]).T

    def beam_deg(self, pose: Pose) -> float:
        """How far the ray through the target has turned."""
        then = self.planned_mm - self.trained.geometry.posed(pose).source_mm
        now = self.planned_mm + self.shift_mm - self.geometry.posed(pose).source_mm
        return math.degrees(math.atan2(np.linalg.norm(np.cross(then, now)), then @ now))

    def area_centre_px(self, pose: Pose) -> Floats:
        """Where the middle of the trained search area now falls."""
        return np.asarray(self._moved(self.trained.area_at(pose).centre_px, pose)[0])

    def anatomy(self, panels: Image) -> Image:
        """The planning CT's panels as they would now be cast, at the resolution that they have."""
        then, now, stack = self.trained.geometry, self.geometry, panels.reshape(-1, *panels.shape[-2:])
        share = np.mean(np.divide(panels.shape[-2:], then.shape)) * now.mm_per_px / then.mm_per_px
        shape = tuple(round(side * share) for side in now.shape)
        warped = [
            cv2.warpPerspective(
                panel.astype(np.float32),
                resized_from_pixel(now.shape, shape)
                @ self.pixel_map(Pose(360 * number / len(stack)))
                @ resized_from_pixel(panel.shape, then.shape),
                shape[::-1],
                flags=cv2.INTER_LANCZOS4,
                borderMode=cv2.BORDER_REPLICATE,
            )
            for number, panel in enumerate(stack)
        ]
        return np.array(warped, panels.dtype).reshape(*panels.shape[:-2], *shape)

    def _moved(self, pixels: Floats, pose: Pose) -> Floats:
        return np.asarray(cv2.perspectiveTransform(pixels.reshape(1, -1, 2), self.pixel_map(pose))[0], float)


@dataclass(frozen=True)
class FittedView:
    change: Change
    view: TrainedView
    turn: str  # what takes an image of the training to one of today
    note: str


def fit_view(name: str, change: Change) -> FittedView:
    trained, count = change.trained, POSES_A_SECTOR * len(change.trained.sectors) or 1
    poses = [Pose(360 * (step + 0.5) / count) for step in range(count)]
    steps = np.array([change.pixel_steps(pose) for pose in poses])
    axes = {turn: turned_from_pixel((2, 2), function)[:2, :2] for turn, function in TURNS.items()}
    turn = max(axes, key=lambda each: np.vdot(axes[each], steps.mean(axis=0)))
    rest = axes[turn].T @ steps
    in_plane_deg = np.degrees(np.arctan2(rest[:, 1, 0] - rest[:, 0, 1], rest[:, 0, 0] + rest[:, 1, 1]))
    turned_deg = np.hypot(in_plane_deg, [change.beam_deg(pose) for pose in poses]).max()
    if not turned_deg <= MAX_TURN_DEG:
        raise InputError(
            f"View {name} would see the target turned by {turned_deg:.1f}° from what it learned, "
            f"and the limit is {MAX_TURN_DEG:g}°. {_CURE}"
        )

    cell_px = trained.area.binning * np.linalg.svd(rest).S
    rows, columns = TURNS[turn](np.empty(trained.area.shape, np.float32)).shape
    area = SearchArea(0, 0, _binning(float(cell_px.mean()), math.gcd(rows, columns)), (rows, columns))
    if not (stretch := abs(cell_px / area.binning - 1).max()) <= MAX_STRETCH:
        cause = "Its pixels are coarser than the network's cells, so bin less. " * bool(cell_px.mean() < 1)
        raise InputError(
            f"View {name} would see the target {stretch:.1%} larger or smaller than it learned, "
            f"and the limit is {MAX_STRETCH:.0%}. {cause}{_CURE}"
        )
    view = _placed(name, change, area, poses)
    note = (
        f"View {name} differs from its training by {turned_deg:.1f}° (limit {MAX_TURN_DEG:g}°), and by {stretch:.1%} "
        f"in size (limit {MAX_STRETCH:.0%}). Pixels to a cell: {area.binning:.3g}, from {trained.area.binning:g}."
    )
    if turn:
        note += f" Its images are now {turn}, which the bundle undoes."
    return FittedView(change, view, turn, note)


def _binning(cell_px: float, steps: int) -> float:
    """In `steps` to a pixel, both sides of the search area are whole numbers of pixels."""
    whole = max(1, round(cell_px))
    return whole if cell_px < 1 or abs(cell_px / whole - 1) <= WHOLE_BINNING else round(cell_px * steps) / steps


def _placed(name: str, change: Change, area: SearchArea, poses: list[Pose]) -> TrainedView:
    """The view with `area` over the trained anatomy. A gantry gives up the sectors in which that leaves the panel."""
    trained, geometry = change.trained, change.geometry
    if np.greater(area.size_px, geometry.shape[::-1]).any():
        raise InputError(
            f"View {name} needs a search area of {area.size_px[1]} rows and {area.size_px[0]} columns, but its "
            f"frames now have {geometry.shape[0]} and {geometry.shape[1]}. {_CURE}"
        )
    area = area.moved_to(change.area_centre_px(Pose(0)) - area.centre_px, geometry)
    centre_mm = trained.area_centre_mm and as_point(trained.area_centre_mm + change.shift_mm)
    view = replace(trained, geometry=geometry, area=area, area_centre_mm=centre_mm)
    cut_px = [math.dist(view.area_at(pose).centre_px, change.area_centre_px(pose)) for pose in poses]
    cut_mm = geometry.mm_per_px * np.reshape(cut_px, (len(trained.sectors) or 1, -1)).max(axis=1)
    cut_mm *= [each is not None for each in trained.sectors] or 1  # nothing is lost where nothing was learned
    sectors = tuple(each if mm <= MAX_CUT_MM else None for each, mm in zip(trained.sectors, cut_mm, strict=False))
    # As in training, a gantry needs a quarter of a turn.
    enough = sectors and sum(bool(each and each.trackable) for each in sectors) >= len(sectors) / 4
    if not (cut_mm.max() <= MAX_CUT_MM or enough):
        raise InputError(
            f"In view {name}, the panel's edge would push the search area {cut_mm.max():.1f} mm from the anatomy that "
            f"it learned, and the limit is {MAX_CUT_MM:g} mm. {_CURE}"
        )
    return replace(view, sectors=sectors)
