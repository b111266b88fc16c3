"""Simulate, open and track a session."""

import math
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from tidaltrack.protocol.decision import Decision
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Floats, Point
from tidaltrack.protocol.output import refuse_existing
from tidaltrack.protocol.store import Bundle
from tidaltrack.runtime.forecast.forecaster import Forecaster
from tidaltrack.runtime.forecast.trial import forecasts_at
from tidaltrack.runtime.recording import reader
from tidaltrack.runtime.settings import Settings
from tidaltrack.trainer.planning.patient import Patient
from tidaltrack.workbench import offline
from tidaltrack.workbench.api.arguments import (
    OnProgress,
    Place,
    Room,
    by_view,
    checked,
    lead_in_seconds,
    opened_bundle,
    opened_settings,
    room_views,
)
from tidaltrack.workbench.files import track as track_file
from tidaltrack.workbench.files.arm import UNDECLARED, Declared
from tidaltrack.workbench.files.arrays import array_recording, array_session
from tidaltrack.workbench.files.as_trained import as_trained
from tidaltrack.workbench.files.session import Session, open_session
from tidaltrack.workbench.files.track import Track
from tidaltrack.workbench.simulate.conditions import Conditions, Posture, chosen_conditions


@dataclass(frozen=True)
class Simulated:
    frames: dict[str, Path]  # this and the next two are as `session_from_files` takes them
    frame_times: Path
    markers: Path
    truth: Path
    rehearsal: tuple[Path, Path] | None  # its markers and its positions
    notes: list[str]


@dataclass(frozen=True)
class Rerun:
    track: Track
    recorded: int  # decisions
    different: int  # of those, how many came out differently
    loss: str  # what is missing from a damaged or unfinished recording; empty if it is whole


@dataclass(frozen=True)
class Forecasts:
    predicted_mm: Floats  # [n, 3], for one lead after each time, and NaN where there is no forecast
    uncertainty_mm: Floats  # [n]: the radius within which each is right 95% of the time


@checked
def simulate(
    plan: Patient,
    room: Room,
    out: Place,
    *,
    trace: Place | None = None,
    seconds: float | None = None,
    gantry: str | None = None,
    beam_from_s: float = math.inf,
    beam_scatter: float = Conditions.beam_scatter,
    frame_rate: float = Conditions.frame_rate,
    dose: float = Conditions.dose,
    shift_mm: Point = Conditions.shift_mm,
    bone_shift_mm: Point = Posture.skeleton_mm,
    turn_deg: Point = Posture.turn_deg,
    tumour_size: float = Posture.size_ratio,
    faults: Sequence[str] = (),
    seed: int = Conditions.seed,
    on_progress: OnProgress = lambda stage, share: None,
) -> Simulated:
    """Write a session and its truth. `gantry` and `faults` are as the command takes them, such as "blocked:18-21"."""
    from tidaltrack.workbench.simulate.breathing import own_breathing
    from tidaltrack.workbench.simulate.scene import Scene
    from tidaltrack.workbench.simulate.session import write_session

    views, posture = room_views(room), Posture(bone_shift_mm, turn_deg, tumour_size)
    conditions = chosen_conditions(
        views,
        seconds,
        gantry,
        faults,
        frame_rate=frame_rate,
        dose=dose,
        shift_mm=shift_mm,
        seed=seed,
        beam_from_s=beam_from_s,
        beam_scatter=beam_scatter,
    )
    refuse_existing(Path(out))
    breathing = own_breathing(plan, conditions.seconds, seed, Path(trace) if trace else None)
    scene = Scene(plan, views, posture)
    files = write_session(Path(out), scene, breathing, conditions, lambda share: on_progress("Rendering", share))
    frames, rehearsal = (
        {view: files.frames(view) for view in views},
        files.rehearsal if files.rehearsal[0].exists() else None,
    )
    return Simulated(frames, files.frame_times, files.markers, files.truth, rehearsal, list(breathing.notes))


@checked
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
    return open_session(
        by_view(frames),
        by_view(frame_times) if isinstance(frame_times, Mapping) else [frame_times] if frame_times else [],
        [markers] if isinstance(markers, str | Path) else markers,
        tracking=opened_bundle(bundle).manifest.tracking,
        marker_offset_s=marker_offset_s,
        declared=declared,
    )


@checked
def session_from_arrays(
    bundle: Bundle | Place,
    frames: Mapping[str, ArrayLike],
    time_s: ArrayLike,
    *,
    gantry_deg: ArrayLike | None = None,
    markers: Mapping[str, ArrayLike] | None = None,
) -> Session:
    """Each view's whole frames as [frames, rows, columns], all at `time_s`. `markers` has "time_s" and its channels."""
    return array_session(opened_bundle(bundle).manifest.tracking, frames, time_s, gantry_deg, markers)


@checked
def track(
    bundle: Bundle | Place,
    session: Session,
    out: Place | None = None,
    *,
    settings: Settings | Place | None = None,
    on_decision: Callable[[Decision], None] = lambda decision: None,
) -> Track:
    """Track a session, and give a row for each exposure. With `out`, keep them as a track.csv."""
    opened = opened_bundle(bundle)
    tracking = opened.manifest.tracking
    if unknown := session.frames.keys() - tracking.views.keys():
        raise InputError(
            f'{opened.folder} has no view "{min(unknown)}". Open the session with the bundle that tracks it.'
        )
    session = replace(session, frames={view: as_trained(view, each, tracking) for view, each in session.frames.items()})
    with _tracking_to(out) as path:
        offline.track_files(opened, opened_settings(settings), session, path, on_decision)
        return track_file.read_track(path)


@checked
def rerun(
    bundle: Bundle | Place,
    recording: Place,
    out: Place | None = None,
    *,
    settings: Settings | Place | None = None,
    on_decision: Callable[[Decision], None] = lambda decision: None,
) -> Rerun:
    """Run a recording's events through the tracker again, by default with its own settings."""
    opened, recorded = opened_bundle(bundle), reader.read_recording(Path(recording))
    settings = offline.recorded_settings(opened, recorded) if settings is None else opened_settings(settings)
    with _tracking_to(out) as path:
        done = offline.track_recording(opened, settings, recorded, path, on_decision)
        return Rerun(track_file.read_track(path), done.recorded, done.different, recorded.loss())


@checked
def forecast(
    time_s: ArrayLike,
    position_mm: ArrayLike,
    *,
    lead_ms: float = 400.0,
    markers: Mapping[str, ArrayLike] | None = None,
) -> Forecasts:
    """Run the live forecast over positions shaped [n, 3], from a cold start. A position with a NaN is a gap."""
    lead_s = lead_in_seconds(lead_ms)
    times_s, recording = array_recording(time_s, position_mm, markers)
    with threadpool_limits(1):
        forecasts = forecasts_at(times_s, Forecaster(lead_s), recording)
    rows = np.array([[*each.predicted_mm, each.bound95_mm] if each else [np.nan] * 4 for each in forecasts])
    return Forecasts(rows[:, :3], rows[:, 3])


@contextmanager
def _tracking_to(out: Place | None) -> Iterator[Path]:
    # Tracking keeps the numerical libraries to one thread. The caller gets its own number back.
    with tempfile.TemporaryDirectory(prefix="tidaltrack-") as scratch, threadpool_limits():
        yield Path(out) if out else Path(scratch, "track.csv")
