import shutil

import numpy as np
import pytest
from pydicom import dcmread, uid
from pydicom.fileset import FileSet

from tests.trainer.planning.clinic import CENTRE, HU, beam, box, centroid, gtv
from tidaltrack.protocol.errors import InputError
from tidaltrack.trainer.planning import files
from tidaltrack.trainer.planning.load import load_patient


def test_a_clean_set(clinic):
    clinic.whole()
    patient = clinic.load()
    (phase,) = patient.phases
    assert (patient.identity.patient_id, patient.identity.plan, patient.identity.target) == ("P1", "Plan", "GTV")
    assert phase.percent is None
    assert phase.hu.origin_mm == pytest.approx([-8, 20, -50])
    assert phase.hu.spacing_mm == pytest.approx([2, 1.5, 3])
    assert phase.hu.values[1, 2, 3] == -2 + 60 + 300 - 800
    assert centroid(patient) == pytest.approx(CENTRE)


def test_nested_folders_copies_and_clutter_change_nothing(clinic):
    images = clinic.whole()
    series = images[0].SeriesInstanceUID
    clinic.ct(levels=[-45], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], SeriesInstanceUID=series)
    clinic.ct(levels=[-46], ImageOrientationPatient=[1, 0, 0, 0, 0, -1], SeriesInstanceUID=series)
    clinic.ct(levels=[-44], SeriesInstanceUID=series)  # exported twice, under a new UID
    clinic.add("RTDOSE", uid.RTDoseStorage)
    clinic.add("CT", uid.SecondaryCaptureImageStorage)
    paths = clinic.save()
    deep = clinic.folder / "étude 1" / "[a]"
    deep.mkdir(parents=True)
    for path in paths[:8]:
        shutil.copy(path, deep / f"{path.name} (2).DCM")
    paths[2].rename(deep / "slice.txt")
    (deep / "loop").symlink_to(clinic.folder)
    (deep / "gone").symlink_to(deep / "nowhere")
    FileSet().write(deep)
    for name, content in {"notes.txt": b"hello", "empty.dcm": b"", "._CT1": b"\0\5\x16\7" * 99}.items():
        (clinic.folder / name).write_bytes(content)
    (clinic.folder / "junk.dcm").write_bytes(bytes(128) + b"DICM" + bytes(range(255, 0, -1)))

    patient = clinic.load()
    assert np.array_equal(patient.phases[0].hu.values, HU)
    assert centroid(patient) == pytest.approx(CENTRE)
    (note,) = (note for note in patient.notes if "passed over" in note)
    for count in ("1 scout", "1 RTDOSE", "1 DICOMDIR", "3 not DICOM", "1 coronal", "1 damaged", "1 screen"):
        assert count in note


@pytest.mark.parametrize("implicit", [True, False])
def test_files_with_no_preamble_or_file_meta(clinic, implicit):
    clinic.whole()
    for path in clinic.save():
        dataset = dcmread(path)
        dataset.preamble = None
        del dataset.file_meta
        dataset.save_as(path, implicit_vr=implicit, little_endian=True)
    patient = clinic.load()
    assert np.array_equal(patient.phases[0].hu.values, HU)
    assert centroid(patient) == pytest.approx(CENTRE)


def test_two_patients_must_be_told_apart(clinic):
    clinic.whole()
    other = {"PatientID": "P2", "PatientName": "Secret^Name"}
    clinic.plan(on=clinic.structures(clinic.ct(**other), {"GTV": gtv(2)}, **other), **other)
    with pytest.raises(InputError, match=r'2 patients.*"P1", "P2".*--patient') as refusal:
        clinic.load()
    assert "Secret" not in str(refusal.value)
    assert centroid(clinic.load(patient="p2")) == pytest.approx([3, 24.5, -42.5])
    with pytest.raises(InputError, match='no patient "P3"'):
        clinic.load(patient="P3")


def test_a_slice_cut_short_is_named(clinic):
    clinic.whole()
    path = clinic.save()[3]
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(InputError, match=f"{path.name} is damaged or incomplete"):
        clinic.load()


@pytest.mark.parametrize("undefined_lengths", [False, True])
def test_a_structure_set_cut_short_never_gives_a_smaller_target(clinic, undefined_lengths):
    structures = clinic.structures(clinic.ct(levels=[-47, -44, -41]), {"GTV": [box(-47), box(-44), box(-41)]})
    for element in structures.iterall():
        if element.VR == "SQ":
            element.is_undefined_length = undefined_lengths
            for each in element.value:
                each.is_undefined_length_sequence_item = undefined_lengths
    path = clinic.save()[-1]
    whole = path.read_bytes()
    for length in range(whole.index(b"CLOSED"), whole.rindex(b"-41") + 3, 9):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=f"{path.name} is damaged or incomplete"):
            clinic.load(isocentre_mm=(0, 0, 0))


def test_a_plan_cut_short_never_hides_a_beam(clinic):
    clinic.structures(clinic.ct(levels=[-47, -44, -41]))
    clinic.plan(beam(), beam((0, 0, 77)))
    path = clinic.save()[-1]
    whole = path.read_bytes()
    for length in range(whole.index(b"TREATMENT"), whole.rindex(b"77"), 7):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=f"{path.name} is damaged or incomplete"):
            clinic.load()


def test_multi_frame_ct_is_refused_by_name(clinic):
    clinic.structures([clinic.add("CT", uid.EnhancedCTImageStorage, SeriesInstanceUID="1.9")])
    with pytest.raises(InputError, match="rather than as multi-frame CT"):
        clinic.load()


def test_paths_that_hold_no_planning_set(tmp_path):
    (tmp_path / "export.zip").write_bytes(b"PK")
    for path, cause in (("nowhere", "does not exist"), ("export.zip", "unpack an archive"), (".", "1 not DICOM")):
        with pytest.raises(InputError, match=cause):
            load_patient(tmp_path / path, "GTV")


def test_too_many_files_and_too_large_a_file(clinic, monkeypatch):
    clinic.whole()
    monkeypatch.setattr(files, "MAX_FILE_MB", 0.0001)
    with pytest.raises(InputError, match="over the limit"):
        clinic.load()
    monkeypatch.setattr(files, "MAX_FILES", 7)
    with pytest.raises(InputError, match="over 7 files"):
        clinic.load()


@pytest.mark.parametrize(("keyword", "name"), [("SeriesInstanceUID", "series"), ("FrameOfReferenceUID", "frame of")])
def test_an_anonymiser_that_gave_each_slice_its_own_uid_is_named(clinic, keyword, name):
    for number, image in enumerate(clinic.whole()):
        setattr(image, keyword, f"1.7.{number}")
    with pytest.raises(InputError, match=f"Each of 6 CT slices has its own {name}"):
        clinic.load()


@pytest.mark.parametrize(
    ("tags", "unit"),
    [
        ({"RescaleType": "Z_EFF"}, "Z_EFF"),
        ({"RescaleType": "edw"}, "EDW"),
        ({"RescaleType": "US", "RescaleIntercept": 0}, "US"),
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "ELECTRON_DENSITY"]}, "ELECTRON_DENSITY"),
    ],
)
def test_a_series_that_is_not_in_hu_is_refused_or_gives_way_to_one_that_is(clinic, tags, unit):
    clinic.whole(clinic.ct(hu=lambda x, y, z: 0 * x + 7, **tags))
    with pytest.raises(InputError, match=f"6 CT in {unit} rather than HU"):
        clinic.load()
    clinic.ct(RescaleType="HU")
    assert clinic.load().phases[0].hu.values[0, 0, 4] == -800
