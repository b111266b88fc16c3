import pytest

from tidaltrack.protocol.errors import InputError
from tidaltrack.trainer.planning.choices import Choices
from tidaltrack.workbench.files.arm import Angles
from tidaltrack.workbench.study.folder import patient_folder, study_folder, study_names
from tidaltrack.workbench.study.table import read_study


def read(folder, text, encoding="utf-8"):
    (folder / "study.csv").write_text(text, encoding)
    return read_study(folder / "study.csv", "GTV", "room.toml")


def test_a_spreadsheet_is_read_as_it_is_kept(tmp_path):
    text = """Lung study, all patients;;;;;;;;;
Patient ID;Age;Planning;Phase;Fraction;Frames (kV);Marker offset (s);Angles;Truth;Truth offset
007;71;ct\\007;50%;3;scans\\a;-1,5;Varian source;a.csv;1, -2, 3
;;;;;;;;;
12;64;ct/12;;12.03.2026;scans/b;;;;mean
007;;;;1;scans/c;;;c.csv;Mean
13;;ct/13;;;;;;;
"""
    (first, second, third), notes = read(tmp_path, text, "utf-16")
    assert (first.label, first.planning, first.target, first.choices) == ("007", "ct/007", "GTV", Choices(phase="50%"))
    assert [(each.number, each.frames, each.truth_offset) for each in first.fractions] == [
        (3, {"kv": "scans/a"}, (1, -2, 3)),
        (1, {"kv": "scans/c"}, "mean"),
    ]
    assert (first.fractions[0].marker_offset_s, first.fractions[0].declared.angles) == (-1.5, Angles.VARIAN_SOURCE)
    assert [(each.number, each.truth_offset) for each in second.fractions] == [(1, None)]
    assert third.fractions == []
    assert notes[0].endswith("not used: age.")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("name,planning\nA,ct\n", "no header with a patient column"),
        ("patient,planning\n", "no patients"),
        ("patient,planning,frames\nA,ct,a\n,,b\n", "line 3: patient is empty"),
        ("patient,planning,frames\nA,ct,a\na,other,b\n", 'line 3: planning is "other"'),
        ("patient,frames\nA,a\n", "needs either planning"),
        ("patient,planning,truth\nA,ct,a.csv\n", "no frames"),
        ("patient,planning,fraction,frames\nA,ct,1,a\nA,ct,1,b\n", 'fraction "1" above'),
        ("patient,planning,frames,marker\nA,ct,a,b\n", "Name it markers"),
        ("patient,planning,frames,truth,truth_offset\nA,ct,a,b,3\n", 'line 2: .*truth_offset.*"mean"'),
        ("patient,study_name,planning\nA,S1,ct\nB,s1,ct\n", "two patients"),
        ("patient,study_name,planning\n4711,Lung 4711,ct\n", "would publish"),
        ("patient,study_name,planning\nAnn Smith,SMITH,ct\n", "would publish"),
        ("patient,planning\nA,Müller\n", "CSV UTF-8"),
    ],
)
def test_a_table_that_leaves_doubt_is_refused(tmp_path, text, words):
    with pytest.raises(InputError, match=words):
        read(tmp_path, text, "cp1252")


def test_patients_keep_their_study_names_when_the_table_changes(tmp_path):
    def names(rows):
        with study_folder(out):
            return study_names(out, read(tmp_path, "patient,study_name,planning\n" + rows)[0])

    out = tmp_path / "out"
    assert names("A,,ct\nB,,ct\nC,P02,ct\n") == ["P01", "P03", "P02"]
    assert names("D,,ct\nB,,ct\nE,../..,ct\n") == ["P04", "P03", "../.."]
    assert patient_folder(out, "../..").resolve().parent == out / "patients"


def test_a_folder_that_is_in_use_or_is_no_study_is_refused(tmp_path):
    with study_folder(tmp_path / "out"), pytest.raises(InputError, match="Another study"):
        study_folder(tmp_path / "out").__enter__()
    with pytest.raises(InputError, match="already exists"):
        study_folder(tmp_path).__enter__()
