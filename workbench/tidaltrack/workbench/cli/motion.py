"""`tidaltrack train-motion`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.table import Column, Table

from tidaltrack.workbench.cli.export import Model

if TYPE_CHECKING:
    from tidaltrack.trainer.motion.compare import Comparison


def train_motion(
    model: Model,
    recordings: Annotated[
        list[Path] | None, typer.Argument(metavar="RECORDING", help="Earlier fractions: .mcap files from serve.")
    ] = None,
    recording: Annotated[list[Path] | None, typer.Option(metavar="FILE", help="The same, as track takes it.")] = None,
    markers: Annotated[
        list[str] | None, typer.Option(metavar="[NAME=]FILE[:COLUMNS]", help="Breathing markers. Repeat for each file.")
    ] = None,
    positions: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The tumour's trace, or an earlier track.csv.")
    ] = None,
    lead_ms: Annotated[int, typer.Option(min=100, max=1000, help="How far ahead to forecast.")] = 400,
    marker_offset_s: Annotated[float, typer.Option(help="Added to the markers' times, if their clock differs.")] = 0,
) -> None:
    """Tune the forecast to the patient's breathing, from earlier fractions or a rehearsal. Optional."""
    from tidaltrack.workbench import api

    comparison = api.train_motion(
        model,
        [*(recordings or []), *(recording or [])],
        markers=markers or (),
        positions=positions,
        lead_ms=lead_ms,
        marker_offset_s=marker_offset_s,
        on_note=lambda note: print(note, flush=True),
    )
    _print_comparison(comparison, lead_ms)
    print(f"Added the rehearsal to {model}. Run `tidaltrack export` to put it in a bundle.")


def _print_comparison(comparison: "Comparison", lead_ms: int) -> None:
    from tidaltrack.trainer.motion.compare import TUNED

    time_s, rmse_mm = comparison.held_out.time_s, comparison.rmse_mm()
    print(f"RMSE in mm, {lead_ms:g} ms ahead, on {len(time_s)} held-out positions over {time_s[-1] - time_s[0]:.0f} s:")
    table = Table("Forecast", *(Column(name, justify="right") for name in ("x", "y", "z", "3D")), box=None)
    for name, errors_mm in rmse_mm.items():
        table.add_row(name, *(f"{mm:.2f}" for mm in errors_mm))
    Console().print(table)
    print("The live TCN sees the positions too, and so more than the others. Every figure includes their noise.")
    if comparison.best == TUNED:
        print("The tuned TCN is better on the held-out part, and is kept.")
    elif comparison.tuned:
        print("The shipped TCN stays: tuning did not lower the error with a bound that still held.")
    else:
        print("The shipped TCN stays: the positions are too few or too broken to tune it.")
    for warning in comparison.warnings():
        print(f"Warning: {warning}")
