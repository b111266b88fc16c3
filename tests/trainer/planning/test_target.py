import numpy as np
import pytest

from tests.trainer.planning.clinic import CENTRE, box, centroid, gtv
from tidaltrack.protocol.errors import InputError

FINE = {"x": np.arange(-24.0, 25, 2), "y": np.arange(0.0, 49, 2), "levels": np.arange(-64, -19, 2)}
PATH = [box(z, x=(-5, 7), y=(19, 31)) for z in range(-52, -31, 2)]  # centred on (1, 25, -42)


def moving_tumour(clinic, wall_x=99):
    """A 10 mm ball, 6 mm below the middle of PATH at 0% and 6 mm above it at 50%. Returns 50% and the average."""

    def lung(centre_z):
        def hu(x, y, z):
            inside = np.clip(3 - np.sqrt((x - 1) ** 2 + (y - 25) ** 2 + (z - centre_z) ** 2) / 2, 0, 1)
            return -800 + 830 * np.maximum(inside, x > wall_x)

        return hu

    clinic.ct("0%", hu=lung(-48), **FINE)
    exhale = clinic.ct("50%", hu=lung(-36), **FINE)
    return exhale, clinic.ct("Average", hu=lung(-42), **FINE)


def test_names_match_in_any_case_and_a_wrong_one_lists_the_rest(clinic):
    clinic.whole(rois={"GTV_1": gtv(), "Lung_L": gtv(2)})
    assert clinic.load(" gtv_1").identity.target == "GTV_1"
    with pytest.raises(InputError, match=r'No structure is named "gtv1".*It has: GTV_1, Lung_L.*--target'):
        clinic.load("gtv1")


def test_names_that_differ_only_in_case_need_their_exact_spelling(clinic):
    clinic.whole(rois={"GTV": gtv(), "gtv": gtv(2)})
    assert centroid(clinic.load("gtv"))[0] == pytest.approx(3)
    with pytest.raises(InputError, match="exact spelling"):
        clinic.load("Gtv")


def test_of_several_structure_sets_the_plan_or_the_user_chooses(clinic):
    images = clinic.ct()
    clinic.structures(images, label="Draft")
    final = clinic.structures(images, {"gtv": gtv(2)}, label="Final")
    with pytest.raises(InputError, match=r"several structure sets.*--structure-set"):
        clinic.load(isocentre_mm=(0, 0, 0))
    clinic.plan(on=final)
    assert centroid(clinic.load())[0] == pytest.approx(3)
    assert centroid(clinic.load(structure_set="draft"))[0] == pytest.approx(1)
    with pytest.raises(InputError, match='No structure set is called "Old"'):
        clinic.load(structure_set="Old")


def test_one_uid_on_two_different_drawings_is_not_taken_for_a_copy(clinic):
    images = clinic.ct()
    clinic.plan(on=clinic.structures(images, SOPInstanceUID="1.7"))
    clinic.structures(images, {"GTV": gtv(2)}, SOPInstanceUID="1.7")
    with pytest.raises(InputError, match="several structure sets"):
        clinic.load()


def test_contours_on_several_phases_are_all_used_but_copies_are_not(clinic):
    for images, rings in zip(clinic.phases(0, 20, 50, 70), [gtv(2), gtv(-2), gtv(), gtv()], strict=True):
        clinic.structures(images, {"GTV": rings})
    clinic.plan()
    with pytest.raises(InputError, match="Name the phase to gate on with --phase"):
        clinic.load()
    patient = clinic.load(phase="50")
    assert patient.planned_phase == 2
    assert [phase.target and round(phase.target.centroid_mm()[0]) for phase in patient.phases] == [3, -1, 1, None]


def test_names_that_carry_their_phase_are_one_target(clinic):
    inhale, exhale = clinic.phases(0, 50)
    clinic.structures(inhale, {"Tumor_c00": gtv(2), "LN_c00": gtv(-2)})
    clinic.whole(exhale, {"Tumor_c50": gtv()})
    assert [phase.target.centroid_mm()[0] for phase in clinic.load("Tumor_c50").phases] == pytest.approx([3, 1])


def test_a_gtv_cannot_be_moved_to_another_phase(clinic):
    clinic.whole(clinic.phases(0, 50)[1])
    with pytest.raises(InputError, match=r"drawn on the 50% phase.*not on a 0% phase"):
        clinic.load(phase="0")


@pytest.mark.parametrize("name", ["GTV 0%", "GTV_00"])
def test_a_name_that_claims_another_phase_is_not_believed_silently(clinic, name):
    clinic.whole(clinic.phases(0, 50)[1], {name: gtv()})
    with pytest.raises(InputError, match=r"named for the 0% phase, but is attached to the 50% phase.*--phase"):
        clinic.load(name)
    patient = clinic.load(name, phase="0")
    assert (patient.planned_phase, centroid(patient)) == (0, pytest.approx(CENTRE))


@pytest.mark.parametrize("name", ["GTV_60Gy", "GTV 60 Gy", "GTV_60.4Gy"])
def test_a_dose_in_a_name_claims_no_phase(clinic, name):
    clinic.whole(clinic.phases(0, 50, 60)[1], {name: gtv()})
    patient = clinic.load(name)
    assert (patient.planned_phase, centroid(patient)) == (1, pytest.approx(CENTRE))


@pytest.mark.parametrize(("name", "kind"), [("ITV", "CTV"), ("iGTV_L", "GTV"), ("GTV_MIP", ""), ("Target", "PTV")])
def test_an_itv_needs_a_phase(clinic, name, kind):
    clinic.whole(clinic.phases(0, 50)[1], {name: gtv()}, kind=kind)
    with pytest.raises(InputError, match=r"is an ITV.*--phase: 0%, 50%"):
        clinic.load(name)
    with pytest.raises(InputError, match="There is no 30% phase"):
        clinic.load(name, phase="30")


def test_a_contour_on_the_average_ct_is_centred_on_the_tumour_in_the_named_phase(clinic):
    clinic.whole(moving_tumour(clinic)[1], {"GTV": PATH, "GTV_50": PATH[-3:], "Snug": PATH[-5:]})
    with pytest.raises(InputError, match=r"drawn on the average or MIP CT.*--phase: 0%, 50%"):
        clinic.load()
    for phase, index, z in (("0", 0, -48), ("50%", 1, -36)):
        patient = clinic.load(phase=phase)
        assert (patient.planned_phase, centroid(patient)) == (index, pytest.approx([1, 25, z], abs=0.2))
    assert "dense body found in it" in " ".join(patient.notes)
    assert "used as drawn" in " ".join(clinic.load("Snug", phase="50").notes)
    assert centroid(clinic.load("GTV_50", phase="50")) == pytest.approx([1, 25, -34])


def test_an_itv_at_the_chest_wall_takes_none_of_the_wall(clinic):
    clinic.whole(moving_tumour(clinic, wall_x=7)[0], {"ITV": PATH})
    assert centroid(clinic.load("ITV", phase="0")) == pytest.approx([1, 25, -48], abs=0.5)


def test_an_average_ct_alone_is_refused(clinic):
    clinic.whole(clinic.ct("AVG"))
    with pytest.raises(InputError, match="export the 4D-CT's phases"):
        clinic.load(phase="50")


def test_a_contour_on_an_unlabelled_scan_beside_a_4d_ct_needs_a_phase(clinic):
    clinic.phases(0, 50)
    clinic.whole(clinic.ct("Mittelwert"))
    with pytest.raises(InputError, match="may be its average"):
        clinic.load()


def test_a_contour_whose_own_ct_was_not_exported_needs_a_phase(clinic):
    average = clinic.ct("Average")
    clinic.unsaved.clear()
    clinic.phases(50)
    clinic.whole(average)
    with pytest.raises(InputError, match=r"not here.*--phase: 50%"):
        clinic.load()


def test_a_lone_ct_survives_references_that_an_anonymiser_broke(clinic):
    for image in clinic.whole():
        image.SOPInstanceUID, image.SeriesInstanceUID = "1.8", "1.9"
    assert centroid(clinic.load()) == pytest.approx(CENTRE)


def test_a_structure_set_from_another_scan_is_refused(clinic):
    clinic.whole(FrameOfReferenceUID="1.2.4")
    with pytest.raises(InputError, match="frame of reference matches no CT"):
        clinic.load()
