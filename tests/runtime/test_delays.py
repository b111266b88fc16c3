"""A beam that starts and stops with different delays, and one that does not keep to the settings."""

import numpy as np
import pytest

from tests.runtime import scene as s
from tests.spot import PLANNED_MM
from tidaltrack.protocol.decision import Hold
from tidaltrack.protocol.messages import Beam
from tidaltrack.runtime.gate.beam import BeamSchedule
from tidaltrack.runtime.inputs.events import ClockOff
from tidaltrack.runtime.inputs.room import RoomState
from tidaltrack.runtime.settings import Settings
from tidaltrack.workbench.evaluate.beam import beam_of_spans
from tidaltrack.workbench.evaluate.spans import covers, runs


def opened_s(decisions):
    return runs(np.array([*map(s.seconds, decisions), s.seconds(decisions[-1])]), [each.gate for each in decisions])


@pytest.mark.parametrize(("on_ms", "off_ms"), [(1490, 340), (2000, 100), (85, 45), (100, 700)])
def test_the_gate_opens_early_for_one_delay_and_closes_early_for_the_other(on_ms, off_ms):
    tracker = s.new_tracker(Settings(beam_on_ms=on_ms, beam_off_ms=off_ms))
    decisions, time_s = s.play(tracker, s.frames(0, 28, s.breathing), s.ticks(16, 28)), np.arange(0, 28, 0.01)
    on = covers(beam_of_spans(opened_s(decisions), on_ms / 1000, off_ms / 1000), time_s)
    off_plan_mm = np.array([np.linalg.norm(s.breathing(at_s) - PLANNED_MM) for at_s in time_s])
    assert off_plan_mm[on].max() < 3.7
    assert on[(off_plan_mm < 3) & (time_s > 18)].mean() > 0.7
    assert decisions[-1].predicted_mm == pytest.approx(s.breathing(s.seconds(decisions[-1]) + 0.4), abs=0.7)


@pytest.mark.parametrize("lead_ms", [400, 450, 700])
def test_the_pause_after_a_first_breath_is_not_taken_to_last(lead_ms):
    gate_s = opened_s(s.play(s.new_tracker(Settings(lead_ms=lead_ms)), s.frames(0, 6, s.breathing)))
    assert all(np.linalg.norm(s.breathing(at_s) - PLANNED_MM) < 5 for at_s in gate_s.ravel() + lead_ms / 1000)


def test_a_start_is_called_off_if_the_tumour_does_not_come_back_as_forecast():
    def held_in(time_s):
        return s.breathing(min(time_s, 22))

    tracker = s.new_tracker(Settings(beam_on_ms=1490, beam_off_ms=340))
    gate_s = opened_s(s.between(s.play(tracker, s.frames(0, 26, held_in)), 21, 26))
    assert gate_s[0, 0] < 22.2
    assert not len(beam_of_spans(gate_s, 1.49, 0.34))


def with_a_machine(on_s, off_s):
    """The decisions of four breaths with default settings, and a beam that follows them with these delays."""
    tracker, decisions, reports = s.warm_tracker(s.breathing), [], [Beam(time_ns=s.ns(12), on=True)]
    for frame in s.frames(12, 28, s.breathing):
        while reports and reports[0].time_ns <= frame.time_ns:
            assert tracker.handle(reports.pop(0)) == []
        for decision in tracker.handle(frame):
            if decisions and decision.gate != decisions[-1].gate:
                at_s = s.seconds(decision) + (on_s if decision.gate else off_s)
                reports.append(Beam(time_ns=s.ns(at_s), on=decision.gate))
            decisions.append(decision)
    return decisions


@pytest.mark.parametrize(("on_s", "off_s"), [(0.4, 0.4), (0.32, 0.48), (1.49, 0.34)])
def test_a_beam_that_keeps_within_its_delays_changes_no_decision(on_s, off_s):
    assert with_a_machine(on_s, off_s) == s.play(s.warm_tracker(s.breathing), s.frames(12, 28, s.breathing))


@pytest.mark.parametrize(
    ("on_s", "off_s", "by_s"),
    [(0.4, 0.55, 17.3), (0.4, 0.8, 13.5), (0.085, 0.045, 16.5), (0.4, 99, 14)],
    ids=["stops late", "stops very late", "starts early", "never stops"],
)
def test_a_beam_that_is_on_outside_its_delays_holds_for_the_rest_of_the_session(on_s, off_s, by_s):
    assert s.held_for(Hold.WRONG_DELAY, s.between(with_a_machine(on_s, off_s), by_s, 28))


def test_one_slow_stop_in_three_and_repeated_reports_pass():
    schedule, room = BeamSchedule(Settings()), RoomState()
    for breath in range(9):
        at_s = 4.0 * breath
        schedule.follow(at_s, True)
        schedule.follow(at_s + 2, False)
        for after_s, on in [(0.4, True), (1, True), (2.4 if breath % 3 else 2.6, False), (3.5, False)]:
            on_ns = room.beam_reported(Beam(time_ns=round((at_s + after_s) * 1e9), on=on))
            assert (on_ns is not None) == (2 < after_s < 3)
            assert on_ns is None or not schedule.ended(on_ns / 1e9, at_s + after_s)
    assert room.beam_on_since_ns is None


def test_a_stop_that_was_refused_for_its_time_is_not_taken_for_a_beam_that_runs_on():
    stop = [Beam(time_ns=s.ns(12), on=True), ClockOff(s.ns(12.1), "beam", False)]
    assert s.play(s.warm_tracker(), stop, s.faulty(12.2, 14, Hold.BLANK_IMAGE), s.frames(14, 17))[-1].gate
