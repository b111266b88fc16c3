"""Gather what a report needs from a recording, on a clock without steps."""

import io
import math
from array import array
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tidaltrack.protocol.decision import Mode
from tidaltrack.protocol.geometry import Floats
from tidaltrack.protocol.holds import DRY_RUN, Hold
from tidaltrack.protocol.messages import MAX_AGE_NS, Beam, Counters, Published
from tidaltrack.runtime.inputs.events import ClockOff, CouchMoved, DroppedFrame, Frame
from tidaltrack.runtime.recording.items import Closing
from tidaltrack.runtime.recording.reader import read_recording
from tidaltrack.workbench.evaluate.reasons import causes
from tidaltrack.workbench.evaluate.spans import joined, runs
from tidaltrack.workbench.files.clock import Latencies, clock_of
from tidaltrack.workbench.files.table import Table
from tidaltrack.workbench.files.track import Setup, TrackWriter, track_from_table

_UNKNOWN_MM = (math.nan,) * 3


@dataclass
class _Switch:
    """A `beam` message."""

    on: bool
    following: bool
    arrived_ns: int
    stamp_ns: int | None  # None if the daemon refused its time


@dataclass
class _Decisions:
    """Every one, between exposures too."""

    time_s: "array[float]" = field(default_factory=lambda: array("d"))
    outlooks_mm: "array[float]" = field(default_factory=lambda: array("d"))
    between: "array[float]" = field(default_factory=lambda: array("d"))
    first_answer: int | None = None  # the number of the first that answers an exposure
    gates: list[bool] = field(default_factory=list)
    may_follow: list[bool] = field(default_factory=list)
    reasons: list[tuple[str, ...]] = field(default_factory=list)


class Recorded:
    """Times are in Unix seconds."""

    def __init__(self, path: Path) -> None:
        recording, rows = read_recording(path), io.StringIO()
        self.opening, self.decisions = recording.opening, _Decisions()
        views, self._clock, self._latencies = self.opening.tracking.views, clock_of(recording), Latencies()
        self._writer = TrackWriter(rows, list(views), None, Setup.of(self.opening.loaded()), self._clock)
        room_mgy = {name: view.geometry.dose_mgy_per_frame for name, view in views.items()}
        self.couch_moves_s: list[float] = []
        self.counters: Counters | None = None
        self.dry_run: tuple[Hold, ...] = ()  # the same in every decision of a session
        switches = []
        for item in recording.items(
            ["decision", "frame", "dropped_frame", "beam", "clock_off", "couch_moved", "closing"]
        ):
            if isinstance(item, Published):
                self._add(item)
            elif isinstance(item, Frame | DroppedFrame):
                self._writer.add_frame(item, room_mgy.get(item.view))
            elif isinstance(item, Beam):
                switches.append(_Switch(item.on, item.following, self._clock.now_ns, item.time_ns))
            elif isinstance(item, ClockOff) and item.beam_on is not None:
                switches.append(_Switch(item.beam_on, item.following, self._clock.place(item.time_ns), None))
            elif isinstance(item, CouchMoved):
                self.couch_moves_s.append(self._clock.place(item.time_ns) / 1e9)
            elif isinstance(item, Closing):
                self.counters = item.counters
        self.loss = recording.loss()
        self._writer.finish()
        rows.seek(0)
        self.track = track_from_table(Table(path, rows))
        self.beam_spans, self.following_spans, self.mistimed_beams = self._beam(switches)

    @property
    def between(self) -> Floats:
        """Of each position that was published between exposures: its time, x, y, z, and 1 if markers gave it."""
        return np.reshape(self.decisions.between, (-1, 5))

    def _add(self, published: Published) -> None:
        decision, kept = published.tracked, self.decisions
        self.dry_run = tuple(each for each in published.decision.reasons if each in DRY_RUN)
        self._clock.read(published.sent_ns)
        if decision.exposure_ns is not None:
            time_ns = self._clock.place(decision.exposure_ns)
            self._latencies.recent_ns.append(latency_ns := self._clock.now_ns - time_ns)
            self._writer.add_in_time(decision, time_ns, latency_ns / 1e6)
            kept.first_answer = len(kept.gates) if kept.first_answer is None else kept.first_answer
        else:
            time_ns = self._latencies.as_exposure_ns(self._clock.now_ns)
            if decision.position_mm:
                kept.between.extend([time_ns / 1e9, *decision.position_mm, decision.mode is Mode.MARKERS])
        kept.time_s.append(time_ns / 1e9)
        kept.outlooks_mm.extend([*(decision.predicted_mm or _UNKNOWN_MM), decision.margin_mm or 0])
        kept.gates.append(decision.gate)
        kept.may_follow.append(decision.may_follow)
        kept.reasons.append(tuple(map(str, causes(decision.reasons))))

    def _beam(self, switches: list[_Switch]) -> tuple[Floats | None, Floats, int]:
        """A switch that is stamped outside the session still happened, at about the time when it arrived."""
        if not switches:
            return None, np.empty((0, 2)), 0
        first_s, last_s, slack_s = self.decisions.time_s[0], self._clock.now_ns / 1e9, MAX_AGE_NS / 1e9
        placed, mistimed = [], 0
        for switch in switches:
            time_s = (
                math.nan if switch.stamp_ns is None else self._clock.place(switch.stamp_ns, switch.arrived_ns) / 1e9
            )
            if not first_s - slack_s <= time_s <= last_s + slack_s:
                time_s, mistimed = max(first_s, switch.arrived_ns / 1e9), mistimed + 1
            placed.append((time_s, switch.on, switch.on and switch.following))
        times_s, on, following = np.array(sorted(placed, key=lambda each: each[0])).T
        edges_s = np.append(times_s, max(last_s, times_s[-1]))
        return joined(runs(edges_s, on)), joined(runs(edges_s, following)), mistimed
