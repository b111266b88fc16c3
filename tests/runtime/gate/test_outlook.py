import numpy as np
import pytest

from tidaltrack.runtime.forecast.forecaster import Forecast
from tidaltrack.runtime.gate.horizons import Horizons
from tidaltrack.runtime.gate.outlook import WindowCheck
from tidaltrack.runtime.settings import Settings, Window
from tidaltrack.runtime.target.estimator import State


def clearance_mm(*forecasts, measured_mm=lambda time_s: 0):
    """Of the last of these (time, millimetres towards the feet of the planned position)."""
    window_check = WindowCheck((1, 2, 3), Settings(window=Window(radius_mm=3)))
    for time_s, mm in forecasts:
        point_mm = np.array([1, 2 - mm, 3])
        state = State(time_s, np.array([1, 2 - measured_mm(time_s), 3]), 0.5, 0.0)
        outlook = window_check.outlook(
            Horizons(time_s, (0.4,)), {0.4: Forecast(point_mm, point_mm, 1.0, False)}, state, True
        )
    return outlook.clearance_mm


def test_a_forecast_that_races_for_the_edge_counts_as_outside():
    assert clearance_mm((0, 0.5), (0.065, 2.0)) == pytest.approx(-0.5)


@pytest.mark.parametrize(("soon_mm", "clearance"), [(3.5, 1.75), (5.5, -0.25), (2.0, 2.0)])
def test_a_breath_that_would_breach_if_it_came_early_counts_as_outside(soon_mm, clearance):
    horizons, planned_mm = Horizons.of(0, 0, None, Settings()), np.array([1.0, 2, 3])
    forecasts = {s: Forecast(planned_mm, planned_mm - [0, mm, 0], 1.0, False) for s, mm in ((0.4, 1), (0.64, soon_mm))}
    outlook = WindowCheck((1, 2, 3), Settings()).outlook(horizons, forecasts, State(0, planned_mm, 0.5, 0.0), True)
    assert outlook.clearance_mm == pytest.approx(clearance)


def test_a_slow_imager_looks_further_on():
    assert clearance_mm((0, 0.0), (0.2, 2.0)) == pytest.approx(-0.4)


def test_one_that_races_inwards_gets_no_credit():
    assert clearance_mm((0, 5.0), (0.065, 3.5)) == pytest.approx(-0.5)


def test_forecasts_too_close_or_too_far_apart_give_no_velocity():
    assert clearance_mm((0, 0.0), (1.0, 1.0), (1.01, 2.0)) == pytest.approx(1.0)


@pytest.mark.parametrize(
    ("first_mm", "mm_per_s", "clearance"),
    [(0.5, 5, -0.5), (0.5, 4, 2.0), (6, -2, 2.0)],
    ids=["leaves", "stays just inside", "comes in"],
)
def test_a_tumour_that_is_measured_to_be_leaving_counts_as_outside_whatever_the_forecast(first_mm, mm_per_s, clearance):
    calm = [(0, 1.0), (0.1, 1.0), (0.2, 1.0)]
    assert clearance_mm(*calm, measured_mm=lambda at_s: first_mm + mm_per_s * at_s) == pytest.approx(clearance)
