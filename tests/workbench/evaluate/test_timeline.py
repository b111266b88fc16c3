from types import SimpleNamespace

import numpy as np
import pytest

from tidaltrack.workbench.evaluate.timeline import Timeline


def timeline(time_s, reasons=None):
    reasons = reasons or [()] * len(time_s)
    gate = np.array([not each for each in reasons])
    columns = {"gate": gate, "reasons": reasons, "closed_after_s": np.full(len(gate), np.nan)}
    columns["dropped"] = np.zeros(len(gate), bool)
    return Timeline.of_track(SimpleNamespace(time_s=np.array(time_s, float), **columns))


def test_a_pause_in_imaging_is_no_beam_time():
    line = timeline([0, 0.1, 0.2, 2.0, 2.1, 2.2], [(), ("jump",), (), ("jump", "cough"), ("jump",), ()])
    assert (line.total_s, line.open_s) == pytest.approx((2.3, 0.3))
    holds = line.holds()
    assert list(holds) == ["stale_image", "jump", "cough"]
    assert holds["stale_image"] == pytest.approx(np.array([[0.3, 2.0]]))
    assert holds["jump"] == pytest.approx(np.array([[0.1, 0.2], [2.0, 2.2]]))


def test_a_lower_frame_rate_and_views_that_take_turns_are_no_pauses():
    assert timeline([0, 0.1, 0.2, 1.2, 2.2, 3.2]).open_s == pytest.approx(4.2)
    assert timeline([0, 0.005, 0.1, 0.105, 0.2, 0.205]).holds() == {}
