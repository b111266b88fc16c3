"""Read RT Plans, and work out how the patient lies in the room."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydicom import Dataset

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Floats, Point, as_point
from tidaltrack.protocol.manifest import Breath
from tidaltrack.trainer.planning.breath_names import breath_of_plan
from tidaltrack.trainer.planning.choices import Choices, Document
from tidaltrack.trainer.planning.delivery import read_dose
from tidaltrack.trainer.planning.files import items, number, text
from tidaltrack.trainer.planning.patient import ROOM_AXES, BeamDose
from tidaltrack.trainer.planning.scans import Scan

if TYPE_CHECKING:  # `export` reads a plan without the libraries that contours need
    from tidaltrack.trainer.planning.contours import Solid
    from tidaltrack.trainer.planning.structures import Structure

SAME_POINT_MM = 0.1
SAME_ANGLE_DEG = 0.1
IN_TARGET_MM = 10.0  # from its surface; the middle of the breath may lie outside one phase's contour
CLEARLY_FARTHER_MM = 5.0
_TABLE_TOP = ("TableTopEccentricAngle", "TableTopPitchAngle", "TableTopRollAngle")
_UNFIT = {
    ("ApprovalStatus", "REJECTED"): "was rejected",
    ("RTPlanGeometry", "TREATMENT_DEVICE"): "is placed on the machine and not on a patient (TREATMENT_DEVICE)",
    **{
        ("PlanIntent", intent): f"is for {intent} and not for treatment"
        for intent in ("VERIFICATION", "MACHINE_QA", "SERVICE")
    },
}


@dataclass(frozen=True)
class Beam:
    isocentres_mm: tuple[Point, ...]
    couch_deg: frozenset[float]  # from -180 to 180
    table_top_deg: float  # the largest pitch, roll or eccentric rotation
    patient_positions: frozenset[str]
    machine: str
    dose: BeamDose = field(compare=False)

    def may_be_at(self, couch_deg: float) -> bool:
        return not self.couch_deg or any(_fits(self.couch_deg, couch_deg))


@dataclass(frozen=True)
class Plan:
    document: Document = field(compare=False)
    uid: str
    frame: str
    structure_set_uids: frozenset[str]
    unfit: str  # why it counts only if the user names it
    beams: tuple[Beam, ...]  # at least one, though it may state nothing
    breath: Breath | None

    @property
    def isocentres_mm(self) -> tuple[Point, ...]:
        return tuple(_distinct([point for beam in self.beams for point in beam.isocentres_mm]))

    @property
    def couch_deg(self) -> set[float]:
        return {angle % 360 for beam in self.beams for angle in beam.couch_deg}

    def is_on(self, ct_uids: tuple[str, ...]) -> bool:
        """By its frame of reference, or by its structure set if it states none."""
        return bool(({self.frame} if self.frame else self.structure_set_uids).intersection(ct_uids))


@dataclass(frozen=True)
class Setup:
    plan_label: str
    plan_uid: str
    isocentre_mm: Floats
    couch_deg: float
    room_axes: Floats
    breath: Breath | None  # as the plans say
    notes: list[str]
    doses: tuple[BeamDose, ...]
    machines: tuple[str, ...]
    ct_uids: tuple[str, ...]


def read_plan(path: Path, dataset: Dataset) -> Plan:
    beams = items(dataset, "BeamSequence") + items(dataset, "IonBeamSequence")
    beams = [beam for beam in beams if text(beam, "TreatmentDeliveryType").upper() in ("", "TREATMENT")] or beams
    references, uid = items(dataset, "ReferencedStructureSetSequence"), text(dataset, "SOPInstanceUID")
    return Plan(
        document=Document(text(dataset, "RTPlanLabel"), path, uid),
        uid=uid,
        frame=text(dataset, "FrameOfReferenceUID"),
        structure_set_uids=frozenset(text(item, "ReferencedSOPInstanceUID") for item in references),
        unfit=next((words for (key, value), words in _UNFIT.items() if text(dataset, key).upper() == value), ""),
        beams=tuple(_read_beam(beam, dataset) for beam in beams or [Dataset()]),
        breath=breath_of_plan(dataset),
    )


def _read_beam(beam: Dataset, plan: Dataset) -> Beam:
    setups = items(plan, "PatientSetupSequence")
    points = items(beam, "ControlPointSequence") + items(beam, "IonControlPointSequence")
    isocentres = [as_point(point.IsocenterPosition) for point in points if point.get("IsocenterPosition")]
    if not np.isfinite(isocentres).all():
        raise ValueError("an isocentre is not a number")
    own = [
        each for each in setups if number(each, "PatientSetupNumber") == number(beam, "ReferencedPatientSetupNumber")
    ]
    return Beam(
        isocentres_mm=tuple(_distinct(isocentres)),
        couch_deg=frozenset(_angles_deg(points, "PatientSupportAngle")),
        table_top_deg=max((abs(angle) for key in _TABLE_TOP for angle in _angles_deg(points, key)), default=0),
        patient_positions=frozenset(text(setup, "PatientPosition").upper() for setup in own or setups) - {""},
        machine=text(beam, "TreatmentMachineName"),
        dose=read_dose(plan, beam),
    )


def _angles_deg(points: list[Dataset], keyword: str) -> list[float]:
    return [_signed_deg(angle) for point in points if (angle := number(point, keyword)) is not None]


def _signed_deg(angle: float) -> float:
    return round((angle + 180) % 360 - 180, 2)


def _distinct(points: list[Point]) -> list[Point]:
    kept: list[Point] = []
    for point in points:
        if not any(_same(point, other) for other in kept):
            kept.append(point)
    return kept


def _same(first: Point, second: Point) -> bool:
    return bool(np.linalg.norm(np.subtract(first, second)) <= SAME_POINT_MM)


def xyz_text(point_mm: Point | Floats) -> str:
    """As --isocentre takes it."""
    return ",".join(f"{round(mm, 2) + 0.0:g}" for mm in point_mm)


def candidate_plans(plans: list[Plan], choices: Choices) -> list[Plan]:
    if choices.plan is None:
        return [plan for plan in plans if not plan.unfit]
    if named := [plan for plan in plans if plan.document.is_named(choices.plan)]:
        return [plan for plan in named if not plan.unfit] or named
    raise InputError(f'No plan is called "{choices.plan}". The folder has: {_listed(plans) or "none"}. Check --plan.')


def choose_setup(
    plans: list[Plan], structures: list["Structure"], scan: Scan, choices: Choices, target: "Solid | None" = None
) -> Setup:
    candidates = candidate_plans(plans, choices)
    sets_here = {structure.document.uid for structure in structures if structure.frame == scan.series.frame}
    ct_uids = (scan.series.frame, *sorted(sets_here))
    on_scan = [plan for plan in plans if plan.is_on(ct_uids)]
    fitting = [plan for plan in candidates if plan in on_scan]
    if candidates and not fitting and (choices.plan is not None or choices.isocentre_mm is None):
        raise InputError(
            f"The plan {candidates[0].document} does not share a frame of reference with {scan}. "
            "Export the plan that belongs to this CT, or pass --isocentre X,Y,Z and no --plan."
        )
    isocentre_mm = choices.isocentre_mm or _only_isocentre_mm(fitting, plans)
    matching = [plan for plan in fitting if any(_same(isocentre_mm, own) for own in plan.isocentres_mm)]
    beams = beams_nearest(isocentre_mm, matching or fitting)
    if target and not choices.allow_other_isocentre:
        _refuse_other_lesion(beams, [plan for plan in on_scan if not plan.unfit], target)
    couch_deg = _couch_deg(beams, choices)
    beams = [(plan, beam) for plan, beam in beams if beam.may_be_at(couch_deg)]
    used = list(dict.fromkeys(plan for plan, _ in beams))
    source = "--isocentre" if choices.isocentre_mm else f"plan {' and '.join(str(plan.document) for plan in used)}"
    notes = [f"Isocentre: {xyz_text(isocentre_mm)} mm (DICOM patient), from {source}."]
    if not matching and any(plan.isocentres_mm for plan in fitting):
        notes.append(f"That is not the isocentre of a plan here: {_listed(fitting)}.")
    notes += [
        f"The plan {plan.document} {plan.unfit}. It is used because --plan names it." for plan in used if plan.unfit
    ]
    position = _patient_position([beam for _, beam in beams], scan)
    notes.append(f"Patient position: {position}, with the couch at {couch_deg:g}°. Valid for that angle only.")
    label = " + ".join(sorted({plan.document.label for plan in used}))
    uid = " + ".join(sorted({plan.uid for plan in used}))
    if len(used) > 1:
        notes.append("The model names all of these plans. For a client that checks the plan, choose one with --plan.")
    breaths = {plan.breath for plan in used}
    breath = breaths.pop() if len(breaths) == 1 else None
    doses = tuple(beam.dose for _, beam in beams)
    if machines := machines_of([beam for _, beam in beams]):
        notes.append(f"Machine: {' and '.join(machines)}. It is checked if the room file has `machine`.")
    axes = room_axes(position, couch_deg)
    return Setup(label, uid, np.array(isocentre_mm, float), couch_deg, axes, breath, notes, doses, machines, ct_uids)


def room_axes(position: str, couch_deg: float) -> Floats:
    cos, sin = np.cos(np.radians(couch_deg)), np.sin(np.radians(couch_deg))
    return np.asarray(np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]) @ ROOM_AXES[position])


def machines_of(beams: list[Beam]) -> tuple[str, ...]:
    return tuple({beam.machine.casefold(): beam.machine for beam in beams if beam.machine}.values())


def _refuse_other_lesion(beams: list[tuple[Plan, Beam]], plans: list[Plan], target: "Solid") -> None:
    """One isocentre may serve several lesions, but not one that has its own."""
    chosen = [point for _, beam in beams for point in beam.isocentres_mm]
    planned = [(plan, point) for plan in plans for point in plan.isocentres_mm]
    if not (chosen and planned):
        return
    plan, own = min(planned, key=lambda pair: target.distance_mm(pair[1]))
    own_mm, chosen_mm = target.distance_mm(own), target.distance_mm(chosen[0])
    if own_mm <= IN_TARGET_MM and chosen_mm > own_mm + CLEARLY_FARTHER_MM:
        raise InputError(
            f"The beams at {xyz_text(chosen[0])} are centred {chosen_mm:.0f} mm outside the target, and may be another "
            f"lesion's. The plan {plan.document} has an isocentre at the target: choose it with "
            f"--isocentre={xyz_text(own)}. To gate the other beams on this target, add --allow-other-isocentre."
        )


def beams_nearest(isocentre_mm: Point, plans: list[Plan]) -> list[tuple[Plan, Beam]]:
    """The beams of another isocentre treat another target, perhaps with the couch and the patient turned."""
    points = [point for plan in plans for point in plan.isocentres_mm]
    nearest = min(points, key=lambda point: math.dist(point, isocentre_mm), default=isocentre_mm)
    return [
        (plan, beam)
        for plan in plans
        for beam in plan.beams
        if not beam.isocentres_mm or any(_same(nearest, own) for own in beam.isocentres_mm)
    ]


def _listed(plans: list[Plan]) -> str:
    return "; ".join(f"{p.document} at {' and '.join(map(xyz_text, p.isocentres_mm)) or 'no isocentre'}" for p in plans)


def _only_isocentre_mm(fitting: list[Plan], plans: list[Plan]) -> Point:
    isocentres = _distinct([point for plan in fitting for point in plan.isocentres_mm])
    if len(isocentres) == 1:
        return isocentres[0]
    if not isocentres:
        cause = "The plan has no isocentre" if fitting else "There is no RTPLAN"
        if plans and not fitting:
            cause = f"The plan {plans[0].document} {plans[0].unfit}, so it counts only if --plan names it"
        raise InputError(f"{cause}. Export the treatment plan, or pass --isocentre X,Y,Z in DICOM patient millimetres.")
    cure = "--plan NAME or --isocentre X,Y,Z" if len(fitting) > 1 else "--isocentre X,Y,Z"
    raise InputError(f"There are several isocentres: {_listed(fitting)}. Choose one with {cure}.")


def _patient_position(beams: list[Beam], scan: Scan) -> str:
    scanned = {image.patient_position for image in scan.images} - {""}
    planned = {position for beam in beams for position in beam.patient_positions}
    positions = sorted(scanned | planned)
    if not positions:
        raise InputError(f"Neither {scan} nor a plan gives the patient position. Export them with that tag.")
    if unknown := [position for position in positions if position not in ROOM_AXES]:
        raise InputError(
            f"The patient position is {unknown[0]}. Use a scan that is supine or prone: HFS, FFS, HFP, FFP."
        )
    if len(positions) > 1:
        raise InputError(
            f"The CT and the plan disagree on the patient position: {' and '.join(positions)}. "
            "Export a plan and a CT made in the position of treatment."
        )
    return positions[0]


def _fits(angles_deg: Iterable[float], wanted_deg: float) -> list[bool]:
    return [abs(_signed_deg(angle - wanted_deg)) <= SAME_ANGLE_DEG for angle in angles_deg]


def refuse_tilted_couch(beams: list[tuple[Plan, Beam]]) -> None:
    for plan, beam in beams:
        if not beam.table_top_deg <= SAME_ANGLE_DEG:
            raise InputError(
                f"The plan {plan.document} has a couch pitch, roll or eccentric rotation of "
                f"{beam.table_top_deg:g}°, which is not modelled. Use a plan with a level couch."
            )


def _couch_deg(beams: list[tuple[Plan, Beam]], choices: Choices) -> float:
    refuse_tilted_couch(beams)
    angles = sorted({angle for _, beam in beams for angle in beam.couch_deg})
    wanted = _signed_deg(choices.couch_deg or 0)
    if all(fits := _fits(angles, wanted)) or (choices.couch_deg is not None and any(fits)):
        return wanted % 360.0
    raise InputError(
        f"The beams at that isocentre have a couch rotation of {', '.join(f'{angle % 360:g}°' for angle in angles)}. "
        "A model sees the patient at one angle only: pass one of these as --couch-angle, and train a model for each."
    )
