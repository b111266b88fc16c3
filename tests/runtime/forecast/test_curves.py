import numpy as np
import pytest

from tidaltrack.runtime.forecast.curves import Errors, shares
from tidaltrack.runtime.forecast.features import HORIZONS_S


def test_a_curve_is_read_between_its_horizons():
    assert shares(np.array([0, 0.085, 1.49])) @ (3 + 2 * HORIZONS_S) == pytest.approx([3, 3.17, 5.98])


def standing_still(rate_hz):
    """The errors of a model that expects no move, and of one that says nothing, while x rises by 3 mm a second."""
    errors = Errors(2)
    for time_s in np.arange(8 * rate_hz) / rate_hz:
        position_mm = np.array([3 * time_s, 0, 0])
        errors.judge(time_s, position_mm, 1 / rate_hz)
        errors.enter(time_s, np.stack([position_mm, [np.nan] * 3])[..., None])
    return errors


def test_each_horizon_is_scored_when_it_comes_due():
    tried_s, recent_mm2, _ = standing_still(10).at(shares(2.0))
    assert tried_s == pytest.approx([6, 0])
    assert recent_mm2[0] == pytest.approx(6**2, abs=1e-3)


def test_slow_imaging_never_flatters_a_horizon():
    assert standing_still(2).at(shares(0.65))[1][0] == pytest.approx(3**2, abs=1e-3)
