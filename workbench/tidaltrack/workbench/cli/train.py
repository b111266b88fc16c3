"""`tidaltrack train` and `tidaltrack drr`."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tidaltrack.protocol.manifest import CONTACT_SHEET, SECTOR_PLOT, ModelManifest, Recipe, view_folder
from tidaltrack.protocol.output import refuse_existing
from tidaltrack.protocol.room import read_room
from tidaltrack.trainer.segmenter.settings import FIXED_MINUTES, GANTRY_MINUTES, Device, Training, default_minutes
from tidaltrack.workbench.cli import planning_options as options
from tidaltrack.workbench.cli.progress import progress_bars

if TYPE_CHECKING:
    from tidaltrack.trainer.planning.patient import Patient

Seed = Annotated[int, typer.Option(min=0, help="The seed of the random numbers.")]


@options.with_choices
def train(
    dicom: options.DicomDir,
    target: options.TargetName,
    room: options.RoomFile,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The folder to write.")],
    minutes: Annotated[
        float | None,
        typer.Option(help=f"The most that it may take. Default: {FIXED_MINUTES:g}, or {GANTRY_MINUTES:g} on a gantry."),
    ] = None,
    recipe: Annotated[Recipe, typer.Option(case_sensitive=False, help="Ours, or the published one.")] = "default",
    device: Annotated[Device, typer.Option(case_sensitive=False, help="auto takes a GPU if one works.")] = "auto",
    steps: Annotated[
        int | None, typer.Option(min=1, help="Training steps, with no early stop. Default: in proportion to --minutes.")
    ] = None,
    seed: Seed = 0,
    *,
    choices: options.Choices,
) -> None:
    """Learn one patient's tumour from their planning CT, and say for each view whether it can be tracked."""
    from tidaltrack.workbench import api

    began = time.monotonic()
    views = read_room(room)
    minutes = default_minutes(views.values()) if minutes is None else minutes
    training = Training(minutes, recipe, seed, device, steps)
    training.check_minutes(views.values())
    refuse_existing(out)
    from tidaltrack.trainer.device import device_words

    print(f"Training the {recipe} recipe for at most {minutes:g} minutes. {device_words(device)}", flush=True)
    loaded = _load(dicom, target, choices)
    with progress_bars() as on_progress:
        manifest = api.train(
            loaded, views, out, **asdict(training), on_progress=on_progress, spent_s=time.monotonic() - began
        )
    _print_result(manifest, out)
    print(f"Wrote {out} in {(time.monotonic() - began) / 60:.1f} minutes.")


@options.with_choices
def drr(
    dicom: options.DicomDir,
    target: options.TargetName,
    room: options.RoomFile,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    count: Annotated[int, typer.Option(min=1, max=1_000_000, help="Images for each view.")] = 1000,
    seed: Seed = 0,
    *,
    choices: options.Choices,
) -> None:
    """Write a labelled set of simulated X-ray images, for uses of your own."""
    views = read_room(room)
    refuse_existing(out)
    from tidaltrack.trainer.segmenter.drr_set import write_drr_set

    loaded = _load(dicom, target, choices)
    with progress_bars() as on_progress:
        write_drr_set(loaded, views, out, count, seed, lambda share: on_progress("Rendering", share))
    print(f"Wrote {count} images for each view to {out}.")


def _load(dicom: Path, target: str, choices: options.Choices) -> "Patient":
    from tidaltrack.workbench import api

    patient = api.load_plan(dicom, target, choices)
    print(*patient.notes, sep="\n", flush=True)
    return patient


def _print_result(manifest: ModelManifest, out: Path) -> None:
    from tidaltrack.runtime.settings import Settings

    record, (x, y, z) = manifest.training, manifest.tracking.planned_mm
    print(f"It learned from {record['phases_used']} of the CT's {record['phases_in_ct']} phases.")
    least = min(record["effort"].values(), key=lambda effort: effort["steps"])
    if least["stopped_early"]:
        print(f"It learned this tumour quickly, and stopped after {least['steps']} training steps.")
    elif least["steps"] < record["steps"]:
        print(f"The time allowed {least['steps']} of the {record['steps']} training steps.")
    print(f"Planned position in the room: x {x:z.1f}, y {y:z.1f}, z {z:z.1f} mm.")
    print(f"Default window around it: {Settings().window.words}.")
    print("Each view alone, on simulated images that it did not train on:")
    for name, view in manifest.tracking.views.items():
        verdict = view.verdict
        typer.secho(f"  View {name}: {verdict.words}.", fg="green" if verdict.trackable else "red", bold=True)
        if view.sectors:
            for sentence in view.poor_sectors or ["Trackable at every gantry angle."]:
                print(f"    {sentence}")
            print(f"    By gantry angle: {view_folder(out, name) / SECTOR_PLOT}")
        for sentence in verdict.details:
            print(f"    {sentence}")
        print(f"    Examples: {view_folder(out, name) / CONTACT_SHEET}")
    if reason := manifest.tracking.why_no_go:
        typer.secho(f"NO-GO for gating: {reason}.", fg="red", bold=True)
        print(*(f"  {sentence}" for sentence in manifest.tracking.advice), sep="\n")
    elif sessions := manifest.tracking.sessions:
        typer.secho(f"Go for gating: {sessions.words}.", fg="green", bold=True)
    for warning in record["warnings"]:
        typer.secho(f"Warning: {warning}", fg="yellow")
