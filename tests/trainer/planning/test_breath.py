import numpy as np
import pytest

from tests.trainer.planning.clinic import item


@pytest.mark.parametrize(
    ("tags", "breath"),
    [
        ({"description": "P4^P113, Gated, 40.0%B"}, "exhalation"),
        ({"description": "90%"}, "inhalation"),
        ({"description": "100% In"}, "inhalation"),
        ({"description": "0% In"}, "exhalation"),
        ({"description": "Thorax max. inhale"}, "inhalation"),
        ({"description": "Thorax_DIBH2"}, "breath-hold"),
        ({"description": "Exp. breath-hold"}, "breath-hold"),
        ({"description": "mDIBH 80%"}, "breath-hold"),
        ({"ProtocolName": "RT Lung BH"}, "breath-hold"),
        ({"RespiratoryMotionCompensationTechnique": "BREATH_HOLD"}, "breath-hold"),
        ({"description": "Thorax FB", "StudyDescription": "Lung DIBH"}, "exhalation"),
        ({"description": "Thorax non-DIBH"}, "exhalation"),
        ({"description": "Thorax Br40 iBHC"}, "exhalation"),
    ],
)
def test_what_one_ct_says(clinic, tags, breath):
    clinic.whole(clinic.ct(**tags))
    assert clinic.load().planned_breath == breath


def test_a_plan_can_say_that_it_is_for_a_breath_hold(clinic):
    clinic.structures(clinic.ct())
    gating = item(RespiratoryMotionCompensationTechnique="BREATH_HOLD")
    clinic.plan(PatientSetupSequence=[item(MotionSynchronizationSequence=[gating])])
    assert clinic.load().planned_breath == "breath-hold"


def test_a_ct_that_says_nothing_is_assumed_to_be_exhaled_until_the_user_says(clinic):
    clinic.whole()
    patient = clinic.load()
    assert (patient.planned_breath, "ASSUMED" in " ".join(patient.notes)) == ("exhalation", True)
    assert clinic.load(breath="breath-hold").planned_breath == "breath-hold"


def test_a_breath_hold_beside_a_4d_ct_is_used_alone(clinic):
    clinic.phases(0, 50)
    clinic.whole(clinic.ct("DIBH"))
    patient = clinic.load()
    assert (patient.planned_breath, len(patient.phases)) == ("breath-hold", 1)


def lungs(slices):
    """A body with air around it, and a lung in its top slices."""

    def hu(x, y, z):
        lung = (abs(x - 1) < 4) & (abs(y - 26) < 2) & (z > -35 - 3 * slices)
        return np.where(lung | (y < 21), -900, 0)

    return hu


@pytest.mark.parametrize(
    ("lung_slices", "planned", "breath"),
    [
        ({0: 5, 25: 3, 50: 2, 75: 4}, 25, "exhalation"),
        ({0: 5, 25: 3, 50: 2, 75: 4}, 75, "inhalation"),
        ({0: 2, 25: 4, 50: 5, 75: 3}, 0, "exhalation"),  # this scanner counts from exhalation
        ({40: 3, 50: 2, 60: 2}, 40, "exhalation"),  # the fullest of these is still no inhalation
        ({0: 3, 50: 3}, 0, "inhalation"),
    ],
)
def test_the_lungs_place_a_phase_in_the_breath(clinic, lung_slices, planned, breath):
    phases = {percent: clinic.ct(f"{percent}%", hu=lungs(slices)) for percent, slices in lung_slices.items()}
    clinic.whole(phases[planned])
    assert clinic.load().planned_breath == breath
