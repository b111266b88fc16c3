"""The options of every command that reads planning DICOM."""

from collections.abc import Callable
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from tidaltrack.protocol.manifest import Breath
from tidaltrack.trainer.planning.choices import Choices as Choices
from tidaltrack.workbench.files.options import typed_point


def _option(name: str, metavar: str | None, text: str) -> Any:
    return typer.Option(
        name, metavar=metavar, help=text, case_sensitive=False, rich_help_panel="Where the DICOM leaves doubt"
    )


DicomDir = Annotated[Path, typer.Argument(metavar="DICOM_DIR", help="A folder with the CT, RTSTRUCT and RTPLAN.")]
TargetName = Annotated[str, typer.Option("--target", metavar="NAME", help="The tumour's structure, in any case.")]
RoomFile = Annotated[Path, typer.Option("--room", metavar="FILE", help="The imaging geometry: room.toml.")]
Isocentre = Annotated[str | None, _option("--isocentre", "X,Y,Z", "In DICOM patient mm. Default: the plan's.")]
PhaseName = Annotated[str | None, _option("--phase", "PERCENT", "The phase to gate on, for an ITV or the average CT.")]
StructureSet = Annotated[str | None, _option("--structure-set", "NAME", "Its label or file name.")]
PlanName = Annotated[str | None, _option("--plan", "NAME", "Its label or file name.")]
PatientId = Annotated[str | None, _option("--patient", "ID", "One of several patients in the folder.")]
CouchAngle = Annotated[float | None, _option("--couch-angle", "DEGREES", "The couch rotation to use (IEC 61217).")]
BreathName = Annotated[Breath | None, _option("--breath", None, "When the tumour is where the plan has it.")]
Nodules = Annotated[bool, _option("--allow-separate-nodules", None, "Track a target's separate parts as one.")]
OtherIsocentre = Annotated[bool, _option("--allow-other-isocentre", None, "Use beams that are centred elsewhere.")]


def planning_choices(
    isocentre: Isocentre = None,
    phase: PhaseName = None,
    structure_set: StructureSet = None,
    plan: PlanName = None,
    patient: PatientId = None,
    couch_angle: CouchAngle = None,
    breath: BreathName = None,
    allow_separate_nodules: Nodules = False,
    allow_other_isocentre: OtherIsocentre = False,
) -> Choices:
    isocentre_mm = None if isocentre is None else typed_point("--isocentre", isocentre)
    return Choices(
        isocentre_mm,
        phase,
        structure_set,
        plan,
        patient,
        couch_angle,
        breath,
        allow_separate_nodules,
        allow_other_isocentre,
    )


def with_choices(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `planning_choices`, in place of its last parameter, `choices`."""
    *own, _ = signature(command).parameters.values()
    shared = signature(planning_choices).parameters

    @wraps(command)
    def run(**options: Any) -> None:
        choices = planning_choices(**{name: options.pop(name) for name in shared})
        command(**options, choices=choices)

    run.__signature__ = Signature([*own, *shared.values()])  # type: ignore[attr-defined]
    run.__annotations__ = command.__annotations__ | planning_choices.__annotations__
    return run
