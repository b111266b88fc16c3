"""The options of every command that reads planning DICOM."""

import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Point

if TYPE_CHECKING:
    from tidaltrack.trainer.planning.choices import Choices


def _option(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel="Where the DICOM leaves doubt")


DicomDir = Annotated[Path, typer.Argument(metavar="DICOM_DIR", help="A folder with the CT, RTSTRUCT and RTPLAN.")]
TargetName = Annotated[str, typer.Option("--target", metavar="NAME", help="The tumour's structure, in any case.")]
RoomFile = Annotated[Path, typer.Option("--room", metavar="FILE", help="The imaging geometry: room.toml.")]
Isocentre = Annotated[str | None, _option("--isocentre", "X,Y,Z", "In DICOM patient mm. Default: the plan's.")]
PhaseName = Annotated[str | None, _option("--phase", "PERCENT", "The phase to gate on, for an ITV or the average CT.")]
StructureSet = Annotated[str | None, _option("--structure-set", "NAME", "Its label or file name.")]
PlanName = Annotated[str | None, _option("--plan", "NAME", "Its label or file name.")]
PatientId = Annotated[str | None, _option("--patient", "ID", "One of several patients in the folder.")]
CouchAngle = Annotated[float | None, _option("--couch-angle", "DEGREES", "The couch rotation to use (IEC 61217).")]


def planning_choices(
    isocentre: str | None,
    phase: str | None,
    structure_set: str | None,
    plan: str | None,
    patient: str | None,
    couch_angle: float | None,
) -> "Choices":
    from tidaltrack.trainer.planning.choices import Choices

    if couch_angle is not None and not abs(couch_angle) <= 360:
        raise InputError(f"--couch-angle is {couch_angle}. Give degrees, from 0 to 360.")
    return Choices(
        None if isocentre is None else _point_mm(isocentre), phase, structure_set, plan, patient, couch_angle
    )


def _point_mm(typed: str) -> Point:
    try:
        x, y, z = map(float, re.split(r"\s*[,;\\]\s*|\s+", typed.replace("−", "-").strip(" ()[]\r\n")))
        if math.isfinite(x + y + z):
            return x, y, z
    except ValueError:
        pass
    raise InputError(f'Cannot read --isocentre "{typed}". Give three numbers with decimal points: 12.5,-40,103.2')
