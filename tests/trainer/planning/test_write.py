import numpy as np
import pytest

from tidaltrack.protocol.manifest import Identity
from tidaltrack.trainer.planning.load import load_patient
from tidaltrack.trainer.planning.patient import ROOM_AXES, Patient, Phase, Volume
from tidaltrack.trainer.planning.write import write_planning_set

ORIGIN, SPACING = np.array([-10.0, 5, 100]), np.array([1.0, 1.5, 2.5])


def hollow_target(column):
    """A frame of 24 voxels around a hole, and half a voxel above its corner."""
    shares = np.zeros((2, 5, 5), np.float32)
    shares[0], shares[0, 2, 2], shares[1, 0, 0] = 1, 0, 0.5
    return Volume(shares, ORIGIN + SPACING * (column, 2, 1), SPACING)


@pytest.mark.parametrize(
    ("position", "percents", "breath"), [("HFS", [None], "breath-hold"), ("FFP", [0, 33.33, 66.67], "exhalation")]
)
def test_a_patient_comes_back_as_written(tmp_path, position, percents, breath):
    rng = np.random.default_rng(0)
    phases = [
        Phase(
            percent, Volume(rng.integers(-1000, 2000, (5, 9, 12)).astype("f4"), ORIGIN, SPACING), hollow_target(2 + i)
        )
        for i, percent in enumerate(percents)
    ]
    identity = Identity("Müller-7", "SBRT", "Läsion", "1.2.9", (1.5, -2, 103), 0)
    written = Patient(identity, phases, len(phases) - 1, np.array([1.5, -2, 103]), ROOM_AXES[position], (), breath)
    write_planning_set(written, tmp_path / "set")

    read = load_patient(tmp_path / "set", "läsion")
    assert (read.identity, read.planned_phase, read.planned_breath) == (identity, written.planned_phase, breath)
    assert read.room_from_patient([1, 2, 3]) == pytest.approx(written.room_from_patient([1, 2, 3]))
    for column, (before, after) in enumerate(zip(phases, read.phases, strict=True), start=2):
        assert after.percent == before.percent
        assert np.array_equal(after.hu.values, before.hu.values)
        assert after.target.values.sum() == pytest.approx(24.5, rel=1e-3)
        assert after.target.centroid_mm() == pytest.approx(
            ORIGIN + SPACING * (np.array([48, 48, 0.5]) / 24.5 + (column, 2, 1))
        )
