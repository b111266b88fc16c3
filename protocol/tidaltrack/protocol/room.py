"""Read and write room.toml, and refuse geometry that no room has. docs/geometry.md describes the file."""

import json
from collections.abc import Iterable, Mapping
from itertools import combinations
from pathlib import Path
from typing import Any, Self

import msgspec

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import View
from tidaltrack.protocol.store import open_bundle
from tidaltrack.protocol.toml_file import read_toml
from tidaltrack.protocol.view_table import named_view, off_parallel_deg

MAX_VIEWS = 8
MIN_STEREO_DEG = 10  # here, depth is already eight times less certain than a position in one image
MAX_MACHINE_LETTERS = 64


class Room(dict[str, View]):
    """The views by name, in the file's order, and the treatment machine's name if it is known."""

    def __init__(self, views: Mapping[str, View], machine: str = "") -> None:
        super().__init__(views)
        self.machine = machine

    @classmethod
    def of(cls, views: Mapping[str, View]) -> Self:
        return views if isinstance(views, cls) else cls(views)


def same_machine(first: str, second: str) -> bool:
    """A name that is not known contradicts none."""
    return not (first and second) or first.casefold() == second.casefold()


def open_room(path: Path) -> Room:
    """Of a room file, or of a bundle."""
    if path.is_dir():
        tracking = open_bundle(path).manifest.tracking
        return Room({name: view.geometry for name, view in tracking.views.items()}, tracking.machine)
    return read_room(path)


def read_room(path: Path) -> Room:
    try:
        return _room(read_toml(path))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def checked_room(views: Mapping[str, View]) -> Room:
    """Views that were made in Python, refused as they would be in a file."""
    tables = {
        name: {key: value for key, value in msgspec.structs.asdict(view).items() if value not in (None, ())}
        for name, view in views.items()
    }
    try:
        return _room({"machine": Room.of(views).machine, "views": tables})
    except InputError as error:
        raise InputError(f"room: {error}") from None


def _room(document: dict[str, Any]) -> Room:
    machine = _machine(document.pop("machine", ""))
    views = {name: named_view(name, table) for name, table in _tables(document).items()}
    for (first, a), (second, b) in combinations(views.items(), 2):
        if first.lower() == second.lower():
            raise InputError(f"views {first} and {second} differ only in letter case. Rename one.")
        if a.on_gantry == b.on_gantry and not off_parallel_deg(a.source_mm, b.source_mm) >= MIN_STEREO_DEG:
            raise InputError(
                f"views {first} and {second} look along the same line, to within {MIN_STEREO_DEG}°, "
                "so they give no depth. Check the signs of their sources, or remove one."
            )
    if len(views) == 1 and not any(view.on_gantry for view in views.values()):
        raise InputError("one fixed view gives no depth. Add another, or `on_gantry = true` if it turns.")
    return Room(views, machine)


def room_text(views: Mapping[str, View], remarks: Iterable[str] = ()) -> str:
    """A room file with these views as matrices, under a comment for each remark."""
    lines = [f"# {remark}" for remark in remarks]
    if machine := Room.of(views).machine:
        lines += ["", f"machine = {json.dumps(machine, ensure_ascii=False)}"]
    for name, view in views.items():
        lines += ["", f"[views.{name}]"]
        for key in ("on_gantry", "nominal_source_deg", "shape", "scale", "bright", "dose_mgy_per_frame"):
            if (value := getattr(view, key)) is not None:
                lines.append(f"{key} = {json.dumps(value)}")
        for key in ("matrix", "flex_mm", "offset_error_mm"):
            if rows := getattr(view, key):
                lines += [f"{key} = [", *(f"    {json.dumps(row)}," for row in rows), "]"]
    return "\n".join([*lines, ""])


def _machine(name: object) -> str:
    if not (isinstance(name, str) and name.isprintable() and len(name) <= MAX_MACHINE_LETTERS):
        raise InputError('machine must be its name in quotes, as your plans have it: machine = "Linac 2".')
    return name.strip()


def _tables(document: dict[str, Any]) -> dict[str, Any]:
    tables = document.pop("views", {})
    if document:
        raise InputError(
            f'"{next(iter(document))}" is unknown. Every key but machine belongs under a heading like [views.a].'
        )
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise InputError("the views have no names. Put each under a heading like [views.a].")
    if not 1 <= len(tables) <= MAX_VIEWS:
        raise InputError(f"a room needs 1 to {MAX_VIEWS} [views.NAME] tables, and this has {len(tables)}.")
    return tables
