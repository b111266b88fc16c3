import lzma
import math
from dataclasses import replace
from pathlib import Path

import pydicom
import pytest

from tests.bead import bead_patient
from tidaltrack.trainer.planning.load import load_patient
from tidaltrack.trainer.planning.patient import BeamDose, Segment
from tidaltrack.trainer.planning.plans import read_plan
from tidaltrack.trainer.planning.write import write_planning_set

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
BEAMS = (
    BeamDose("Arc", (Segment(100, 600, 350, 200), Segment(50, 300, 190, -20))),
    BeamDose("Field", (Segment(75, 1400, 40, 0),)),
)


def doses(dataset):
    return [beam.dose for beam in read_plan(Path("RP.dcm"), dataset).beams]


@pytest.fixture(scope="module")
def planning(tmp_path_factory):
    write_planning_set(replace(bead_patient(), beams=BEAMS), folder := tmp_path_factory.mktemp("planning"))
    return folder


def test_beams_are_read_as_they_were_written(planning):
    assert load_patient(planning, "GTV").beams == BEAMS


@pytest.mark.parametrize(
    "spoil",
    [
        lambda plan: delattr(plan, "FractionGroupSequence"),
        lambda plan: setattr(plan.BeamSequence[0], "PrimaryDosimeterUnit", "MINUTE"),
        lambda plan: setattr(plan.BeamSequence[0].ControlPointSequence[1], "CumulativeMetersetWeight", 500),
        lambda plan: setattr(plan.BeamSequence[0].ControlPointSequence[0], "DoseRateSet", [600, 300]),
    ],
    ids=["no metersets", "in minutes", "falling weights", "no number"],
)
def test_a_beam_whose_dose_cannot_be_read_has_none_and_the_plan_still_opens(planning, spoil):
    spoil(plan := pydicom.dcmread(planning / "RP.dcm"))
    assert doses(plan)[0] == BeamDose("Arc")


def test_eclipse_gives_its_dose_rate_once_for_each_arc(shared):
    with lzma.open(shared / "data/plans/eclipse-vmat.dcm.xz") as file:
        first, second, *_ = doses(pydicom.dcmread(file, force=True))
    for beam, monitor_units, turn_deg in [(first, 725.239, 358), (second, 693.958, -358)]:
        assert sum(each.monitor_units for each in beam.segments) == pytest.approx(monitor_units)
        assert sum(each.turn_deg for each in beam.segments) == pytest.approx(turn_deg)
        assert {each.mu_per_min for each in beam.segments} == {600}


def test_monacos_dose_rate_of_zero_is_none(shared):
    (beam,) = doses(pydicom.dcmread(shared / "data/plans/monaco-vmat.dcm", force=True))
    assert sum(each.monitor_units for each in beam.segments) == pytest.approx(600.2616)
    assert all(math.isnan(each.mu_per_min) for each in beam.segments)
    assert sum(each.turn_deg for each in beam.segments) == pytest.approx(180)
