"""The options of every command that reads planning DICOM."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tidaltrack.protocol.errors import InputError
from tidaltrack.workbench.files.options import typed_point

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
    isocentre_mm = None if isocentre is None else typed_point("--isocentre", isocentre)
    return Choices(isocentre_mm, phase, structure_set, plan, patient, couch_angle)
