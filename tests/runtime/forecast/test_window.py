import numpy as np
import pytest

from tests.breaths import record
from tidaltrack.runtime.forecast.curves import shares
from tidaltrack.runtime.forecast.history import Samples
from tidaltrack.runtime.forecast.tcn import HORIZONS_S
from tidaltrack.runtime.forecast.window import read_windows

AXES = np.array([[0, 0.6, 0.8], [1, 0, 0], [0, 0.8, -0.6]])  # the main one is y


def windows(at_s, positions, markers=None):
    path, chest = (None if rows is None else Samples(rows[:, 0], rows[:, 1:].T) for rows in (positions, markers))
    return read_windows(np.array(at_s), path, chest, np.tile(AXES, (len(at_s), 1, 1)), np.zeros(len(at_s)))


def test_a_curve_is_read_between_its_horizons():
    assert [shares(ahead_s) @ (3 + 2 * HORIZONS_S) for ahead_s in (0, 0.085, 1.49)] == pytest.approx([3, 3.17, 5.98])


@pytest.mark.parametrize("rate_hz", [1, 7, 60])
def test_a_window_in_training_is_the_one_that_a_session_would_have_had(rate_hz):
    whole, at_s = record(0, 20, rate_hz), [2.0, 12.01, 15.5]
    markers = np.delete(whole.markers, slice(297, 310), axis=0)  # a gap that ends after the second window
    together = windows(at_s, whole.positions, markers)
    for index, time_s in enumerate(at_s):
        alone = windows([time_s], *(rows[rows[:, 0] <= time_s] for rows in (whole.positions, markers)))
        assert alone.patches[0] == pytest.approx(together.patches[index], abs=1e-5)
        assert alone.summaries[0] == pytest.approx(together.summaries[index], abs=1e-5)


def test_since_the_last_image_the_tumour_has_moved_along_its_main_axis_as_the_chest_did():
    markers_s = np.arange(0, 2.66, 0.05)
    positions, markers = np.array([[1.0, 0, 0, 0], [2, 5, 6, 7]]), np.column_stack([markers_s, 40 - 10 * markers_s])
    assert windows([2.7], positions, markers).origin_mm[0] == pytest.approx([5, 6 - 7, 7])


def test_it_measures_the_noise_of_a_position_and_not_the_breath():
    assert windows([19.0], record(0, 20).positions).noise_mm2[0] == pytest.approx(3 * 0.15**2, rel=0.25)
