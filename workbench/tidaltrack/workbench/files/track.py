"""Write and read track.csv: one row for each exposure."""

import csv
import math
import re
import sys
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TextIO

import numpy as np
from numpy.typing import NDArray

from tidaltrack.protocol.decision import Decision
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Floats, Point, as_point
from tidaltrack.protocol.manifest import Identity
from tidaltrack.protocol.messages import Loaded
from tidaltrack.protocol.output import TRACK, check_output, whole_file
from tidaltrack.runtime.pairing import SAME_EXPOSURE_NS
from tidaltrack.workbench.files.clock import SteadyClock
from tidaltrack.workbench.files.frame_times import seconds_text
from tidaltrack.workbench.files.session import Exposure
from tidaltrack.workbench.files.table import Table, column_name, open_table

VERSION = 1
OVERTAKEN_NS = 1_000_000_000  # twice as late as the daemon takes a frame
NO_DECISION = "no_decision"  # the reason for an exposure that the daemon never answered
_NUMERIC = re.compile(
    r"time_s|gate|version|size_ratio|closed_after_s|clock_added_s|replay|.*_(px|mm|ms|deg|confidence)"
)


def _axes(prefix: str) -> list[str]:
    return [f"{prefix}{axis}_mm" for axis in "xyz"]


@dataclass(frozen=True)
class Setup:
    """What the decisions were made for. Every row repeats it, so that any part of a track explains itself."""

    identity: Identity
    bundle: str
    planned_mm: Point
    lead_ms: float
    window_mm: float | Point  # a sphere's radius, or a box's half-widths
    replay: bool = False  # the gate is then what it would have been, and permitted no beam
    beam_on_ms: float | None = None  # this and the next are the lead where a track does not give them
    beam_off_ms: float | None = None

    @classmethod
    def of(cls, loaded: Loaded) -> Self:
        gate = loaded.planned_mm, loaded.lead_ms, loaded.window_mm
        return cls(loaded.identity, loaded.bundle, *gate, loaded.replay, loaded.beam_on_ms, loaded.beam_off_ms)


class TrackWriter:
    def __init__(self, file: TextIO, views: Sequence[str], exposures: Iterable[Exposure] | None, setup: Setup | None):
        self._views, self._setup = views, _setup_cells(setup)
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
                row |= _cells(["closed_after_s"], [max(0, decision.time_ns - sent_ns) / 1e9])
        elif self._exposures is None:
            self.add_in_time(decision, self.clock.place(time_ns), latency_ms)
        else:
            self._pass_over(time_ns - SAME_EXPOSURE_NS)
            if self._due and self._due.time_ns <= time_ns:
                self._keep(self._due.time_ns, self._row(self._due.time_s, decision, latency_ms), decision, latency_ms)
                self._due = self._next_exposure()

    def add_in_time(self, decision: Decision, time_ns: int, latency_ms: float | None) -> None:
        """`time_ns` is its exposure's, on `clock`. The row waits a while, as one view may overtake another."""
        taken = any(abs(time_ns - other_ns) <= SAME_EXPOSURE_NS for other_ns in self._waiting)
        if time_ns > self._written_ns + SAME_EXPOSURE_NS and not taken:
            added = _cells(["clock_added_s"], [self.clock.added_ns / 1e9 or None])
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
            held = Decision(time_ns=0)
            self._keep(
                self._due.time_ns, self._row(self._due.time_s, held, None) | {"reasons": NO_DECISION}, held, None
            )
            self._due = self._next_exposure()

    def _next_exposure(self) -> Exposure | None:
        return next(self._exposures, None) if self._exposures else None

    def _row(self, time_s: str, decision: Decision, latency_ms: float | None) -> dict[str, str]:
        row = {"time_s": time_s}
        sightings = {view: decision.sightings.get(view) for view in self._views}
        for view, seen in sightings.items():
            row |= _cells([f"{view}_u_px", f"{view}_v_px"], seen.pixel if seen else None)
        row |= _cells(_axes(""), decision.position_mm) | _cells(_axes("predicted_"), decision.predicted_mm)
        row |= {"gate": str(int(decision.gate)), "reasons": "|".join(decision.reasons), "mode": decision.mode}
        row |= _cells(["uncertainty_mm", "margin_mm"], [decision.uncertainty_mm, decision.margin_mm])
        row |= _cells(_axes("couch_"), decision.couch_correction_mm) | _cells(["latency_ms"], [latency_ms])
        for view, seen in sightings.items():
            row |= _cells([f"{view}_confidence"], [seen.confidence] if seen else None)
            row[f"{view}_fault"] = seen.fault if seen and seen.fault else ""
        hints = [f"View {view}: {seen.hint}" for view, seen in sightings.items() if seen and seen.hint]
        row["hint"] = "|".join(hints)
        row |= _cells(
            ["gantry_deg", "position_uncertainty_mm", "size_ratio"],
            [decision.gantry_deg, decision.position_uncertainty_mm, decision.size_ratio],
        )
        return row | {"closed_after_s": "", "clock_added_s": ""} | self._setup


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


def _cells(names: Sequence[str], values: Sequence[float | None] | None) -> dict[str, str]:
    pairs = zip(names, values or [None] * len(names), strict=True)
    return {name: f"{value:z.4f}" if value is not None and math.isfinite(value) else "" for name, value in pairs}


def _as_text(text: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@", "'")) else text


def _setup_cells(setup: Setup | None) -> dict[str, str]:
    if setup is None:
        return {"version": str(VERSION)}
    identity, window = setup.identity, setup.window_mm
    texts = {
        "patient_id": identity.patient_id,
        "plan": identity.plan,
        "target": identity.target,
        "bundle": setup.bundle,
        "plan_uid": identity.plan_uid,
    }
    return {
        **_cells([*_axes("planned_"), "lead_ms"], [*setup.planned_mm, setup.lead_ms]),
        **(_cells(_axes("window_"), window) if isinstance(window, tuple) else _cells(["window_mm"], [window])),
        **_cells(["beam_on_ms", "beam_off_ms"], [setup.beam_on_ms, setup.beam_off_ms]),
        **{name: _as_text(text) for name, text in texts.items()},
        **_cells(_axes("isocentre_"), identity.isocentre_mm),
        **_cells(["couch_deg"], [identity.couch_deg]),
        "replay": str(int(setup.replay)),
        "version": str(VERSION),
    }


@dataclass(frozen=True)
class Track:
    """A row for each exposure, with NaN or an empty string where a value is unknown."""

    time_s: Floats
    position_mm: Floats
    predicted_mm: Floats
    gate: NDArray[np.bool_]
    reasons: list[tuple[str, ...]]
    mode: list[str]
    gantry_deg: Floats
    position_uncertainty_mm: Floats
    size_ratio: Floats
    uncertainty_mm: Floats
    margin_mm: Floats
    couch_correction_mm: Floats
    latency_ms: Floats
    closed_after_s: Floats  # where a decision between exposures closed the gate
    clock_added_s: Floats  # to the daemon's time, since its clock was set back
    pixels: dict[str, Floats]  # by view, like the next two
    confidence: dict[str, Floats]
    faults: dict[str, list[str]]
    hints: list[str]  # each once
    setup: Setup | None  # None for a file with only the fixed columns


def read_track(path: Path) -> Track:
    with open_table(path) as table:
        return track_from_table(table)


def track_from_table(table: Table) -> Track:
    columns = _Columns(table)
    views = [heading[:-5] for heading, name in zip(table.headings, table.names, strict=True) if name.endswith("_u_px")]
    reasons = {text: tuple(filter(None, re.split(r"[|;,\s]+", text))) for text in set(columns.words("reasons"))}
    return Track(
        time_s=columns.floats("time_s")[:, 0],
        position_mm=columns.floats(*_axes("")),
        predicted_mm=columns.floats(*_axes("predicted_")),
        gate=columns.floats("gate")[:, 0] == 1,
        reasons=[reasons[text] for text in columns.words("reasons")],
        mode=columns.words("mode"),
        gantry_deg=columns.floats("gantry_deg")[:, 0],
        position_uncertainty_mm=columns.floats("position_uncertainty_mm")[:, 0],
        size_ratio=columns.floats("size_ratio")[:, 0],
        uncertainty_mm=columns.floats("uncertainty_mm")[:, 0],
        margin_mm=columns.floats("margin_mm")[:, 0],
        couch_correction_mm=columns.floats(*_axes("couch_")),
        latency_ms=columns.floats("latency_ms")[:, 0],
        closed_after_s=columns.floats("closed_after_s")[:, 0],
        clock_added_s=columns.floats("clock_added_s")[:, 0],
        pixels={view: columns.floats(f"{view}_u_px", f"{view}_v_px") for view in views},
        confidence={view: columns.floats(f"{view}_confidence")[:, 0] for view in views},
        faults={view: columns.words(f"{view}_fault") for view in views},
        hints=list(dict.fromkeys(hint for text in columns.words("hint") if text for hint in text.split("|"))),
        setup=_read_setup(table.path, columns) if "planned_x_mm" in table.names else None,
    )


class _Columns:
    """A track's checked columns. One that the file lacks is empty."""

    def __init__(self, table: Table) -> None:
        if missing := [
            name for name in ["time_s", *_axes(""), *_axes("predicted_"), "gate"] if name not in table.names
        ]:
            raise InputError(
                f"{table.path} is not a track: it has no {', '.join(missing)}. Name one that `track` or `replay` wrote."
            )
        self._numbers = numbers = {name: array("d") for name in table.names if _NUMERIC.fullmatch(name)}
        self._texts: dict[str, list[str]] = {name: [] for name in table.names if name and name not in numbers}
        times = numbers["time_s"]
        for cells in table.rows():
            for column, name in enumerate(table.names):
                if name in numbers:
                    numbers[name].append(table.number(cells, column))
                elif name:
                    self._texts[name].append(sys.intern(cells[column]))
            if "version" in numbers and numbers["version"][-1] > VERSION:
                raise InputError(f"{table.path} is a track from a later tidaltrack. Upgrade.")
            if numbers["gate"][-1] not in (0, 1):
                raise table.error("the gate is neither 0 nor 1. Use the track as it was written.")
            if not times[-1] > (times[-2] if len(times) > 1 else -math.inf):
                raise table.error("the time is missing, or not after the one above. Keep one session, in time order.")
        self._count = len(times)
        if not self._count:
            raise InputError(f"{table.path} has no exposures. Name a session that had frames.")

    def floats(self, *names: str) -> Floats:
        return np.column_stack([self._numbers.get(column_name(name), np.full(self._count, np.nan)) for name in names])

    def words(self, name: str) -> list[str]:
        return self._texts.get(column_name(name), [""] * self._count)


def _read_setup(path: Path, columns: _Columns) -> Setup:
    window = ["window_mm"] if np.isfinite(columns.floats("window_mm")).any() else _axes("window_")
    values = columns.floats(*_axes("planned_"), "lead_ms", *window)
    # These are empty before they were written, and the first four without a plan.
    optional = columns.floats(*_axes("isocentre_"), "couch_deg", "beam_on_ms", "beam_off_ms")
    labels = [set(columns.words(name)) for name in ("patient_id", "plan", "target", "bundle", "plan_uid")]
    constant = np.isclose(optional, optional[0], equal_nan=True).all()
    if not ((values == values[0]).all() and constant) or max(map(len, labels)) > 1:
        raise InputError(
            f"The rows of {path} do not all give one patient, bundle, planned position, lead and window. "
            "Keep one session in a file, with all its columns."
        )
    patient_id, plan, target, bundle, plan_uid = (label.pop().removeprefix("'") for label in labels)
    isocentre_mm = as_point(optional[0, :3]) if np.isfinite(optional[0, :3]).all() else None
    couch_deg, on_ms, off_ms = (value if math.isfinite(value) else None for value in optional[0, 3:].tolist())
    identity = Identity(patient_id, plan, target, plan_uid, isocentre_mm, couch_deg)
    window_mm = float(values[0, 4]) if len(window) == 1 else as_point(values[0, 4:])
    replay = bool((columns.floats("replay") == 1).any())
    return Setup(identity, bundle, as_point(values[0, :3]), float(values[0, 3]), window_mm, replay, on_ms, off_ms)
