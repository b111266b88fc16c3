"""Where the balls were when the images were taken. docs/calibration.md describes the file."""

from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Point
from tidaltrack.protocol.toml_file import read_toml

MAX_ROWS = 100
MAX_REACH_MM = 300.0
_KEYS = ("balls_mm", "couch_mm")


@dataclass(frozen=True)
class Phantom:
    balls_mm: tuple[Point, ...] = ((0, 0, 0),)  # in the room, with the couch at its zero
    couch_mm: tuple[Point, ...] = ()  # how far the couch had moved them, for each of a view's images


def read_phantom(path: Path) -> Phantom:
    try:
        document = read_toml(path)
        if not document or document.keys() - set(_KEYS):
            found = ", ".join(document) or "nothing"
            raise InputError(f"this has {found}. Give balls_mm, couch_mm or both, under no heading.")
        return Phantom(**{key: _points(key, rows) for key, rows in document.items()})
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _points(key: str, rows: object) -> tuple[Point, ...]:
    if not isinstance(rows, list) or not 1 <= len(rows) <= MAX_ROWS:
        raise InputError(f"{key} must have 1 to {MAX_ROWS} rows: [[x, y, z], [x, y, z]].")
    points = []
    for number, row in enumerate(rows, 1):
        try:
            points.append(msgspec.convert(row, Point))
        except msgspec.ValidationError:
            raise InputError(
                f"row {number} of {key} is {row!r}. It must be [x, y, z], with decimal points and no quotes."
            ) from None
        if not np.linalg.norm(points[-1]) <= MAX_REACH_MM:
            raise InputError(
                f"row {number} of {key} is {row!r}, over {MAX_REACH_MM:g} mm away. "
                "Give millimetres from the isocentre, and not the couch's own readout."
            )
    return tuple(points)
