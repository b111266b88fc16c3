"""Make a view from its table in room.toml, and refuse one that no imager has."""

import difflib
import re
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from tidaltrack.protocol.dose import MAX_FRAME_MGY
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import MAX_FLEX_MM, ByAngle, MatrixRow, Point, View, resized_from_pixel, turn_deg
from tidaltrack.protocol.messages import MAX_SIDE_PX

SOURCE_MM = (400, 8000)  # from the isocentre
MAX_FLEX_GAP_DEG = 90
MAX_OFF_NOMINAL_DEG = 10

# The three ways to place a view: the keys that each needs, and those that it may have.
_VECTORS = ("source_mm", "panel_centre_mm", "u_axis", "v_axis")
_DISTANCES = ("source_to_isocentre_mm", "source_to_panel_mm", "source_deg")
_WAYS = {
    "the matrix": (("matrix",), ()),
    "the vectors": (_VECTORS, ()),
    "the distances and angles": (_DISTANCES, ("source_tilt_deg", "panel_offset_mm", "panel_turn_deg", "mirrored")),
}

_MIN_SIDE_PX = 16
_Side = Annotated[int, msgspec.Meta(ge=_MIN_SIDE_PX, le=MAX_SIDE_PX)]
_Angle = Annotated[float, msgspec.Meta(ge=-360, le=360)]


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
    binning: Annotated[int, msgspec.Meta(ge=1, le=16)] = 1
    source_to_isocentre_mm: Annotated[float, msgspec.Meta(gt=0)] = 0
    source_to_panel_mm: float = 0
    source_deg: _Angle = 0
    source_tilt_deg: Annotated[float, msgspec.Meta(ge=-80, le=80)] = 0
    panel_offset_mm: tuple[float, float] = (0, 0)
    panel_turn_deg: _Angle = 0
    mirrored: bool = False
    flex_mm: ByAngle = ()
    offset_error_mm: ByAngle = ()
    nominal_source_deg: _Angle | None = None
    dose_mgy_per_frame: Annotated[float, msgspec.Meta(gt=0, le=MAX_FRAME_MGY)] | None = None


_FORMS = {
    "shape": f"[rows, columns], whole numbers from 16 to {MAX_SIDE_PX}",
    **dict.fromkeys(_VECTORS, "[x, y, z], with decimal points and no quotes"),
    "pixel_mm": "one number from 0.02 to 10, with no quotes: the pitch on the panel in millimetres",
    "matrix": "three rows of four numbers, [[...], [...], [...]]",
    "scale": '"raw" or "log"',
    "bright": '"air" or "dense"',
    **dict.fromkeys(["on_gantry", "mirrored"], "true or false, with no quotes"),
    "binning": "one whole number from 1 to 16, such as 2 for 2 × 2",
    **dict.fromkeys(_DISTANCES[:2], "one number above 0, in millimetres, with no quotes"),
    **dict.fromkeys(
        ["source_deg", "panel_turn_deg", "nominal_source_deg"], "one number from -360 to 360, with no quotes"
    ),
    "source_tilt_deg": "one number from -80 to 80, with no quotes",
    "panel_offset_mm": "[sideways, towards the gantry], with decimal points and no quotes",
    **dict.fromkeys(["flex_mm", "offset_error_mm"], "rows of [gantry angle, mm along u, mm along v]"),
    "dose_mgy_per_frame": f"one number above 0 and up to {MAX_FRAME_MGY:g}, with no quotes: air kerma in mGy",
}


def named_view(name: str, keys: dict[str, Any]) -> View:
    # A name becomes a folder, a column heading and part of a socket's address.
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,23}", name):
        raise InputError(f'"{name}" cannot name a view. Use up to 24 letters, digits, "_" or "-".')
    try:
        table = _table(keys)
        if table.source_to_isocentre_mm:
            table = _with_vectors(table)
        view = _binned(_from_vectors(table) if table.matrix is None else _from_matrix(table), table.binning)
        _check_isocentre_is_seen(view)
        for key in sorted(keys.keys() & {"flex_mm", "offset_error_mm"}):
            _check_by_angle(table, key)
        if not abs(turn_deg(view.source_deg, keys.get("nominal_source_deg", view.source_deg))) <= MAX_OFF_NOMINAL_DEG:
            raise InputError(f"nominal_source_deg is far from the source, at {view.source_deg:.0f}°. Remove it.")
    except InputError as error:
        raise InputError(f"in [views.{name}], {error}") from None
    as_given = (
        "scale",
        "bright",
        "on_gantry",
        "flex_mm",
        "offset_error_mm",
        "nominal_source_deg",
        "dose_mgy_per_frame",
    )
    return msgspec.structs.replace(view, **{key: getattr(table, key) for key in as_given})


def _table(keys: dict[str, Any]) -> _Table:
    for key, value in keys.items():
        if key not in _FORMS:
            close = ["dose_mgy_per_frame"] if "dose" in key else difflib.get_close_matches(key.lower(), _FORMS, n=1)
            cure = f"Is it {close[0]}?" if close else f"The keys are {', '.join(_FORMS)}."
            cure = "Move it above the first heading." if key == "machine" else cure
            raise InputError(f'"{key}" is unknown. {cure}')
        try:
            msgspec.convert(value, _Table.__annotations__[key])
        except msgspec.ValidationError:
            raise InputError(f"{key} is {value!r}. It must be {_FORMS[key]}.") from None
        if not isinstance(value, str) and not np.all(np.abs(np.array(value, float)) < 1e15):
            raise InputError(f"{key} is {value!r}. Give finite numbers.")
    used = {way: given[0] for way, (must, may) in _WAYS.items() if (given := [k for k in must + may if k in keys])}
    if len(used) > 1:
        (way, key), (other_way, other_key), *_ = used.items()
        raise InputError(f"{key} and {other_key} both give the geometry. Keep {way} or {other_way}.")
    needed = ["shape", *_WAYS[next(iter(used), "the distances and angles")][0], *["pixel_mm"] * ("matrix" not in keys)]
    if missing := [key for key in needed if key not in keys]:
        raise InputError(f"{missing[0]} is missing. Add it: {_FORMS[missing[0]]}.")
    return msgspec.convert(keys, _Table)


def _with_vectors(table: _Table) -> _Table:
    """Unless it is turned or mirrored, the image is as seen from the source, with the gantry's side at the top."""
    if not 1.02 <= table.source_to_panel_mm / table.source_to_isocentre_mm <= 11:
        raise InputError(
            f"source_to_panel_mm is {table.source_to_panel_mm:g} and source_to_isocentre_mm is "
            f"{table.source_to_isocentre_mm:g}. Give both in millimetres from the source; the panel is the farther."
        )
    angle, tilt, turn = np.radians([table.source_deg, table.source_tilt_deg, table.panel_turn_deg])
    to_source = np.array([np.sin(angle) * np.cos(tilt), np.sin(tilt), np.cos(angle) * np.cos(tilt)])
    right = np.array([np.cos(angle), 0, -np.sin(angle)])
    up = np.cross(to_source, right)
    source = table.source_to_isocentre_mm * to_source
    centre = source - table.source_to_panel_mm * to_source + np.dot(table.panel_offset_mm, [right, up])
    u_axis = (np.cos(turn) * right + np.sin(turn) * up) * (-1 if table.mirrored else 1)
    v_axis = np.sin(turn) * right - np.cos(turn) * up
    return msgspec.structs.replace(table, **dict(zip(_VECTORS, (source, centre, u_axis, v_axis), strict=True)))


def _binned(view: View, binning: int) -> View:
    shape = view.shape[0] // binning, view.shape[1] // binning
    if any(side % binning for side in view.shape) or min(shape) < _MIN_SIDE_PX:
        raise InputError(
            f"binning is {binning}, which does not divide shape into {_MIN_SIDE_PX} or more whole pixels. "
            "Give shape as it is before binning."
        )
    return view if binning == 1 else view.with_matrix(resized_from_pixel(view.shape, shape) @ view.projection, shape)


def _check_by_angle(table: _Table, key: str) -> None:
    rows: ByAngle = getattr(table, key)
    if not table.on_gantry:
        raise InputError(f"{key} is for a view with on_gantry = true. Remove it.")
    if len({angle % 360 for angle, _, _ in rows}) < len({(angle % 360, u, v) for angle, u, v in rows}):
        raise InputError(f"{key} has two different rows for one angle. Keep one.")
    angles_deg = sorted(angle % 360 for angle, _, _ in rows)
    if not rows or np.diff([*angles_deg, angles_deg[0] + 360]).max() > MAX_FLEX_GAP_DEG:
        raise InputError(f"{key} leaves out part of the turn. Give a row at least every {MAX_FLEX_GAP_DEG}°.")
    if (most_mm := max(np.hypot(u, v) for _, u, v in rows)) > MAX_FLEX_MM:
        raise InputError(f"{key} reaches {most_mm:.1f}, over {MAX_FLEX_MM:g}. Give millimetres at the isocentre.")


def _from_vectors(table: _Table) -> View:
    source, centre, u, v = np.array([table.source_mm, table.panel_centre_mm, table.u_axis, table.v_axis])
    _check_distance(source)
    for key, axis in (("u_axis", u), ("v_axis", v)):
        if not abs((length := np.linalg.norm(axis)) - 1) <= 0.01:
            raise InputError(f"{key} has length {length:.3f}. Give a unit vector.")
        axis /= length
    if not (angle := off_parallel_deg(u, v)) >= 89:
        raise InputError(f"u_axis and v_axis are {angle:.1f}° apart, not 90°. Check their signs.")
    normal = np.cross(u, v)
    if not off_parallel_deg(normal, source) <= 60:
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
    if not (off_parallel_deg(u, v) >= 85 and 0.8 <= np.linalg.norm(u) / np.linalg.norm(v) <= 1.25):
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


def off_parallel_deg(a: ArrayLike, b: ArrayLike) -> float:
    """The angle between two lines, from 0 to 90."""
    first, second = np.array([a, b], float)
    return float(np.degrees(np.arctan2(np.linalg.norm(np.cross(first, second)), abs(first @ second))))
