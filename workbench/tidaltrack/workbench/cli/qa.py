"""`tidaltrack qa` and `tidaltrack daily-check`."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
import typer

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Floats
from tidaltrack.protocol.room import read_room
from tidaltrack.protocol.store import open_bundle
from tidaltrack.workbench.cli import planning_options as options
from tidaltrack.workbench.cli.gantry_options import AnglesOption, GeometryOption, OffsetsOption
from tidaltrack.workbench.cli.progress import progress_bars
from tidaltrack.workbench.cli.serve import SettingsOption
from tidaltrack.workbench.cli.simulate import TraceFile, announce, phantom_training
from tidaltrack.workbench.files.arm import Declared
from tidaltrack.workbench.files.options import typed_angles, typed_point
from tidaltrack.workbench.simulate.conditions import turns

if TYPE_CHECKING:
    from tidaltrack.workbench.qa.checks import Result

BallImages = Annotated[list[str], typer.Option(metavar="VIEW=PATH", help="An image, for each view and each place.")]
GantryDegrees = Annotated[
    str | None, typer.Option(metavar="A,B,...", help="The angle of each --image, or of each frame of one.")
]
FrameTimes = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Each frame's time_s and gantry_deg, as for track.")
]


@options.with_choices
def qa(
    bundle: Annotated[Path | None, typer.Argument(metavar="BUNDLE", help="Default: train on a digital chest.")] = None,
    dicom: Annotated[Path | None, typer.Argument(metavar="DICOM_DIR", help="The bundle's planning set.")] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The report to write.")] = Path("qa.html"),
    room: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The room to simulate. Default: the bundle's.")
    ] = None,
    settings_file: SettingsOption = None,
    trace: TraceFile = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="TEST", help="static, latency, breathing, set-up, interruption, angle.")
    ] = None,
    *,
    choices: options.Choices,
) -> None:
    """Commission: send simulated sessions through a private live daemon. The exit status is 0 only if all pass."""
    from tidaltrack.workbench.qa.commission import Scope, commission
    from tidaltrack.workbench.simulate.as_planned import load_as_planned
    from tidaltrack.workbench.simulate.demo import make_phantom_bundle

    if bundle and not dicom:
        raise InputError("The images are made from the bundle's planning set. Give it too: qa BUNDLE DICOM_DIR.")
    scope = Scope(out, only or [], settings_file, read_room(room) if room else None, trace)
    with tempfile.TemporaryDirectory(prefix="tidaltrack-qa-") as scratch:
        if not (bundle and dicom):
            room = room or (Path(named) if (named := scope.settings.daemon.room) else None)
            training = phantom_training(turns(read_room(room) if room else {}))
            bundle, dicom = make_phantom_bundle(Path(scratch), room, training, announce)
        opened = open_bundle(bundle)
        loaded = load_as_planned(dicom, opened.manifest.tracking, choices)
        with progress_bars() as on_progress:
            results = commission(opened, loaded, scope, on_progress)
    conclude(results, out)


def daily_check(
    room: Annotated[Path, typer.Argument(metavar="ROOM", help="A room.toml, or a BUNDLE for the geometry in it.")],
    image: BallImages,
    at: Annotated[str, typer.Option(metavar="X,Y,Z", help="Where the ball is, in room mm.")] = "0,0,0",
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="An HTML report to write.")] = None,
    gantry_deg: GantryDegrees = None,
    frame_times: FrameTimes = None,
    angles: AnglesOption = None,
    offsets: OffsetsOption = None,
    geometry: GeometryOption = None,
) -> None:
    """Find a ball bearing at the isocentre in a real image from each view. The exit status is 0 only within 1 mm."""
    from tidaltrack.workbench.qa import daily

    given_deg, declared = given_angles(gantry_deg, frame_times), Declared(angles, offsets, geometry or ())
    results, caveats = daily.daily_check(room, image, typed_point("--at", at), out, given_deg, declared)
    print(*(result.method for result in results), *caveats, sep="\n")
    conclude(results, out)


def given_angles(gantry_deg: str | None, frame_times: Path | None) -> Floats | None:
    from tidaltrack.workbench.files.frame_times import read_frame_times

    if gantry_deg and frame_times:
        raise InputError("Give --gantry-deg or --frame-times, not both.")
    given_deg = np.array(typed_angles("--gantry-deg", gantry_deg)) if gantry_deg else None
    if frame_times and (given_deg := read_frame_times(frame_times).angle_deg) is None:
        raise InputError(f"{frame_times} has no gantry_deg column. Add one, or leave out --frame-times.")
    return given_deg


def conclude(results: list["Result"], out: Path | str | None) -> None:
    from tidaltrack.workbench.qa.checks import summary, verdict

    for result in results:
        typer.secho(f"\n{result.title}", bold=True)
        for check in result.checks:
            word = typer.style(verdict(check.passed), fg="green" if check.passed else "red")
            typer.echo(f"  {word}  {check.name}: {check.value} (needs {check.limit})")
    passed = all(result.passed for result in results)
    typer.secho(f"\n{summary(results)}", fg="green" if passed else "red", bold=True)
    if out:
        print(f"Wrote {out}.")
    raise typer.Exit(0 if passed else 1)
