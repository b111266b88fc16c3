"""tidaltrack from Python. docs/python.md has an example, and the commands' pages explain each option.

Bad input raises `InputError`. A function imports its extra only when it is called, and only `train` needs torch.
"""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, get_args

import msgspec
import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from tidaltrack.protocol.decision import Decision
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Floats, Point, View
from tidaltrack.protocol.manifest import BackendName, ModelManifest, Precision, Recipe
from tidaltrack.protocol.output import refuse_existing
from tidaltrack.protocol.room import open_room
from tidaltrack.protocol.store import Bundle, open_bundle, open_model
from tidaltrack.runtime.forecast.forecaster import Forecaster
from tidaltrack.runtime.forecast.trial import forecasts_at
from tidaltrack.runtime.settings import Settings, Window, read_settings
from tidaltrack.trainer.planning.choices import Choices
from tidaltrack.trainer.planning.patient import Patient
from tidaltrack.trainer.segmenter.settings import FIXED_MINUTES, GANTRY_MINUTES, Device, Training
from tidaltrack.workbench import offline
from tidaltrack.workbench.files import track as track_file
from tidaltrack.workbench.files.arm import UNDECLARED, Declared
from tidaltrack.workbench.files.arrays import array_recording, array_session
from tidaltrack.workbench.files.as_trained import as_trained
from tidaltrack.workbench.files.recording_arrays import RecordingArrays, read_arrays
from tidaltrack.workbench.files.session import Session, open_session
from tidaltrack.workbench.files.track import Track

if TYPE_CHECKING:
    from tidaltrack.export.check import Agreement
    from tidaltrack.workbench.assess.assessment import Assessment
    from tidaltrack.workbench.study.run import Study

__all__ = [
    "Choices",
    "Declared",
    "InputError",
    "Settings",
    "Window",
    "assess",
    "export",
    "forecast",
    "load_plan",
    "read_recording",
    "read_track",
    "session_from_arrays",
    "session_from_files",
    "study",
    "track",
    "train",
]

Place = str | Path
Room = Place | Mapping[str, View]  # a room.toml, a bundle for the room in it, or the views by name
OnProgress = Callable[[str, float], None]  # a stage's name, and the share of it that is done
Value = TypeVar("Value")


@dataclass(frozen=True)
class Exported:
    bundle: Bundle
    agreements: dict[str, "Agreement"]  # by view: how the bundle's positions compare with the trained model's
    notes: list[str]  # on the fit to another room, isocentre or plan
    cautions: list[str]  # what a physicist must know before using it


@dataclass(frozen=True)
class Forecasts:
    predicted_mm: Floats  # [n, 3], for one lead after each time, and NaN where there is no forecast
    uncertainty_mm: Floats  # [n]: the radius within which each is right 95% of the time


def load_plan(dicom: Place, target: str, choices: Choices | None = None) -> Patient:
    """Read a folder of planning DICOM. The result's `notes` say what was read and chosen."""
    from tidaltrack.trainer.planning.load import load_patient

    return load_patient(Path(dicom), target, _choices(choices))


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
    views = _views(room)
    minutes = default_minutes(views) if minutes is None else minutes
    _check_words(recipe=(recipe, Recipe), device=(device, Device))
    training = Training(minutes, recipe, seed, device, steps)
    refuse_existing(Path(out))
    from tidaltrack.trainer.segmenter.train import train_model

    return train_model(plan, views, Path(out), training, on_progress, spent_s)


def default_minutes(views: Mapping[str, View]) -> float:
    return GANTRY_MINUTES if any(view.on_gantry for view in views.values()) else FIXED_MINUTES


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

    _check_words(precision=(precision, Precision), backend=(backend, BackendName))
    views = None if room is None else _views(room)
    isocentre_mm = _choices(Choices(isocentre_mm)).isocentre_mm
    gpus = _checked("gpus", dict(gpus or {}), dict[str, int])
    given = Path(window) if isinstance(window, str | Path) else _checked("window", window, Window) if window else None
    offset_mm = (
        None if window_offset_mm is None else _checked("window_offset_mm", window_offset_mm, tuple[float, float, float])
    )
    sets = [Path(each) for each in ([structures] if isinstance(structures, str | Path) else structures)]
    trained = open_model(Path(model))
    new = None if plan is None else new_plan(Path(plan), trained.tracking, views, isocentre_mm)
    own = own_window(trained, given, offset_mm, ptv, sets)
    prescription = Prescription(new.identity, new.machine, own) if new else Prescription(window=own)
    build = Build(precision, backend, gpus, views, isocentre_mm, allow_untrackable, prescription)
    bundle, agreements = export_bundle(Path(model), Path(out), build, replace=replace)
    notes = refit(trained, views, isocentre_mm, prescription).notes if bundle.manifest.refitted else []
    found = cautions(bundle.manifest, agreements)
    if new:
        notes, found = plan_notes(new) + notes, found + plan_cautions(new, bundle.manifest.tracking)
    return Exported(bundle, agreements, notes, found)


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
    choices, settings = _choices(choices), _settings(settings)
    with threadpool_limits():
        result = assessment.assess(Path(model), Path(dicom), choices, settings, trial, on_progress)
    if out:
        page.write_assessment(Path(out), result)
    return result


def session_from_files(
    bundle: Bundle | Place,
    frames: Mapping[str, Place],
    frame_times: Place | Mapping[str, Place] | None = None,
    markers: Place | Sequence[Place] = (),
    *,
    marker_offset_s: float = 0.0,
    declared: Declared = UNDECLARED,
) -> Session:
    """Open each view's frames, with one file of times or one for each. The result's `notes` say what was inferred."""

    def named(paths: Mapping[str, Place]) -> list[str]:
        return [f"{view}={path}" for view, path in paths.items()]

    return open_session(
        named(frames),
        named(frame_times) if isinstance(frame_times, Mapping) else [frame_times] if frame_times else [],
        [markers] if isinstance(markers, str | Path) else markers,
        tracking=_bundle(bundle).manifest.tracking,
        marker_offset_s=marker_offset_s,
        declared=declared,
    )


def session_from_arrays(
    bundle: Bundle | Place,
    frames: Mapping[str, ArrayLike],
    time_s: ArrayLike,
    *,
    gantry_deg: ArrayLike | None = None,
    markers: Mapping[str, ArrayLike] | None = None,
) -> Session:
    """Each view's whole frames as [frames, rows, columns], all at `time_s`. `markers` has "time_s" and its channels."""
    return array_session(_bundle(bundle).manifest.tracking, frames, time_s, gantry_deg, markers)


def track(
    bundle: Bundle | Place,
    session: Session,
    out: Place | None = None,
    *,
    settings: Settings | Place | None = None,
    on_decision: Callable[[Decision], None] = lambda decision: None,
) -> Track:
    """Track a session, and give a row for each exposure. With `out`, keep them as a track.csv."""
    opened = _bundle(bundle)
    tracking = opened.manifest.tracking
    if unknown := session.frames.keys() - tracking.views.keys():
        raise InputError(
            f'{opened.folder} has no view "{min(unknown)}". Open the session with the bundle that tracks it.'
        )
    session = replace(session, frames={view: as_trained(view, each, tracking) for view, each in session.frames.items()})
    # Tracking keeps the numerical libraries to one thread. The caller gets its own number back.
    with tempfile.TemporaryDirectory(prefix="tidaltrack-") as scratch, threadpool_limits():
        path = Path(out) if out else Path(scratch, "track.csv")
        offline.track_files(opened, _settings(settings), session, path, on_decision)
        return read_track(path)


def study(
    table: Place,
    out: Place,
    *,
    target: str = "",
    room: Place | None = None,
    settings: Settings | Place | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    device: Device = "auto",
    jobs: int | None = None,
    on_progress: OnProgress = lambda stage, share: None,
    on_note: Callable[[str], None] = lambda note: None,
) -> "Study":
    """Train, export, track and score a table's patients. A patient's failure raises nothing: read `failures`."""
    from tidaltrack.workbench.study.run import run_study
    from tidaltrack.workbench.study.worker import Effort

    effort, room = Effort(minutes, steps, device), None if room is None else Path(room)
    return run_study(Path(table), Path(out), target, room, _settings(settings), effort, jobs, on_progress, on_note)


def forecast(
    time_s: ArrayLike,
    position_mm: ArrayLike,
    *,
    lead_ms: float = 400.0,
    markers: Mapping[str, ArrayLike] | None = None,
) -> Forecasts:
    """Run the live forecast over positions shaped [n, 3], from a cold start. A position with a NaN is a gap."""
    lead_s = _checked("forecast", {"lead_ms": lead_ms}, Settings).lead_ms / 1000
    times_s, recording = array_recording(time_s, position_mm, markers)
    with threadpool_limits(1):
        forecasts = forecasts_at(times_s, Forecaster(lead_s), recording)
    rows = np.array([[*each.predicted_mm, each.bound95_mm] if each else [np.nan] * 4 for each in forecasts])
    return Forecasts(rows[:, :3], rows[:, 3])


def read_track(path: Place) -> Track:
    """A track.csv as arrays, with NaN where a value is not known."""
    return track_file.read_track(Path(path))


def read_recording(path: Place) -> RecordingArrays:
    """An .mcap file from `serve`: its track, markers, beam and frames. Read the result's `loss`."""
    return read_arrays(Path(path))


def _views(room: Room) -> Mapping[str, View]:
    return room if isinstance(room, Mapping) else open_room(Path(room))


def _bundle(bundle: Bundle | Place) -> Bundle:
    return bundle if isinstance(bundle, Bundle) else open_bundle(Path(bundle))


def _choices(choices: Choices | None) -> Choices:
    return _checked("choices", choices or Choices(), Choices)


def _settings(settings: Settings | Place | None) -> Settings:
    if isinstance(settings, Settings):
        return _checked("settings", settings, Settings)
    return read_settings(Path(settings) if settings else None)


def _checked(name: str, value: object, kind: type[Value]) -> Value:
    """What is made in Python gets the checks of a file or an option, which a constructor does not make."""
    try:
        return msgspec.convert(msgspec.to_builtins(value, enc_hook=_plain), kind)
    except (msgspec.ValidationError, TypeError) as error:
        raise InputError(f"{name}: {str(error).replace('$.', '')}. Give what the command or its file takes.") from error


def _plain(value: object) -> object:
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError(f"Cannot use a {type(value).__name__}")
    return value.tolist()


def _check_words(**given: tuple[str, Any]) -> None:
    for name, (value, kind) in given.items():
        if value not in get_args(kind):
            raise InputError(f'{name} is "{value}". Give one of: {", ".join(get_args(kind))}.')
