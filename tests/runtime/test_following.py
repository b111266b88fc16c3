"""What a decision gives a beam that follows the tumour."""

from dataclasses import replace

import numpy as np
import pytest

from tests.runtime import scene as s
from tests.spot import PLANNED_MM
from tidaltrack.protocol.decision import Hold
from tidaltrack.protocol.messages import Beam
from tidaltrack.protocol.verdict import Verdict
from tidaltrack.runtime.inputs.events import MarkerSample
from tidaltrack.runtime.settings import Settings, Window


def true_mm(time_ns):
    return s.breathing((time_ns - s.START_NS) / 1e9)


def gives_nothing(decisions):
    return not any(each.may_follow or each.curve or each.velocity_mm_per_s for each in decisions)


def test_the_curve_and_the_velocity_are_true_at_their_own_times_also_for_late_frames_and_ticks():
    frames = [replace(each, late_ns=90_000_000) for each in s.frames(12, 20, s.breathing)]
    events = sorted(frames + s.ticks(12.1, 20), key=lambda each: each.time_ns + getattr(each, "late_ns", 0))
    decisions = s.feed(s.warm_tracker(s.breathing), events)
    assert all(each.may_follow and each.planned_mm == PLANNED_MM for each in decisions)
    assert np.mean([each.gate for each in decisions]) < 0.5
    points = [point for each in decisions for point in each.curve]
    errors_mm = np.array([np.linalg.norm(each.position_mm - true_mm(each.time_ns)) for each in points])
    assert (errors_mm.reshape(-1, 4).mean(axis=0) < [0.3, 0.5, 0.9, 1.5]).all()
    assert np.mean(errors_mm <= [each.uncertainty_mm for each in points]) > 0.9
    times_ns = [each.curve[0].time_ns for each in decisions]
    true = np.array([(true_mm(at_ns + 10**6) - true_mm(at_ns)) * 1000 for at_ns in times_ns])
    assert np.linalg.norm([each.velocity_mm_per_s for each in decisions] - true) < 0.3 * np.linalg.norm(true)


def test_the_curve_passes_through_the_position_and_the_forecast_for_the_lead():
    last = s.play(s.new_tracker(Settings(lead_ms=550)), s.frames(0, 12, s.breathing, rate_hz=8))[-1]
    assert [(each.time_ns - last.exposure_ns) / 1e6 for each in last.curve] == [0, 200, 400, 550, 800]
    assert (last.curve[0].position_mm, last.curve[0].uncertainty_mm) == (last.position_mm, last.position_uncertainty_mm)
    assert (last.curve[3].position_mm, last.curve[3].uncertainty_mm) == (last.predicted_mm, last.uncertainty_mm)


def test_the_window_changes_nothing_even_for_a_baseline_outside_it():
    frames = s.frames(0, 14, lambda at_s: s.breathing(at_s) + np.array([0, 6, 0]), rate_hz=8)
    narrow, wide = (
        s.between(s.play(s.new_tracker(Settings(window=Window(radius_mm=mm))), frames), 11, 14) for mm in (1, 30)
    )
    assert s.held_for(Hold.OFF_PLAN, narrow)
    assert s.all_open(wide)
    assert all(one.may_follow and one.curve == other.curve for one, other in zip(narrow, wide, strict=True))


def test_free_breathing_is_not_followed_under_a_plan_for_a_breath_hold():
    def path(at_s):
        return np.add(PLANNED_MM, [0, 6, 0]) if at_s < 8 else s.breathing(at_s) + np.array([0, 6, 0])

    decisions = s.play(s.new_tracker(planned_breath="breath-hold"), s.frames(0, 15, path, rate_hz=8))
    assert s.held_for(Hold.OFF_PLAN, s.between(decisions, 13, 15))
    assert gives_nothing(s.between(decisions, 9.5, 15))


def test_a_model_that_cannot_gate_is_not_followed():
    decisions = s.play(s.new_tracker(verdict=Verdict(False, 0.7, 0.4, 2.5, 0)), s.frames(0, 12, rate_hz=8))
    assert decisions[-1].predicted_mm
    assert gives_nothing(decisions)


def test_nothing_is_followed_from_a_stale_image_until_the_recovery_ends():
    tracker = s.warm_tracker(with_markers=True)
    decisions = s.play(tracker, s.markers(12, 16), s.ticks(12, 16), s.frames(13, 16))
    assert gives_nothing(s.between(decisions, 12.25, 13.5))
    assert decisions[0].may_follow
    assert decisions[-1].may_follow


def test_a_markers_fault_ends_following_at_once_though_the_gate_is_closed():
    tracker = s.warm_tracker(s.breathing, with_markers=True)
    last = s.play(tracker, s.frames(12, 13.5, s.breathing), s.markers(12, 13.5))[-1]
    assert (last.gate, last.may_follow) == (False, True)
    [decision] = tracker.handle(MarkerSample(s.ns(13.5), {"chest": np.nan}))
    assert gives_nothing([decision])


@pytest.mark.parametrize(
    ("following", "blank_s", "faulty"), [(True, 0, False), (False, 0, True), (True, 1.5, True)], ids=str
)
def test_a_beam_that_follows_may_be_on_outside_the_gate_but_not_through_a_fault(following, blank_s, faulty):
    beam = [Beam(time_ns=s.ns(12), on=True, following=following), Beam(time_ns=s.ns(15.9), on=False)]
    frames = s.frames(12, 14, s.breathing) + s.faulty(14, 14 + blank_s, Hold.BLANK_IMAGE)
    last = s.play(s.warm_tracker(s.breathing), beam, frames, s.frames(14 + blank_s, 16.2, s.breathing))[-1]
    assert (Hold.WRONG_DELAY in last.reasons, last.may_follow) == (faulty, not faulty)
