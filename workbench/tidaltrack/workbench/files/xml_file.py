"""Read an XML file that may be damaged or hostile."""

import math
import re
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from tidaltrack.protocol.errors import InputError

MAX_BYTES = 16 * 2**20
MAX_TAGS = 1_000_000
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)


def read_xml(path: Path) -> Element:
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES or data.count(b"<") > MAX_TAGS:
        raise InputError(
            f"{path} is over the limit of {MAX_BYTES >> 20} MB or {MAX_TAGS:,} tags. Give one scan's file."
        )

    def refuse_declarations(_name: str, _system: str | None, _public: str | None, has_declarations: int) -> None:
        if has_declarations:  # entities and default attributes can both make a small file fill the memory
            raise InputError(f"{path} has declarations in its DOCTYPE, which no linac writes. Give the original file.")

    parser, builder = expat.ParserCreate(), TreeBuilder()
    parser.buffer_text, parser.StartDoctypeDeclHandler = True, refuse_declarations
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(data, True)
    except (expat.ExpatError, LookupError, ValueError) as error:
        raise InputError(f"{path} is damaged, or is not XML: {error}. Copy it again.") from error
    return builder.close()


def number(text: str, where: str) -> float:
    if not _NUMBER.fullmatch(text := text.strip()) or not abs(value := float(text)) < math.inf:
        raise InputError(f"{where} is not a plain number with a decimal point. Give the file as it was written.")
    return value
