"""A track's arrays as flat columns, under the names that track.csv has."""

import csv
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tidaltrack.protocol.output import TRACK, check_output, whole_file
from tidaltrack.workbench.files.track.columns import as_text, axes, setup_cells
from tidaltrack.workbench.files.track.reader import Track

Columns = dict[str, NDArray[Any]]

# Where a field of `Track` has other names in the file. Those of a view follow its name.
_NAMES = {
    "position_mm": axes(""),
    "predicted_mm": axes("predicted_"),
    "couch_correction_mm": axes("couch_"),
    "pixels": ["u_px", "v_px"],
    "faults": ["fault"],
}


def track_columns(track: Track) -> Columns:
    return dict(_columns(track))


def write_columns(path: Path, track: Track) -> None:
    """With whose track it is, so that the file is a track.csv."""
    check_output(path, TRACK)
    columns, setup = track_columns(track), setup_cells(track.setup)
    hints = ["|".join(track.hints), *[""] * (len(track.time_s) - 1)]  # a `Track` has each once, without its row
    with whole_file(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*columns, "hint", *setup])
        for row in zip(*(each.tolist() for each in columns.values()), hints, strict=True):
            writer.writerow([*map(_cell, row), *setup.values()])


def _columns(track: Track) -> Iterator[tuple[str, NDArray[Any]]]:
    for name in (each.name for each in fields(Track) if each.name not in ("hints", "setup")):
        value = list(map("|".join, track.reasons)) if name == "reasons" else getattr(track, name)
        for view, values in value.items() if isinstance(value, dict) else [("", value)]:
            for own, column in zip(_NAMES.get(name, [name]), np.atleast_2d(np.transpose(values)), strict=True):
                yield f"{view}_{own}" if view else own, column


def _cell(value: str | float) -> str:
    if isinstance(value, str):
        return as_text(value)
    return "" if np.isnan(value) else np.format_float_positional(float(value), trim="-")
