"""Read a TOML file that a person typed."""

import re
import tomllib
from pathlib import Path
from typing import Any

from tidaltrack.protocol.errors import InputError

MAX_BYTES = 1_000_000
# Text pasted from a web page or a PDF has these, and they look like the plain ones.
_PLAIN = str.maketrans("\N{NO-BREAK SPACE}\N{MINUS SIGN}", " -")
# A number that no float holds, or a key of so many dotted parts that the parser would run out of memory.
_ABSURD = re.compile(r"""\b\w{256}|(\.[ \t]*([\w-]+|"(\\.|[^"\\\n]){0,256}"|'[^'\n]{0,256}')[ \t]*){32}""")


def read_toml(path: Path, cure: str = "docs/geometry.md and docs/calibration.md have examples.") -> dict[str, Any]:
    """The caller puts the file's name before an error's message."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)  # a pipe or a device has no size to ask for
    except OSError as error:
        raise InputError(f"this cannot be read: {error.strerror}. Check the path.") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"this is over 1 MB, so it is the wrong file. {cure}")
    try:
        text = re.sub("\r\n?", "\n", data.decode("utf-8-sig")).translate(_PLAIN)
        if absurd := _ABSURD.search(text):
            line = text.count("\n", 0, absurd.start()) + 1
            raise InputError(f"line {line} has a number or a name that is far too long. {cure}")
        return tomllib.loads(text)
    except UnicodeDecodeError:
        raise InputError("this is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise InputError(f"its brackets are nested far too deeply. {cure}") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"this is not valid TOML: {error}. {cure}") from None
