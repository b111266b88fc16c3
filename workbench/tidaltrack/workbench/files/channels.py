"""Which columns of a markers file are breathing: those that the user names, or all that are not something else."""

import re
from pathlib import Path

import numpy as np

from tidaltrack.protocol.geometry import Floats
from tidaltrack.workbench.files.options import named_path

COUNTERS = {"", "frame", "frame_number", "frame_no", "index", "sample", "sample_number", "row", "no", "unnamed_0"}
_NOT_BREATHING = re.compile(
    r"(?<![a-z])(beam(on|off)?|phase|bin|(valid)?flags?|valid|ttl(in|out)?|trigger|status|state|quality|confidence"
    r"|couch|gantry|dose|mu|rate|bpm|period)(?![a-z])"
)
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
