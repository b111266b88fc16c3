import math

import numpy as np
import pytest

from tests.runtime import scene as s
from tidaltrack.protocol.decision import Hold, Mode
from tidaltrack.runtime.inputs.events import MarkerSample
from tidaltrack.runtime.inputs.markers import MarkerCleaner
from tidaltrack.runtime.target.marker_check import MarkerCheck
from tidaltrack.workbench.files.traces import read_markers


def with_markers(path=s.shallow):
    return s.warm_tracker(path, with_markers=True)


def test_lost_markers_hold_until_they_are_back():
    decisions = s.play(with_markers(), s.frames(12, 19), s.markers(14, 19))
    assert s.all_open(s.between(decisions, 12, 12.25))
    assert s.held_for(Hold.MARKERS_LOST, s.between(decisions, 12.3, 14.5))
    assert decisions[-1].gate


def test_one_lost_channel_of_two_holds():
    cleaner = MarkerCleaner(0.3)
    cleaner.add(0.0, {"left": 1.0, "right": 2.0})
    cleaner.add(0.4, {"left": 1.5})
    assert cleaner.faults(0.4) == {Hold.MARKERS_LOST}


def test_frozen_markers_hold_though_the_tumour_barely_moves():
    frozen = s.markers(12, 14, lambda _: 0, noise=0)
    decisions = s.play(with_markers(), s.frames(12, 19), frozen, s.markers(14, 19))
    assert s.held_for(Hold.MARKERS_FROZEN, s.between(decisions, 12.28, 14.5))
    assert decisions[-1].gate


def test_coarse_markers_are_frozen_when_the_tumour_moves_without_them():
    coarse = s.markers(0, 17, lambda at_s: s.depth(min(at_s, 12)), noise=0, digits=1)
    decisions = s.play(s.new_tracker(), s.frames(0, 17, s.breathing), coarse)
    assert not any(Hold.MARKERS_FROZEN in decision.reasons for decision in s.between(decisions, 0, 12.5))
    assert s.held_for(Hold.MARKERS_FROZEN, s.between(decisions, 13.2, 17))


@pytest.mark.parametrize("sensor", [{}, {"noise": 0, "digits": 1}], ids=["noisy", "coarse"])
def test_a_breath_hold_of_25_s_keeps_the_gate_open(sensor):
    chest = s.markers(0, 37, lambda at_s: s.depth(min(at_s, 12)), **sensor)
    decisions = s.play(s.new_tracker(), s.frames(0, 37, lambda at_s: s.breathing(min(at_s, 12))), chest)
    assert s.all_open(s.between(decisions, 13.5, 37))  # at first, another breath is expected


def test_markers_that_stop_agreeing_with_the_images_hold():
    fallen_off = s.markers(12, 25, lambda at_s: s.depth(min(at_s, 20)))
    decisions = s.play(with_markers(s.breathing), s.frames(12, 25, s.breathing), fallen_off)
    assert s.all_open(s.between(decisions, 19.3, 20.3))
    assert s.held_for(Hold.MARKERS_DISAGREE, s.between(decisions, 22.5, 25))


def test_an_image_that_freezes_under_new_noise_is_shown_up_by_the_markers():
    frozen = s.frames(12, 32, lambda at_s: s.breathing(min(at_s, 20)))
    decisions = s.play(with_markers(s.breathing), frozen, s.markers(12, 32))
    assert s.all_open(s.between(decisions, 19.3, 20.3))
    beamed = [s.seconds(each) + 0.4 for each in s.between(decisions, 20, 32) if each.gate]
    assert max(10.5 * s.depth(at_s) for at_s in beamed) < 5
    assert s.held_for(Hold.MARKERS_DISAGREE, s.between(decisions, 22.5, 32))


def test_a_cough_in_the_markers_holds_before_the_next_image():
    chest = s.markers(12, 19, lambda at_s: s.depth(at_s) + (12.07 < at_s < 12.2))
    decisions = s.play(with_markers(), s.frames(12, 19), chest)
    first_hold = next(decision for decision in decisions if not decision.gate)
    assert (s.seconds(first_hold), first_hold.reasons) == (12.08, (Hold.COUGH,))
    assert s.held_for(Hold.COUGH, s.between(decisions, 12.08, 13.7))
    assert decisions[-1].gate


@pytest.mark.parametrize(
    ("sample", "reason"),
    [
        (MarkerSample(s.ns(11.99), {"chest": math.nan}), Hold.NOT_A_NUMBER),
        (MarkerSample(s.ns(11.99), {"chest": 3.4e38}), Hold.NOT_A_NUMBER),
        (MarkerSample(s.ns(11.5), {"chest": 40.0}), Hold.TIME_BACKWARDS),
    ],
)
def test_a_bad_sample_holds_at_once_and_is_not_learned(sample, reason):
    tracker = with_markers()
    assert [decision.reasons for decision in tracker.handle(sample)] == [(reason,)]
    decisions = s.play(tracker, s.frames(12, 14), s.markers(12, 14))
    assert s.held_for(reason, s.between(decisions, 12, 12.5))
    assert s.all_open(s.between(decisions, 12.6, 14))


def test_a_repeated_time_is_ignored():
    assert s.all_open(s.play(with_markers(), s.frames(12, 13), s.markers(12, 13) * 2))


def sparse_session(images_until_s):
    images = s.frames(12, images_until_s, s.breathing, rate_hz=1)
    return s.play(
        s.warm_tracker(s.breathing, with_markers=True, sparse=True), images, s.markers(12, 26), s.ticks(12, 26)
    )


def test_markers_fill_the_gaps_between_sparse_images():
    decisions = s.between(sparse_session(26), 18, 26)
    assert {decision.mode for decision in s.between(decisions, 20.35, 21)} == {Mode.MARKERS}
    assert s.worst_error_mm(decisions, s.breathing) < 1
    assert s.all_open(s.between(decisions, 23.3, 24.1))
    later_mm = [s.breathing(s.seconds(decision) + 0.4) - s.breathing(0) for decision in decisions if decision.gate]
    assert np.linalg.norm(later_mm, axis=1).max() < 3.3


def test_markers_stand_in_only_until_an_image_is_overdue():
    overdue = s.between(sparse_session(22), 22.55, 26)
    assert s.held_for(Hold.STALE_IMAGE, overdue)
    assert {decision.position_mm for decision in overdue} == {None}


def test_a_lone_sparse_ray_that_the_markers_contradict_gives_no_position():
    look_alike = s.frames(23, 23.1, lambda at_s: s.breathing(at_s) + np.array([0, -7, 0]), "a", rate_hz=1)
    tracker = s.warm_tracker(s.breathing, with_markers=True, sparse=True)
    decisions = s.play(tracker, s.frames(12, 23, s.breathing, rate_hz=1), look_alike, s.markers(12, 23.1))
    assert (decisions[-1].reasons, decisions[-1].position_mm) == ((Hold.MARKERS_DISAGREE,), None)


def test_a_stream_that_stutters_is_not_taken_for_sparse_imaging():
    decisions = s.play(with_markers(), s.frames(12, 20, rate_hz=1), s.markers(12, 22), s.ticks(12, 22))
    assert not any(decision.gate for decision in s.between(decisions, 12.31, 22))
    assert all(Hold.STALE_IMAGE in decision.reasons for decision in s.between(decisions, 12.31, 22))


def test_markers_that_loop_an_old_breath_cannot_stand_in_for_images():
    breath = s.markers(16, 20)
    looped = [MarkerSample(each.time_ns + 4 * 10**9, each.values) for each in breath]
    tracker = s.warm_tracker(with_markers=True, sparse=True)
    decisions = s.play(tracker, s.frames(12, 24, rate_hz=1), s.markers(12, 16), breath, looped, s.ticks(12, 24))
    assert s.all_open(s.between(decisions, 19, 20))
    assert s.held_for(Hold.MARKERS_FROZEN, s.between(decisions, 20.3, 24))


def test_sparse_images_without_markers_never_open_the_gate():
    assert not any(decision.gate for decision in s.play(s.warm_tracker(sparse=True), s.frames(13, 30, rate_hz=1)))


@pytest.mark.parametrize(("recording", "coughs"), [("201205181211", False), ("201205101536", True)])
def test_real_quiet_breathing_has_no_fault_and_real_laughter_counts_as_a_cough(shared, recording, coughs):
    trace = read_markers(sorted(map(str, (shared / "data/markers").glob(f"{recording}*"))))
    cleaner, check, faults = MarkerCleaner(0.3), MarkerCheck(), set()
    for time_s, values in zip(trace.time_s.tolist(), trace.values.tolist(), strict=True):
        if np.isfinite(values).all():
            check.add(cleaner.add(time_s, dict(zip(trace.channels, values, strict=True)))[0])
            faults |= cleaner.faults(time_s) | check.faults(time_s)
    assert faults == ({Hold.COUGH} if coughs else set())
