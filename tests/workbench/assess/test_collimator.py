import numpy as np
import pytest

from tidaltrack.protocol.decision import CurvePoint, Decision, Hold
from tidaltrack.runtime.settings import Settings
from tidaltrack.workbench.assess.collimator import follow


def true_mm(time_s):
    return np.multiply.outer(time_s, [0, 8, 6])


def decisions(held=()):
    """Ten a second for 10 s, with exact forecasts of a tumour that moves at 10 mm/s."""
    for tenth in range(100):
        curve = tuple(CurvePoint(at * 10**8, tuple(true_mm(at / 10)), 1.0) for at in (tenth, tenth + 7))
        reasons = (Hold.COUGH,) * (tenth in held)
        yield Decision(time_ns=tenth * 10**8, planned_mm=(0, 0, 0), curve=curve, may_follow=True, reasons=reasons)


@pytest.mark.parametrize("lead_ms", [150, 450])
def test_without_a_forecast_it_lags_by_the_delay_and_half_an_interval(lead_ms):
    followed = follow(list(decisions()), true_mm, (2, 10), Settings(lead_ms=lead_ms))
    assert (followed.duty_cycle, followed.within_bound) == (1, 1)
    assert followed.distance_mm.worst == pytest.approx(0, abs=1e-6)
    assert followed.unforecast_mm.mean == pytest.approx((lead_ms + 50) / 100, abs=0.01)


@pytest.mark.parametrize(("on_ms", "off_ms", "lost_s", "worst_mm"), [(700, 500, 1.2, 3), (50, 100, 1.1, 0)])
def test_in_a_hold_the_leaves_stop_and_the_beam_keeps_its_own_delays(on_ms, off_ms, lost_s, worst_mm):
    settings = Settings(lead_ms=200, beam_on_ms=on_ms, beam_off_ms=off_ms)
    followed = follow(list(decisions(held=range(40, 50))), true_mm, (2, 10), settings)
    assert followed.duty_cycle == pytest.approx(1 - lost_s / 8, abs=0.002)
    assert followed.distance_mm.worst == pytest.approx(worst_mm, abs=0.11)


def test_a_beam_that_is_never_on_has_no_error_to_show():
    followed = follow(list(decisions(held=range(100))), true_mm, (2, 10), Settings())
    assert followed.duty_cycle == 0
    assert np.isnan(followed.distance_mm.p95)
