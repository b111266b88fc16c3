"""`tidaltrack simulate` and `tidaltrack demo`."""

import math
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table

from tidaltrack.protocol.output import refuse_existing
from tidaltrack.protocol.room import read_room
from tidaltrack.trainer.segmenter.settings import Training
from tidaltrack.workbench.cli import planning_options as options
from tidaltrack.workbench.cli.progress import progress_bars
from tidaltrack.workbench.files.options import typed_point
from tidaltrack.workbench.simulate.conditions import Conditions, Posture, chosen_conditions
from tidaltrack.workbench.simulate.faults import Kind

PHANTOM_MINUTES, GANTRY_PHANTOM_MINUTES = 2.0, 4.0  # of training

TraceFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Breathing: time_s, x_mm, y_mm, z_mm, and chest_mm if known. Default: made up."),
]


def _triple(text: str) -> Any:
    return typer.Option(metavar="X,Y,Z", help=text)


def _typed(point: tuple[float, ...]) -> str:
    return ",".join(f"{value:g}" for value in point)


@options.with_choices
def simulate(
    dicom: options.DicomDir,
    target: options.TargetName,
    room: options.RoomFile,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    trace: TraceFile = None,
    seconds: Annotated[
        float | None,
        typer.Option(help=f"The length of the session. Default: {Conditions.seconds:g}, after any set-up arc."),
    ] = None,
    gantry: Annotated[
        str | None,
        typer.Option(metavar="SECONDS:DEGREES,...", help="The gantry's path. Default: a set-up arc, then treatment."),
    ] = None,
    beam_from: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="When the treatment beam starts. Default: after the default set-up arc."),
    ] = None,
    beam_scatter: Annotated[
        float, typer.Option(help="The treatment beam's scatter, as a share of the signal behind the target.")
    ] = Conditions.beam_scatter,
    frame_rate: Annotated[float, typer.Option(help="Exposures a second.")] = Conditions.frame_rate,
    dose: Annotated[
        float, typer.Option(help="Each image's relative dose. A quarter doubles the noise.")
    ] = Conditions.dose,
    shift: Annotated[str, _triple("Set-up error of the whole patient, in room mm.")] = _typed(Conditions.shift_mm),
    bone_shift: Annotated[str, _triple("The bones' shift from the tumour, in mm.")] = _typed(Posture.skeleton_mm),
    turn: Annotated[str, _triple("The body's turn about the tumour, in degrees.")] = _typed(Posture.turn_deg),
    tumour_size: Annotated[float, typer.Option(help="Its diameter over that on the CT.")] = Posture.size_ratio,
    fault: Annotated[
        list[str] | None, typer.Option(metavar="KIND:START-END[:VIEW]", help=f"In seconds. Kinds: {', '.join(Kind)}.")
    ] = None,
    seed: Annotated[int, typer.Option(help="The seed of the noise and the made-up breathing.")] = Conditions.seed,
    *,
    choices: options.Choices,
) -> None:
    """Simulate a treatment session from a planning CT, with its truth, to try a patient before the first fraction."""
    views = read_room(room)
    conditions = chosen_conditions(
        views,
        seconds,
        gantry,
        fault or [],
        frame_rate=frame_rate,
        dose=dose,
        shift_mm=typed_point("--shift", shift),
        seed=seed,
        beam_from_s=math.inf if beam_from is None else beam_from,
        beam_scatter=beam_scatter,
    )
    posture = Posture(typed_point("--bone-shift", bone_shift), typed_point("--turn", turn), tumour_size)
    refuse_existing(out)
    from tidaltrack.trainer.planning.load import load_patient
    from tidaltrack.workbench.simulate.breathing import own_breathing
    from tidaltrack.workbench.simulate.scene import Scene
    from tidaltrack.workbench.simulate.session import write_session

    loaded = load_patient(dicom, target, choices)
    breathing = own_breathing(loaded, conditions.seconds, seed, trace)
    print(*loaded.notes, *breathing.notes, sep="\n", flush=True)
    with progress_bars() as on_progress:
        on_progress("Rendering", 0)
        scene = Scene(loaded, views, posture)
        files = write_session(out, scene, breathing, conditions, lambda share: on_progress("Rendering", share))
    print(f"Wrote {out}: {len(conditions.frame_times_s)} exposures over {conditions.seconds:g} s. To try it:")
    if files.rehearsal[0].exists():
        print(f"  tidaltrack train-motion MODEL {shlex.join(files.motion_options)}")
    print("  tidaltrack export MODEL --out BUNDLE")
    # Inside the session's folder, so that these commands replace no other session's results.
    track, report, truth = (shlex.quote(str(path)) for path in (out / "track.csv", out / "report.html", files.truth))
    print(f"  tidaltrack track BUNDLE {shlex.join(files.track_options)} --out {track}")
    print(f"  tidaltrack report {track} --truth {truth} --out {report}")


def demo(
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder to write. Default: a new one here.")
    ] = None,
    minutes: Annotated[
        float | None,
        typer.Option(
            help=f"The time for training. Default: {PHANTOM_MINUTES:g}, or {GANTRY_PHANTOM_MINUTES:g} with --gantry."
        ),
    ] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, help="Training steps. Default: in proportion to --minutes.")
    ] = None,
    seconds: Annotated[
        float, typer.Option(min=10, max=600, help="The session's length, after any set-up arc.")
    ] = Conditions.seconds,
    gantry: Annotated[
        bool, typer.Option("--gantry", help="One imager on a linac's gantry, in place of two fixed ones.")
    ] = False,
) -> None:
    """Run the whole chain on a digital chest that breathes. It needs no data and no GPU, and takes a few minutes."""
    from tidaltrack.workbench.pages.page import figure, percent
    from tidaltrack.workbench.simulate.demo import PICTURE, REPORT, free_name, run_demo

    out = out or free_name()
    outcome = run_demo(out, phantom_training(gantry, minutes, steps), seconds, gantry, announce)
    position, table = outcome.position, Table(show_header=False, box=None)
    if outcome.learning_s:
        table.add_row("Depth was learned in", f"{figure(outcome.learning_s, 's', 1)}; the rest is from then on")
    table.add_row("Exposures with a position", f"{percent(position.coverage)} of {position.count}")
    table.add_row("Within 1 mm of the truth, in 3D", percent(position.within_1mm))
    table.add_row("Within 2 mm", percent(position.within_2mm))
    table.add_row("Mean error", figure(position.distance_mm.mean, "mm"))
    table.add_row("Largest error", figure(position.distance_mm.worst, "mm"))
    table.add_row("Forecast error, against not predicting", percent(outcome.forecast.ratio))
    table.add_row("Beam on", f"{percent(outcome.duty_cycle)} of the time")
    announce("Accuracy against the truth, on simulated images", "")
    Console().print(table)
    print(f"\nPicture: {out / PICTURE}\nReport:  {out / REPORT}")


def phantom_training(gantry: bool, minutes: float | None = None, steps: int | None = None) -> Training:
    usual = GANTRY_PHANTOM_MINUTES if gantry else PHANTOM_MINUTES
    return Training(usual if minutes is None else minutes, steps=steps)


def announce(purpose: str, command: str) -> None:
    typer.secho(f"\n{purpose}", fg="cyan", bold=True)
    if command:
        typer.secho(f"$ {command}", bold=True)
