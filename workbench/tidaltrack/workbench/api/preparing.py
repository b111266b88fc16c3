"""Prepare a room and a patient."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Point
from tidaltrack.protocol.manifest import BackendName, ModelManifest, Precision, Recipe
from tidaltrack.protocol.output import refuse_existing
from tidaltrack.protocol.store import Bundle, open_model
from tidaltrack.runtime.settings import Settings, Window
from tidaltrack.trainer.planning.choices import Choices
from tidaltrack.trainer.planning.patient import Patient
from tidaltrack.trainer.segmenter.settings import Device, Training, default_minutes
from tidaltrack.workbench.api.arguments import (
    OnProgress,
    Place,
    Room,
    by_view,
    checked,
    lead_in_seconds,
    opened_settings,
    paths,
    room_views,
)
from tidaltrack.workbench.files.arm import UNDECLARED, Declared
from tidaltrack.workbench.files.arrays import array_angles

if TYPE_CHECKING:
    from tidaltrack.export.check import Agreement
    from tidaltrack.trainer.motion.compare import Comparison
    from tidaltrack.workbench.assess.assessment import Assessment
    from tidaltrack.workbench.calibration.room import Calibration


@dataclass(frozen=True)
class Exported:
    bundle: Bundle
    agreements: dict[str, "Agreement"]  # by view: how the bundle's positions compare with the trained model's
    notes: list[str]  # on the fit to another room, isocentre or plan
    cautions: list[str]  # what a physicist must know before using it


@checked
def calibrate(
    room: Place,
    images: Mapping[str, Place | Sequence[Place]],
    phantom: Place,
    out: Place,
    *,
    gantry_deg: ArrayLike | None = None,
    declared: Declared = UNDECLARED,
    accept_flips: bool = False,
    accept_sag: bool = False,
) -> "Calibration":
    """Measure the room from each view's images of the phantom's balls. Write a room file, and a report beside it."""
    from tidaltrack.workbench.calibration.phantom import read_phantom
    from tidaltrack.workbench.calibration.room import calibrate_room

    given_deg = None if gantry_deg is None else array_angles(gantry_deg, np.size(gantry_deg))
    balls = read_phantom(Path(phantom))
    return calibrate_room(Path(room), by_view(images), balls, Path(out), given_deg, declared, accept_flips, accept_sag)


@checked
def load_plan(dicom: Place, target: str, choices: Choices | None = None) -> Patient:
    """Read a folder of planning DICOM. The result's `notes` say what was read and chosen."""
    from tidaltrack.trainer.planning.load import load_patient

    return load_patient(Path(dicom), target, choices or Choices())


@checked
def train(
    plan: Patient,
    room: Room,
    out: Place,
    *,
    minutes: float | None = None,
    steps: int | None = None,
    recipe: Recipe = "default",
    device: Device = "auto",
    seed: int = 0,
    on_progress: OnProgress = lambda stage, share: None,
    spent_s: float = 0.0,
) -> ModelManifest:
    """Write a model. The verdicts are in the result's `tracking.views`. `spent_s` of the minutes have already gone."""
    views = room_views(room)
    minutes = default_minutes(views.values()) if minutes is None else minutes
    training = Training(minutes, recipe, seed, device, steps)
    refuse_existing(Path(out))
    from tidaltrack.trainer.segmenter.train import train_model

    return train_model(plan, views, Path(out), training, on_progress, spent_s)


@checked
def train_motion(
    model: Place,
    recordings: Place | Sequence[Place] = (),
    *,
    markers: Place | Sequence[Place] = (),
    positions: Place | None = None,
    lead_ms: float = 400.0,
    marker_offset_s: float = 0.0,
    on_note: Callable[[str], None] = lambda note: None,
) -> "Comparison":
    """Add the breathing of earlier fractions, or of a rehearsal's markers and positions, to a model."""
    from tidaltrack.runtime.forecast.rehearsal import Recording
    from tidaltrack.workbench.files.fractions import read_fractions
    from tidaltrack.workbench.files.traces import read_markers, read_positions

    lead_s = lead_in_seconds(lead_ms)
    if recordings and not (markers or positions or marker_offset_s):
        chest, tumour = read_fractions(paths(recordings), open_model(Path(model)).tracking)
    elif markers and positions and not recordings:
        chest, tumour = read_markers(paths(markers), marker_offset_s), read_positions(Path(positions))
    else:
        raise InputError("Give either recordings, which hold their own markers, or both --markers and --positions.")
    channels = f"Marker channels: {', '.join(chest.channels)}. A session's channels are matched by these names."
    for note in (*chest.notes, *tumour.notes, channels):
        on_note(note)
    from tidaltrack.trainer.motion.train import train_motion as add_rehearsal

    rehearsal = Recording.of(chest.channels, chest.time_s, chest.values, tumour.time_s, tumour.values)
    return add_rehearsal(Path(model), rehearsal, lead_s, lambda stage: on_note(f"{stage}..."))


@checked
def export(
    model: Place,
    out: Place,
    *,
    room: Room | None = None,
    isocentre_mm: Point | None = None,
    plan: Place | None = None,
    window: Window | Place | None = None,
    window_offset_mm: Point | None = None,
    ptv: str | None = None,
    structures: Place | Sequence[Place] = (),
    precision: Precision = "fp32",
    backend: BackendName = "cpu",
    gpus: Mapping[str, int] | None = None,
    allow_untrackable: bool = False,
    replace: bool = False,
) -> Exported:
    """Write a bundle, with any other room, isocentre, plan or window that is given. Read the result's `cautions`."""
    from tidaltrack.export.bundle import Build, export_bundle
    from tidaltrack.export.cautions import cautions
    from tidaltrack.export.refit import Prescription, refit
    from tidaltrack.workbench.prescription import new_plan, own_window, plan_cautions, plan_notes

    views = None if room is None else room_views(room)
    isocentre_mm = Choices(isocentre_mm).isocentre_mm  # refuses NaN
    given = Path(window) if isinstance(window, str | Path) else window
    trained = open_model(Path(model))
    new = None if plan is None else new_plan(Path(plan), trained.tracking, views, isocentre_mm)
    own = own_window(trained, given, window_offset_mm, ptv, paths(structures))
    prescription = Prescription(new.identity, new.machine, own) if new else Prescription(window=own)
    build = Build(precision, backend, gpus or {}, views, isocentre_mm, allow_untrackable, prescription)
    bundle, agreements = export_bundle(Path(model), Path(out), build, replace=replace)
    notes = refit(trained, views, isocentre_mm, prescription).notes if bundle.manifest.refitted else []
    found = cautions(bundle.manifest, agreements)
    if new:
        notes, found = plan_notes(new) + notes, found + plan_cautions(new, bundle.manifest.tracking)
    return Exported(bundle, agreements, notes, found)


@checked
def assess(
    model: Place,
    dicom: Place,
    out: Place | None = None,
    *,
    choices: Choices | None = None,
    settings: Settings | Place | None = None,
    seconds: float | None = None,
    frame_rate: float | None = None,
    mu_per_min: float | None = None,
    trace: Place | None = None,
    on_progress: OnProgress = lambda stage, share: None,
) -> "Assessment":
    """Go or no-go, for a model or a bundle and its planning set. With `out`, write the page."""
    from tidaltrack.workbench.assess import assessment, page
    from tidaltrack.workbench.qa.checks import check_report_name

    if out:
        check_report_name(Path(out), page.TITLE)
    trial = assessment.Trial(seconds, frame_rate, mu_per_min, Path(trace) if trace else None)
    choices, settings = choices or Choices(), opened_settings(settings)
    with threadpool_limits():
        result = assessment.assess(Path(model), Path(dicom), choices, settings, trial, on_progress)
    if out:
        page.write_assessment(Path(out), result)
    return result
