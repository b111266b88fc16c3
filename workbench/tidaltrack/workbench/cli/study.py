"""`tidaltrack study` and `tidaltrack example-study`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from tidaltrack.trainer.segmenter.settings import Device
from tidaltrack.workbench.cli.progress import progress_bars
from tidaltrack.workbench.cli.serve import SettingsOption


def study(
    table: Annotated[Path, typer.Argument(metavar="TABLE", help="A CSV with a row for each patient's fraction.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder, or that of a study to go on with.")],
    target: Annotated[str, typer.Option(metavar="NAME", help="The tumour's structure, where the table has none.")] = "",
    room: Annotated[Path | None, typer.Option(metavar="FILE", help="The room.toml, where the table has none.")] = None,
    settings_file: SettingsOption = None,
    minutes: Annotated[float | None, typer.Option(help="For each training, as in train. Doubled on one core.")] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="For each training, however long they take.")] = None,
    device: Annotated[Device, typer.Option(case_sensitive=False, help="auto takes a GPU if one works.")] = "auto",
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Patients at a time. Default: as the cores and the memory allow.")
    ] = None,
) -> None:
    """Train, export, track and score many patients. Writes a page and a CSV for the cohort, under study names."""
    from tidaltrack.workbench import api
    from tidaltrack.workbench.study.folder import CSV_FILE, ERRORS, PAGE_FILE, PATIENTS
    from tidaltrack.workbench.study.page import headlines

    with progress_bars() as on_progress:
        done = api.study(
            table,
            out,
            target=target,
            room=room,
            settings=settings_file,
            minutes=minutes,
            steps=steps,
            device=device,
            jobs=jobs,
            on_progress=on_progress,
            on_note=lambda note: print(note, flush=True),
        )
    print(*headlines(done.rows), sep="\n")
    print(f"Wrote {out / PAGE_FILE} and {out / CSV_FILE}. Keep {out / PATIENTS} private: it names the patients.")
    if done.failures:
        print(f"The causes of the failures are in each patient's {ERRORS}. Put them right, and run this again.")
        raise typer.Exit(1)


def example_study(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    seconds: Annotated[float, typer.Option(min=2, max=600, help="The length of each fraction.")] = 20,
) -> None:
    """Write three digital chests, a fraction of each with its own kind of truth, and their table for study."""
    from tidaltrack.workbench.study.example import write_example

    with progress_bars() as on_progress:
        table = write_example(out, seconds, on_progress)
    print(f"Wrote {table}. To run it:\n  tidaltrack study {shlex.quote(str(table))} --steps 600 --out results")
