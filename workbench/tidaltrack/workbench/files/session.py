"""A session's files as one stream of frames and marker samples in time order, for `track` and `replay`."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import AS_DESCRIBED, Pose
from tidaltrack.protocol.manifest import Tracking
from tidaltrack.protocol.messages import Loaded
from tidaltrack.runtime.events import MarkerSample, Pixels
from tidaltrack.runtime.pairing import SAME_EXPOSURE_NS
from tidaltrack.workbench.files.frame_times import FrameTimes, read_frame_times
from tidaltrack.workbench.files.frames import Frames
from tidaltrack.workbench.files.options import named_path, paths_by_view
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


class Exposure(NamedTuple):
    time_ns: int  # of its first frame
    time_s: str  # as the input gave it


@dataclass(frozen=True)
class Session:
    frames: dict[str, Frames]
    times: dict[str, FrameTimes]
    markers: Trace | None
    notes: tuple[str, ...]  # what was inferred, converted or left out, for the user

    @property
    def views(self) -> tuple[str, ...]:
        return tuple(self.frames)

    @property
    def count(self) -> int:
        return sum(1 for _ in self.exposures(0))

    def events(self, start_ns: int) -> Iterator[WholeFrame | MarkerSample]:
        """Everything in time order, shifted so that the first is at `start_ns`. At one time, markers come first."""
        shift_ns = start_ns - self._first_ns
        streams: list[Iterator[WholeFrame | MarkerSample]] = [self._marker_samples(shift_ns)]
        streams += [self._whole_frames(view, shift_ns) for view in self.views]
        return heapq.merge(*streams, key=lambda event: event.time_ns)

    def exposures(self, start_ns: int) -> Iterator[Exposure]:
        """The rows of the track, on the clock of `events(start_ns)`."""
        shift_ns = start_ns - self._first_ns
        last = None
        for each in heapq.merge(*(_exposures(times, shift_ns) for times in self.times.values())):
            if last is None or each.time_ns - last.time_ns > SAME_EXPOSURE_NS:
                yield (last := each)

    @property
    def _first_ns(self) -> int:
        firsts = [int(times.time_ns[0]) for times in self.times.values()]
        return min(firsts + ([_nanoseconds(self.markers.time_s[0])] if self.markers else []))

    def _whole_frames(self, view: str, shift_ns: int) -> Iterator[WholeFrame]:
        times = self.times[view]
        angles = np.full(len(times.time_ns), np.nan) if times.angle_deg is None else times.angle_deg
        for time_ns, angle, pixels in zip(times.time_ns, angles, self.frames[view], strict=True):
            yield WholeFrame(int(time_ns) + shift_ns, view, pixels, Pose(None if np.isnan(angle) else float(angle)))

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
        sources = {view: _as_trained(view, source, tracking) for view, source in sources.items()}
    times = _given_times(frame_times, sources) if frame_times else _own_times(sources)
    for view, each in times.items():
        turns = tracking and tracking.views[view].geometry.on_gantry
        if turns and (each.angle_deg is None or np.isnan(each.angle_deg).all()):
            raise InputError(
                f"View {view} is on the gantry, but its frames have no angles. "
                "Give --frame-times a file with a gantry_deg column."
            )
    first_s, last_s = _span_s(times)
    trace = _during(read_markers(markers, marker_offset_s), first_s, last_s, marker_offset_s) if markers else None
    parts: list[Frames | FrameTimes | Trace] = [*sources.values(), *times.values(), *([trace] if trace else [])]
    return Session(sources, times, trace, tuple(dict.fromkeys(note for part in parts for note in part.notes)))


def _nanoseconds(time_s: float) -> int:
    """To the microsecond, which a float holds even in Unix time, so a sample at a frame's time stays at it."""
    return round(time_s * 1e6) * 1000


def _exposures(times: FrameTimes, shift_ns: int) -> Iterator[Exposure]:
    return (Exposure(int(time_ns) + shift_ns, times.text(index)) for index, time_ns in enumerate(times.time_ns))


def _as_trained(view: str, source: Frames, tracking: Tracking | Loaded) -> Frames:
    geometry = tracking.views[view].geometry
    if source.shape != geometry.shape:
        turned = " They look transposed or turned." if source.shape[::-1] == geometry.shape else ""
        raise InputError(
            f"{source.path} has frames of {source.shape[0]} rows and {source.shape[1]} columns, but view {view} has "
            f"{geometry.shape[0]} and {geometry.shape[1]}.{turned} "
            "Give that view's frames, or train with the right room.toml."
        )
    if source.patient_id and source.patient_id.casefold() != tracking.identity.patient_id.strip().casefold():
        raise InputError(
            f'{source.path} is of patient "{source.patient_id}", but the bundle is of '
            f'"{tracking.identity.patient_id}". Give the bundle and the frames of one patient.'
        )
    if source.scale not in (None, geometry.scale):
        raise InputError(
            f"{source.path} says that its values are {source.scale}, but view {view} is {geometry.scale}. "
            f'Export {geometry.scale} frames, or set scale = "{source.scale}" in room.toml and train again.'
        )
    if source.bright in (None, geometry.bright):
        return source
    note = f"{source.path} says that {source.bright} is bright. It is inverted to suit view {view}."
    return replace(
        source,
        stored=lambda: (np.maximum(source.full_scale - frame.astype(np.int32), 0) for frame in source),
        bright=geometry.bright,
        notes=(*source.notes, note),
    )


def _given_times(options: Sequence[str | Path], sources: dict[str, Frames]) -> dict[str, FrameTimes]:
    name, path = named_path(options[0])
    paths = dict.fromkeys(sources, path) if len(options) == 1 and not name else paths_by_view("--frame-times", options)
    if paths.keys() != sources.keys():
        raise InputError(
            f"--frame-times names {', '.join(paths)}, but --frames names {', '.join(sources)}. "
            "Give one file for all views, or one for each."
        )
    read = {path: read_frame_times(path) for path in set(paths.values())}
    for view, path in paths.items():
        if (count := len(read[path].time_ns)) != sources[view].count:
            raise InputError(
                f"{sources[view].path} has {sources[view].count} frames, but {path} has {count} times. "
                "Each frame needs its own: look for a lost frame or a cut file, or give --frame-times VIEW=FILE."
            )
    return {view: read[paths[view]] for view in sources}


def _own_times(sources: dict[str, Frames]) -> dict[str, FrameTimes]:
    """Counted from the session's first frame."""
    times = {}
    for view, source in sources.items():
        if source.times_ns is None:
            raise InputError(f"{source.path} does not give each frame a time of its own. Give them with --frame-times.")
        times[view] = source.times_ns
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
