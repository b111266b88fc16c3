"""A session's files as one stream of frames and marker samples in time order, for `track` and `replay`."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tidaltrack.protocol.dose import NO_DOSE_KNOWN, Dose
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import AS_DESCRIBED, Pose, View
from tidaltrack.protocol.manifest import Tracking
from tidaltrack.protocol.messages import Loaded
from tidaltrack.runtime.inputs.events import CouchMoved, MarkerSample, Pixels
from tidaltrack.runtime.inputs.pairing import SAME_EXPOSURE_NS
from tidaltrack.workbench.files.arm import UNDECLARED, Declared
from tidaltrack.workbench.files.as_trained import as_trained
from tidaltrack.workbench.files.dicom_times import over_midnight
from tidaltrack.workbench.files.frame_times import FrameTimes, read_frame_times
from tidaltrack.workbench.files.frames import Frames
from tidaltrack.workbench.files.machine import UNSTATED, CouchMoves, Machine
from tidaltrack.workbench.files.options import paths_by_view, paths_for_views
from tidaltrack.workbench.files.poses import geometry_files, read_poses
from tidaltrack.workbench.files.sources import open_frames
from tidaltrack.workbench.files.traces import Trace, read_markers

MARKER_LEAD_IN_S = 10.0  # older marker samples are not sent: `replay` would only wait through them
MAX_SESSION_S = 12 * 3600
MAX_FRAME_STEP_S = 10.0


@dataclass(frozen=True)
class WholeFrame:
    time_ns: int
    view: str
    pixels: Pixels
    pose: Pose = AS_DESCRIBED
    machine: Machine = UNSTATED
    dose: Dose = NO_DOSE_KNOWN  # by its own file

    @property
    def couch_deg(self) -> float | None:
        return self.machine.couch_deg


class Exposure(NamedTuple):
    time_ns: int  # of its first frame
    time_s: str  # as the input gave it
    beam_on: bool | None = None  # by its file
    doses: Mapping[str, Dose] = {}  # of each view that had a frame


@dataclass(frozen=True)
class Session:
    frames: dict[str, Frames]
    times: dict[str, FrameTimes]
    poses: dict[str, list[Pose]]
    markers: Trace | None
    notes: tuple[str, ...]  # what was inferred, converted or left out, for the user
    room: Mapping[str, View] = field(default_factory=dict)

    @property
    def views(self) -> tuple[str, ...]:
        return tuple(self.frames)

    @property
    def count(self) -> int:
        return sum(1 for _ in self.exposures(0))

    def events(self, start_ns: int) -> Iterator[WholeFrame | MarkerSample | CouchMoved]:
        """Everything in time order, shifted so that the first is at `start_ns`. At one time, markers come first.

        The beam in the files followed another gate than this run's, so it is in `exposures`, and is not judged.
        """
        shift_ns = start_ns - self._first_ns
        streams: list[Iterator[WholeFrame | MarkerSample]] = [self._marker_samples(shift_ns)]
        streams += [self._whole_frames(view, shift_ns) for view in self.views]
        moves = CouchMoves()
        for event in heapq.merge(*streams, key=lambda event: event.time_ns):
            if isinstance(event, WholeFrame):
                yield from moves.before(event.view, event.time_ns, event.machine)
            yield event

    def exposures(self, start_ns: int) -> Iterator[Exposure]:
        """The rows of the track, on the clock of `events(start_ns)`."""
        shift_ns = start_ns - self._first_ns
        last = None
        for each in heapq.merge(*(self._exposures(view, shift_ns) for view in self.views), key=lambda each: each[:2]):
            if last and each.time_ns - last.time_ns <= SAME_EXPOSURE_NS:
                last = last._replace(doses={**last.doses, **each.doses})
            else:
                yield from [last] if last else []
                last = each
        yield from [last] if last else []

    @property
    def _first_ns(self) -> int:
        firsts = [int(times.time_ns[0]) for times in self.times.values()]
        return min(firsts + ([_nanoseconds(self.markers.time_s[0])] if self.markers else []))

    def _whole_frames(self, view: str, shift_ns: int) -> Iterator[WholeFrame]:
        frames = self.frames[view]
        for index, (time_ns, pixels) in enumerate(zip(self.times[view].time_ns, frames, strict=True)):
            pose, machine = self.poses[view][index], frames.machine_at(index)
            yield WholeFrame(
                int(time_ns) + shift_ns, view, pixels, pose, machine, machine.tube.dose(self.room.get(view))
            )

    def _exposures(self, view: str, shift_ns: int) -> Iterator[Exposure]:
        times, frames, geometry = self.times[view], self.frames[view], self.room.get(view)
        for index, time_ns in enumerate(times.time_ns):
            machine = frames.machine_at(index)
            dose = machine.tube.dose(geometry).or_rooms(geometry.dose_mgy_per_frame if geometry else None)
            yield Exposure(int(time_ns) + shift_ns, times.text(index), machine.beam_on, {view: dose})

    def _marker_samples(self, shift_ns: int) -> Iterator[MarkerSample]:
        if markers := self.markers:
            for time_s, values in zip(markers.time_s, markers.values, strict=True):
                named = dict(zip(markers.channels, values.tolist(), strict=True))
                yield MarkerSample(_nanoseconds(time_s) + shift_ns, named)


def open_session(
    frames: Sequence[str],
    frame_times: Sequence[str | Path] = (),
    markers: Sequence[str | Path] = (),
    *,
    tracking: Tracking | Loaded | None = None,
    marker_offset_s: float = 0.0,
    declared: Declared = UNDECLARED,
) -> Session:
    """Check all that can be checked before the first frame. The arguments are the command's options as typed."""
    paths = paths_by_view("--frames", frames)
    if tracking and (unknown := paths.keys() - tracking.views.keys()):
        raise InputError(
            f'The bundle has no view "{min(unknown)}". It has: {", ".join(tracking.views)}. Use those in --frames.'
        )
    if len({path.resolve() for path in paths.values()}) < len(paths):
        raise InputError("--frames gives the same file for two views. Give each view its own.")
    sources = {view: open_frames(path) for view, path in paths.items()}
    if len({source.patient_id for source in sources.values()} - {""}) > 1:
        raise InputError("The views' frames are of different patients. Give the files of one session.")
    if tracking:
        sources = {view: as_trained(view, source, tracking) for view, source in sources.items()}
    with_angles = not tracking or any(tracking.views[view].geometry.on_gantry for view in sources)
    times = _given_times(frame_times, sources, with_angles) if frame_times else _own_times(sources)
    trace = read_markers(markers, marker_offset_s) if markers else None
    return session_of(sources, times, trace, tracking, marker_offset_s, declared)


def session_of(
    sources: dict[str, Frames],
    times: dict[str, FrameTimes],
    markers: Trace | None,
    tracking: Tracking | Loaded | None,
    marker_offset_s: float = 0.0,
    declared: Declared = UNDECLARED,
) -> Session:
    """The markers' times already have their offset."""
    room = {view: tracking.views[view].geometry for view in sources} if tracking else {}
    poses, remarks = _poses(room, sources, times, declared)
    first_s, last_s = _span_s(times)
    trace = _during(markers, first_s, last_s, marker_offset_s) if markers else None
    parts: list[Frames | FrameTimes | Trace] = [*sources.values(), *times.values(), *([trace] if trace else [])]
    notes = [note for part in parts for note in part.notes] + remarks
    if trace:
        notes.append(f"Marker channels: {', '.join(trace.channels)}.")
    return Session(sources, times, poses, trace, tuple(dict.fromkeys(notes)), room)


def _poses(
    room: dict[str, View], sources: dict[str, Frames], times: dict[str, FrameTimes], declared: Declared
) -> tuple[dict[str, list[Pose]], list[str]]:
    """With notes. Without a room, the angles beside the times are passed on as they are."""
    geometry, poses, notes = geometry_files(declared, room, room), {}, []
    for view, source in sources.items():
        given_deg = times[view].angle_deg
        if room and room[view].on_gantry:
            poses[view], remarks = read_poses(room[view], source, declared, given_deg, geometry.get(view))
            notes += remarks
            if all(pose.gantry_deg is None for pose in poses[view]):
                raise InputError(
                    f"View {view} is on the gantry, but its frames have no angles. {' '.join([*source.notes, ''])}"
                    "Give --frame-times a file with a gantry_deg column, or give --geometry."
                )
        elif room or given_deg is None:
            poses[view] = [AS_DESCRIBED] * source.count
        else:
            poses[view] = [Pose(None if np.isnan(angle) else angle) for angle in given_deg.tolist()]
    return poses, notes


def _nanoseconds(time_s: float) -> int:
    """To the microsecond, which a float holds even in Unix time, so a sample at a frame's time stays at it."""
    return round(time_s * 1e6) * 1000


def _given_times(options: Sequence[str | Path], sources: dict[str, Frames], with_angles: bool) -> dict[str, FrameTimes]:
    paths = paths_for_views("--frame-times", options, sources)
    if paths.keys() != sources.keys():
        raise InputError(
            f"--frame-times names {', '.join(paths)}, but --frames names {', '.join(sources)}. "
            "Give one file for all views, or one for each."
        )
    read = {path: read_frame_times(path, with_angles) for path in set(paths.values())}
    times = {}
    for view, source in sources.items():
        given = read[paths[view]]
        rows = source.rows_of(paths[view], len(given.time_ns), "times", "give --frame-times VIEW=FILE")
        times[view] = given.of_rows(rows)
    return times


def _own_times(sources: dict[str, Frames]) -> dict[str, FrameTimes]:
    """Counted from the session's first frame."""
    times, zones_ns = {}, [source.zone_ns for source in sources.values() if source.zone_ns is not None]
    for view, source in sources.items():
        if source.times_ns is None:
            cause = " ".join([f"{source.path} does not give each frame a time of its own.", *source.notes])
            raise InputError(f"{cause} Give the times with --frame-times.")
        # A view that states no zone is taken to be in the other's.
        times[view] = source.times_ns + (0 if source.zone_ns is None else zones_ns[0] - source.zone_ns)
    if any(source.clock == "unix" for source in sources.values()) and zones_ns:
        times = {view: each - zones_ns[0] * (sources[view].clock == "local") for view, each in times.items()}
    if all(source.clock == "local" for source in sources.values()):
        starts_ns = over_midnight([each[0] for each in times.values()])
        times = {view: each - each[0] + start for (view, each), start in zip(times.items(), starts_ns, strict=True)}
    first_ns = min(each[0] for each in times.values())
    notes = ("The frames carry their own times, which are counted from the first frame.",)
    return {view: FrameTimes(each - first_ns, notes=notes) for view, each in times.items()}


def _span_s(times: dict[str, FrameTimes]) -> tuple[float, float]:
    """The first and last frame's time, once the times are seen to make sense together."""
    for view, each in times.items():
        steps_ns = np.diff(each.time_ns)
        if steps_ns.size and (steps_ns.min() <= SAME_EXPOSURE_NS or steps_ns.min() > MAX_FRAME_STEP_S * 1e9):
            raise InputError(
                f"The closest frames of view {view} are {steps_ns.min() / 1e9:g} s apart, which is not fluoroscopy. "
                "Check the times, and that their column is named time_s or time_ms to suit."
            )
    firsts, lasts = ([float(each.time_ns[end]) / 1e9 for each in times.values()] for end in (0, -1))
    if max(firsts) > min(lasts) + 1:
        raise InputError(
            "One view's frames end before another's begin. Give frames of one session, timed by one clock."
        )
    if max(lasts) - min(firsts) > MAX_SESSION_S:
        raise InputError(f"The frames span over {MAX_SESSION_S // 3600} hours. Check their times, or cut the session.")
    return min(firsts), max(lasts)


def _during(markers: Trace, first_s: float, last_s: float, offset_s: float) -> Trace | None:
    spans = (
        f"The markers run from {markers.time_s[0]:.2f} to {markers.time_s[-1]:.2f} s, "
        f"and the frames from {first_s:.2f} to {last_s:.2f} s"
    )
    if markers.time_s[-1] < first_s or markers.time_s[0] > last_s + 1:
        raise InputError(
            f"{spans}. Give this session's markers, or shift their clock: if both began together, "
            f"--marker-offset-s {offset_s + first_s - markers.time_s[0]:.3f}."
        )
    if markers.time_s[0] > first_s + 1 or markers.time_s[-1] < last_s - 1:
        note = f"{spans}. If their clocks differ, give --marker-offset-s."
        markers = replace(markers, notes=(*markers.notes, note))
    kept = (markers.time_s >= first_s - MARKER_LEAD_IN_S) & (markers.time_s <= last_s + 1e-6)
    return replace(markers, time_s=markers.time_s[kept], values=markers.values[kept]) if kept.any() else None
