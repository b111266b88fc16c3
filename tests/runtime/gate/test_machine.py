import math

import pytest

from tidaltrack.protocol.decision import Hold
from tidaltrack.runtime.gate.machine import Gate
from tidaltrack.runtime.gate.outlook import Outlook
from tidaltrack.runtime.settings import Margin, Settings

SETTINGS = Settings(margin=Margin(share_of_bound=0.25, max_overshoot_mm=2, hysteresis_mm=0.2))
OPEN = Gate(())


def evidence(time_s=0.0, clearance_mm=3.0, bound95_mm=2.0, holds=(), fresh=True):
    return time_s, holds, Outlook.of(clearance_mm, bound95_mm, 0.0, SETTINGS.margin), fresh


def step(gate, evidence):
    return gate.step(*evidence, SETTINGS)


def gates(gate, *evidences):
    return [gate := step(gate, each) for each in evidences]


def test_the_margin_is_a_share_of_a_small_bound_and_most_of_a_large_one():
    assert SETTINGS.margin.for_bound_mm(2.0) == 0.5
    assert SETTINGS.margin.for_bound_mm(4.5) == 2.5


def test_hysteresis_stops_chatter_and_never_eats_the_margin():
    clearances_mm = [0.6, 0.69, 0.71, 0.6, 0.51, 0.49, 0.6]
    states = gates(Gate(), *(evidence(clearance_mm=each) for each in clearances_mm))
    assert [state.open for state in states] == [False, False, True, True, True, False, False]


def test_once_closed_it_stays_closed_for_150_ms():
    states = gates(OPEN, evidence(1.0, clearance_mm=0), *map(evidence, (1.01, 1.14, 1.16)))
    assert [state.open for state in states] == [False, False, False, True]


def test_an_uncertain_forecast_holds_even_at_the_centre():
    assert step(OPEN, evidence(bound95_mm=5.1)).reasons == (Hold.OUTSIDE_WINDOW,)


@pytest.mark.parametrize("field", ["clearance_mm", "bound95_mm"])
def test_nan_holds(field):
    assert not step(OPEN, evidence(**{field: math.nan})).open


def test_without_a_measurement_it_may_stay_open_or_close_but_not_open():
    assert step(OPEN, evidence(fresh=False)).open
    assert not step(OPEN, evidence(fresh=False, clearance_mm=0)).open
    assert not step(Gate((Hold.OUTSIDE_WINDOW,)), evidence(fresh=False)).open


def test_any_hold_closes_it_however_good_the_outlook():
    assert step(OPEN, evidence(holds=(Hold.JUMP, Hold.COUGH))).reasons == (Hold.JUMP, Hold.COUGH)
