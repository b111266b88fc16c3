"""`tidaltrack inspect`."""

import json
from dataclasses import asdict
from itertools import groupby
from typing import TYPE_CHECKING, Annotated

import typer

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Point
from tidaltrack.workbench.cli import planning_options as options

if TYPE_CHECKING:
    from tidaltrack.trainer.planning.survey import Survey


@options.with_choices
def inspect(
    folder: options.DicomDir,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
    target: Annotated[str | None, typer.Option(metavar="NAME", help="Fail unless train could use this.")] = None,
    *,
    choices: options.Choices,
) -> None:
    """Show what a folder of planning DICOM holds, what train would use, and what is missing."""
    from tidaltrack.trainer.planning.survey import survey_folder

    survey = survey_folder(folder, target, choices)
    if as_json:
        print(json.dumps(asdict(survey), indent=2), flush=True)
    else:
        _print_found(survey)
        _print_verdict(survey)
    if refusals := survey.ct_faults or (target is not None and survey.missing):
        raise InputError(refusals[0])


def _print_found(survey: "Survey") -> None:
    print(f"Patient {survey.patient_id or 'with no ID'}: {survey.phases} CT phase{'s' * (survey.phases != 1)}.")
    if survey.scans:
        rows = [
            [s.series, s.phase or "-", str(s.slices), "yes" if s.used else "no", s.description] for s in survey.scans
        ]
        _print_table("CT", ["Series", "Phase", "Slices", "Used", "Description"], rows)
    for (label, file), members in groupby(survey.structures, lambda row: (row.structure_set, row.file)):
        rows = [
            [s.name, "?" if s.volume_cc is None else f"{s.volume_cc:.3f}", _point(s.centroid_mm), s.drawn_on or "?"]
            for s in members
        ]
        _print_table(f'Structure set "{label}" ({file})', ["Name", "cc", "Centroid, DICOM mm", "Drawn on"], rows)
    if survey.plans:
        rows = [
            [p.label, "; ".join(map(_point, p.isocentres_mm)), ", ".join(f"{a:g}°" for a in p.couch_deg), p.file]
            for p in survey.plans
        ]
        _print_table("Plans", ["Label", "Isocentre, DICOM mm", "Couch", "File"], rows)
    if survey.passed_over:
        _print_table("Passed over", ["Files", "Kind"], [[str(n), kind] for kind, n in survey.passed_over.items()])


def _print_verdict(survey: "Survey") -> None:
    asked = f'With --target "{survey.target}", train' if survey.target else "train"
    if survey.planned_mm:
        print(f"\n{asked} would use:")
        lines = [*survey.notes, f"Planned position: {_point(survey.planned_mm)} mm in the room."]
    else:
        print(f"\n{asked} cannot start yet:")
        lines = survey.ct_faults + survey.missing
    print(*(f"  {line}" for line in lines), sep="\n", flush=True)


def _print_table(title: str, header: list[str], rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    print(f"\n{title}")
    for row in [header, *rows]:
        print("  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def _point(point_mm: Point | None) -> str:
    return ", ".join(f"{mm:.2f}" for mm in point_mm) if point_mm else "-"
