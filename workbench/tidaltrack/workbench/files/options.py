"""Values as users type them in options."""

import math
import re
from collections.abc import Sequence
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


def typed_point(option: str, typed: str) -> Point:
    try:
        x, y, z = map(float, re.split(r"\s*[,;\\]\s*|\s+", typed.replace("−", "-").strip(" ()[]\r\n")))
        if math.isfinite(x + y + z):
            return x, y, z
    except ValueError:
        pass
    raise InputError(f'Cannot read {option} "{typed}". Give three numbers with decimal points: 12.5,-40,103.2')
