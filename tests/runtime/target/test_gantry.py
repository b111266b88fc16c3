from dataclasses import replace

import numpy as np
import pytest

from tests.runtime import scene as s
from tests.spot import GANTRY_ROOM, IDENTITY, PLANNED_MM, ROOM
from tidaltrack.protocol.decision import Hold, Mode, Sighting
from tidaltrack.protocol.geometry import Pose, View
from tidaltrack.protocol.manifest import Tracking
from tidaltrack.runtime.inputs.events import CouchMoved
from tidaltrack.runtime.settings import Limits, Settings
from tidaltrack.runtime.target.estimator import Estimator, prior
from tidaltrack.runtime.target.rays import Ray

OVERHEAD = View(ROOM["a"].matrix, ROOM["a"].shape, on_gantry=True)


def new_tracker(**given):
    return s.new_tracker(room=GANTRY_ROOM, **given)


def shifted(by_mm):
    return lambda time_s: s.breathing(time_s) + by_mm


def spoiled(frames, fault):
    return [replace(frame, pixels=Sighting(fault=fault)) for frame in frames]


def placed(decisions):
    return [decision for decision in decisions if decision.position_mm]


def wandering(time_s):
    return s.breathing(time_s) + 2.5 * np.sin(time_s / np.array([[1.7, np.inf, 1.3], [2.9, np.inf, 3.7]])).sum(axis=0)


@pytest.mark.parametrize("deg_per_s", [6, -6])
@pytest.mark.parametrize("markers", [[], s.markers(0, 41)], ids=["alone", "with markers"])
def test_depth_is_learned_as_the_gantry_turns(deg_per_s, markers):
    path = shifted([-7, 0, 6])
    decisions = s.play(new_tracker(), s.arc(0, 41, path, lambda at_s: 20 + deg_per_s * at_s), markers)
    assert all(decision.sightings["kv"].pixel for decision in decisions)
    assert not placed(s.between(decisions, 0, 2))
    assert {decision.reasons for decision in s.between(decisions, 0, 2)} == {(Hold.DEPTH_UNKNOWN,)}
    assert {decision.mode for decision in s.between(decisions, 15, 41)} == {Mode.GANTRY}
    assert s.worst_error_mm(s.between(decisions, 25, 41), path) < 1
    assert not any(decision.gate or Hold.MARKERS_DISAGREE in decision.reasons for decision in decisions)
    assert decisions[-1].couch_correction_mm == pytest.approx((7, 0, -6), abs=0.5)


def test_a_gantry_that_has_never_turned_gives_no_position():
    decisions = s.play(new_tracker(), s.arc(0, 30, gantry_deg=lambda _: 40))
    assert not placed(decisions)
    assert s.held_for(Hold.DEPTH_UNKNOWN, decisions)


@pytest.mark.parametrize(("breath_mm", "period_s"), [(25, 3), (15, 2.2)])
def test_deep_quick_breaths_at_a_low_frame_rate_are_no_surprise(breath_mm, period_s):
    def path(time_s):
        return np.add(PLANNED_MM, np.array([0.1, -1, 0.3]) * breath_mm * s.depth(4 * time_s / period_s))

    decisions = s.play(new_tracker(), s.arc(0, 30, path, rate_hz=5.5))
    assert all(decision.sightings["kv"].pixel for decision in decisions)
    assert s.worst_error_mm(s.between(decisions, 20, 30), path) < 1.2


def test_a_slow_arc_goes_on():
    decisions = s.play(s.set_up_tracker(), s.arc(32, 152, gantry_deg=lambda at_s: 192 - (at_s - 32)))
    assert s.worst_error_mm(decisions, s.breathing) < 1
    assert s.all_open(s.between(decisions, 147.4, 148))


def test_the_bound_grows_while_the_gantry_stands_and_shrinks_when_it_turns():
    def gantry_deg(time_s):
        return 192 + 6 * max(0, time_s - 152)

    tracker = new_tracker(settings=Settings(limits=Limits(standing_s=200)))
    decisions = s.play(tracker, s.arc(0, 32), s.arc(32, 168, gantry_deg=gantry_deg))
    first, middle, last, turned = (s.between(decisions, at_s, 168)[0] for at_s in (32, 92, 152, 167))
    bounds_mm = [decision.position_uncertainty_mm for decision in (first, middle, last, turned)]
    assert bounds_mm[0] < bounds_mm[1] < bounds_mm[2] > 1.5 * max(bounds_mm[0], bounds_mm[3])
    assert last.uncertainty_mm > first.uncertainty_mm + 0.3


def test_a_gantry_that_stands_too_long_holds_until_it_turns():
    decisions = s.play(s.set_up_tracker(), s.arc(32, 113, gantry_deg=lambda at_s: 192 + 6 * max(0, at_s - 100)))
    assert s.all_open(s.between(decisions, 87.4, 88))
    assert s.held_for(Hold.MODE_EXPIRED, s.between(decisions, 92, 100))
    assert not placed(s.between(decisions, 92, 100))
    assert s.all_open(s.between(decisions, 111.4, 112))


def test_after_a_long_pause_the_depth_is_learned_again():
    along_the_ray = shifted([6, 0, -1.3])
    decisions = s.play(s.set_up_tracker(), s.arc(152, 180, along_the_ray, lambda at_s: 192 + 6 * (at_s - 152)))
    assert not placed(s.between(decisions, 152, 154))
    assert not any(decision.gate for decision in decisions)
    assert s.worst_error_mm(s.between(decisions, 175, 180), along_the_ray) < 1


def test_a_sparse_fixed_pair_that_contradicts_the_gantry_holds_until_it_is_believed():
    def path(time_s):  # it moves along the ray of the standing gantry
        return s.breathing(time_s) + np.array([7, 0, 0]) * np.clip((time_s - 32) / 2, 0, 1)

    pairs = [s.sighted(at_s, name, path(at_s)) for at_s in np.arange(0.03, 60, 5) for name in "ab"]
    frames = s.arc(0, 60, path, lambda at_s: 6 * min(at_s, 30))
    decisions = s.play(s.new_tracker(room=GANTRY_ROOM | ROOM), frames, pairs)
    assert not any(decision.gate for decision in s.between(decisions, 35.03, 60))
    assert s.worst_error_mm(s.between(decisions, 55, 60), path) < 1


def test_a_tumour_that_wanders_in_depth_holds_the_beam():
    decisions = s.between(s.play(new_tracker(), s.arc(0, 70, wandering, lambda at_s: 6 * min(at_s, 45))), 30, 70)
    assert not any(decision.gate for decision in decisions)
    assert s.held_for(Hold.DEPTH_UNKNOWN, [decision for decision in decisions if decision.reasons != (Hold.LEARNING,)])
    assert not placed(s.between(decisions, 55, 70))


def test_the_markers_give_the_depth_of_a_tumour_that_does_not_move_along_y():
    def path(time_s):
        return np.add(PLANNED_MM, np.array([0, 0, 5]) * s.depth(time_s))

    frames = s.arc(0, 50, path)  # the rays are along z at 45 s
    alone, helped = (s.between(s.play(new_tracker(), frames, each), 42, 45) for each in ([], s.markers(0, 50)))
    assert s.worst_error_mm(helped, path) < 1
    assert s.held_for(Hold.DEPTH_UNKNOWN, alone)


def steep(time_s):
    return np.add(PLANNED_MM, np.array([9, -8, 0]) * s.depth(time_s))


@pytest.mark.parametrize(
    "known",
    [
        {"path_mm": tuple(tuple(steep(at_s)) for at_s in np.arange(0, 4, 0.4))},
        {"rehearsal": np.array([[at_s, *(steep(at_s) + 30)] for at_s in np.arange(0, 40, 0.1)])},
    ],
    ids=["4D-CT", "rehearsal"],
)
def test_what_was_known_before_the_day_gives_the_slope_of_the_path(known):
    def spread_mm(rehearsal=None, **tracking):
        """Of the error along the ray, in a first breath in which the gantry stands."""
        estimator = Estimator(prior(Tracking(IDENTITY, PLANNED_MM, "default", {}, **tracking), rehearsal), PLANNED_MM)
        times_s, view = np.arange(0, 4, 0.2), GANTRY_ROOM["kv"]
        rays = {at_s: Ray.through(view.pixel_from_room(steep(at_s)), view, 0.2) for at_s in times_s}
        states = [estimator.update(estimator.predict(at_s), {"kv": ray}) for at_s, ray in rays.items()]
        return np.std([state.position_mm[0] - steep(state.time_s)[0] for state in states])

    assert spread_mm(**known) < 0.7 < 2 < spread_mm()


@pytest.mark.parametrize("fault", [Hold.BLIND_SECTOR, Hold.OUT_OF_VIEW])
def test_a_short_blind_sector_holds_there_and_the_depth_is_kept(fault):
    decisions = s.play(s.set_up_tracker(), s.arc(32, 34), spoiled(s.arc(34, 37), fault), s.arc(37, 41))
    assert s.held_for(fault, s.between(decisions, 34, 37))
    assert s.worst_error_mm(s.between(decisions, 38, 41), s.breathing) < 1
    assert s.all_open(s.between(decisions, 39.2, 39.8))


@pytest.mark.parametrize(("off_mm", "until_s", "back_s"), [(6, 35.6, 35.6), (15, 37, 38), (44, 46, 60)])
def test_a_look_alike_is_refused_and_a_brief_one_costs_no_depth(off_mm, until_s, back_s):
    def look_alike(time_s):  # across the ray
        turn = np.radians(s.turning(time_s))
        return s.breathing(time_s) + off_mm * np.array([np.sin(turn), 0, np.cos(turn)])

    decisions = s.play(s.set_up_tracker(), s.arc(32, 35.5), s.arc(35.5, until_s, look_alike), s.arc(until_s, 65))
    refused = s.between(decisions, 35.5, until_s)
    assert all(not each.gate and {Hold.JUMP, Hold.UNCONFIRMED} & set(each.reasons) for each in refused)
    assert {(decision.position_mm, decision.sightings["kv"].pixel) for decision in refused} == {(None, None)}
    assert s.worst_error_mm(s.between(decisions, back_s, 65), s.breathing) < 1
    assert s.all_open(s.between(decisions, 63.4, 64))


@pytest.mark.parametrize("until_s", [0.1, 10])
def test_after_a_lock_on_the_wrong_thing_it_starts_again(until_s):
    decisions = s.play(new_tracker(), s.arc(0, until_s, shifted([0, -8, 18])), s.arc(until_s, 45))
    assert s.held_for(Hold.JUMP, s.between(decisions, until_s, until_s + 0.1))
    assert not any(decision.gate for decision in s.between(decisions, 0, until_s + 3))
    later = placed(s.between(decisions, until_s, 45))
    assert all(s.errors_mm(later, s.breathing) < [decision.position_uncertainty_mm for decision in later])
    assert s.worst_error_mm(s.between(decisions, 33, 45), s.breathing) < 1
    assert s.all_open(s.between(decisions, 43.4, 44))


def test_after_a_couch_move_the_depth_is_learned_again():
    along_the_ray = shifted([8, 0, -1.7])
    frames = s.arc(32.1, 70, along_the_ray, lambda at_s: 192 + 6 * max(0, at_s - 40))
    decisions = s.play(s.set_up_tracker(), [CouchMoved(s.ns(32), moving=False)], frames)
    assert not placed(s.between(decisions, 32, 40))
    assert not any(decision.gate for decision in decisions)
    assert decisions[-1].couch_correction_mm == pytest.approx((-8, 0, 1.7), abs=0.5)


@pytest.mark.parametrize("gantry_deg", [None, np.nan, 1.79e308])
def test_a_ray_without_an_angle_holds(gantry_deg):
    [decision] = s.play(s.set_up_tracker(), [replace(frame, pose=Pose(gantry_deg)) for frame in s.arc(32, 32.1)])
    assert (decision.reasons, decision.position_mm) == ((Hold.WRONG_ANGLE,), None)


@pytest.mark.parametrize("other", [ROOM["a"], OVERHEAD], ids=["fixed", "on the gantry"])
def test_a_second_view_gives_depth_at_once_and_covers_a_blind_sector(other):
    room = GANTRY_ROOM | {"a": other}
    blind = [each if each.view == "a" else spoiled([each], Hold.BLIND_SECTOR)[0] for each in s.arc(22, 26, room=room)]
    decisions = s.play(s.new_tracker(room=room), s.arc(0, 22, room=room), blind)
    assert decisions[0].mode is Mode.STEREO
    assert s.worst_error_mm(decisions, s.breathing) < 1.2
    assert s.all_open(s.between(decisions, 23.4, 24))


@pytest.mark.parametrize("fault", [Hold.WRONG_ANGLE, Hold.PANEL_MOVED])
def test_a_wrong_pose_holds_whatever_the_other_views_see(fault):
    room = GANTRY_ROOM | ROOM
    wrong = [spoiled([each], fault)[0] if each.view == "kv" else each for each in s.arc(8, 9, s.shallow, room=room)]
    decisions = s.play(s.new_tracker(room=room), s.arc(0, 8, s.shallow, room=room), wrong)
    assert s.all_open(s.between(decisions, 7, 8))
    assert s.held_for(fault, s.between(decisions, 8, 9))


def test_markers_fill_the_gaps_between_sparse_images_on_a_gantry():
    frames = s.arc(0, 32) + s.arc(32, 45, rate_hz=1)
    decisions = s.between(
        s.play(s.new_tracker(s.SPARSE, GANTRY_ROOM), frames, s.markers(0, 45), s.ticks(32, 45)), 38, 45
    )
    assert {decision.mode for decision in decisions} == {Mode.GANTRY, Mode.MARKERS}
    assert s.worst_error_mm(decisions, s.breathing) < 1.5
    assert s.all_open(s.between(decisions, 43.4, 44))


def along_the_ray(gantry_deg, by_mm, from_s, to_s):
    ray = PLANNED_MM - GANTRY_ROOM["kv"].posed(Pose(gantry_deg)).source_mm
    return lambda time_s: (
        s.breathing(time_s) + ray / np.linalg.norm(ray) * np.interp(time_s, (from_s, to_s), (0, by_mm))
    )


@pytest.mark.parametrize("begins", [True, None])
def test_a_couch_that_slides_on_after_its_last_message_is_not_taken_for_depth(begins):
    path, couch = along_the_ray(306, 8, 36, 42), [CouchMoved(s.ns(35), begins), CouchMoved(s.ns(36), begins and False)]
    decisions = placed(s.between(s.play(s.set_up_tracker(), s.arc(32, 55, path), couch), 36, 55))
    assert s.seconds(decisions[0]) > 36 + 70 / 6
    assert s.worst_error_mm(decisions, path) < 3
    assert not any(decision.gate for decision in decisions)


@pytest.mark.parametrize("unseen_s", [4, 10])
def test_a_shift_behind_a_blind_sector_gives_no_false_depth(unseen_s):
    path, blind = along_the_ray(6 * (40 + unseen_s), 8, 41, 43), spoiled(s.arc(40, 40 + unseen_s), Hold.BLIND_SECTOR)
    decisions = s.between(s.play(s.set_up_tracker(), s.arc(32, 40), blind, s.arc(40 + unseen_s, 68, path)), 41, 68)
    assert s.worst_error_mm(placed(decisions), path) < 1
    assert not any(decision.gate for decision in decisions)
