"""Read a new plan for a trained model, and refuse one that the model does not suit. It needs no CT."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Point
from tidaltrack.protocol.manifest import Identity, Tracking
from tidaltrack.protocol.room import same_machine
from tidaltrack.trainer.planning import plans
from tidaltrack.trainer.planning.files import read_document, reading
from tidaltrack.trainer.planning.patient import ROOM_AXES, BeamDose
from tidaltrack.trainer.planning.plans import Beam, Plan, xyz_text

TRAIN_AGAIN = "Train a new model for this plan."


@dataclass(frozen=True)
class Replan:
    identity: Identity
    machine: str = ""  # if its beams name one
    beams: tuple[BeamDose, ...] = ()  # those at its isocentre and the model's couch angle
    other_beams: int = 0


def read_replan(path: Path, trained: Tracking, isocentre_mm: Point | None, machine: str) -> Replan:
    """`isocentre_mm` chooses among the plan's. `machine` is the one that the bundle's views are of, if it is known."""
    with reading(path):
        plan = plans.read_plan(path, read_document(path, "RTPLAN", trained.identity.patient_id))
    _check_suits(plan, trained)
    isocentre_mm, couch_deg = _isocentre_mm(plan, trained, isocentre_mm), trained.identity.couch_deg or 0.0
    plans.refuse_tilted_couch(nearest := plans.beams_nearest(isocentre_mm, [plan]))
    if not (beams := [beam for _, beam in nearest if beam.may_be_at(couch_deg)]):
        raise InputError(
            f"The plan {plan.document} has no beam there with the couch at the model's {couch_deg:g}°. {TRAIN_AGAIN}"
        )
    _check_position(plan, beams, trained)
    machines = plans.machines_of(beams)
    if others := [name for name in machines if not same_machine(name, machine)]:
        raise InputError(
            f'The plan {plan.document} is for the machine "{others[0]}", but the views are those of "{machine}". '
            "Give that machine's room file, with its `machine`, as --room."
        )
    identity = replace(trained.identity, plan=plan.document.label, plan_uid=plan.uid, isocentre_mm=isocentre_mm)
    return Replan(identity, " + ".join(machines), tuple(beam.dose for beam in beams), len(plan.beams) - len(beams))


def _check_suits(plan: Plan, trained: Tracking) -> None:
    if not trained.ct_uids:
        raise InputError(
            "The model does not record its CT, so a new plan cannot be checked against it. "
            "Train again, or give only --isocentre, which leaves the bundle without a plan."
        )
    if not plan.is_on(trained.ct_uids):
        raise InputError(f"The plan {plan.document} is not on the CT that the model was trained on. {TRAIN_AGAIN}")
    if plan.unfit or not plan.uid:
        raise InputError(f"The plan {plan.document} {plan.unfit or 'has no UID'}. Export the approved treatment plan.")
    if plan.breath == "breath-hold" and trained.planned_breath != plan.breath:
        raise InputError(
            f"The plan {plan.document} is for a breath-hold, and the model for {trained.planned_breath}. {TRAIN_AGAIN}"
        )


def _isocentre_mm(plan: Plan, trained: Tracking, wanted_mm: Point | None) -> Point:
    if not (own := plan.isocentres_mm):
        if wanted_mm is None:
            raise InputError(f"The plan {plan.document} has no isocentre. Add --isocentre X,Y,Z in DICOM millimetres.")
        return wanted_mm
    chosen = [each for each in own if wanted_mm is None or math.dist(each, wanted_mm) <= plans.SAME_POINT_MM]
    target_mm = np.add(trained.identity.isocentre_mm or (), trained.planned_mm @ trained.room_axes)
    nearest = min(own, key=lambda each: math.dist(each, target_mm))
    # Beams that are centred further from the target may be another lesion's.
    if len(chosen) != 1 or math.dist(chosen[0], target_mm) > math.dist(nearest, target_mm) + plans.CLEARLY_FARTHER_MM:
        raise InputError(
            f"The plan {plan.document} has beams at {' and '.join(map(xyz_text, own))}. "
            f"Choose those nearest to the target with --isocentre={xyz_text(nearest)}."
        )
    return chosen[0]


def _check_position(plan: Plan, beams: list[Beam], trained: Tracking) -> None:
    for position in sorted({each for beam in beams for each in beam.patient_positions}):
        couch_deg = trained.identity.couch_deg or 0.0
        if position not in ROOM_AXES or not np.allclose(plans.room_axes(position, couch_deg), trained.room_axes):
            raise InputError(f"The plan {plan.document} has the patient {position}, unlike the CT. {TRAIN_AGAIN}")
