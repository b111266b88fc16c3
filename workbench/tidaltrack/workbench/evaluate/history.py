"""What happened in a session, from its track or its recording."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field, fields, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tidaltrack.protocol.decision import LIFETIME_NS, Hold, Mode
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Floats, Point, View
from tidaltrack.protocol.messages import Counters
from tidaltrack.runtime.settings import Settings
from tidaltrack.workbench.evaluate.accuracy import KNOWN_DEPTH_MM, share
from tidaltrack.workbench.evaluate.reasons import causes
from tidaltrack.workbench.evaluate.recorded import Recorded
from tidaltrack.workbench.evaluate.spans import joined, lengths_s, runs
from tidaltrack.workbench.evaluate.timeline import Timeline
from tidaltrack.workbench.evaluate.truth import AS_GIVEN, Truth, TruthOptions, compared
from tidaltrack.workbench.files.traces import AXES, BRIDGED_S, Trace
from tidaltrack.workbench.files.track import NO_DECISION, Track, read_track
from tidaltrack.workbench.files.truth import read_truth

LONG_SILENCE_S = 1.0
MIN_STEP_S = 1e-5  # between two decisions
UNIX_TIME_S = 1e9  # later times are dates, and the report counts from the first exposure instead


@dataclass(frozen=True)
class History:
    track: Track
    timeline: Timeline
    outlooks_mm: Floats  # of each of the timeline's decisions: the forecast's x, y and z, and the margin
    settings: Settings  # of a track, only the lead, the delays and the window are known; the rest are the defaults
    planned_mm: Point | None
    origin_s: float = 0.0  # what was taken off the file's times
    name: str = ""  # of the file
    truth: Truth | None = None
    notes: tuple[str, ...] = ()
    beam_spans: Floats | None = None  # the machine's own
    # Only a recording has these.
    session: str = ""
    room: Mapping[str, View] | None = None
    between: Floats | None = None  # rows of time, x, y and z: the positions that markers gave between sparse images
    gate_spans: Floats = field(default_factory=lambda: np.empty((0, 2)))  # after the last exposure too
    following_spans: Floats = field(default_factory=lambda: np.empty((0, 2)))  # the part of the beam that followed
    may_follow_spans: Floats = field(default_factory=lambda: np.empty((0, 2)))  # only if some did
    cut_short: bool = False
    mistimed_beams: int = 0
    couch_moves_s: list[float] = field(default_factory=list)
    counters: Counters | None = None
    lacked: tuple[Hold, ...] = ()  # what a live daemon was not told, so that it permitted no beam

    @property
    def lead_s(self) -> float:
        return self.settings.lead_ms / 1000

    @property
    def replay(self) -> bool:
        return bool(self.track.setup and self.track.setup.replay)

    @property
    def dry_run(self) -> bool:
        """Whether the gate is only what it would have been."""
        return self.replay or bool(self.lacked)

    @property
    def longest_silence_s(self) -> float:
        timeline = self.timeline
        return float(lengths_s(timeline.spans([NO_DECISION in each for each in timeline.reasons])).max(initial=0))

    @property
    def lacks_frames(self) -> bool:
        """A recording has only the frames that reached the daemon, and a sender gives up on one that has stalled."""
        return self.cut_short or bool(self.session and self.longest_silence_s > LONG_SILENCE_S)

    @property
    def began(self) -> datetime | None:
        return datetime.fromtimestamp(self.origin_s, UTC) if self.origin_s else None

    @property
    def error_mm(self) -> Floats:
        """Of each row's position, along the truth's axes. NaN without a truth."""
        return self.truth.distance_mm(self.track.time_s) if self.truth else np.full(len(self.track.time_s), np.nan)

    @property
    def error_label(self) -> str:
        return f"Error {self.truth.where} (mm)" if self.truth and not self.truth.whole else "3D error (mm)"

    @property
    def bound_held(self) -> float:
        """The share of positions that lay within their own bound of the truth. Fewer axes would flatter it."""
        if not (self.truth and self.truth.whole):
            return np.nan
        spare_mm = self.track.position_uncertainty_mm - self.error_mm
        return share(spare_mm[np.isfinite(spare_mm)] >= 0)

    @cached_property
    def depth_known_s(self) -> float:
        """When a turning view first knew depth, or opened the gate. If neither came, the first exposure."""
        track, timeline = self.track, self.timeline
        known_s = min(
            track.time_s[track.position_uncertainty_mm <= KNOWN_DEPTH_MM].min(initial=np.inf),
            timeline.start_s[timeline.gate].min(initial=np.inf),
        )
        turning = np.equal(track.mode, Mode.GANTRY) | self.held_for({Hold.DEPTH_UNKNOWN})
        waited = known_s <= track.time_s[-1] and turning[track.time_s < known_s].any()
        return float(known_s if waited else track.time_s[0])

    @property
    def learned_depth(self) -> bool:
        return bool(self.depth_known_s > self.track.time_s[0])

    @cached_property
    def learned(self) -> "History":
        """From when depth was known."""
        return self.since(self.depth_known_s) if self.learned_depth else self

    def since(self, start_s: float) -> "History":
        first = int(np.searchsorted(self.track.time_s, start_s))
        columns = (each.name for each in fields(Track) if each.name not in ("hints", "setup"))
        track = replace(self.track, **{name: _from_row(getattr(self.track, name), first) for name in columns})
        between = None if self.between is None else self.between[self.between[:, 0] >= start_s]
        return replace(self, track=track, timeline=self.timeline.since(start_s), between=between)

    def held_for(self, reasons: Set[str]) -> NDArray[np.bool_]:
        """Whether each row has any of these."""
        return np.array([not reasons.isdisjoint(each) for each in self.track.reasons])

    def tumour_at(self, time_s: Floats) -> Floats:
        """The truth along its axes, and the tracker's position along the others; NaN where it is not known."""
        own_mm = self.tracked_at(time_s)
        return self.truth.at(time_s, own_mm) if self.truth else own_mm

    def seen_at(self, time_s: Floats) -> Floats:
        """Likewise, but never from the markers."""
        own_mm = _at(_located(self.track), time_s)
        return self.truth.at(time_s, own_mm) if self.truth else own_mm

    def tracked_at(self, time_s: Floats) -> Floats:
        """The tracker's position, from the images or else from the markers."""
        seen_mm = _at(_located(self.track), time_s)
        return np.where(np.isnan(seen_mm), _at(self.path, time_s), seen_mm)

    @cached_property
    def path(self) -> Floats:
        """Rows of time, x, y and z: every position that the tracker gave, from images or from markers."""
        rows = np.concatenate([_located(self.track), np.empty((0, 4)) if self.between is None else self.between])
        return rows[np.unique(rows[:, 0], return_index=True)[1]]


def read_history(
    source: Path, truth: Path | None = None, planned_mm: Point | None = None, reading: TruthOptions = AS_GIVEN
) -> History:
    history = _of_recording(source) if source.suffix.lower() == ".mcap" else _of_track(source)
    history = replace(history, name=source.name)
    if planned_mm:
        if history.planned_mm:
            raise InputError(f"{source} says what position was planned. Leave out --planned.")
        history = replace(history, planned_mm=planned_mm)
    return _with_truth(history, truth, reading) if truth else history


def _located(track: Track) -> Floats:
    rows = np.column_stack([track.time_s, track.position_mm])
    return rows[np.isfinite(rows).all(axis=1)]


def _at(rows: Floats, time_s: Floats) -> Floats:
    return Trace(rows[:, 0], rows[:, 1:], AXES).at(time_s) if len(rows) else np.full((len(time_s), 3), np.nan)


def _from_row(column: Any, first: int) -> Any:
    return {view: each[first:] for view, each in column.items()} if isinstance(column, dict) else column[first:]


def _as_shown(track: Track) -> tuple[Track, float]:
    """With the causes of each hold, and dates counted from the first exposure, whose time comes second."""
    origin_s = float(track.time_s[0]) if UNIX_TIME_S < track.time_s[0] < 10 * UNIX_TIME_S else 0.0
    return replace(track, time_s=track.time_s - origin_s, reasons=list(map(causes, track.reasons))), origin_s


def _of_track(path: Path) -> History:
    track, origin_s = _as_shown(read_track(path))
    timeline, outlooks_mm = Timeline.of_track(track), np.column_stack([track.predicted_mm, track.margin_mm])
    if (setup := track.setup) is None:
        note = "This track does not give its settings, so the report takes the default lead and window."
        return History(track, timeline, outlooks_mm, Settings(), None, origin_s, notes=(note,))
    window = setup.window
    settings = Settings(
        lead_ms=setup.lead_ms, beam_on_ms=setup.beam_on_ms, beam_off_ms=setup.beam_off_ms, latency_ms=0, window=window
    )
    on = track.beam_on == 1  # as the frames' files had it
    beam_spans = joined(runs(np.append(track.time_s, timeline.span_s[1]), on)) if on.any() else None
    return History(track, timeline, outlooks_mm, settings, setup.planned_mm, origin_s, beam_spans=beam_spans)


def _of_recording(path: Path) -> History:
    recorded = Recorded(path)
    opening, decisions, (track, origin_s) = recorded.opening, recorded.decisions, _as_shown(recorded.track)

    # The daemon also holds while it waits for a session to begin and after it ends, which is no part of a duty cycle.
    first, (first_s, last_s) = decisions.first_answer or 0, Timeline.of_track(track).span_s
    time_s = np.array(decisions.time_s[first:]) - origin_s
    time_s[0] = first_s
    apart_s = MIN_STEP_S * np.arange(len(time_s))  # a late answer does not erase the hold that came before it
    time_s = np.maximum.accumulate(time_s - apart_s) + apart_s
    gates, reasons = decisions.gates[first:], decisions.reasons[first:]

    def spans(permitted: list[bool]) -> Floats:
        every = Timeline.of_decisions(time_s, np.full(len(time_s), LIFETIME_NS / 1e9), permitted, reasons)
        return every.spans(every.gate)

    during = slice(max(1, int(np.searchsorted(time_s, last_s - 1e-6))))
    lasts_s = np.clip(last_s - time_s[during], 0, LIFETIME_NS / 1e9)
    return History(
        track,
        Timeline.of_decisions(time_s[during], lasts_s, gates[during], reasons[during]),
        np.reshape(decisions.outlooks_mm, (-1, 4))[first:][during],
        opening.settings,
        opening.tracking.planned_mm,
        origin_s,
        notes=(recorded.loss,) if recorded.loss else (),
        session=opening.session,
        room={name: view.geometry for name, view in opening.tracking.views.items()},
        between=_from_markers(recorded.between - [origin_s, 0, 0, 0, 0], _located(track)[:, 0]),
        beam_spans=None if recorded.beam_spans is None else recorded.beam_spans - origin_s,
        gate_spans=spans(gates),
        following_spans=recorded.following_spans - origin_s,
        may_follow_spans=spans(decisions.may_follow[first:]) if len(recorded.following_spans) else np.empty((0, 2)),
        cut_short=bool(recorded.loss),
        mistimed_beams=recorded.mistimed_beams,
        couch_moves_s=[moved_s - origin_s for moved_s in recorded.couch_moves_s],
        counters=recorded.counters,
        lacked=tuple(each for each in recorded.dry_run if each is not Hold.REPLAY),
    )


def _from_markers(between: Floats, seen_s: Floats) -> Floats:
    """Only in those gaps between images that markers bridged. Elsewhere a line between two images is better."""
    gap = np.searchsorted(seen_s, between[:, 0])
    long = np.diff(seen_s, prepend=-np.inf, append=np.inf)[gap] > BRIDGED_S[0]
    return between[long & np.isin(gap, gap[between[:, 4] == 1]), :4]


def _with_truth(history: History, path: Path, reading: TruthOptions) -> History:
    given = read_truth(path)
    notes = [*history.notes, *given.notes]
    if given.time_s.min() > UNIX_TIME_S:
        given = replace(given, time_s=given.time_s - history.origin_s)
    elif history.origin_s:
        notes.append("The session is in Unix time and the truth is not, so its time 0 is taken as the first exposure.")
    reading = replace(reading, room=history.room or reading.room)
    truth = compared(path, given, history.track, reading, history.depth_known_s)
    return replace(history, truth=truth, notes=(*notes, *truth.notes))
