import json
import sys

import pytest

from tests.trainer.planning.clinic import CENTRE, Clinic, Z, box, centroid, gtv
from tidaltrack.protocol.errors import InputError
from tidaltrack.workbench.cli import main
from tidaltrack.workbench.cli.planning_options import planning_choices


@pytest.fixture
def clinic(tmp_path):
    return Clinic(tmp_path)


@pytest.fixture
def inspect(clinic, capsys, monkeypatch):
    def run(*options):
        clinic.save()
        monkeypatch.setattr(sys, "argv", ["tidaltrack", "inspect", str(clinic.folder), *options])
        with pytest.raises(SystemExit) as ending:
            main()
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in options else printed, ending.value.code

    return run


def test_json_has_the_phases_and_each_structure(clinic, inspect):
    slanted = [[(0, 23, -44), (4, 23, -44), (4, 26, -41)]]
    rois = {"GTV": gtv(), "Marker": [[(1, 2, 3)]], "Empty": [], "Slanted": slanted}
    clinic.whole(clinic.phases(0, 50, 70)[1], rois, kind="")
    clinic.ct("MIP")
    report, code = inspect("--json")
    assert (code, report["phases"], report["missing"]) == (0, 3, [])
    assert [(row["name"], row["volume_cc"], row["centroid_mm"]) for row in report["structures"]] == [
        ("GTV", 0.108, CENTRE),
        ("Marker", 0, [1, 2, 3]),
        ("Empty", 0, None),
        ("Slanted", None, None),
    ]
    assert [row["used"] for row in report["scans"]] == [True, True, True, False]
    patient = clinic.load()
    assert report["notes"] == list(patient.notes)
    assert report["planned_mm"] == pytest.approx(patient.room_from_patient(centroid(patient))) == [2, 5, 3]


def test_text_says_what_would_be_used_and_keeps_dicom_text_as_text(clinic, inspect):
    clinic.whole(clinic.ct("[red]50%\x1b[2J"))
    printed, code = inspect()
    assert code == 0
    assert "[red]50% [2J" in printed
    assert 'With --target "GTV", train would use:' in printed
    assert "Planned position: 2.00, 5.00, 3.00 mm in the room." in printed


def test_everything_missing_is_listed_and_only_a_named_target_makes_that_a_failure(clinic, inspect):
    clinic.structures(clinic.ct(), {"GTV1": gtv(), "GTV2": gtv(2)})
    report, code = inspect("--json")
    assert code == 0
    assert ["--target" in report["missing"][0], "--isocentre" in report["missing"][1]] == [True, True]
    _, code = inspect("--target", "gtv2")
    with pytest.raises(InputError) as refusal:
        clinic.load("gtv2")
    assert code == f"tidaltrack: {refusal.value}"
    report, code = inspect("--json", "--target", "gtv2", "--isocentre", "-1,24.5,-42.5")
    assert (code, report["planned_mm"]) == (0, [4, 0, 0])


def test_the_user_can_name_the_breath(clinic, inspect):
    clinic.whole()
    assert "Planned breath: breath-hold, from --breath." in inspect("--breath", "Breath-Hold")[0]
    assert inspect("--breath", "sigh")[1] == 2


def test_a_faulty_ct_fails_and_does_not_spoil_the_measurements(clinic, inspect):
    clinic.whole(clinic.ct(levels=[*Z[:2], *Z[3:]]), {"GTV": [box(z) for z in Z[1:5]]})
    report, code = inspect("--json")
    assert "A slice is missing" in code
    assert (report["structures"][0]["volume_cc"], report["structures"][0]["centroid_mm"]) == (0.216, CENTRE)


@pytest.mark.parametrize("typed", ["1.5,-2,30", " 1.5, -2, 30 ", "1.5 −2 30", "(1.5; -2; 3e1)", "1.5\\-2\\30"])
def test_an_isocentre_as_people_type_it(typed):
    assert planning_choices(typed).isocentre_mm == (1.5, -2, 30)


@pytest.mark.parametrize("typed", ["", "1,2", "1,5;-2;30", "1,,2,3", "nan,0,0", "x,y,z"])
def test_an_isocentre_that_cannot_be_read(typed):
    with pytest.raises(InputError, match="three numbers with decimal points"):
        planning_choices(typed)
