"""Read a truth: positions along some or all of the room's axes, or clicks in single images."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Floats
from tidaltrack.workbench.files.table import Table, column_name, open_table
from tidaltrack.workbench.files.traces import Trace, position_columns, read_axes, usual_step

_PIXEL = re.compile(r"(?:(.+)_)?(?:(u|x|col|column)|v|y|row)_(?:px|pixels?)")


@dataclass(frozen=True)
class Clicks:
    """In any order."""

    time_s: Floats
    views: list[str]  # as `column_name` writes them; empty where the file names none
    pixels: Floats  # (u, v), with NaN all down a column that the file lacks
    notes: tuple[str, ...]


def read_truth(path: Path) -> Trace | Clicks:
    """A trace has only the axes that the file gives."""
    with open_table(path) as table:
        return read_axes(table) if position_columns(table) else _clicks(table)


def _clicks(table: Table) -> Clicks:
    columns: dict[str, dict[int, int]] = {}
    for column, name in enumerate(table.names):
        if named := _PIXEL.fullmatch(name):
            columns.setdefault(named[1] or "", {})[0 if named[2] else 1] = column
    if not columns:
        raise InputError(
            f"{table.path} has no column of positions. It has: {', '.join(table.names)}. Give any of x_mm, y_mm and "
            "z_mm, on the room's axes, or clicks in a view's images as VIEW_u_px and VIEW_v_px."
        )
    views, rows = [], []
    for cells in table.rows():
        own_view = column_name(cells[table.names.index("view")]) if "view" in table.names else ""
        for view, pair in columns.items():
            pixel = [table.number(cells, pair[axis]) if axis in pair else np.nan for axis in (0, 1)]
            if np.isfinite(pixel).any():
                if np.isnan(time_s := table.number(cells, table.time_column)):
                    raise table.error("the click has no time. Give that of its image, or remove the row.")
                views.append(view or own_view)
                rows.append([time_s, *pixel])
    if not rows:
        raise InputError(f"{table.path} has no clicks. Name a file that has some.")
    times, pixels = np.array(rows)[:, 0], np.array(rows)[:, 1:]
    if (halves := np.isnan(pixels[:, np.isfinite(pixels).any(axis=0)]).any(axis=1)).any():
        raise InputError(
            f"{table.path}: the click at {times[halves][0]:g} has one coordinate, and others have both or the other. "
            "Complete it, or remove it."
        )
    exponent, notes = table.time_exponent(usual_step(np.sort(times)))
    return Clicks(times / 10**-exponent, views, pixels, tuple(notes))
