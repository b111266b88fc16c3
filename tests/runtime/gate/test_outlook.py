import numpy as np
import pytest

from tidaltrack.runtime.forecast.forecaster import Forecast
from tidaltrack.runtime.gate.outlook import Lookout
from tidaltrack.runtime.settings import Window


def clearance_mm(*forecasts):
    """Of the last of these (time, millimetres towards the feet of the planned position)."""
    lookout = Lookout((1, 2, 3), Window(radius_mm=3))
    for time_s, mm in forecasts:
        point_mm = np.array([1, 2 - mm, 3])
        outlook = lookout.outlook(time_s, Forecast(point_mm, point_mm, 1.0, False), 0.0, measured=True)
    return outlook.clearance_mm


def test_a_forecast_that_races_for_the_edge_counts_as_outside():
    assert clearance_mm((0, 0.5), (0.065, 2.0)) == pytest.approx(-0.5)


def test_a_slow_imager_looks_further_on():
    assert clearance_mm((0, 0.0), (0.2, 2.0)) == pytest.approx(-0.4)


def test_one_that_races_inwards_gets_no_credit():
    assert clearance_mm((0, 5.0), (0.065, 3.5)) == pytest.approx(-0.5)


def test_forecasts_too_close_or_too_far_apart_give_no_velocity():
    assert clearance_mm((0, 0.0), (1.0, 1.0), (1.01, 2.0)) == pytest.approx(1.0)
