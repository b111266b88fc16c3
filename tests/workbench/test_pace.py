import numpy as np
import pytest

from tidaltrack.workbench.watch.grabbed import MAX_LATE_NS
from tidaltrack.workbench.watch.pace import Pace


def written_s(exposed_s, stalls_s, drain_hz):
    """By a grabber that loses no frame, and writes none during each (start, end)."""
    times_s = [-np.inf]
    for time_s in exposed_s:
        time_s = max(time_s, times_s[-1] + 1 / drain_hz)
        times_s.append(next((end_s for start_s, end_s in stalls_s if start_s <= time_s < end_s), time_s))
    return np.array(times_s[1:])


def stamps_s(made_s, jitter_s=0.005, frame_rate=None):
    """NaN for a file that is not sent."""
    made_s, pace = made_s + np.random.default_rng(0).uniform(0, jitter_s, len(made_s)), Pace(frame_rate)
    late_s = np.array([pace.late_s(time_s) for time_s in made_s])
    return np.where(late_s * 1e9 <= MAX_LATE_NS, made_s - late_s, np.nan)


@pytest.mark.parametrize("faster", [1.05, 1.25, 2.5])
@pytest.mark.parametrize("stalls_s", [[(6, 6.4)], [(1.5, 7.5)], [(6, 12), (13, 14)]])
@pytest.mark.parametrize("rate_hz", [5.5, 15])
def test_a_backlog_is_never_fresh_and_frames_go_on_once_it_has_drained(rate_hz, stalls_s, faster):
    exposed_s = np.arange(0, 20, 1 / rate_hz)
    made_s = written_s(exposed_s, stalls_s, faster * rate_hz)
    stamped_s = stamps_s(made_s)
    assert np.nanmax(abs(stamped_s - exposed_s)) < 0.04
    assert np.isfinite(stamped_s[made_s == exposed_s]).all()


def test_a_grabber_that_falls_ever_further_behind_is_not_believed():
    exposed_s = np.arange(0, 20, 0.1)
    stamped_s = stamps_s(np.maximum(exposed_s, 6 + 1.05 * (exposed_s - 6)))
    assert np.nanmax(stamped_s - exposed_s) < 0.04


@pytest.mark.parametrize("jitter_s", [0.005, 0.05])
def test_after_a_pause_frames_wait_two_seconds(jitter_s):
    exposed_s = np.r_[0:6:0.1, 66.03:76:0.1]
    waited_s = exposed_s[np.isnan(stamps_s(exposed_s, jitter_s))]
    assert [waited_s.min(), waited_s.max()] == pytest.approx([66, 68], abs=0.15)


def test_a_lost_frame_costs_no_other():
    exposed_s = np.delete(np.arange(0, 10, 0.1), [40, 70])
    error_s = abs(stamps_s(exposed_s) - exposed_s)
    assert (error_s.max() < 0.1, (error_s > 0.01).sum()) == (True, 4)


def test_a_queue_that_dropped_frames_is_believed_only_at_the_imagers_pace():
    assert np.isnan(stamps_s(np.r_[0:6:0.1, 12:13:0.05, 13:17:0.1])).nonzero()[0][[0, -1]] == pytest.approx(
        [60, 98], abs=3
    )


def test_what_passed_for_a_pause_is_a_backlog_once_files_come_faster():
    assert np.isnan(stamps_s(np.r_[0:6:0.1, 12:15:0.1, 15:17:0.04])[-48:]).all()


def test_a_grabbers_quick_start_does_not_set_the_pace_for_good():
    assert np.isfinite(stamps_s(written_s(np.arange(0, 10, 0.1), [(0, 1)], 25))[-50:]).all()


def test_with_the_rate_declared_a_backlog_at_the_start_is_not_sent():
    exposed_s = np.arange(0, 16, 0.1)
    stamped_s = stamps_s(written_s(exposed_s, [(0, 6)], 25), frame_rate=10)
    assert (np.nanmax(stamped_s - exposed_s) < 0.04, np.isfinite(stamped_s[-35:]).all()) == (True, True)
