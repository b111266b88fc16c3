"""Breathing markers and tumour positions over time."""

import re
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Floats
from tidaltrack.protocol.messages import MAX_CHANNELS
from tidaltrack.workbench.files.channels import (
    COUNTERS,
    behaves_otherwise,
    is_named_otherwise,
    lost_flags,
    marker_option,
    no_reading,
)
from tidaltrack.workbench.files.rpm import is_rpm, read_rpm
from tidaltrack.workbench.files.table import MM_PER_UNIT, Table, column_name, is_remark, open_table

AXES = ("x_mm", "y_mm", "z_mm")
MAX_MISPLACED_ROWS = 5  # in a row; more is a clock that restarted, not a glitch
MAX_STEP_S = 2.5
# A straight line bridges one missing sample, or any gap up to the first of these, but none past the second.
BRIDGED_S = (0.25, 0.55)


@dataclass(frozen=True)
class Trace:
    time_s: Floats  # strictly rising
    values: Floats  # [samples, channels]
    channels: tuple[str, ...]
    notes: tuple[str, ...] = ()  # what the reader inferred or left out, for the user

    @property
    def step_s(self) -> float:
        return usual_step(self.time_s)

    def at(self, time_s: ArrayLike) -> Floats:
        """The values at other times, by straight lines between samples; NaN outside the trace and in its gaps."""
        wanted = np.asarray(time_s, float)
        values = np.column_stack([np.interp(wanted, self.time_s, column) for column in self.values.T])
        after = np.searchsorted(self.time_s, wanted)
        edges = np.concatenate([[-np.inf], self.time_s, [np.inf]])
        since, until = wanted - edges[after], edges[after + 1] - wanted
        known = (since + until <= np.clip(2.5 * self.step_s, *BRIDGED_S)) | (np.minimum(since, until) <= 0.002)
        return np.where(known[:, None], values, np.nan)


def usual_step(times: Floats) -> float:
    steps = np.diff(times)
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else 0.0


def read_positions(path: Path) -> Trace:
    """The x, y and z of a positions file or a track. Rows without a whole position are left out."""
    with open_table(path) as table:
        if missing := [axis for axis in AXES if axis not in position_columns(table)]:
            raise InputError(
                f"{path} has no column {' or '.join(missing)}. It has: {', '.join(table.names)}. "
                "Name the positions x_mm, y_mm and z_mm, or x_cm and so on."
            )
        return read_axes(table, at_least=3)


def position_columns(table: Table) -> dict[str, int]:
    names = [_in_millimetres(name)[0] for name in table.names]
    return {axis: names.index(axis) for axis in AXES if axis in names}


def read_axes(table: Table, at_least: int = 1) -> Trace:
    """Those of x, y and z that have numbers, in the rows that have them all."""
    trace = _read_columns(table, list(position_columns(table).values()))
    used = np.flatnonzero(np.isfinite(trace.values).any(axis=0))
    whole = np.isfinite(trace.values[:, used]).all(axis=1)
    if whole.sum() < 2 or len(used) < at_least:
        raise InputError(
            f"{table.path} has fewer than two rows with a position. Name a file in which the tumour was found."
        )
    channels = tuple(trace.channels[column] for column in used)
    return Trace(trace.time_s[whole], trace.values[whole][:, used], channels, trace.notes)


def read_markers(files: Sequence[str | Path], offset_s: float = 0.0) -> Trace:
    """The channels of one or more files, each [NAME=]FILE[:COLUMN,...], with `offset_s` added to their times."""
    if not np.isfinite(offset_s):
        raise InputError(f"The marker offset is {offset_s}. Give a number of seconds.")
    labels, paths, columns = zip(*map(marker_option, files), strict=True)
    traces = list(map(_read_marker_file, paths, columns))
    channels = [channel for trace in traces for channel in trace.channels]
    if len(set(channels)) < len(channels):
        labels = tuple(label or own for label, own in zip(labels, _distinct_parts(paths), strict=True))
    channels = [
        column_name(f"{label} {channel}")
        for label, trace in zip(labels, traces, strict=True)
        for channel in trace.channels
    ]
    if len(set(channels)) < len(channels):
        raise InputError("Two marker files have the same channels. Name each marker: --markers NAME=FILE.")
    if len(channels) > MAX_CHANNELS:
        raise InputError(f"The markers have {len(channels)} channels, over the limit of {MAX_CHANNELS}. Remove some.")
    time_s, values = _side_by_side(traces)
    if len(time_s) < 2:
        raise InputError(f"{' and '.join(map(str, paths))} share no times. Give files from one recording.")
    return Trace(time_s + offset_s, values, tuple(channels), tuple(note for trace in traces for note in trace.notes))


def _read_marker_file(path: Path, wanted: list[str]) -> Trace:
    if is_rpm(path):
        if wanted:
            raise InputError(f"{path} is an RPM export, which has one channel. Name no columns after it.")
        rows, notes = read_rpm(path)
        trace = _in_order(path, rows, ("chest_mm",), notes)
    else:
        trace = _read_named(path, wanted) if wanted else _read_breathing(path)
    if trace.step_s > MAX_STEP_S:
        raise InputError(
            f"{path} has a sample every {trace.step_s:g} s, too slow to follow breathing. "
            "If its times are milliseconds, name the column time_ms."
        )
    used = np.isfinite(trace.values).any(axis=0)
    if not used.any():
        raise InputError(f"{path} has no marker values. Export the recording again.")
    channels = tuple(trace.channels[column] for column in np.flatnonzero(used))
    notes = [
        f"{path}: column {name} has no numbers and is left out." for name in trace.channels if name not in channels
    ]
    return Trace(trace.time_s, trace.values[:, used], channels, (*trace.notes, *notes))


def _read_named(path: Path, wanted: Sequence[str]) -> Trace:
    with open_table(path) as table:
        own = {name: at for at, name in enumerate(table.names) if name and at not in table.time_columns}
        own = {_in_millimetres(name)[0]: at for name, at in own.items()} | own
        names = [column_name(name) for name in wanted]
        if missing := [name for name in names if name not in own]:
            raise InputError(f'{path} has no column "{missing[0]}" to follow. Name some of: {", ".join(own)}.')
        if len(names) > MAX_CHANNELS:
            raise InputError(f"{path} has {len(names)} columns of markers. It needs from 1 to {MAX_CHANNELS}.")
        return _read_columns(table, sorted({own[name] for name in names}))


def _read_breathing(path: Path) -> Trace:
    with open_table(path) as table:
        names = [name for at, name in enumerate(table.names) if at not in table.time_columns and name not in COUNTERS]
    cure = f"To choose, name the columns: --markers {path}:COLUMN,COLUMN"
    if not (used := [name for name in names if not is_named_otherwise(name)]):
        raise InputError(f"{path} has 0 columns of markers among: {', '.join(table.names)}. {cure}")
    trace = _read_named(path, used)
    columns = list(zip(used, trace.channels, trace.values.T, strict=True))
    flags = [name for name, channel, values in columns if behaves_otherwise(channel, values)]
    if flags and any(name not in flags and np.isfinite(values).any() for name, _, values in columns):
        trace = _read_named(path, used := [name for name in used if name not in flags])
    if left_out := ", ".join(name for name in names if name not in used):
        return replace(trace, notes=(*trace.notes, f"{path}: left out as not breathing: {left_out}. {cure}"))
    return trace


def _in_millimetres(name: str) -> tuple[str, float]:
    stem, _, unit = name.rpartition("_")
    return (f"{stem}_mm", MM_PER_UNIT[unit]) if stem and unit in MM_PER_UNIT else (name, 1.0)


def _read_columns(table: Table, columns: list[int]) -> Trace:
    numbers, flags, flagged = array("d"), lost_flags(table.names), []
    remarks: dict[int, InputError] = {}
    for cells in table.rows():
        for column in columns:
            if is_remark(cells[column]):
                problem = f'"{cells[column][:40]}" stands among the numbers of {table.headings[column]}. Remove it.'
                remarks.setdefault(column, table.error(problem))
                cells[column] = ""
        if any(cells[column] for column in columns):
            numbers.extend([table.line, *(table.number(cells, column) for column in [table.time_column, *columns])])
            flagged.append(any(words.fullmatch(cells[at]) for at, words in flags.items()))
    rows = np.frombuffer(numbers).reshape(-1, 2 + len(columns))
    for column, error in remarks.items():
        if np.isfinite(rows[:, 2 + columns.index(column)]).any():
            raise error
    _require_samples(table.path, len(rows))
    exponent, notes = table.time_exponent(usual_step(rows[:, 1]))
    channels, gains = zip(*(_in_millimetres(table.names[column]) for column in columns), strict=True)
    rows[:, 1] /= 10**-exponent
    lost = np.column_stack([no_reading(values) for values in rows[:, 2:].T]) | np.array(flagged)[:, None]
    rows[:, 2:] = np.where(lost, np.nan, rows[:, 2:]) * gains
    if count := int(lost.any(axis=1).sum()):
        notes.append(f"{table.path}: {count} of {len(rows)} samples are marked as lost, and are not used.")
        if not np.isfinite(rows[:, 2:]).any():
            raise InputError(
                f"{table.path} marks every sample as lost, by a flag or a value like 999. Record it again."
            )
        rows = rows[~lost.any(axis=1) | np.isfinite(rows[:, 2:]).any(axis=1)]
    return _in_order(table.path, rows, channels, notes)


def _require_samples(path: Path, count: int) -> None:
    if count < 2:
        raise InputError(f"{path} has fewer than two usable samples. Export the recording again.")


def _in_order(path: Path, rows: Floats, channels: tuple[str, ...], notes: Iterable[str]) -> Trace:
    """Keep each row (line, time, values...) that is later than all before it, so that no later row changes it."""
    _require_samples(path, len(rows))
    lines, time_s, values = rows[:, 0].astype(int), rows[:, 1], rows[:, 2:]
    latest = np.concatenate([[-np.inf], np.fmax.accumulate(np.nan_to_num(time_s, nan=-np.inf))[:-1]])
    kept = time_s > latest
    # Copies of the row above, and padding with zeros, say nothing about the clock.
    harmless = np.concatenate([[False], (rows[1:, 1:] == rows[:-1, 1:]).all(axis=1)])
    run = np.cumsum(kept)[~kept & ~harmless]
    if len(run) and np.bincount(run).max() > MAX_MISPLACED_ROWS:
        first = np.flatnonzero(~kept & ~harmless)[np.argmax(np.bincount(run)[run] > MAX_MISPLACED_ROWS)]
        raise InputError(
            f"{path}, line {lines[first]}: the time {time_s[first]:g} s and those after it are not later than "
            f"{latest[first]:g} s above. Keep one recording in a file, in order, with all decimals of its times."
        )
    _require_samples(path, int(kept.sum()))
    if count := int((~kept).sum()):
        notes = [
            *notes,
            f"{path}: left out {count} of {len(rows)} rows whose time is missing, repeats or steps back, "
            f"first at line {lines[~kept][0]}.",
        ]
    return Trace(time_s[kept], values[kept], channels, tuple(notes))


def _distinct_parts(paths: Sequence[Path]) -> list[str]:
    """What tells the files apart. A date that they share would stop the channels from matching on another day."""
    words = [re.split(r"[\W_]+", path.stem) for path in paths]
    return ["_".join(word for word in own if not all(word in other for other in words)) for own in words]


def _side_by_side(traces: list[Trace]) -> tuple[Floats, Floats]:
    """Pair each sample of the slowest trace with the nearest of each other, at the time when all have arrived."""
    slowest = max(traces, key=lambda trace: trace.step_s)
    times, values = [], []
    for trace in traces:
        nearest = np.searchsorted((trace.time_s[1:] + trace.time_s[:-1]) / 2, slowest.time_s)
        times.append(trace.time_s[nearest])
        values.append(trace.values[nearest])
    time_s = np.max(times, axis=0)
    close = (abs(np.array(times) - slowest.time_s) <= 0.75 * slowest.step_s).all(axis=0)
    time_s, first = np.unique(time_s[close], return_index=True)
    return time_s, np.hstack(values)[close][first]
