"""Run the tracker over a session's files or a recording, as fast as it goes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path

import msgspec

from tidaltrack.protocol.decision import Decision
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import View
from tidaltrack.protocol.messages import Beam, Published
from tidaltrack.protocol.store import Bundle
from tidaltrack.runtime.daemon.readiness import lacking
from tidaltrack.runtime.inputs.events import DroppedFrame, Frame
from tidaltrack.runtime.recording.items import FORMAT_VERSION, Closing, Opening
from tidaltrack.runtime.recording.reader import RecordedSession
from tidaltrack.runtime.settings import Settings, Window
from tidaltrack.runtime.threads import use_one_thread
from tidaltrack.runtime.tracker import open_tracker
from tidaltrack.workbench.files.as_trained import same_plan
from tidaltrack.workbench.files.clock import clock_of
from tidaltrack.workbench.files.session import Session, WholeFrame
from tidaltrack.workbench.files.track import Setup, write_track


@dataclass
class Rerun:
    """How a recording's decisions compare with those made again from its events."""

    recorded: int = 0
    different: int = 0
    complete: bool = False  # False if the daemon was killed, its disk filled, or the session is still running


def track_files(
    bundle: Bundle, settings: Settings, session: Session, out: Path, on_decision: Callable[[Decision], None]
) -> None:
    use_one_thread()
    views, settings = bundle.manifest.tracking.views, settings.for_patient(bundle.manifest.tracking)
    with (
        open_tracker(bundle, settings) as tracker,
        write_track(out, list(views), session.exposures(0), track_setup(bundle, settings)) as track,
    ):

        def decisions() -> Iterator[Decision]:
            for event in session.events(0):
                if isinstance(event, WholeFrame):
                    pixels = event.pixels[views[event.view].area_at(event.pose).window]
                    yield from tracker.handle(Frame(event.time_ns, event.view, pixels, event.pose, event.couch_deg))
                else:
                    yield from tracker.handle(event)
            yield from tracker.finish()

        for decision in decisions():
            track.add(decision)
            on_decision(decision)


def recorded_settings(bundle: Bundle, recording: RecordedSession) -> Settings:
    """The session's own, less its GPUs if this bundle runs without any. A bundle's own window goes with it."""
    settings, tracking = recording.opening.settings, bundle.manifest.tracking
    if tracking.window or recording.opening.tracking.window:
        settings = msgspec.structs.replace(settings, window=tracking.window or Window())
    return msgspec.structs.replace(settings, gpus={}) if bundle.manifest.backend == "cpu" else settings


def track_recording(
    bundle: Bundle, settings: Settings, recording: RecordedSession, out: Path, on_decision: Callable[[Decision], None]
) -> Rerun:
    _check_suits(bundle, recording)
    use_one_thread()
    settings = settings.for_patient(bundle.manifest.tracking)
    views, rerun = bundle.manifest.tracking.views, Rerun()
    whole_frames = recording.opening.settings.daemon.record == "whole-frames"
    # The recorded beam followed the recorded gate, so it says nothing of the timing of another.
    same_core = recording.opening.version == FORMAT_VERSION and recording.opening.bundle == bundle.id
    same_gate = same_core and settings == recorded_settings(bundle, recording) and not lacking(settings)
    room_mgy = {  # the session's own if it has one, since the imager may have been set otherwise then
        name: view.geometry.dose_mgy_per_frame or views[name].geometry.dose_mgy_per_frame
        for name, view in recording.opening.tracking.views.items()
    }
    made: list[Decision] = []
    recorded: list[Decision] = []
    with (
        open_tracker(bundle, settings) as tracker,
        write_track(out, list(views), None, track_setup(bundle, settings), clock_of(recording)) as track,
    ):
        for item in recording.items():
            if isinstance(item, Frame | DroppedFrame):
                track.add_frame(item, room_mgy.get(item.view))
            if isinstance(item, Published):
                recorded.append(item.tracked)
                rerun.recorded += 1
            elif isinstance(item, Closing):
                rerun.complete = True
            elif not isinstance(item, Opening | DroppedFrame) and (same_gate or not isinstance(item, Beam)):
                # Each event's decisions follow it in the file.
                rerun.different += sum(old != new for old, new in zip_longest(recorded, made))
                if isinstance(item, Frame) and whole_frames:
                    item = replace(item, pixels=item.pixels[views[item.view].area_at(item.pose).window])
                recorded, made = [], tracker.handle(item)
                for decision in made:
                    track.add(decision)
                    on_decision(decision)
    # The file may have been cut between the last event and its decisions.
    rerun.different += sum(old != new for old, new in zip_longest(recorded, made[: len(recorded)]))
    return rerun


def _check_suits(bundle: Bundle, recording: RecordedSession) -> None:
    """Another bundle of the same patient and room may be tried on a recording, if it has the pixels."""
    then, now = recording.opening.tracking, bundle.manifest.tracking
    cure = f"Give the bundle that it was recorded with, {recording.opening.bundle}."
    if not same_plan(then.identity, now.identity):
        raise InputError(f"{recording.path} is of another patient, plan or target than {bundle.folder}. {cure}")
    for name, view in then.views.items():
        if name not in now.views or _without_dose(view.geometry) != _without_dose(now.views[name].geometry):
            raise InputError(f"View {name} of {recording.path} has another geometry in {bundle.folder}. {cure}")
        areas = [(each.area.window, each.area_centre_mm) for each in (view, now.views[name])]
        if areas[0] != areas[1] and recording.opening.settings.daemon.record != "whole-frames":
            raise InputError(f"{recording.path} holds only search areas, and {bundle.folder} has others. {cure}")


def _without_dose(view: View) -> View:
    return msgspec.structs.replace(view, dose_mgy_per_frame=None)


def track_setup(bundle: Bundle, settings: Settings) -> Setup:
    tracking = bundle.manifest.tracking
    gate = tracking.planned_mm, settings.lead_ms, settings.window.size_mm, False
    later = *settings.delays_ms, settings.window.offset_mm, settings.window.source
    return Setup(tracking.identity, bundle.id, *(gate + later))
