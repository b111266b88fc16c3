import lzma
import tarfile

import pydicom
import pytest

from tidaltrack.trainer.planning.load import Choices, load_patient
from tidaltrack.trainer.planning.plans import read_plan
from tidaltrack.trainer.planning.survey import survey_folder


@pytest.fixture
def unpacked(shared, tmp_path):
    def unpack(name):
        with tarfile.open(shared / "data" / "ct" / f"{name}.tar.xz") as archive:
            archive.extractall(tmp_path, filter="data")
        return tmp_path

    return unpack


def test_a_real_planning_ct_and_its_contours(unpacked):
    folder = unpacked("4d-lung-113")
    rows = {row.name: row for row in survey_folder(folder, None, Choices()).structures}
    for name, volume_cc, centroid_mm in (
        ("Tumor_c40", 67.6, (59.37, 141.87, -944.11)),
        ("LN_c40", 6.44, (-1.18, 99.64, -901.52)),
        ("Vertebra_c40", 9.81, (5.51, 160.26, -915.88)),
    ):
        assert rows[name].volume_cc == pytest.approx(volume_cc, rel=1e-3)
        assert rows[name].centroid_mm == pytest.approx(centroid_mm, abs=0.01)
    (phase,) = load_patient(folder, "tumor_c40", Choices(isocentre_mm=(60, 140, -940))).phases
    assert (phase.percent, phase.hu.values.shape) == (40, (99, 512, 512))
    assert phase.target.centroid_mm() == pytest.approx(rows["Tumor_c40"].centroid_mm, abs=0.01)
    x, y, z = ((phase.target.centroid_mm() - phase.hu.origin_mm) / phase.hu.spacing_mm).round().astype(int)
    assert -100 < phase.hu.values[z, y, x] < 200


def test_a_real_4d_ct(unpacked):
    survey = survey_folder(unpacked("opentps-4dct"), None, Choices())
    assert [(row.phase, row.slices, row.used) for row in survey.scans] == [
        (f"{p}%", 47, True) for p in range(0, 100, 10)
    ]
    assert survey.ct_faults == []
    assert "no structure set" in survey.missing[0]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_plans_from_eclipse_and_monaco(shared):
    for name, opener, isocentres_x in [
        ("eclipse-vmat.dcm.xz", lzma.open, [85.32, -41.39]),
        ("monaco-vmat.dcm", open, [-41.5]),
    ]:
        with opener(path := shared / "data/plans" / name, "rb") as file:
            plan = read_plan(path, pydicom.dcmread(file, force=True))
        assert [x for x, _, _ in plan.isocentres_mm] == pytest.approx(isocentres_x, abs=0.01)
        assert (plan.couch_deg, plan.unfit) == ({0}, "")
