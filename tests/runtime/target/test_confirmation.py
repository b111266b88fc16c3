"""Things that are not the tumour: held pictures, still look-alikes, and look-alikes in one view."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from msgspec import structs

from tests.runtime import scene as s
from tests.runtime.target.test_weighing import faint
from tests.spot import GANTRY_ROOM, PLANNED_MM
from tidaltrack.protocol.decision import Hold
from tidaltrack.runtime.imaging.evidence import Evidence
from tidaltrack.runtime.inputs.events import CouchMoved

RIBS = cv2.GaussianBlur(np.random.default_rng(0).normal(0, 1, (112, 112)).astype("f4"), (0, 0), 3)


def still(time_s):
    return np.array(PLANNED_MM)


def until(swap_s, then=still, first=s.breathing):
    return lambda time_s: first(time_s) if time_s < swap_s else then(time_s)


def nothing_is_given(decisions):
    return {(each.gate, each.position_mm) for each in decisions} == {(False, None)}


def pictured(frames, chest_cells, grain=0.0):
    """With an image whose ribs move by so many cells in a breath. Its noise is fresh, and may have a `grain`."""

    def evidence(frame):
        rng, down = np.random.default_rng([frame.time_ns, ord(frame.view)]), chest_cells * s.depth(s.seconds(frame))
        noise = rng.normal(0, 0.02, RIBS.shape).astype("f4")
        noise = cv2.GaussianBlur(noise, (0, 0), grain) * 4 + rng.normal(0, 0.01, (112, 1)) if grain else noise
        image = RIBS + down * np.gradient(RIBS, axis=0) + noise + rng.normal(0, 0.05)
        return structs.replace(Evidence.in_sighting(frame.pixels), image=image.astype("f4"))

    return [replace(frame, pixels=evidence(frame)) for frame in frames]


@pytest.mark.parametrize(("rate_hz", "grain"), [(15, 0), (7, 3), (1, 0)])
def test_a_picture_that_is_held_from_the_start_gets_no_beam(rate_hz, grain):
    frames, couch = pictured(s.frames(0, 30, still, rate_hz=rate_hz), 0, grain), [CouchMoved(s.ns(15), False)]
    decisions = s.play(s.new_tracker(s.SPARSE if rate_hz == 1 else None), frames, s.markers(0, 30), couch)
    assert not any(decision.gate for decision in decisions)
    assert s.held_for(Hold.FROZEN_IMAGE, s.between(decisions, 10, 15) + s.between(decisions, 16.1, 30))


@pytest.mark.parametrize("rate_hz", [15, 5])
def test_a_tumour_that_hardly_moves_in_a_chest_that_does_gets_beam_until_the_picture_is_held(rate_hz):
    frames = s.frames(0, 28, still, rate_hz=rate_hz)
    frames = pictured(frames[: 40 * rate_hz], 0.5) + pictured(frames[40 * rate_hz :], 0)
    decisions = s.play(s.new_tracker(), frames, s.markers(0, 28))
    assert s.all_open(s.between(decisions, 7, 20))
    assert s.held_for(Hold.FROZEN_IMAGE, s.between(decisions, 26, 28))


def test_a_phantom_that_stands_still_under_noisy_markers_gets_beam():
    frames = pictured(s.frames(0, 20, still, rate_hz=7), 0)
    assert s.all_open(s.between(s.play(s.new_tracker(), frames, s.markers(0, 20, lambda _: 0)), 13, 20))


@pytest.mark.parametrize("views", ["ab", "a"])
@pytest.mark.parametrize("swap_s", [4, 12])
def test_a_sighting_that_stops_while_the_chest_breathes_is_refused_until_it_moves_again(swap_s, views):
    held = s.frames(0, 29, until(24, s.breathing, until(swap_s)), views, rate_hz=10)
    live = s.frames(0, 29, s.breathing, "b", rate_hz=10) * (views == "a")
    decisions = s.play(s.new_tracker(), held, live, s.markers(0, 29), [CouchMoved(s.ns(18), False)])
    assert not any(each.gate for each in s.between(decisions, swap_s + 1, 24))
    assert nothing_is_given(s.between(decisions, swap_s + 2, 24))
    assert s.held_for(Hold.MARKERS_DISAGREE, s.between(decisions, swap_s + 2, 18))
    assert s.worst_error_mm(s.between(decisions, 26, 29), s.breathing) < 0.5


@pytest.mark.parametrize("lag_s", [-0.4, 0.4])
def test_a_chest_that_leads_or_trails_and_a_held_breath_are_no_fault(lag_s):
    def paused(time_s):
        return time_s - np.clip(time_s - 12, 0, 12)

    frames = s.frames(0, 30, lambda time_s: s.breathing(paused(time_s)), rate_hz=7)
    decisions = s.play(s.new_tracker(), frames, s.markers(0, 30, lambda time_s: s.depth(paused(time_s - lag_s))))
    assert s.worst_error_mm(decisions, lambda time_s: s.breathing(paused(time_s))) < 0.6
    assert s.all_open(s.between(decisions, 15, 24))


@pytest.mark.parametrize("with_markers", [True, False])
@pytest.mark.parametrize("how", ["swap", "gap", "couch"])
def test_a_still_look_alike_near_the_plan_is_never_adopted(how, with_markers):
    frames = s.arc(0, 42) + s.arc(42 + 3 * (how == "gap"), 70, lambda _: np.add(PLANNED_MM, [0, 1, 0]))
    couch = [CouchMoved(s.ns(41.99), False)] * (how == "couch")
    decisions = s.play(s.new_tracker(room=GANTRY_ROOM), frames, s.markers(0, 70) * with_markers, couch)
    assert nothing_is_given(s.between(decisions, 42, 70))
    assert s.held_for(Hold.MARKERS_DISAGREE if with_markers else Hold.UNCONFIRMED, s.between(decisions, 50, 70))


@pytest.mark.parametrize(("with_markers", "back_s"), [(True, 35.7), (False, 37.6)])
def test_after_a_gap_the_tumour_is_believed_where_the_markers_expect_it_or_once_it_moves(with_markers, back_s):
    frames = s.arc(0, 33.5) + s.arc(35.7, 41)
    decisions = s.play(s.new_tracker(room=GANTRY_ROOM), frames, s.markers(0, 41) * with_markers)
    assert with_markers or s.held_for(Hold.UNCONFIRMED, s.between(decisions, 35.7, 37))
    assert s.worst_error_mm(s.between(decisions, back_s, 41), s.breathing) < 1
    assert s.all_open(s.between(decisions, 39.6, 40))


@pytest.mark.parametrize("with_markers", [True, False])
def test_a_weak_still_vessel_does_not_take_over_from_a_tumour_that_fades(with_markers):
    vessel = faint(s.arc(40.5, 50), 0, 0.2, (PLANNED_MM, 0.6), room=GANTRY_ROOM)
    decisions = s.play(s.new_tracker(room=GANTRY_ROOM), s.arc(0, 40.5), vessel, s.markers(0, 50) * with_markers)
    placed = [each for each in s.between(decisions, 40.5, 50) if each.position_mm]
    assert (s.errors_mm(placed, s.breathing) < [each.position_uncertainty_mm + 1 for each in placed]).all()
    assert not any(each.gate for each in s.between(decisions, 41, 50))


@pytest.mark.parametrize(("rate_hz", "turn_s"), [(15, 0), (5, 0), (10, 0.05)])
@pytest.mark.parametrize("moves", [True, False], ids=["with the breath", "still"])
def test_a_step_that_only_one_view_saw_stays_refused_until_that_view_is_back(moves, rate_hz, turn_s):
    def truth(time_s):
        return s.breathing(time_s) + np.array([9, 0, 0])

    a = s.frames(0, 26, until(22, truth, until(8, s.breathing if moves else still, truth)), "a", rate_hz)
    decisions = s.play(s.new_tracker(), a, s.frames(turn_s, 26, truth, "b", rate_hz))
    assert s.held_for(Hold.JUMP, s.between(decisions, 8, 22))
    placed = [each for each in s.between(decisions, 8, 26) if each.position_mm]
    assert s.worst_error_mm(placed, truth) < 1.2
    assert decisions[-1].position_mm


def test_a_chest_that_begins_to_trail_is_learned_again():
    chest = s.markers(0, 57, lambda time_s: s.depth(time_s - 0.25 * (time_s > 24)))
    decisions = s.play(s.new_tracker(), s.frames(0, 57, s.breathing, rate_hz=7), chest)
    assert s.held_for(Hold.MARKERS_DISAGREE, s.between(decisions, 28, 30))
    assert not any(Hold.MARKERS_DISAGREE in each.reasons for each in s.between(decisions, 48, 57))
    assert s.all_open(s.between(decisions, 55.4, 56))


def couch_move(at_s):
    return [CouchMoved(s.ns(at_s), True), CouchMoved(s.ns(at_s + 0.3), False)]


@pytest.mark.parametrize("stroke_mm", [(-0.6, 6, -1.8), (8, 0, 0)], ids=["the other way", "sideways"])
def test_what_moves_with_the_chest_in_another_direction_is_not_adopted(stroke_mm):
    other = until(12, lambda time_s: PLANNED_MM + np.array(stroke_mm) * (s.depth(time_s) - 1))
    decisions = s.play(s.new_tracker(), s.frames(0, 26, other, rate_hz=7), s.markers(0, 26), couch_move(11.9))
    assert nothing_is_given(s.between(decisions, 12, 26))


def test_a_long_rest_without_markers_does_not_erase_how_the_tumour_moves():
    decisions = s.play(s.new_tracker(), s.frames(0, 46, until(8), rate_hz=5), couch_move(35.9))
    assert nothing_is_given(s.between(decisions, 36, 46))


def test_breaths_that_are_far_shallower_after_a_couch_move_get_beam():
    def depth(time_s):
        return s.depth(time_s) * (1 if time_s < 12 else 0.25)

    frames = s.frames(0, 30, lambda time_s: PLANNED_MM + np.array([1.5, -15, 4]) * depth(time_s), rate_hz=7)
    decisions = s.play(s.new_tracker(), frames, s.markers(0, 30, depth), couch_move(12))
    assert s.all_open(s.between(decisions, 27.5, 28))


@pytest.mark.parametrize(("step_s", "blank_s"), [(3, 0), (8, 2)])
def test_an_early_step_and_one_behind_a_blank_image_stay_refused(step_s, blank_s):
    def truth(time_s):
        return s.shallow(time_s) + np.array([9, 0, 0])

    a = s.frames(0, step_s, truth, "a") + s.faulty(step_s, step_s + blank_s, Hold.BLANK_IMAGE, "a")
    decisions = s.play(s.new_tracker(), a, s.frames(step_s + blank_s, 18, views="a"), s.frames(0, 18, truth, "b"))
    assert nothing_is_given(s.between(decisions, step_s + blank_s, 18))


def test_a_held_picture_is_noticed_when_each_marker_channel_comes_in_its_own_message():
    side = s.markers(0.001, 20, lambda time_s: 0.1 * s.depth(time_s))
    side = [replace(each, values={"side": each.values["chest"]}) for each in side]
    frames = pictured(s.frames(0.01, 20, still, rate_hz=5), 0)
    decisions = s.play(s.new_tracker(), frames, s.markers(0, 20), side)
    assert not any(decision.gate for decision in decisions)
    assert s.held_for(Hold.FROZEN_IMAGE, s.between(decisions, 10, 20))
