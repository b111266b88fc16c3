"""One self-contained, printable HTML page, made of plain parts. All text in them is escaped."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import jinja2

from tidaltrack.protocol.output import whole_file
from tidaltrack.workbench.pages.charts import Chart

Tone = Literal["plain", "good", "warn", "bad"]
UNKNOWN = "–"
ON_EVERY_SHEET = ("Patient", "Session", "Sessions", "Run")


@dataclass(frozen=True)
class Text:
    """A paragraph. Any tone but plain makes it a call-out."""

    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Tile:
    label: str
    value: str
    detail: str = ""
    tone: Tone = "plain"


@dataclass(frozen=True)
class Tiles:
    tiles: Sequence[Tile]


@dataclass(frozen=True)
class Table:
    """The first `text_columns` are set to the left, and the rest, as figures, to the right."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    tones: Sequence[Tone] = ()  # of each row
    text_columns: int = 1


@dataclass(frozen=True)
class SideBySide:
    charts: Sequence[Chart]


@dataclass(frozen=True)
class Stacked:
    """Charts that share a legend and an axis, and so are printed on one sheet."""

    panels: Sequence[Chart]


Part = Text | Tiles | Table | Chart | SideBySide | Stacked


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[Part]


def figure(value: float, unit: str = "", digits: int = 2, *, signed: bool = False) -> str:
    if not math.isfinite(value):
        return UNKNOWN
    return f"{value:{'+' if signed else ''}z.{digits}f} {unit}".strip().replace("-", "−")


def percent(share: float) -> str:
    """Rounding never turns some into none, or nearly all into all."""
    if 0 < share < 0.0005 or 0.9995 <= share < 1 - 1e-9:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}" if math.isfinite(share) else UNKNOWN


def write_page(
    out: Path, title: str, subtitle: str, sections: Sequence[Section], facts: dict[str, str] | None = None
) -> None:
    """`facts` stand under the title, and lines to sign at the foot. Printed, every sheet says whose it is."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    facts = facts or {}
    whose = [f"{name} {facts[name]}" for name in ON_EVERY_SHEET if name in facts]
    html = templates.get_template("page.html").render(
        title=title, subtitle=subtitle, sections=sections, facts=facts, whose=whose, version=version("tidaltrack")
    )
    with whole_file(out) as draft:
        draft.write_text(html, encoding="utf-8", errors="replace")
