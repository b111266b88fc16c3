import numpy as np
import pytest

from tidaltrack.runtime.forecast.history import History


def history_of(*samples):
    history = History(1, max_gap_s=0.5)
    for time_s, value in samples:
        history.add(time_s, value)
    return history


def test_it_interpolates_but_never_towards_a_later_sample():
    history = history_of((0, 10), (0.2, 20), (0.4, 100))
    assert history.before(0.3, np.array([0, 0.25, 9]))[0] == pytest.approx([20, 12.5, 10])


def test_a_sample_at_the_same_time_replaces_and_an_earlier_one_is_ignored():
    time_s, value = history_of((0, 1), (0.2, 2), (0.2, 3), (0.1, 4)).sample_until(1)
    assert (time_s, value.item()) == (0.2, 3)


def test_a_gap_breaks_the_run():
    history = history_of((0, 1), (0.4, 1), (1.0, 1), (1.4, 1))
    assert [history.covers(1.0, 1.8), history.covers(0.9, 1.4), history.covers(1.0, 2.0)] == [True, False, False]


def test_a_fast_signal_still_reaches_back_over_the_tcns_window():
    history = history_of(*((step / 1000, step / 1000) for step in range(20_600)))
    assert history.before(20.599, np.array([0, 11]))[0] == pytest.approx([20.599, 9.599])
