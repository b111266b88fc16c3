"""Choose the part of each panel in which the tumour is looked for, and the poses in which a view is learned."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import AS_DESCRIBED, Floats, Pose, View, as_point
from tidaltrack.protocol.manifest import SearchArea, TrainedView
from tidaltrack.protocol.verdict import Verdict
from tidaltrack.trainer.drr.camera import regridded
from tidaltrack.trainer.planning.patient import Patient, Volume
from tidaltrack.trainer.segmenter.finder import STRIDE

CELL_MM = 0.9  # at the isocentre; a CT holds no finer detail
MAX_TARGET_CELLS = 42  # a larger target gets larger cells, so that the network sees its edges at once
FULL_GIVE_MM = 12.0  # the edge of a larger tumour would move so far that the plan no longer fits it
SIZE_RATIOS = (0.52, 1.65)  # the diameters, over the plan's, that are believed: those that training dwells on
SET_UP_MM = 15.0
DEEP_BREATH_MM = 25.0
CONTEXT_MM = 10.0
MIN_CELLS = 112  # the check on the anatomy needs about this much
MIN_PANEL_CELLS = 48
GANTRY_POSES = 90  # a patient's roll and the slabs' own turning fill the 4° between them
UNJUDGED = Verdict(False, 0.0, None, None, 0.0)


@dataclass(frozen=True)
class Path:
    """Where the tumour goes, in the room."""

    planned_mm: Floats
    phases_mm: Floats  # [n, 3]
    inhale: Floats  # the unit vector along which a deeper breath takes it
    radius_mm: float  # of a ball of the tumour's volume

    @property
    def give(self) -> float:
        """How much of a small tumour's change in size and shape this one is trained for."""
        return min(1.0, FULL_GIVE_MM / self.radius_mm)

    @property
    def reach_mm(self) -> Floats:
        """The path, with breaths that the CT never saw."""
        doubled = 2 * self.phases_mm - self.planned_mm
        return np.vstack([self.phases_mm, doubled, self.planned_mm + DEEP_BREATH_MM * self.inhale])


def breathing_path(patient: Patient, targets: dict[int, Volume]) -> Path:
    phases_mm = patient.room_from_patient([target.centroid_mm() for _, target in sorted(targets.items())])
    target = targets[patient.planned_phase]
    to_feet = patient.room_axes @ np.array([0, 0, -1.0])
    height = phases_mm @ to_feet
    # A short path says little about its direction, so a few millimetres towards the feet are added to it.
    inhale = phases_mm[height.argmax()] - phases_mm[height.argmin()] + 3 * to_feet
    radius_mm = np.cbrt(3 / (4 * np.pi) * target.values.sum() * target.spacing_mm.prod())
    planned_mm = patient.room_from_patient(target.centroid_mm())
    return Path(planned_mm, phases_mm, inhale / np.linalg.norm(inhale), float(radius_mm))


def poses_of(view: View, count: int = GANTRY_POSES) -> list[Pose]:
    """Evenly round the turn from 0°, or the one pose of a fixed view."""
    return [Pose(360 * step / count) for step in range(count)] if view.on_gantry else [AS_DESCRIBED]


def aimed(name: str, view: View, path: Path) -> TrainedView:
    """The view with its search area, which is large enough in every pose that shows the target. It has no verdict."""
    binning = max(1, round(max(CELL_MM, 2 * path.radius_mm / MAX_TARGET_CELLS) / view.mm_per_px))
    panel_px = np.array(view.shape[::-1])
    showing = [posed for posed in map(view.posed, poses_of(view)) if posed.shows(path.planned_mm)]
    if not showing:
        raise InputError(
            f"The target is outside view {name}: it lies {np.linalg.norm(path.planned_mm):.0f} mm from the isocentre. "
            "Check --isocentre, the plan and room.toml."
        )
    if panel_px.min() < MIN_PANEL_CELLS * binning:
        raise InputError(
            f"View {name} shows only {panel_px.min() * view.mm_per_px:.0f} mm at the isocentre, too little to track "
            "in. Check its shape and pixel size in room.toml."
        )
    reach_px = np.max([np.ptp(posed.pixel_from_room(path.reach_mm), axis=0) for posed in showing], axis=0)
    margin_px = (SET_UP_MM + path.radius_mm + CONTEXT_MM) / view.mm_per_px
    cells = np.maximum((reach_px + 2 * margin_px) / binning, MIN_CELLS)
    columns, rows = STRIDE * np.minimum(np.round(cells / STRIDE), panel_px // (binning * STRIDE)).astype(int)
    centre_mm = (path.reach_mm.min(axis=0) + path.reach_mm.max(axis=0)) / 2
    area = SearchArea(0, 0, binning, (int(rows), int(columns))).centred_on(centre_mm, view)
    smallest, largest = (round(ratio**path.give, 2) for ratio in SIZE_RATIOS)
    verdict = replace(UNJUDGED, size_ratios=(smallest, largest))
    return TrainedView(view, area, verdict, as_point(centre_mm) if view.on_gantry else None)


def cell_view(view: TrainedView, pose: Pose) -> View:
    """The search area as a panel of its own, with a pixel for each cell."""
    area = view.area_at(pose)
    return regridded(view.geometry.posed(pose), area.left_px, area.top_px, area.binning, area.shape)
