"""Read the planning set that a bundle came from, so that its images are simulated for the right plan."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.manifest import Tracking
from tidaltrack.trainer.planning.folder import read_folder
from tidaltrack.trainer.planning.load import Choices, patient_from
from tidaltrack.trainer.planning.patient import Patient
from tidaltrack.trainer.planning.target import choose_target
from tidaltrack.workbench.files.as_trained import same_plan

MAX_PLANNED_MISMATCH_MM = 0.1


def load_as_planned(dicom: Path, tracking: Tracking, choices: Choices) -> Patient:
    """What the bundle knows need not be chosen again."""
    identity, contents = tracking.identity, read_folder(dicom, choices.patient)
    own_plan = next((plan.uid for plan in contents.plans if plan.uid == identity.plan_uid), None)
    choices = replace(
        choices,
        plan=choices.plan or own_plan or None,
        isocentre_mm=choices.isocentre_mm or identity.isocentre_mm,
        couch_deg=identity.couch_deg if choices.couch_deg is None else choices.couch_deg,
        breath=choices.breath or tracking.planned_breath,
        allow_separate_nodules=True,
        allow_other_isocentre=True,
    )
    return patient_from(contents, choose_target(contents, identity.target, choices), choices)


def check_same_plan(folder: Path, tracking: Tracking, patient: Patient) -> None:
    cure = "Give the planning set and the options that it was trained with, and any plan that `export` was given."
    if not same_plan(patient.identity, tracking.identity):
        raise InputError(f"{folder} is of another patient, plan or target than the planning set. {cure}")
    target = patient.phases[patient.planned_phase].target
    assert target
    planned_mm = patient.room_from_patient(target.centroid_mm())
    if not (apart_mm := np.linalg.norm(planned_mm - tracking.planned_mm)) <= MAX_PLANNED_MISMATCH_MM:
        raise InputError(f"{folder} has the target {apart_mm:.1f} mm from where the planning set has it. {cure}")
