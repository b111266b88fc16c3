import numpy as np
import pytest

from tidaltrack.workbench.evaluate.motion import Breathing
from tidaltrack.workbench.pages.charts import Series, line_chart

TIME_S = np.arange(0, 140.01, 0.1)


def baseline(time_s, position_mm):
    return Breathing(time_s, position_mm).baseline()


def breath_period_s(time_s, position_mm):
    return Breathing(time_s, position_mm).period_s


def test_a_drift_shows_through_deep_breathing():
    position_mm = np.outer(TIME_S / 60, [0, -1.5, 0.5]) + np.outer(np.sin(2 * np.pi * TIME_S / 3.7), [1, 10, 2])
    line = baseline(TIME_S, position_mm)
    assert line.slope_mm_per_min == pytest.approx([0, -1.5, 0.5], abs=0.01)
    assert line.change_mm == pytest.approx([0, -3, 1], abs=0.06)  # from 10 s to 130 s
    assert breath_period_s(TIME_S, position_mm) == pytest.approx(3.7, abs=0.05)


def test_noise_alone_is_no_breathing_and_a_short_session_has_no_baseline():
    noise_mm = np.random.default_rng(0).normal(0, 0.2, (len(TIME_S), 3))
    assert np.isnan(breath_period_s(TIME_S, noise_mm))
    assert baseline(TIME_S[:150], noise_mm[:150]) is None


def test_a_long_line_is_thinned_without_losing_one_spike():
    y = np.zeros(100_000)
    y[54_321] = 10
    chart = line_chart([Series("", np.arange(len(y)), y)], "", "", y_range=(0, 10))
    assert chart.marks[0].path.count("L") < 2 * chart.width
    assert chart.marks[0].path.count(f" {chart.top}L") == 1


def test_breaths_that_pass_unseen_do_not_lengthen_the_period():
    time_s = np.arange(0, 90, 0.1)
    position_mm = np.outer(np.sin(2 * np.pi * time_s / 4), [0, 5, 0])
    position_mm[(time_s > 14) & (time_s % 8 > 6) | (time_s > 14) & (time_s % 8 < 2)] = np.nan
    assert breath_period_s(time_s, position_mm) == pytest.approx(4, abs=0.11)


def test_gaps_that_let_only_the_short_breaths_be_seen_whole_leave_the_period_unknown():
    periods_s = np.random.default_rng(0).choice([3, 7, 7], 60)
    time_s = np.arange(0, 300, 0.1)
    phase = np.interp(time_s, np.cumsum([0, *periods_s]), np.arange(61))
    position_mm = np.outer(np.sin(2 * np.pi * phase), [0, 5, 0])
    assert breath_period_s(time_s, position_mm) == pytest.approx(7, abs=1)
    position_mm[time_s % 8 > 5.5] = np.nan
    assert np.isnan(breath_period_s(time_s, position_mm))


def test_a_baseline_that_shifts_by_more_than_a_breath_does_not_pass_for_one():
    position_mm = np.outer(2 * np.sin(2 * np.pi * TIME_S / 3.7) + 9 * (TIME_S % 50 > 25), [0, 1, 0])
    assert breath_period_s(TIME_S, position_mm) == pytest.approx(3.7, abs=0.05)
