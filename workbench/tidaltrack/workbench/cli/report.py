"""`tidaltrack report`."""

from pathlib import Path
from typing import Annotated

import typer

from tidaltrack.workbench.files.options import typed_point


def report(
    source: Annotated[Path, typer.Argument(metavar="TRACK", help="A track.csv, or a recording (.mcap) from serve.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The HTML file to write.")],
    truth: Annotated[
        Path | None, typer.Option(metavar="FILE", help="True positions: time_s, x_mm, y_mm and z_mm.")
    ] = None,
    planned: Annotated[
        str | None, typer.Option(metavar="X,Y,Z", help="The planned position in room mm, for a track that lacks it.")
    ] = None,
) -> None:
    """Turn a track or a recording into one printable page."""
    from tidaltrack.workbench.evaluate.report import write_report

    for line in write_report(source, out, truth, typed_point("--planned", planned) if planned else None):
        print(line)
    print(f"Wrote {out}.")
