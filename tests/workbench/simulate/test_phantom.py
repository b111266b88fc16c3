import numpy as np
import pytest

from tidaltrack.workbench.simulate.demo_room import DEMO_ROOM
from tidaltrack.workbench.simulate.phantom import breathing_chest


def hu_at(phase, point_mm):
    x, y, z = np.round((point_mm - phase.hu.origin_mm) / phase.hu.spacing_mm).astype(int)
    return phase.hu.values[z, y, x]


def test_the_tumour_is_contoured_at_exhalation_and_moves_as_asked():
    patient = breathing_chest(voxel_mm=4, tumour_mm=20, tumour_at_mm=(-80, 10, 5), motion_mm=(0, 0, -24))
    inhale, exhale = patient.phases[0], patient.phases[patient.planned_phase]
    assert [phase.percent for phase in patient.phases] == [0, 25, 50, 75]
    assert [phase.target is not None for phase in patient.phases] == [False, False, True, False]
    assert exhale.target.centroid_mm() == pytest.approx([-80, 10, 5], abs=0.1)
    assert patient.room_from_patient([-79, 12, 8]) == pytest.approx([1, 3, -2])
    assert hu_at(exhale, (-80, 10, 5)) == pytest.approx(35, abs=50)
    assert hu_at(inhale, (-80, 10, -19)) == pytest.approx(35, abs=50)
    assert hu_at(inhale, (-80, 10, 5)) < -400


def test_the_seed_decides_the_patient():
    first, again, other = (breathing_chest(seed, voxel_mm=6, phases=1) for seed in (1, 1, 2))
    assert np.array_equal(first.phases[0].hu.values, again.phases[0].hu.values)
    assert np.mean(np.abs(first.phases[0].hu.values - other.phases[0].hu.values) > 200) > 0.03
    assert first.identity.patient_id != other.identity.patient_id


def test_the_demo_room_shows_the_head_at_the_top():
    for view in DEMO_ROOM.values():
        assert view.pixel_from_room([0, 0, 0]) == pytest.approx([207.5, 191.5])
        assert view.pixel_from_room([0, 10, 0]) == pytest.approx([207.5, 191.5 - 10 * 1.6 / 0.7], abs=0.3)
