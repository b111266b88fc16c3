"""Turn a stream of decisions into one row for each exposure, in time order."""

import csv
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from tidaltrack.protocol.decision import Decision
from tidaltrack.protocol.output import TRACK, check_output, whole_file
from tidaltrack.runtime.inputs.pairing import SAME_EXPOSURE_NS
from tidaltrack.workbench.files.clock import SteadyClock
from tidaltrack.workbench.files.frame_times import seconds_text
from tidaltrack.workbench.files.session import Exposure
from tidaltrack.workbench.files.track.columns import NO_DECISION, Setup, cells, row_cells, setup_cells

OVERTAKEN_NS = 1_000_000_000  # twice as late as the daemon takes a frame


class TrackWriter:
    def __init__(self, file: TextIO, views: Sequence[str], exposures: Iterable[Exposure] | None, setup: Setup | None):
        self._views, self._setup = views, setup_cells(setup)
        self._exposures = None if exposures is None else iter(exposures)
        self._due = self._next_exposure()
        self.clock = SteadyClock()  # for rows that come from the decisions alone
        self._waiting: dict[int, dict[str, str]] = {}  # rows by their time, which later decisions may still add to
        self._written_ns = -math.inf
        self._open: tuple[dict[str, str], int] | None = None  # the latest row if its gate is, and when it was sent
        self._csv = csv.DictWriter(file, list(self._row("", Decision(time_ns=0), None)), lineterminator="\n")
        self._csv.writeheader()

    def add(self, decision: Decision, latency_ms: float | None = None) -> None:
        """Take decisions in their order. The first for each exposure makes its row, and the others are passed over."""
        if self._exposures is None:
            self.clock.read(decision.time_ns)
        if (time_ns := decision.exposure_ns) is None:
            if self._open and not decision.gate:
                (row, sent_ns), self._open = self._open, None
                row |= cells(["closed_after_s"], [max(0, decision.time_ns - sent_ns) / 1e9])
        elif self._exposures is None:
            self.add_in_time(decision, self.clock.place(time_ns), latency_ms)
        else:
            self._pass_over(time_ns - SAME_EXPOSURE_NS)
            if self._due and self._due.time_ns <= time_ns:
                self._answer(self._due, decision, latency_ms, {})

    def add_in_time(self, decision: Decision, time_ns: int, latency_ms: float | None) -> None:
        """`time_ns` is its exposure's, on `clock`. The row waits a while, as one view may overtake another."""
        taken = any(abs(time_ns - other_ns) <= SAME_EXPOSURE_NS for other_ns in self._waiting)
        if time_ns > self._written_ns + SAME_EXPOSURE_NS and not taken:
            added = cells(["clock_added_s"], [self.clock.added_ns / 1e9 or None])
            self._keep(time_ns, self._row(seconds_text(time_ns), decision, latency_ms) | added, decision, latency_ms)

    def finish(self) -> None:
        self._pass_over(math.inf)
        self._write_waiting(math.inf)

    def _keep(self, time_ns: int, row: dict[str, str], decision: Decision, latency_ms: float | None) -> None:
        sent_ns = (decision.exposure_ns or 0) + round(1e6 * latency_ms) if latency_ms else decision.time_ns
        self._waiting[time_ns], self._open = row, (row, sent_ns) if decision.gate else None
        self._write_waiting(time_ns - OVERTAKEN_NS)

    def _write_waiting(self, before_ns: float) -> None:
        while self._waiting and (first_ns := min(self._waiting)) < before_ns:
            self._csv.writerow(self._waiting.pop(first_ns))
            self._written_ns = first_ns

    def _pass_over(self, before_ns: float) -> None:
        """Write a held row for each exposure before this time that has no decision."""
        while self._due and self._due.time_ns < before_ns:
            self._answer(self._due, Decision(time_ns=0), None, {"reasons": NO_DECISION})

    def _answer(self, due: Exposure, decision: Decision, latency_ms: float | None, more: dict[str, str]) -> None:
        beam = {} if due.beam_on is None else {"beam_on": str(int(due.beam_on))}
        self._keep(due.time_ns, self._row(due.time_s, decision, latency_ms) | beam | more, decision, latency_ms)
        self._due = self._next_exposure()

    def _next_exposure(self) -> Exposure | None:
        return next(self._exposures, None) if self._exposures else None

    def _row(self, time_s: str, decision: Decision, latency_ms: float | None) -> dict[str, str]:
        return row_cells(self._views, time_s, decision, latency_ms) | self._setup


@contextmanager
def write_track(
    path: Path, views: Sequence[str], exposures: Iterable[Exposure] | None, setup: Setup | None
) -> Iterator[TrackWriter]:
    """With `exposures` None, as for a recording, the rows are the decisions' exposures in Unix seconds."""
    check_output(path, TRACK)
    with whole_file(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = TrackWriter(file, views, exposures, setup)
        yield writer
        writer.finish()
