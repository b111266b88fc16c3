"""`tidaltrack assess`."""

from pathlib import Path
from typing import Annotated

import typer

from tidaltrack.workbench.cli import planning_options as options
from tidaltrack.workbench.cli.progress import progress_bars
from tidaltrack.workbench.cli.serve import SettingsOption

NO_GO = 3  # an exit status that no error has


@options.with_choices
def assess(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A folder that `train` or `export` wrote.")],
    dicom: options.DicomDir,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The HTML page to write.")],
    settings_file: SettingsOption = None,
    dose_rate: Annotated[float | None, typer.Option(help="In MU a minute, in place of the plan's.")] = None,
    frame_rate: Annotated[float | None, typer.Option(help="Exposures a second. Default: 15, or 7 on a gantry.")] = None,
    seconds: Annotated[
        float | None,
        typer.Option(help="The time judged in each dry run. Default: 30, or 90 for a gantry's whole turn."),
    ] = None,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE", help="One more kind of breathing: time_s, x_mm, y_mm and z_mm.")
    ] = None,
    *,
    choices: options.Choices,
) -> None:
    """Write the patient's go or no-go page, from dry runs on the planning CT. The exit status is 3 for a no-go."""
    from tidaltrack.workbench import api
    from tidaltrack.workbench.assess.page import headline, rates_table, tiles

    with progress_bars() as on_progress:
        result = api.assess(
            model,
            dicom,
            out,
            choices=choices,
            settings=settings_file,
            seconds=seconds,
            frame_rate=frame_rate,
            mu_per_min=dose_rate,
            trace=trace,
            on_progress=on_progress,
        )
    typer.secho(headline(result), fg="green" if result.go else "red", bold=True)
    for each in result.findings:
        typer.secho(f"  {each.text}", fg="red" if each.level == "bad" else "yellow")
    for tile in tiles(result):
        print(f"{tile.label}: {tile.value} ({tile.detail}).")
    for rate, per_minute, dose, duty_cycle, minutes, margin, *_ in rates_table(result).rows:
        print(
            f"At {rate} images a second: dose a minute {per_minute}, dose a fraction {dose}, "
            f"duty cycle {duty_cycle}, time {minutes}, margin {margin}."
        )
    print(f"Wrote {out}.")
    raise typer.Exit(0 if result.go else NO_GO)
