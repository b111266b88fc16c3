"""Which columns of a markers file are breathing, and which of their samples are no readings."""

import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tidaltrack.protocol.geometry import Floats
from tidaltrack.workbench.files.options import named_path

COUNTERS = {"", "frame", "frame_number", "frame_no", "index", "sample", "sample_number", "row", "no", "unnamed_0"}
_NOT_BREATHING = re.compile(
    r"(?<![a-z])(beam(on|off)?|phase|bin|(valid)?flags?|valid|ttl(in|out)?|trigger|status|state|quality|confidence"
    r"|couch|gantry|dose|mu|rate|bpm|period|gat(e|ed|ing)|hold|tolerance|threshold|limit|lost|invalid|tracked)(?![a-z])"
    r"|x_?ray|beam_?(state|status|hold|enabled?)|is_?valid"
)
_SUBJECT = r"(surface_?|marker_?|signal_?|tracking_?|data_?|is_?)?"
# The names of flags, and the cells with which each marks a sample as lost.
_LOST_FLAGS = {
    re.compile(f"{_SUBJECT}(valid|tracked)"): re.compile(r"0([.,]0*)?|false|no", re.IGNORECASE),
    re.compile(f"{_SUBJECT}(invalid|lost)"): re.compile(r"1([.,]0*)?|true|yes", re.IGNORECASE),
}
_NINES = [(10**digits - 1) / 10**decimals for digits in range(2, 10) for decimals in range(digits - 1)]  # 99, 99.9, ...
_NO_READING = [*_NINES, 9990, 2**15 - 1, 2**15, 2**16 - 1]
_HUGE = 1e9
_FAR = 3  # times the range of a column's readings
_FEWEST_TO_JUDGE = 20
_FLAG_LEVELS = 4
_ONE_WAY = 0.9  # of a counter's, a clock's or a phase's steps; a breath goes back down as gradually as it rose


def marker_option(option: str | Path) -> tuple[str, Path, list[str]]:
    """The parts of [NAME=]FILE[:COLUMN,...]."""
    label, path = named_path(option)
    file, colon, columns = str(option).rpartition(":")
    if not colon or path.exists():
        return label, path, []
    return *named_path(file), [column for column in re.split(r"[,;]", columns) if column.strip()]


def is_named_otherwise(name: str) -> bool:
    return bool(_NOT_BREATHING.search(name))


def behaves_otherwise(name: str, values: Floats) -> bool:
    """As a flag, a counter or a phase does. A length is always believed: one that stands still is for the tracker."""
    values = values[np.isfinite(values)]
    if name.endswith("_mm") or len(values) < _FEWEST_TO_JUDGE:
        return False
    levels, steps = np.unique(values), np.sign(np.diff(values))
    if len(levels) <= 2 or (len(levels) <= _FLAG_LEVELS and (levels % 1 == 0).all()):
        return len(levels) > 1 or levels[0] % 1 == 0
    return bool(max((steps > 0).sum(), (steps < 0).sum()) >= _ONE_WAY * np.count_nonzero(steps))


def lost_flags(names: list[str]) -> dict[int, re.Pattern[str]]:
    """The columns that say whether a sample is valid, each with its words for one that is not."""
    return {at: words for at, name in enumerate(names) for kind, words in _LOST_FLAGS.items() if kind.fullmatch(name)}


def no_reading(values: Floats) -> NDArray[np.bool_]:
    """Instruments write a value such as 999 while they have lost the patient. One among the readings is a reading."""
    suspect = np.isin(abs(values), _NO_READING) | (abs(values) >= _HUGE)
    readings = values[np.isfinite(values) & ~suspect]
    if not readings.size:
        return np.asarray(abs(values) >= 999)
    low, high = np.quantile(readings, [0.01, 0.99])
    return np.asarray(suspect & (abs(values - (low + high) / 2) > _FAR * (high - low)))
