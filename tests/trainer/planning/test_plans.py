import pytest
from pydicom import uid

from tests.trainer.planning.clinic import ISOCENTRE, beam, centroid, item
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.manifest import Identity
from tidaltrack.protocol.room import Room


def in_room(patient):
    return patient.room_from_patient(centroid(patient))


# The target is 2 mm to the patient's left, 3 mm to the front and 5 mm towards the head.
@pytest.mark.parametrize(
    ("position", "room_mm"), [("HFS", (2, 5, 3)), ("HFP", (-2, 5, -3)), ("FFS", (-2, -5, 3)), ("FFP", (2, -5, -3))]
)
def test_each_patient_position(clinic, position, room_mm):
    clinic.whole(clinic.ct(PatientPosition=position))
    patient = clinic.load()
    assert in_room(patient) == pytest.approx(room_mm)
    assert patient.patient_from_room(room_mm) == pytest.approx(centroid(patient))


@pytest.mark.parametrize(
    ("scanned", "planned", "cause"),
    [("HFDL", "HFDL", "position is HFDL"), ("HFS", "FFS", "disagree.*FFS and HFS"), ("", "", "Neither")],
)
def test_positions_that_are_refused(clinic, scanned, planned, cause):
    clinic.structures(clinic.ct(PatientPosition=scanned))
    clinic.plan(PatientSetupSequence=[item(PatientPosition=planned)])
    with pytest.raises(InputError, match=cause):
        clinic.load()


@pytest.fixture
def contoured(clinic):
    clinic.structures(clinic.ct())
    return clinic


def test_with_no_plan_the_isocentre_must_be_given(contoured):
    with pytest.raises(InputError, match=r"no RTPLAN.*--isocentre"):
        contoured.load()
    patient = contoured.load(isocentre_mm=(0, 0, 0))
    assert (patient.identity.plan, in_room(patient)) == ("", pytest.approx([1, -42.5, -24.5]))
    with pytest.raises(InputError, match="is 300 mm from"):
        contoured.load(isocentre_mm=(1, 24.5, 257.5))


def test_an_isocentre_that_overrides_the_plan_says_so(contoured):
    contoured.plan()
    patient = contoured.load(isocentre_mm=(1, 24.5, -41.5))
    assert in_room(patient) == pytest.approx([0, -1, 0], abs=1e-6)
    assert "not the isocentre of a plan" in " ".join(patient.notes)


def test_set_up_beams_and_rejected_plans_do_not_count(contoured):
    contoured.plan(beam((9, 9, 9), "SETUP", PatientSupportAngle=90), beam(), beam(PatientSupportAngle=360))
    contoured.plan(beam((8, 8, 8)), label="Old", ApprovalStatus="REJECTED")
    assert in_room(contoured.load()) == pytest.approx([2, 5, 3])


def test_an_ion_plan(contoured):
    beams = [item(IonControlPointSequence=[item(IsocenterPosition=ISOCENTRE)])]
    contoured.add("RTPLAN", uid.RTIonPlanStorage, IonBeamSequence=beams)
    assert in_room(contoured.load()) == pytest.approx([2, 5, 3])


def test_plans_with_different_isocentres_need_a_choice(contoured):
    contoured.plan(label="Left")
    contoured.plan(beam((0, 24.5, -42.5)), label="Right")
    with pytest.raises(InputError, match=r"several isocentres.*--plan NAME") as refusal:
        contoured.load()
    assert "at -1,27.5,-47.5" in str(refusal.value)
    for choice in ({"plan": "right"}, {"isocentre_mm": (0, 24.5, -42.5)}):
        patient = contoured.load(**choice)
        assert (patient.identity.plan, in_room(patient)) == ("Right", pytest.approx([1, 0, 0], abs=1e-6))
    with pytest.raises(InputError, match='No plan is called "Boost"'):
        contoured.load(plan="Boost")


def test_plans_with_one_isocentre_need_none(contoured):
    contoured.plan(label="B", SOPInstanceUID="1.8")
    contoured.plan(label="A", SOPInstanceUID="1.7")
    identity = contoured.load().identity
    assert (identity.plan, identity.plan_uid) == ("A + B", "1.7 + 1.8")


def test_the_identity_has_the_plan_its_isocentre_and_the_couch(contoured):
    contoured.plan(beam(PatientSupportAngle=270), SOPInstanceUID="1.7")
    assert contoured.load(couch_deg=-90).identity == Identity("P1", "Plan", "GTV", "1.7", tuple(ISOCENTRE), 270)


def test_two_isocentres_in_one_plan(contoured):
    contoured.plan(beam(), beam((0, 24.5, -42.5)))
    with pytest.raises(InputError, match=r"-1,27.5,-47.5 and 0,24.5,-42.5. Choose one with --isocentre"):
        contoured.load()


def test_a_plan_for_another_ct_is_not_used(contoured):
    contoured.plan(FrameOfReferenceUID="1.2.4")
    with pytest.raises(InputError, match="does not share a frame of reference"):
        contoured.load()


def test_a_couch_rotation_must_be_named_and_then_turns_the_patient_anticlockwise(contoured):
    contoured.plan(beam(), beam(PatientSupportAngle=90), beam(PatientSupportAngle=270))
    for choice in ({}, {"isocentre_mm": (0, 0, 0)}, {"couch_deg": 45}):
        with pytest.raises(InputError, match=r"couch rotation of 270°, 0°, 90°.*--couch-angle"):
            contoured.load(**choice)
    assert in_room(contoured.load(couch_deg=0)) == pytest.approx([2, 5, 3])
    assert in_room(contoured.load(couch_deg=90)) == pytest.approx([-5, 2, 3])
    assert in_room(contoured.load(couch_deg=-90)) == pytest.approx([5, -2, 3])


def test_a_pitched_couch_is_refused(contoured):
    contoured.plan(beam(TableTopPitchAngle=358.0))
    with pytest.raises(InputError, match="pitch, roll or eccentric rotation of 2°"):
        contoured.load()


def test_each_isocentre_has_its_own_couch_and_patient_position(contoured):
    other = beam((9, 24.5, -42.5), PatientSupportAngle=90, TableTopRollAngle=0.0)
    beams = [beam(), other, beam((-9, 24.5, -42.5), TableTopPitchAngle=3.0)]
    for number, each in enumerate(beams):
        each.ReferencedPatientSetupNumber = number
    setups = [item(PatientSetupNumber=n, PatientPosition=each) for n, each in enumerate(["HFS", "HFS", "FFS"])]
    contoured.plan(*beams, PatientSetupSequence=setups)
    assert contoured.load(isocentre_mm=tuple(ISOCENTRE)).identity.couch_deg == 0
    assert in_room(contoured.load(isocentre_mm=(9, 24.5, -42.5), couch_deg=90)) == pytest.approx([0, -8, 0], abs=1e-6)
    for isocentre, couch_deg in [(tuple(ISOCENTRE), 90), ((9, 24.5, -42.5), 0), ((8, 24.5, -42.5), 0)]:
        with pytest.raises(InputError, match="beams at that isocentre"):
            contoured.load(isocentre_mm=isocentre, couch_deg=couch_deg)


def test_the_couch_angle_chooses_among_plans_with_one_isocentre(contoured):
    contoured.plan(label="A")
    contoured.plan(beam(PatientSupportAngle=20), label="B")
    assert contoured.load(couch_deg=20).identity.plan == "B"


@pytest.mark.parametrize(
    "tags", [{"RTPlanGeometry": "TREATMENT_DEVICE"}, {"PlanIntent": "VERIFICATION"}, {"PlanIntent": "MACHINE_QA"}]
)
def test_a_plan_that_is_not_for_the_patient_counts_only_by_name(contoured, tags):
    contoured.plan(beam((0, 24.5, -42.5)), label="QA", **tags)
    with pytest.raises(InputError, match=rf"{next(iter(tags.values()))}.*--plan"):
        contoured.load()
    contoured.plan()
    assert contoured.load().identity.isocentre_mm == tuple(ISOCENTRE)
    named = contoured.load(plan="QA")
    assert (named.identity.isocentre_mm, "because --plan" in " ".join(named.notes)) == ((0, 24.5, -42.5), True)


@pytest.mark.parametrize("one_plan", [True, False])
def test_another_lesions_isocentre_is_refused_unless_asked_for(contoured, one_plan):
    other = (46, 24.5, -42.5)
    contoured.plan(*[beam()] * one_plan, beam(other), label="Other")
    if not one_plan:
        contoured.plan(label="Own")
    for choice in [{"isocentre_mm": other}, {"isocentre_mm": (45, 25, -42)}, *[{"plan": "Other"}] * (not one_plan)]:
        with pytest.raises(InputError, match=r"42 mm outside the target.*--isocentre=-1,27.5,-47.5.*--allow-other"):
            contoured.load(**choice)
        assert in_room(contoured.load(**choice, allow_other_isocentre=True))[0] < -43
    assert in_room(contoured.load(isocentre_mm=tuple(ISOCENTRE))) == pytest.approx([2, 5, 3])


def test_one_isocentre_may_lie_far_from_the_target(contoured):
    contoured.plan(beam((46, 24.5, -42.5)))
    contoured.plan(label="Old", ApprovalStatus="REJECTED")
    assert in_room(contoured.load())[0] == pytest.approx(-45)


def test_the_machine_is_that_of_the_beams_that_are_used(contoured):
    beams = [beam(), beam(), beam(kind="SETUP")]
    for each, name in zip(beams, ["Linac 1", "LINAC 1", "Simulator"], strict=True):
        each.TreatmentMachineName = name
    contoured.plan(*beams)
    patient = contoured.load()
    assert [patient.machine_in(Room({}, name)) for name in ("", "linac 1")] == ["LINAC 1", "linac 1"]
    with pytest.raises(InputError, match=r'machine "LINAC 1", but the room file is that of "Linac 2"'):
        patient.machine_in(Room({}, "Linac 2"))
