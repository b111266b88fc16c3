"""What a MODEL and a BUNDLE say about themselves. docs/formats.md describes the folders."""

from itertools import groupby
from pathlib import Path
from typing import Any, Literal

import numpy as np
from msgspec import field
from numpy.typing import ArrayLike

from tidaltrack.protocol.geometry import Floats, Point, Pose, View, room_axes_from_exhale
from tidaltrack.protocol.record import Record
from tidaltrack.protocol.verdict import FOR_A_GO, TO_GATE_AT_ALL, Grade, SessionVerdict, Verdict
from tidaltrack.protocol.window import Window

FORMAT_VERSION = 3

Recipe = Literal["default", "paper"]
Precision = Literal["int8", "fp16", "fp32"]
Breath = Literal["exhalation", "inhalation", "breath-hold"]
BackendName = Literal["cpu", "tensorrt"]
Refitted = Literal["room", "isocentre", "plan", "window"]

# In each view's folder.
SEGMENTER = "segmenter.onnx"  # input "image" [1, 1, rows, columns], output "scores" [1, channels, rows, columns]
ENGINE = "segmenter.engine"  # a TensorRT bundle's build of it
ANATOMY = "anatomy.npy"  # how the whole panel should look; on a gantry, [angles, rows, columns] evenly from 0°
CALIBRATION_IMAGES = "calibration.npy"  # MODEL only: prepared images [n, rows, columns], float16
HELD_OUT_IMAGES = "held_out.npy"  # MODEL only: likewise
HELD_OUT_PIXELS = "held_out_px.npy"  # MODEL only: [n, 2] (u, v) that torch found in them, NaN for "not here"
CONTACT_SHEET = "examples.png"  # MODEL only
SECTOR_PLOT = "sectors.png"  # MODEL only, for a view on the gantry
# Beside the views' folders; a bundle takes it over whole.
MOTION = "motion"


def view_folder(folder: Path, view: str) -> Path:
    return folder / "views" / view


class Identity(Record, frozen=True):
    patient_id: str
    plan: str  # the RTPLAN's label, or empty without one
    target: str
    # Unknown without a plan, and in what was stored in version 1:
    plan_uid: str = ""  # the RTPLAN's SOPInstanceUID, which changes when a plan is made again under its old label
    isocentre_mm: Point | None = None  # in DICOM patient coordinates
    couch_deg: float | None = None


class SearchArea(Record, frozen=True):
    """The part of a frame that is read. Squares of `binning` panel pixels make one cell of the network's image."""

    left_px: int
    top_px: int
    binning: int | float  # a fraction only after `export --room`; the area is still a whole number of pixels
    shape: tuple[int, int]  # rows and columns of cells

    @property
    def size_px(self) -> tuple[int, int]:
        """Across, then down."""
        return round(self.shape[1] * self.binning), round(self.shape[0] * self.binning)

    @property
    def centre_px(self) -> Floats:
        return self.pixel_from_cell((np.array(self.shape[::-1]) - 1) / 2)

    @property
    def window(self) -> tuple[slice, slice]:
        """`frame[area.window]` is all that the tracker needs of a frame."""
        columns, rows = self.size_px
        return slice(self.top_px, self.top_px + rows), slice(self.left_px, self.left_px + columns)

    def centred_on(self, point_mm: ArrayLike, view: View) -> "SearchArea":
        """As nearly as the panel's edges allow."""
        return self.moved_to(view.pixel_from_room(point_mm) - np.array(self.size_px) / 2, view)

    def moved_to(self, corner_px: Floats, view: View) -> "SearchArea":
        """As nearly as the panel's edges allow."""
        limits = zip(corner_px.tolist(), view.shape[::-1], self.size_px, strict=True)
        left, top = (round(min(max(0, corner), panel - size)) for corner, panel, size in limits)
        return SearchArea(left, top, self.binning, self.shape)

    def pixel_from_cell(self, cell: ArrayLike) -> Floats:
        return np.asarray((np.asarray(cell, float) + 0.5) * self.binning - 0.5 + (self.left_px, self.top_px))

    def cell_from_pixel(self, pixel: ArrayLike) -> Floats:
        return np.asarray((np.asarray(pixel, float) - (self.left_px, self.top_px) + 0.5) / self.binning - 0.5)


class TrainedView(Record, frozen=True):
    geometry: View
    area: SearchArea  # on a gantry, at 0°
    verdict: Verdict  # on a gantry, of the sectors that are not blind, unless all are
    # Only on a gantry:
    area_centre_mm: Point | None = None  # the point that the search area follows
    sectors: tuple[Verdict | None, ...] = ()  # equal shares of a turn from 0°; None where the target is off the panel

    def area_at(self, pose: Pose) -> SearchArea:
        if self.area_centre_mm is None:
            return self.area
        return self.area.centred_on(self.area_centre_mm, self.geometry.posed(pose))

    def verdict_at(self, pose: Pose) -> Verdict | None:
        if not self.sectors:
            return self.verdict
        return self.sectors[int((pose.gantry_deg or 0) * len(self.sectors) // 360) % len(self.sectors)]

    @property
    def poor_sectors(self) -> list[str]:
        """A sentence for each kind of sector that is not trackable."""
        arcs: dict[Grade, list[str]] = {}
        for grade, run in groupby(range(len(self.sectors)), lambda number: Grade.of(self.sectors[number])):
            numbers, width_deg = list(run), 360 / len(self.sectors)
            arcs.setdefault(grade, []).append(f"{numbers[0] * width_deg:g}° to {(numbers[-1] + 1) * width_deg:g}°")
        return [f"At {', '.join(each)}: {grade}." for grade, each in arcs.items() if grade is not Grade.TRACKABLE]


class Tracking(Record, frozen=True):
    """Whose tumour this is, where it should be, and how each view looks for it."""

    identity: Identity
    planned_mm: Point  # the target's centroid in the room, on the phase where it is contoured
    recipe: Recipe
    views: dict[str, TrainedView]
    exhale_direction: Point = (0.0, 1.0, -0.3)  # roughly where exhaling moves a lung; this is head first and supine
    path_mm: tuple[Point, ...] = ()  # the target's centroid on each phase of the CT where it was found, in their order
    planned_breath: Breath = "exhalation"  # the part of the breath in which the target lies at `planned_mm`
    sessions: SessionVerdict | None = None  # from version 3 on
    machine: str = ""  # the room file's, or else the plan's; empty if neither names it
    ct_uids: tuple[str, ...] = ()  # the CT's frame of reference and structure sets, by which a new plan is checked
    window: Window | None = None  # the patient's own, which only `export` gives

    @property
    def room_axes(self) -> Floats:
        """3×3: `room_axes @ d` is the direction `d` of the patient's DICOM coordinates, in the room."""
        return room_axes_from_exhale(self.exhale_direction)

    @property
    def why_no_go(self) -> str:
        """Why gating should not be planned for this patient. Empty for a go."""
        sessions = self.sessions
        return self.why_it_cannot_gate or (sessions.words if sessions and not sessions.meets(FOR_A_GO) else "")

    @property
    def advice(self) -> list[str]:
        return self.sessions.advice({name: view.verdict for name, view in self.views.items()}) if self.sessions else []

    @property
    def why_it_cannot_gate(self) -> str:
        """By training's verdicts. Empty if it can."""
        if misleading := [name for name, view in self.views.items() if view.verdict.misleading]:
            return f"view {' and '.join(misleading)} gives wrong positions"
        if self.sessions and not self.sessions.meets(TO_GATE_AT_ALL):
            return self.sessions.words
        if self.sessions and not any(view.geometry.on_gantry for view in self.views.values()):
            return ""  # a gantry's sessions leave out its blind sectors, however many they are
        trackable = [view for view in self.views.values() if view.verdict.trackable]
        if len(trackable) >= 2 or any(view.geometry.on_gantry for view in trackable):
            return ""
        others = " or ".join(name for name, view in self.views.items() if not view.verdict.trackable)
        return f"it takes two trackable views or one on the gantry, and training did not find view {others} trackable"


class EngineBuild(Record, frozen=True):
    """What one TensorRT engine is tied to."""

    gpu: str
    compute_capability: str
    tensorrt: str


class ModelManifest(Record, frozen=True, kw_only=True, tag_field="format", tag="tidaltrack-model"):
    version: int = FORMAT_VERSION
    tracking: Tracking
    training: dict[str, Any]  # the settings and the effort, for the record
    sha256: dict[str, str] = field(default_factory=dict)  # of every other file, by its path in the folder


class BundleManifest(Record, frozen=True, kw_only=True, tag_field="format", tag="tidaltrack-bundle"):
    version: int = FORMAT_VERSION
    tracking: Tracking
    backend: BackendName
    precision: Precision
    engines: dict[str, EngineBuild] = field(default_factory=dict)  # by view
    refitted: tuple[Refitted, ...] = ()  # what was given to `export` in place of the MODEL's own
    sha256: dict[str, str] = field(default_factory=dict)
