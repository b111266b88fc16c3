"""`tidaltrack report`."""

from pathlib import Path
from typing import Annotated

import typer

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.room import open_room
from tidaltrack.workbench.files.options import typed_point


def report(
    sources: Annotated[
        list[Path],
        typer.Argument(metavar="TRACK...", help="A track.csv or a recording (.mcap); or several, as a course."),
    ],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="The HTML file to write.")] = None,
    truth: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="True positions along any axes, or clicks in images. One for each session."),
    ] = None,
    truth_offset: Annotated[
        str | None,
        typer.Option(metavar="X,Y,Z|mean", help="The truth is of a marker, this far from the tumour in room mm."),
    ] = None,
    room: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The room.toml or the bundle, to compare a track with clicks.")
    ] = None,
    planned: Annotated[
        str | None, typer.Option(metavar="X,Y,Z", help="The planned position in room mm, for a track that lacks it.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print every figure as JSON, and nothing else.")] = False,
) -> None:
    """Turn a session, or one patient's course of them, into one printable page."""
    from tidaltrack.workbench.evaluate.report import as_json, headlines, make_report
    from tidaltrack.workbench.evaluate.truth import TruthOptions, typed_offset

    if not (out or json):
        raise InputError("Give --out report.html for the page, or --json for the figures.")
    reading = TruthOptions(typed_offset("--truth-offset", truth_offset or ""), open_room(room) if room else None)
    result = make_report(sources, out, truth or (), typed_point("--planned", planned) if planned else None, reading)
    print(as_json(result) if json else "\n".join([*headlines(result), f"Wrote {out}."]))
