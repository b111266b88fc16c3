"""Read a TOML file that a person typed."""

import tomllib
from pathlib import Path
from typing import Any

from tidaltrack.protocol.errors import InputError

MAX_BYTES = 1_000_000
_CURE = "docs/geometry.md and docs/calibration.md have examples."
# Text pasted from a web page or a PDF has these, and they look like the plain ones.
_PLAIN = str.maketrans("\N{NO-BREAK SPACE}\N{MINUS SIGN}", " -")


def read_toml(path: Path) -> dict[str, Any]:
    """The caller puts the file's name before an error's message."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"this is over 1 MB, so it is the wrong file. {_CURE}")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig").translate(_PLAIN))
    except UnicodeDecodeError:
        raise InputError("this is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"this is not valid TOML: {error}. {_CURE}") from None
