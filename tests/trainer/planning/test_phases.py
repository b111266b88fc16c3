import pytest

from tests.trainer.planning.clinic import hu_at, item
from tidaltrack.protocol.errors import InputError
from tidaltrack.trainer.planning.phases import Bin, Blend, breathing_of, named_bin


@pytest.mark.parametrize(
    ("description", "percent"),
    [
        ("0%", 0),
        ("10.0%", 10),
        ("T=50%", 50),
        ("T=50%,PR=45% -> 55%,AR(cm)=1.20 -> 1.35", 50),
        ("P4^P113^S303^I10349, Gated, 40.0%B", 40),
        ("Thorax 4D 2.0 B30f 12,5 %", 12.5),
        ("4DCT 2.5 - 30%", 30),
        ("4D - 2 - 30%", 30),
        ("Chest,70%", 70),
        ("4D ASiR 40% 70%", 70),
        ("Resp 0-90% 20% iDose (3)", 20),
        ("CT_RP_00", 0),
        ("Phase 60", 60),
        ("4DCT_30pct", 30),
        ("Thorax 70 percent", 70),
    ],
)
def test_the_phase_in_a_description(description, percent):
    assert breathing_of(item(SeriesDescription=description)) == Bin(percent, f"{percent}%")


@pytest.mark.parametrize(
    "description",
    ["Average", "Ave-IP(10)", "4DCT_AVG 50%", "MIP 0%-90%", "t-MaxIP", "MinIP", "AIP", "CTmean", "Untagged", "0-90%"],
)
def test_averages_and_projections_are_not_phases(description):
    assert breathing_of(item(SeriesDescription=description)) == Blend()


@pytest.mark.parametrize("description", ["", "Thorax 2.0 B30f", "Chest ASiR-V 40%", "Travel slip", "Phase 2", "150%"])
def test_plain_scans(description):
    assert breathing_of(item(SeriesDescription=description)) is None


def test_bins_by_depth_of_breath_run_from_inhalation_through_exhalation():
    bins = [breathing_of(item(SeriesDescription=f"Resp 3.0 {d}")) for d in ("80% Ex", "Ex 20%", "0% In", "60% In")]
    assert bins == [Bin(10, "80% Ex"), Bin(40, "20% Ex"), Bin(50, "0% In"), Bin(80, "60% In")]
    assert named_bin("20 ex") == bins[1]


def test_what_a_user_types():
    assert {named_bin(typed) for typed in ("50", "50%", " 50.0 % ", "050")} == {Bin(50, "50%")}
    with pytest.raises(InputError, match="--phase 50"):
        named_bin("exhale")


def percents_and_offsets(patient):
    return [(phase.percent, phase.hu.values[0, 0, 4] + 800) for phase in patient.phases]


def test_a_series_for_each_phase_beside_an_average_and_a_mip(clinic):
    clinic.whole(clinic.phases(80, 50, 0, 5)[1])
    clinic.ct("Average 0%-90%")
    clinic.ct("MIP", NominalPercentageOfRespiratoryPhase=0)
    clinic.ct("20%", FrameOfReferenceUID="1.2.4")  # another day's scan
    patient = clinic.load()
    assert percents_and_offsets(patient) == [(0, 0), (5, 5), (50, 50), (80, 80)]
    assert [phase.target is not None for phase in patient.phases] == [False, False, True, False]
    assert patient.planned_phase == 2


@pytest.mark.parametrize(
    "tags",
    [
        lambda p: {"NominalPercentageOfRespiratoryPhase": p},
        lambda p: {"RespiratorySynchronizationSequence": [item(NominalPercentageOfRespiratoryPhase=p)]},
        lambda p: {"ImageComments": f"{p}.0%"},
        lambda p: {"SeriesDescription": f"T={p}%"},
        lambda p: {"TemporalPositionIdentifier": p // 25 + 1, "NumberOfTemporalPositions": 4},
    ],
)
def test_all_phases_in_one_series(clinic, tags):
    phases = [
        clinic.ct("4D 0%-75%", hu=lambda x, y, z, p=p: hu_at(x, y, z) + p, SeriesInstanceUID="1.5", **tags(p))
        for p in (75, 50, 0)
    ]
    clinic.whole(phases[1])
    patient = clinic.load()
    assert percents_and_offsets(patient) == [(0, 0), (50, 50), (75, 75)]
    assert patient.planned_phase == 1


def test_phases_are_never_taken_from_file_order(clinic):
    clinic.whole(clinic.ct(SeriesInstanceUID="1.5"))
    clinic.ct(hu=lambda x, y, z: hu_at(x, y, z) + 1, SeriesInstanceUID="1.5")
    with pytest.raises(InputError, match="no tag or description says which"):
        clinic.load()


def test_of_two_reconstructions_the_contoured_one_is_used(clinic):
    clinic.whole(clinic.phases(0, 50)[1])
    clinic.ct("Sharp 0%")
    clinic.ct("Sharp 50%")
    assert percents_and_offsets(clinic.load()) == [(0, 0), (50, 50)]


def test_a_phase_that_is_there_twice_is_refused(clinic):
    clinic.whole(clinic.phases(0, 0, 50)[2])
    with pytest.raises(InputError, match="Two series hold one phase"):
        clinic.load()


@pytest.mark.parametrize(
    ("numbers", "percents"),
    [((0, 1, 2, 3), [0, 25, 50, 75]), ((0, 2), [0, 50]), ((2, 4), [25, 75]), ((0, 10, 20, 30), [0, 25, 50, 75])],
)
def test_phases_numbered_from_0_from_1_or_in_tens(clinic, numbers, percents):
    scans = [clinic.ct(TemporalPositionIdentifier=number, NumberOfTemporalPositions=4) for number in numbers]
    clinic.whole(scans[1])
    patient = clinic.load()
    assert ([phase.percent for phase in patient.phases], patient.planned_phase) == (percents, 1)


def described(clinic, descriptions, drawn_on=0):
    """Each series is brighter by its place in the list."""
    scans = [
        clinic.ct(description, hu=lambda x, y, z, at=at: hu_at(x, y, z) + at)
        for at, description in enumerate(descriptions)
    ]
    clinic.whole(scans[drawn_on])
    return clinic


TENS = range(0, 100, 10)


@pytest.mark.parametrize(
    ("descriptions", "percents"),
    [
        ([f"Chest 4D {p}%" + {0: " Inhale", 50: " Exhale"}.get(p, "") for p in TENS], TENS),
        (["0% In", "25% Ex", "50% Ex", "75% In"], [0, 25, 50, 75]),
        (["0% Inhale", "50% Exhale"], [0, 50]),
        (["CT 0% Inhale"], [0]),
        (["50% Ex", "0% In", "50% In", "100% In"], [25, 50, 75, 100]),
        (["Resp Ex50", "Resp In0", "Resp In50", "Resp In100"], [25, 50, 75, 100]),
        ([f"Lung 2.5 T{p:02}" for p in (0, 20, 50, 70)], [0, 20, 50, 70]),
        (["4DCT_0", "4DCT_50"], [0, 50]),
        ([f"CT_{p}" for p in (0, 10, 50, 90)], [0, 10, 50, 90]),
        ([f"Phase {n}" for n in range(1, 11)], TENS),
        ([f"Resp bin {n} of 5" for n in (1, 2, 3)], [0, 20, 40]),
        ([f"S{300 + n} gated {n / 4}" for n in range(4)], [0, 25, 50, 75]),
        (["Max inhale", "25%", "End of expiration", "75%"], [0, 25, 50, 75]),
        (["4D EOI", "4D EOE"], [0, 50]),
    ],
)
def test_phases_that_only_the_set_shows(clinic, descriptions, percents):
    assert percents_and_offsets(described(clinic, descriptions).load()) == [(p, at) for at, p in enumerate(percents)]


@pytest.mark.parametrize(
    ("descriptions", "message"),
    [
        (["Chest"] * 4, "look like a 4D-CT"),
        ([f"Recon {n}" for n in range(301, 305)], "look like a 4D-CT"),
        ([f"4D {letter}" for letter in "ABCD"], "look like a 4D-CT"),
        (["4D 0%", "4D early", "4D middle", "4D late"], "look like a 4D-CT"),
        (list("ABCDEF"), "look like a 4D-CT"),
        (["0%", "20% In", "50%"], "order is not known"),
    ],
)
def test_a_set_like_a_4d_ct_is_never_taken_as_one_phase(clinic, descriptions, message):
    with pytest.raises(InputError, match=message):
        described(clinic, descriptions).load()


@pytest.mark.parametrize(
    "descriptions",
    [["Chest B30f", "Chest B50f", "Chest B70f"], ["Soft", "Lung", "Bone", "iMAR"], [f"DIBH {n}" for n in range(4)]],
)
def test_other_reconstructions_and_breath_holds_are_no_phases(clinic, descriptions):
    assert percents_and_offsets(described(clinic, descriptions).load()) == [(None, 0)]
