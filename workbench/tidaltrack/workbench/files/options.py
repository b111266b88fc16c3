"""Values as users type them in options."""

import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Point


def named_path(option: str | Path) -> tuple[str, Path]:
    """The name, which may be empty, and the path. The shell does not expand a `~` after the sign, so this does."""
    name, sign, rest = str(option).partition("=")
    if not sign or "/" in name or Path(option).exists():
        return "", Path(option)
    return name.strip(), Path(rest.strip()).expanduser()


def paths_by_view(option: str, values: Sequence[str | Path]) -> dict[str, Path]:
    paths = dict(map(named_path, values))
    if not paths or "" in paths or len(paths) < len(values):
        raise InputError(f"Give {option} once for each view, as VIEW=FILE: {option} a=FILE {option} b=FILE.")
    return paths


def paths_for_views(option: str, values: Sequence[str | Path], views: Iterable[str]) -> dict[str, Path]:
    """One FILE for all the views, or VIEW=FILE for each."""
    name, path = named_path(values[0])
    return dict.fromkeys(views, path) if len(values) == 1 and not name else paths_by_view(option, values)


def typed_angles(option: str, typed: str) -> list[float]:
    words = re.split(r"\s*[,;]\s*|\s+", typed.replace("−", "-").replace("°", "").strip(" ()[]\r\n"))
    if not all(re.fullmatch(r"[-+]?\d{1,3}(\.\d*)?", word, re.ASCII) for word in words):
        raise InputError(f'Cannot read {option} "{typed}". Give degrees with decimal points: 0,90,180.5,270')
    return [float(word) for word in words]


def typed_point(option: str, typed: str) -> Point:
    try:
        x, y, z = map(float, re.split(r"\s*[,;\\]\s*|\s+", typed.replace("−", "-").strip(" ()[]\r\n")))
        if math.isfinite(x + y + z):
            return x, y, z
    except ValueError:
        pass
    raise InputError(f'Cannot read {option} "{typed}". Give three numbers with decimal points: 12.5,-40,103.2')
