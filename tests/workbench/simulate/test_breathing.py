from dataclasses import replace

import numpy as np
import pytest

from tests.bead import bead_patient
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.manifest import Tracking
from tidaltrack.runtime.settings import Window
from tidaltrack.runtime.target.couch import CouchCorrection
from tidaltrack.workbench.simulate.breathing import Stroke, own_stroke, patient_like, recorded, usual_stroke
from tidaltrack.workbench.simulate.phantom import breathing_chest

STROKE = Stroke(np.array([0.5, 1.0, 0.0]), np.array([1.0, -10.0, 2.0]))


def write_trace(path, time_s, chest=True, scale=1):
    """It rests at (20, 30, -5), and inhales to (21, 22, -2) at 2 s, 6 s and so on."""
    depth = np.sin(np.pi * np.asarray(time_s) / 4) ** 4
    columns = [
        time_s,
        *(scale * (np.outer(depth, [1, -8, 3]) + np.array([20, 30, -5]))).T,
        *([7 * depth] if chest else []),
    ]
    header = "time_s,x_mm,y_mm,z_mm" + ",chest_mm" * chest
    np.savetxt(path, np.column_stack(columns), "%.4f", ",", header=header, comments="")
    return path


def test_a_trace_exhales_where_the_patient_does_and_keeps_its_own_depth(tmp_path):
    breathing = recorded(write_trace(tmp_path / "t.csv", np.arange(0, 300, 0.2)), STROKE, 30)
    assert breathing.rehearsal_s == 180
    assert breathing.offset_mm([0, 2]) == pytest.approx(np.array([[0.5, 1, 0], [1.5, -7, 3]]), abs=0.05)
    assert breathing.chest_mm(2) == pytest.approx(7, abs=0.01)


def test_a_short_trace_gives_a_short_rehearsal_and_a_missing_chest_signal_is_made_up(tmp_path):
    breathing = recorded(write_trace(tmp_path / "t.csv", np.linspace(100, 138, 191), chest=False), STROKE, 30)
    assert breathing.rehearsal_s == pytest.approx(8)
    assert breathing.chest_mm(2) - breathing.chest_mm(0) > 4
    assert "flatters" in breathing.notes[-1]


def test_an_earlier_track_serves_as_a_trace(tmp_path):
    header, *rows = write_trace(tmp_path / "t.csv", np.linspace(0, 30, 151), chest=False).read_text().splitlines()
    (tmp_path / "track.csv").write_text("\n".join([f"{header},reasons", *(f"{row},learning" for row in rows)]))
    assert recorded(tmp_path / "track.csv", STROKE, 30).offset_mm(2) == pytest.approx([1.5, -7, 3], abs=0.05)


@pytest.mark.parametrize(
    ("time_s", "scale", "words"),
    [
        (np.arange(0, 20, 0.2), 1, "lasts 19.8 s"),
        (np.r_[0:20:0.2, 25:60:0.2], 1, "5.2 s without a sample"),
        (np.r_[0:200:0.2, 250:300:0.2], 1, "without a sample"),
        (np.arange(0, 60, 0.2), 100, "further than a tumour can"),
    ],
)
def test_a_trace_that_cannot_be_followed_is_refused(tmp_path, time_s, scale, words):
    with pytest.raises(InputError, match=words):
        recorded(write_trace(tmp_path / "t.csv", time_s, scale=scale), STROKE, 30)


def test_made_up_breaths_follow_the_stroke_and_differ_from_each_other():
    offset_mm = patient_like(STROKE, 60, seed=0).offset_mm(np.arange(-180, 60, 0.05))
    head_mm = offset_mm[:, 1]
    deepest_mm = head_mm[1:-1][(np.diff(np.sign(np.diff(head_mm))) > 0) & (head_mm[1:-1] < -5)]
    assert np.median(offset_mm[head_mm > 0], axis=0) == pytest.approx(STROKE.exhaled_mm, abs=0.5)
    assert (len(deepest_mm), deepest_mm.mean()) == pytest.approx((63, -9.5), rel=0.1)
    assert deepest_mm.std() > 0.5


def test_the_stroke_comes_from_the_4d_ct_even_when_the_plan_is_on_inhalation():
    patient = breathing_chest(voxel_mm=4, phases=2, tumour_mm=26, motion_mm=(2, -4, -16))
    stroke = own_stroke(patient)
    assert stroke.exhaled_mm == pytest.approx([0, 0, 0], abs=0.1)
    assert stroke.inhaling_mm == pytest.approx([2, -16, 4], abs=1)

    inhale, exhale = patient.phases
    moved = replace(exhale.target, origin_mm=exhale.target.origin_mm + np.array([2, -4, -16]))
    stroke = own_stroke(replace(patient, phases=[replace(inhale, target=moved), exhale], planned_phase=0))
    assert stroke.exhaled_mm == pytest.approx([-2, 16, -4], abs=0.1)


@pytest.mark.parametrize("breath", ["exhalation", "inhalation", "breath-hold"])
def test_a_made_up_patient_is_well_set_up_for_the_planned_breath(breath):
    patient = replace(bead_patient(), planned_breath=breath)
    offset_mm = patient_like(usual_stroke(patient), 20, seed=1).offset_mm
    couch = CouchCorrection(Tracking(patient.identity, (0, 0, 0), "default", {}, planned_breath=breath), Window())
    for time_s in np.arange(0, 18, 0.1):
        couch.add(time_s, tuple(offset_mm(time_s)), 0.0)
    assert couch.hold is None
    assert np.linalg.norm(couch.move_mm(18)) < 1.5
