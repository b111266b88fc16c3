"""`tidaltrack nominal-room` and `tidaltrack calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from tidaltrack.workbench.cli import qa
from tidaltrack.workbench.cli.gantry_options import AnglesOption, GeometryOption, OffsetsOption
from tidaltrack.workbench.files.arm import Declared
from tidaltrack.workbench.rooms import Nominal, write_nominal_room

RoomOut = Annotated[Path, typer.Option(metavar="FILE", help="The room.toml to write. It must not exist yet.")]


def nominal_room(
    kind: Annotated[Nominal, typer.Argument(case_sensitive=False, help="A linac's gantry, or two fixed imagers.")],
    out: RoomOut,
) -> None:
    """Write a room file with a vendor's usual figures, to edit and then calibrate."""
    write_nominal_room(kind, out)
    print(f"Wrote {out}. Its figures are nominal: check them against your machine, then run `tidaltrack calibrate`.")


def calibrate(
    start: Annotated[Path, typer.Argument(metavar="ROOM", help="A nominal or an earlier room.toml, to start from.")],
    image: qa.BallImages,
    phantom: Annotated[
        Path, typer.Option(metavar="FILE", help="TOML with the balls' places, the couch's positions, or both.")
    ],
    out: RoomOut,
    accept_flips: Annotated[
        bool, typer.Option("--accept-flips", help="The imager does flip or turn its images from what ROOM says.")
    ] = False,
    accept_sag: Annotated[
        bool, typer.Option("--accept-sag", help="The phantom is at the isocentre, though off the gantry's axis.")
    ] = False,
    gantry_deg: qa.GantryDegrees = None,
    frame_times: qa.FrameTimes = None,
    angles: AnglesOption = None,
    offsets: OffsetsOption = None,
    geometry: GeometryOption = None,
) -> None:
    """Measure the room from images of balls at known places. Writes a room file, and a report beside it."""
    from tidaltrack.workbench.calibration.page import PLACED
    from tidaltrack.workbench.calibration.phantom import read_phantom
    from tidaltrack.workbench.calibration.room import calibrate_room

    given_deg, declared = qa.given_angles(gantry_deg, frame_times), Declared(angles, offsets, geometry or ())
    done = calibrate_room(start, image, read_phantom(phantom), out, given_deg, declared, accept_flips, accept_sag)
    print(*done.notes, *(result.method for result in done.results), PLACED, sep="\n")
    qa.conclude(done.results, f"{out} and {done.report}")
