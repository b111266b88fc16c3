"""Turn the recordings of earlier fractions into one rehearsal: a trace of the markers, and one of the tumour."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tidaltrack.protocol.decision import Decision, Mode
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Floats, Point
from tidaltrack.protocol.manifest import Tracking
from tidaltrack.protocol.messages import Published
from tidaltrack.runtime.inputs.events import MarkerSample
from tidaltrack.runtime.recording.reader import RecordedSession, read_recording
from tidaltrack.workbench.evaluate.accuracy import KNOWN_DEPTH_MM
from tidaltrack.workbench.files.traces import AXES, Trace

MIN_STRETCH_S = 20.0  # less gives no level, and may be the couch's move itself
MAX_PAUSE_S = 30.0  # a longer one would fill the rehearsal's limited length with nothing
JOIN_S = 5.0  # left between stretches, so that no forecast reaches from one into the next
_STEP_BACK_S = 1.0  # more is a clock that was set, and not a late message


@dataclass
class _Stretch:
    """Part of a session in which the couch and the clock stayed as they were. Both tables are by time."""

    markers: dict[float, dict[str, float]] = field(default_factory=dict)
    positions: dict[float, Point] = field(default_factory=dict)

    @property
    def channels(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for values in self.markers.values() for name in values))

    def levelled(self, channels: Sequence[str]) -> tuple[Floats, Floats] | None:
        """Rows of markers and of positions, timed from 0. Each is less its mean over the moments that both have."""
        rows = [[time_s, *(values.get(name, np.nan) for name in channels)] for time_s, values in self.markers.items()]
        markers = np.array(sorted(rows)).reshape(-1, 1 + len(channels))
        positions = np.array(sorted([time_s, *mm] for time_s, mm in self.positions.items())).reshape(-1, 4)
        known = [np.isfinite(column) for column in markers[:, 1:].T]
        if min(each.sum() for each in known) < 2:
            return None
        alone = (Trace(markers[kept, 0], markers[kept, at, None], ()) for at, kept in enumerate(known, 1))
        beside = np.hstack([trace.at(positions[:, 0]) for trace in alone])
        paired = np.isfinite(beside).all(axis=1)
        if not paired.any() or np.ptp(positions[paired, 0]) < MIN_STRETCH_S:
            return None
        positions = positions[paired]
        first_s, last_s = positions[[0, -1], 0]
        markers = markers[(markers[:, 0] >= first_s) & (markers[:, 0] <= last_s)]
        return (
            markers - [first_s, *beside[paired].mean(axis=0)],
            positions - [first_s, *positions[:, 1:].mean(axis=0)],
        )


def read_fractions(paths: Sequence[Path], tracking: Tracking) -> tuple[Trace, Trace]:
    """The stretches of all the recordings, oldest first and end to end, around the planned position."""
    by_session = {(each := read_recording(path)).opening.session: each for path in paths}
    recordings = [by_session[session] for session in sorted(by_session)]  # a session's name begins with its time
    for recording in recordings:
        _check_whose(recording, tracking)
    replays = [each for each in recordings if each.opening.replay]
    notes: list[str] = []
    channels, stretches = _usable([each for each in recordings if each not in replays], notes)
    fate = "is left out, since there is a live session" if stretches else "is only as real as the files that it played"
    notes += [f"{each.path} is of a replay, and {fate}." for each in replays]
    if not stretches:
        channels, stretches = _usable(replays, notes)
    if not stretches:
        raise InputError(f"{' '.join(notes)} Give recordings with markers and measured positions.")
    at_s = 0.0
    for chest, tumour in stretches:
        chest[:, 0] += at_s
        tumour += [at_s, *tracking.planned_mm]
        at_s = tumour[-1, 0] + JOIN_S
    chest, tumour = map(np.vstack, zip(*stretches, strict=True))
    return Trace(chest[:, 0], chest[:, 1:], channels, tuple(notes)), Trace(tumour[:, 0], tumour[:, 1:], AXES)


def _usable(recordings: list[RecordedSession], notes: list[str]) -> tuple[tuple[str, ...], list[tuple[Floats, Floats]]]:
    """The latest channels, and the levelled stretches that have them. It adds a note on each recording."""
    stretches = {recording: list(_stretches(recording)) for recording in recordings}
    marked = [each for own in stretches.values() for each in own if each.markers and each.positions]
    channels, levelled = marked[-1].channels if marked else (), []
    for recording, own in stretches.items():
        levelled += (used := [rows for each in own if channels and (rows := each.levelled(channels))])
        account = _account(own, [tumour for _, tumour in used], channels)
        notes.append(f"{recording.path}: {account}. {recording.loss()}".strip())
    return channels, levelled


def _check_whose(recording: RecordedSession, tracking: Tracking) -> None:
    """Another plan of the same tumour will do, if the patient lay the same way."""
    then, now = recording.opening.tracking.identity, tracking.identity
    if then.patient_id != now.patient_id or (not now.patient_id and then != now):
        cause = f'is of patient "{then.patient_id}", and the model of "{now.patient_id}"'
        cause = cause if then.patient_id or now.patient_id else "is of another plan, and neither has a patient ID"
    elif then.target.casefold() != now.target.casefold():
        cause = f'follows "{then.target}", and the model "{now.target}"'
    elif not np.allclose(recording.opening.tracking.exhale_direction, tracking.exhale_direction, atol=0.01):
        cause = "has the patient or the couch turned another way than the model"
    else:
        return
    raise InputError(f"{recording.path} {cause}. Give only the recordings of this patient's treatment.")


def _stretches(recording: RecordedSession) -> Iterator[_Stretch]:
    stretch = _Stretch()
    for item in recording.items(["markers", "decision", "couch_moved"]):
        if isinstance(item, MarkerSample):
            if (time_s := item.time_ns / 1e9) < next(reversed(stretch.markers), time_s) - _STEP_BACK_S:
                yield stretch
                stretch = _Stretch()
            if known := {name.casefold(): value for name, value in item.values.items() if math.isfinite(value)}:
                stretch.markers.setdefault(time_s, {}).update(known)
        elif not isinstance(item, Published):
            yield stretch
            stretch = _Stretch()
        elif (decision := item.decision).exposure_ns and decision.position_mm and _is_measured(decision):
            time_s = decision.exposure_ns / 1e9
            if not -_STEP_BACK_S < time_s - next(reversed(stretch.positions), time_s) < MAX_PAUSE_S:
                yield stretch
                stretch = _Stretch()
            stretch.positions[time_s] = decision.position_mm
    yield stretch


def _is_measured(decision: Decision) -> bool:
    """A position that came from the markers or from the breath's usual shape would only teach the forecast itself."""
    seen = any(sighting.pixel for sighting in decision.sightings.values())
    bounded = (decision.position_uncertainty_mm or np.inf) <= KNOWN_DEPTH_MM
    has_depth = decision.mode is Mode.STEREO or (decision.mode is Mode.GANTRY and bounded)
    return seen and has_depth and not any(reason.rule.taints for reason in decision.reasons)


def _account(stretches: list[_Stretch], used: list[Floats], channels: Sequence[str]) -> str:
    if used:
        return f"{sum(map(len, used))} positions over {sum(rows[-1, 0] for rows in used):.0f} s are used"
    if not (own := {name for each in stretches for name in each.channels}):
        return "not used, as it has no markers"
    if missing := [name for name in channels if name not in own]:
        return f"not used, as it lacks the latest recording's channel {missing[0]}"
    if not any(each.positions for each in stretches):
        return "not used, as none of its positions has a measured depth"
    return f"not used, as it has no {MIN_STRETCH_S:g} s of markers and positions with the couch at rest"
