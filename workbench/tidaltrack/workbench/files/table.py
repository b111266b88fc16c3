"""Read a table with a time column, as spreadsheets and instruments save it."""

import codecs
import csv
import math
import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import NamedTuple

from tidaltrack.protocol.errors import InputError

MAX_BYTES = 256 * 2**20
MAX_TITLE_LINES = 100
MAX_CELL_LINES = 20
DELIMITERS = "\t;,"

# The power of ten that takes each unit to seconds.
TIME_UNITS = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 0),
    **dict.fromkeys(["ms", "msec", "millis", "millisecond", "milliseconds"], -3),
    **dict.fromkeys(["us", "microseconds"], -6),
    **dict.fromkeys(["ns", "nanoseconds"], -9),
}
MM_PER_UNIT = {"mm": 1.0, "cm": 10.0, "m": 1000.0}
_TIME = re.compile(rf"(?:t|(?:frame_?|elapsed_?)?time(?:_?stamp)?)(?:_in)?(?:_?({'|'.join(TIME_UNITS)}))?")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d{1,3})?", re.IGNORECASE | re.ASCII)
_PLAIN_NUMBER = re.compile(r"-?[0-9]{1,20}\.?[0-9]*")
_NEARLY_A_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,'\s]*(e[-+−]?\d+)?\S{0,3}", re.IGNORECASE)
_ISO_8601 = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d")
_COMMENT = re.compile(r"#(?!#+$|[A-Z/0]+[!?]?$)")  # but not a spreadsheet's #### or #VALUE!
_NO_VALUE = {"", "nan", "-nan", "na", "n/a", "#n/a", "#nv", "null", "none", "inf", "-inf", "+inf"}
# Steps of a clock that has no unit in its header. Anything else could be either, or a counter.
_STEP_OF_SECONDS, _STEP_OF_MILLISECONDS = (0.002, 0.6), (4, 1500)


class Key(NamedTuple):
    """The column that every row has, by which the header is found."""

    pattern: re.Pattern[str]
    words: str
    names: str


BY_TIME = Key(_TIME, "time column", "time_s or time_ms")


def column_name(text: str) -> str:
    """`Time (s)`, `TIME [S]` and `time_s` are one name."""
    return re.sub(r"[\W_]+", "_", text.casefold()).strip("_")


def is_remark(cell: str) -> bool:
    """A number that is written wrongly, as with a unit, is none."""
    return not _NEARLY_A_NUMBER.fullmatch(cell) and cell.lower() not in _NO_VALUE


def check_size(path: Path) -> None:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES >> 20} MB for a table. Cut it to one session.")


class Table:
    """The rows below a header, read once and in order."""

    def __init__(self, path: Path, lines: Iterator[str], key: Key = BY_TIME) -> None:
        self.path = path
        self.line, self._delimiter, self.headings = _find_header(path, lines, key)
        self._named = max(column for column, heading in enumerate(self.headings) if heading) + 1
        self._decimal_marks: dict[str, int] = {}
        self._has_points = False
        self.names = [column_name(heading) for heading in self.headings]
        self._first_clock = next(column for column, name in enumerate(self.names) if key.pattern.fullmatch(name))
        self._rows = self._filled_rows(lines)
        if first := next(self._rows, None):
            if any(column_name(cell) in TIME_UNITS for cell in first) and not any(map(_NUMBER.fullmatch, first)):
                self.names = [self._with_unit(name, unit) for name, unit in zip(self.names, first, strict=True)]
            else:
                self._rows = chain([first], self._rows)
        if twice := next((name for name in self.names if name and self.names.count(name) > 1), None):
            raise InputError(f'{path} has two columns named "{twice}". Give each its own name.')
        clocks = {column: match[1] for column, name in enumerate(self.names) if (match := key.pattern.fullmatch(name))}
        self.time_columns = set(clocks)
        self.time_column = next((column for column, unit in clocks.items() if unit), min(clocks))
        self._time_unit = clocks[self.time_column]

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.path}, line {self.line}: {problem}")

    def rows(self) -> Iterator[list[str]]:
        """Each row that is not empty or a comment, with one cell for each name."""
        return self._rows

    def _with_unit(self, name: str, cell: str) -> str:
        """Some instruments write the units in a row of their own."""
        unit, own = column_name(cell), name.rpartition("_")[2]
        if not unit or not name or unit == own:
            return name
        if own in {*TIME_UNITS, *MM_PER_UNIT}:
            raise self.error(f'it gives "{cell}" as the unit of {name}. Make the two agree, or remove the row.')
        return f"{name}_{unit}"

    def _split(self, lines: Iterator[str]) -> Iterator[list[str]]:
        """A quoted cell may go on over several lines, but never over a row: then its quote was a stray one."""
        ahead: deque[str] = deque()
        while line := ahead.popleft() if ahead else next(lines, ""):
            self.line += 1
            cells = _cells(line, self._delimiter)
            if _is_open(cells):
                ahead.extend(islice(lines, MAX_CELL_LINES - len(ahead)))
                text = line
                for count, more in enumerate(takewhile(self._is_text, list(ahead)), 1):
                    if not _is_open(joined := _cells(text := text + more, self._delimiter)):
                        cells, ahead, self.line = joined, deque(islice(ahead, count, None)), self.line + count
                        break
            while _is_open(cells):
                cells = _cells(line := "".join(line.rsplit('"', 1)), self._delimiter)
            yield cells

    def _is_text(self, line: str) -> bool:
        cells = [cell.strip(' "\r\n') for cell in line.replace("−", "-").split(self._delimiter)]
        return len(cells) <= self._first_clock or not _NUMBER.fullmatch(cells[self._first_clock])

    def _filled_rows(self, lines: Iterator[str]) -> Iterator[list[str]]:
        width, named = len(self.headings), self._named
        for cells in self._split(lines):
            cells = [cell.strip() for cell in cells]
            if not any(cells) or _COMMENT.match(cells[0]) or cells == self.headings:
                continue
            if len(cells) < named or any(cells[named:]):
                raise self.error(
                    f"it has {len(cells)} cells, but the header has {named}. Mend or remove the row. "
                    "A file with decimal commas needs semicolons or tabs between its columns."
                )
            yield (cells + [""] * width)[:width]

    def digits(self, cells: list[str], column: int) -> str:
        """A cell's number with a decimal point, or "nan" where it has no value."""
        if not (cell := cells[column]):
            return "nan"
        if self._has_points and _PLAIN_NUMBER.fullmatch(cell):  # nearly every cell, and none of the checks can fail it
            return cell
        cell = cell.replace("−", "-")
        if cell.lower() in _NO_VALUE:
            return "nan"
        if column == self.time_column and _ISO_8601.match(cell):
            with suppress(ValueError, OverflowError):
                unix_s, self._time_unit = datetime.fromisoformat(cell).timestamp(), "s"
                return f"{unix_s:.6f}"
        if not _NUMBER.fullmatch(cell) or not math.isfinite(float(cell.replace(",", "."))):
            raise self.error(
                f'"{cell[:40]}" under {self.headings[column]} is not a plain number. '
                "Write it without units or thousands separators, or remove it."
            )
        if mark := "," if "," in cell else "." if "." in cell else "":
            self._decimal_marks.setdefault(mark, self.line)
            self._has_points = "," not in self._decimal_marks
            if len(self._decimal_marks) > 1:
                raise self.error(
                    f'"{cell}" could hold a thousands separator, because line {min(self._decimal_marks.values())} '
                    "has the other decimal mark. Save the file with one decimal mark and no thousands separators."
                )
        return cell.replace(",", ".")

    def number(self, cells: list[str], column: int) -> float:
        return float(self.digits(cells, column))

    def time_exponent(self, step: float) -> tuple[int, list[str]]:
        """The power of ten that takes the time column to seconds, given its usual step, and a note if inferred."""
        if self._time_unit:
            return TIME_UNITS[self._time_unit], []
        heading = self.headings[self.time_column]
        for unit, (low, high) in {"seconds": _STEP_OF_SECONDS, "milliseconds": _STEP_OF_MILLISECONDS}.items():
            if low <= step <= high:
                return TIME_UNITS[unit], [f'{self.path}: "{heading}" steps by {step:g}, so it is read as {unit}.']
        raise InputError(
            f'{self.path}: "{heading}" has no unit, and its steps do not show one. Name it time_s or time_ms.'
        )


@contextmanager
def open_table(path: Path, key: Key = BY_TIME) -> Iterator[Table]:
    check_size(path)
    with path.open("rb") as start:  # a spreadsheet's "Unicode text" is UTF-16
        wide = start.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    with path.open(encoding="utf-16" if wide else "utf-8-sig", errors="replace") as file:
        try:
            yield Table(path, file, key)
        except csv.Error as error:
            raise InputError(f"{path} is not a readable table: {error}. Save it as CSV.") from error


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line.rstrip("\r\n") + "\n"], delimiter=delimiter, skipinitialspace=True), [])


def _is_open(cells: list[str]) -> bool:
    """Whether a quote ran on to the end of the line."""
    return bool(cells) and cells[-1].endswith("\n")


def _find_header(path: Path, lines: Iterator[str], key: Key) -> tuple[int, str, list[str]]:
    """The first line that names the key and holds no data: its number, delimiter and cells."""
    for number, line in enumerate(islice(lines, MAX_TITLE_LINES), 1):
        splits = {each: _cells(line, each) for each in DELIMITERS}
        for delimiter in sorted(splits, key=lambda each: -len(splits[each])):
            cells = [cell.strip() for cell in splits[delimiter]]
            is_title = any(re.fullmatch(r"[\d:./ -]*[:/][\d:./ -]*([ap]m)?", cell.lower()) for cell in cells)
            if not is_title and any(key.pattern.fullmatch(column_name(cell)) for cell in cells):
                return number, delimiter, cells
    raise InputError(
        f"{path} has no header with a {key.words}. Save it as CSV in UTF-8, with commas, semicolons or tabs, "
        f"under a row of column names that has {key.names}."
    )
