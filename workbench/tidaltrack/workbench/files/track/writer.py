"""Turn a stream of decisions into one row for each exposure, in time order."""

import csv
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TextIO

from tidaltrack.protocol.decision import LIFETIME_NS, Decision
from tidaltrack.protocol.dose import Dose
from tidaltrack.protocol.output import TRACK, check_output, whole_file
from tidaltrack.runtime.inputs.events import DroppedFrame, Frame
from tidaltrack.runtime.inputs.pairing import SAME_EXPOSURE_NS
from tidaltrack.workbench.files.clock import Latencies, SteadyClock
from tidaltrack.workbench.files.frame_times import seconds_text
from tidaltrack.workbench.files.session import Exposure
from tidaltrack.workbench.files.track.columns import NO_DECISION, Setup, cells, dose_cells, row_cells, setup_cells

OVERTAKEN_NS = 1_000_000_000  # twice as late as the daemon takes a frame
MAX_SEARCHED = 128  # of the latest rows, for one of the same exposure
_UNANSWERED = Decision(time_ns=0)


@dataclass
class _Row:
    time_s: str
    more: dict[str, str]  # the cells that no decision gives
    doses: dict[str, Dose] = field(default_factory=dict)
    decision: Decision | None = None
    latency_ms: float | None = None


class TrackWriter:
    def __init__(
        self,
        file: TextIO,
        views: Sequence[str],
        exposures: Iterable[Exposure] | None,
        setup: Setup | None,
        clock: SteadyClock | None = None,
    ) -> None:
        self._views, self._setup = views, setup_cells(setup)
        self._exposures = None if exposures is None else iter(exposures)
        self._due = self._next_exposure()
        self.clock = clock or SteadyClock()  # for rows that do not come from `exposures`
        self._waiting: dict[int, _Row] = {}  # by their time, for later decisions and frames may still add to them
        self._unplaced: list[tuple[int, int, str, Dose]] = []  # frames: the arrival, the stamp, the view and the dose
        self._written_ns = -math.inf
        self._open: tuple[_Row, int] | None = None  # the latest row if its gate is, and when it was sent
        self._latencies, self._decided_ns = Latencies(), 0  # of a live daemon
        self._csv = csv.DictWriter(file, list(self._cells(_Row("", {}))), lineterminator="\n")
        self._csv.writeheader()

    def add(self, decision: Decision, latency_ms: float | None = None) -> None:
        """Take decisions in their order. The first for each exposure makes its row, and the others are ignored."""
        if self._exposures is None:
            self.clock.read(decision.time_ns)
        if latency_ms:
            self._latencies.recent_ns.append(round(1e6 * latency_ms))
        if self._latencies.recent_ns:
            self._close_if_expired(decision.exposure_ns or self._latencies.as_exposure_ns(decision.time_ns))
        if (time_ns := decision.exposure_ns) is None:
            if self._open and not decision.gate:
                (row, sent_ns), self._open = self._open, None
                row.more |= cells(["closed_after_s"], [max(0, decision.time_ns - sent_ns) / 1e9])
        elif self._exposures is None:
            self.add_in_time(decision, self.clock.place(time_ns), latency_ms)
        else:
            self._add_unanswered(time_ns - SAME_EXPOSURE_NS)
            if self._due and self._due.time_ns <= time_ns:
                self._answer(self._due, decision, latency_ms)

    def add_frame(self, frame: Frame | DroppedFrame, room_mgy: float | None) -> None:
        """A recorded frame, before its decision. One that gets none still has a row."""
        if frame.view in self._views:
            self._unplaced.append((self.clock.now_ns, frame.time_ns, frame.view, frame.dose.or_rooms(room_mgy)))

    def add_in_time(self, decision: Decision, time_ns: int, latency_ms: float | None) -> None:
        """`time_ns` is its exposure's, on `clock`. The row waits a while, as one view may overtake another."""
        self._place_frames()
        if time_ns > self._written_ns + SAME_EXPOSURE_NS and not (row := self._row_at(time_ns)).decision:
            row.decision, row.latency_ms = decision, latency_ms
            self._keep(time_ns, row)

    def finish(self) -> None:
        self._place_frames()
        self._add_unanswered(math.inf)
        self._write_waiting(math.inf)

    def _close_if_expired(self, decided_ns: int) -> None:
        """A daemon that is silent for longer than a decision lasts has closed the gate."""
        if self._open and decided_ns > (expired_ns := self._decided_ns + LIFETIME_NS):
            (row, _), self._open = self._open, None
            assert row.decision
            row.more |= cells(["closed_after_s"], [(expired_ns - (row.decision.exposure_ns or 0)) / 1e9])
        self._decided_ns = max(self._decided_ns, decided_ns)

    def _place_frames(self) -> None:
        """Only after a decision, which shows any step of the clock. An absurd stamp gives way to the arrival."""
        clock, frames, self._unplaced = self.clock, self._unplaced, []
        for arrived_ns, stamp_ns, view, dose in frames:
            time_ns = clock.place(stamp_ns, arrived_ns or None)
            earliest_ns = max(self._written_ns + SAME_EXPOSURE_NS, clock.first_ns - OVERTAKEN_NS)
            plausible = earliest_ns < time_ns < clock.now_ns + OVERTAKEN_NS
            doses = self._row_at(time_ns if plausible else arrived_ns or clock.now_ns).doses
            doses[view] = doses[view].plus(dose) if view in doses else dose

    def _row_at(self, time_ns: int) -> _Row:
        self.clock.imaging = True
        for other_ns in islice(reversed(self._waiting), MAX_SEARCHED):
            if abs(time_ns - other_ns) <= SAME_EXPOSURE_NS:
                return self._waiting[other_ns]
        added = cells(["clock_added_s"], [self.clock.added_ns / 1e9 or None])
        return self._waiting.setdefault(time_ns, _Row(seconds_text(time_ns), added))

    def _keep(self, time_ns: int, row: _Row) -> None:
        decision, latency_ms = row.decision or _UNANSWERED, row.latency_ms
        sent_ns = (decision.exposure_ns or 0) + round(1e6 * latency_ms) if latency_ms else decision.time_ns
        self._open = (row, sent_ns) if decision.gate else None
        self._write_waiting(time_ns - OVERTAKEN_NS)

    def _write_waiting(self, before_ns: float) -> None:
        for time_ns in sorted(each for each in self._waiting if each < before_ns):
            self._csv.writerow(self._cells(self._waiting.pop(time_ns)))
            self._written_ns = time_ns

    def _add_unanswered(self, before_ns: float) -> None:
        """Write a held row for each exposure before this time that has no decision."""
        while self._due and self._due.time_ns < before_ns:
            self._answer(self._due, None, None)

    def _answer(self, due: Exposure, decision: Decision | None, latency_ms: float | None) -> None:
        beam = {} if due.beam_on is None else {"beam_on": str(int(due.beam_on))}
        row = self._waiting[due.time_ns] = _Row(due.time_s, beam, dict(due.doses), decision, latency_ms)
        self._keep(due.time_ns, row)
        self._due = self._next_exposure()

    def _next_exposure(self) -> Exposure | None:
        return next(self._exposures, None) if self._exposures else None

    def _cells(self, row: _Row) -> dict[str, str]:
        decided = row_cells(self._views, row.time_s, row.decision or _UNANSWERED, row.latency_ms)
        reasons = {} if row.decision else {"reasons": NO_DECISION}
        return decided | reasons | row.more | dose_cells(row.doses) | self._setup


@contextmanager
def write_track(
    path: Path,
    views: Sequence[str],
    exposures: Iterable[Exposure] | None,
    setup: Setup | None,
    clock: SteadyClock | None = None,
) -> Iterator[TrackWriter]:
    """With `exposures` None, as for a recording, the rows are the decisions' exposures in Unix seconds."""
    check_output(path, TRACK)
    with whole_file(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = TrackWriter(file, views, exposures, setup, clock)
        yield writer
        writer.finish()
