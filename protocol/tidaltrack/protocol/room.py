"""Read room.toml, and refuse geometry that no room has. docs/geometry.md describes the file."""

import difflib
import re
import tomllib
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import MatrixRow, Point, View
from tidaltrack.protocol.messages import MAX_SIDE_PX

MAX_BYTES = 1_000_000
MAX_VIEWS = 8
SOURCE_MM = (400, 8000)  # from the isocentre
MIN_STEREO_DEG = 10  # here, depth is already eight times less certain than a position in one image
_VECTORS = ("source_mm", "panel_centre_mm", "u_axis", "v_axis", "pixel_mm")

_Side = Annotated[int, msgspec.Meta(ge=16, le=MAX_SIDE_PX)]


class _Table(msgspec.Struct, frozen=True):
    shape: tuple[_Side, _Side]
    source_mm: Point | None = None
    panel_centre_mm: Point | None = None
    u_axis: Point | None = None
    v_axis: Point | None = None
    pixel_mm: Annotated[float, msgspec.Meta(ge=0.02, le=10)] | None = None
    matrix: tuple[MatrixRow, MatrixRow, MatrixRow] | None = None
    scale: Literal["raw", "log"] = "raw"
    bright: Literal["air", "dense"] = "air"
    on_gantry: bool = False


_FORMS = {
    "shape": f"[rows, columns], whole numbers from 16 to {MAX_SIDE_PX}",
    **dict.fromkeys(_VECTORS[:4], "[x, y, z], with decimal points and no quotes"),
    "pixel_mm": "one number from 0.02 to 10, with no quotes: the pitch on the panel in millimetres",
    "matrix": "three rows of four numbers, [[...], [...], [...]]",
    "scale": '"raw" or "log"',
    "bright": '"air" or "dense"',
    "on_gantry": "true or false, with no quotes",
}


def read_room(path: Path) -> dict[str, View]:
    """The views by name, in the file's order."""
    try:
        views = {name: _named_view(name, table) for name, table in _tables(path).items()}
        for (first, a), (second, b) in combinations(views.items(), 2):
            if first.lower() == second.lower():
                raise InputError(f"views {first} and {second} differ only in letter case. Rename one.")
            if a.on_gantry == b.on_gantry and not _off_parallel_deg(a.source_mm, b.source_mm) >= MIN_STEREO_DEG:
                raise InputError(
                    f"views {first} and {second} look along the same line, to within {MIN_STEREO_DEG}°, "
                    "so they give no depth. Check the signs of their sources, or remove one."
                )
        if len(views) == 1 and not any(view.on_gantry for view in views.values()):
            raise InputError("one fixed view gives no depth. Add another, or `on_gantry = true` if it turns.")
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return views


def _tables(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise InputError("this is over 1 MB, so it is not a room file. docs/geometry.md has examples.")
    try:
        # Text pasted from a web page or a PDF has no-break spaces, which look like any other.
        document = tomllib.loads(path.read_text(encoding="utf-8-sig").replace("\N{NO-BREAK SPACE}", " "))
    except UnicodeDecodeError:
        raise InputError("this is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"this is not valid TOML: {error}. docs/geometry.md has examples.") from None
    tables = document.pop("views", {})
    if document:
        raise InputError(f'"{next(iter(document))}" is unknown. Every key belongs under a heading like [views.a].')
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise InputError("the views have no names. Put each under a heading like [views.a].")
    if not 1 <= len(tables) <= MAX_VIEWS:
        raise InputError(f"a room needs 1 to {MAX_VIEWS} [views.NAME] tables, and this has {len(tables)}.")
    return tables


def _named_view(name: str, keys: dict[str, Any]) -> View:
    # A name becomes a folder, a column heading and part of a socket's address.
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,23}", name):
        raise InputError(f'"{name}" cannot name a view. Use up to 24 letters, digits, "_" or "-".')
    try:
        table = _table(keys)
        view = _from_vectors(table) if table.matrix is None else _from_matrix(table)
        _check_isocentre_is_seen(view)
    except InputError as error:
        raise InputError(f"in [views.{name}], {error}") from None
    return msgspec.structs.replace(view, scale=table.scale, bright=table.bright, on_gantry=table.on_gantry)


def _table(keys: dict[str, Any]) -> _Table:
    for key, value in keys.items():
        if key not in _FORMS:
            close = difflib.get_close_matches(key.lower(), _FORMS, n=1)
            cure = f"Is it {close[0]}?" if close else f"The keys are {', '.join(_FORMS)}."
            raise InputError(f'"{key}" is unknown. {cure}')
        try:
            msgspec.convert(value, _Table.__annotations__[key])
        except msgspec.ValidationError:
            raise InputError(f"{key} is {value!r}. It must be {_FORMS[key]}.") from None
        if not isinstance(value, str) and not np.all(np.abs(np.array(value, float)) < 1e15):
            raise InputError(f"{key} is {value!r}. Give finite numbers.")
    needed = ("shape",) if "matrix" in keys else ("shape", *_VECTORS)
    if missing := [key for key in needed if key not in keys]:
        raise InputError(f"{missing[0]} is missing. Add it: {_FORMS[missing[0]]}.")
    if "matrix" in keys and (both := [key for key in _VECTORS[:4] if key in keys]):
        raise InputError(f"matrix and {both[0]} both give the geometry. Keep the matrix or the vectors.")
    return msgspec.convert(keys, _Table)


def _from_vectors(table: _Table) -> View:
    source, centre, u, v = np.array([table.source_mm, table.panel_centre_mm, table.u_axis, table.v_axis])
    _check_distance(source)
    for key, axis in (("u_axis", u), ("v_axis", v)):
        if not abs((length := np.linalg.norm(axis)) - 1) <= 0.01:
            raise InputError(f"{key} has length {length:.3f}. Give a unit vector.")
        axis /= length
    if not (angle := _off_parallel_deg(u, v)) >= 89:
        raise InputError(f"u_axis and v_axis are {angle:.1f}° apart, not 90°. Check their signs.")
    normal = np.cross(u, v)
    if not _off_parallel_deg(normal, source) <= 60:
        raise InputError("the panel is nearly edge-on to the beam. Check the signs of u_axis and v_axis.")
    if not 0.02 <= -(centre @ normal) / (source @ normal) <= 10:
        raise InputError(
            "the isocentre is not between the source and the panel. "
            "Give source_mm and panel_centre_mm in millimetres from the isocentre, on opposite sides of it."
        )
    assert table.pixel_mm is not None
    return View.from_vectors(source, centre, u, v, table.pixel_mm, table.shape)


def _from_matrix(table: _Table) -> View:
    matrix = np.array(table.matrix)
    cure = "It must take (x, y, z, 1), in millimetres from the isocentre, to (column, row, 1) in pixels."
    if not np.linalg.cond(matrix[:, :3]) < 1e9 or matrix[2, 3] == 0:
        raise InputError(f"the matrix has no source, or has it at the origin. {cure}")
    view = View.from_matrix(matrix, table.shape)
    _check_distance(view.source_mm)
    u, v = np.linalg.inv(view.projection[:, :3]).T[:2]
    if not (_off_parallel_deg(u, v) >= 85 and 0.8 <= np.linalg.norm(u) / np.linalg.norm(v) <= 1.25):
        raise InputError(f"the matrix describes pixels that are far from square. {cure}")
    if not 0.01 <= view.mm_per_px <= 10:
        raise InputError(f"the matrix makes a pixel {view.mm_per_px:.3g} mm wide at the isocentre. {cure}")
    if table.pixel_mm is not None and not table.pixel_mm > view.mm_per_px:
        raise InputError(f"the matrix and pixel_mm put the panel in front of the isocentre. {cure}")
    return view


def _check_distance(source_mm: ArrayLike) -> None:
    if not SOURCE_MM[0] <= (distance := np.linalg.norm(np.asarray(source_mm))) <= SOURCE_MM[1]:
        raise InputError(
            f"the source is {distance:.4g} mm from the isocentre; {SOURCE_MM[0]} to {SOURCE_MM[1]} is possible. "
            "Give lengths in millimetres."
        )


def _check_isocentre_is_seen(view: View) -> None:
    if not view.shows([0, 0, 0]):
        u, v = view.pixel_from_room([0, 0, 0])
        raise InputError(
            f"the isocentre falls outside the image, at column {u:.0f}, row {v:.0f}. "
            "Check the signs, that shape is [rows, columns], and that pixels count from the image's corner."
        )


def _off_parallel_deg(a: ArrayLike, b: ArrayLike) -> float:
    """The angle between two lines, from 0 to 90."""
    first, second = np.array([a, b], float)
    return float(np.degrees(np.arctan2(np.linalg.norm(np.cross(first, second)), abs(first @ second))))
