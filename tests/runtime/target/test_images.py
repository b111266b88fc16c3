import math
from dataclasses import replace

import numpy as np
import pytest

from tests.runtime import scene as s
from tests.spot import PLANNED_MM, ROOM
from tidaltrack.protocol.decision import Hold, Mode, Sighting
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import View
from tidaltrack.protocol.room import read_room
from tidaltrack.runtime.inputs.events import Frame, Unusable
from tidaltrack.runtime.settings import Limits, Settings

OBLIQUE = View.from_vectors([600, 0, 800], [-300, 0, -400], [0.8, 0, -0.6], [0, -1, 0], 0.6, (192, 224))
OPPOSED = View.from_vectors([0, 0, -1000], [0, 0, 500], [-1, 0, 0], [0, -1, 0], 0.6, (192, 224))
BLOCKS = [Hold.BLANK_IMAGE, Hold.POOR_IMAGE, Hold.FIELD_TOO_SMALL]
FAULTS = [Hold.FROZEN_IMAGE, Hold.SATURATED_IMAGE, Hold.WRONG_ANATOMY, Hold.LOW_CONFIDENCE, Hold.TUMOUR_CHANGED]


def shifted(by_mm):
    return lambda time_s: s.shallow(time_s) + by_mm


def pixels(decisions):
    return [sighting.pixel for decision in decisions for sighting in decision.sightings.values() if sighting.pixel]


@pytest.mark.parametrize("fault", FAULTS + BLOCKS)
def test_a_bad_image_holds_at_once_and_good_ones_reopen(fault):
    decisions = s.play(s.warm_tracker(), s.faulty(12, 13, fault), s.frames(13, 17))
    assert s.held_for(fault, s.between(decisions, 12, 13.5))
    assert all(decision.position_mm is None is decision.predicted_mm for decision in s.between(decisions, 12, 13))
    assert s.worst_error_mm(s.between(decisions, 13, 17), s.shallow) < 0.5
    assert s.all_open(s.between(decisions, 16, 17))


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_one_view_holds_unless_it_is_merely_blocked(fault):
    assert s.held_for(fault, s.play(s.warm_tracker(), s.frames(12, 14, views="a"), s.faulty(12, 14, fault, "b")))


@pytest.mark.parametrize("b", [*(s.faulty(12, 20, each, "b") for each in BLOCKS), []], ids=[*BLOCKS, "silent"])
def test_one_view_gives_depth_from_the_motion_learned(b):
    decisions = s.between(s.play(s.warm_tracker(s.breathing), s.frames(12, 20, s.breathing, "a"), b), 12.2, 20)
    assert {decision.mode for decision in decisions} == {Mode.ONE_VIEW}
    assert s.worst_error_mm(decisions, s.breathing) < 0.8  # of 3 mm along view a's ray
    assert s.all_open(s.between(decisions, 15.4, 16))


def test_a_view_whose_frames_change_size_holds_by_name():
    refused = [Unusable(s.ns(at_s), Hold.WRONG_FRAME) for at_s in (12, 13, 14)]
    decisions = s.play(s.warm_tracker(), refused, s.frames(12.01, 18, views="a"), s.frames(15.01, 18, views="b"))
    assert s.held_for(Hold.WRONG_FRAME, s.between(decisions, 12, 17))
    assert decisions[-1].gate


def test_a_cough_in_the_first_seconds_holds():
    def coughing(time_s):
        return s.shallow(time_s) + np.array([0, 5, 0]) * np.exp(-(((time_s - 2) / 0.1) ** 2))

    assert s.held_for(Hold.COUGH, s.between(s.play(s.new_tracker(), s.frames(0, 3, coughing)), 2, 3))


def stating(error_mm, frames):
    return [replace(each, pixels=Sighting(pixel=each.pixels.pixel, error_mm=error_mm)) for each in frames]


@pytest.mark.parametrize(("error_mm", "fault"), [(0.1, Hold.VIEWS_DISAGREE), (0.8, None)])
def test_rays_may_miss_by_more_where_the_images_state_a_large_error(error_mm, fault):
    frames = stating(error_mm, s.frames(12, 12.01, views="a") + s.frames(12, 12.01, shifted([0, 3, 0]), "b"))
    assert s.play(s.warm_tracker(), frames)[-1].sightings["b"].fault == fault


def test_a_poor_image_counts_for_less_and_widens_the_bound():
    good = stating(0.1, s.frames(12, 17, views="a"))
    poor = stating(0.8, s.frames(12, 17, shifted([0, 1.5, 0]), "b"))
    last = s.play(s.warm_tracker(), good, poor)[-1]
    assert abs(last.position_mm[1] - s.shallow(s.seconds(last))[1]) < 0.25  # half way would be 0.75
    assert last.position_uncertainty_mm > 1.2


def test_one_view_has_a_time_limit():
    tracker = s.new_tracker(Settings(limits=Limits(one_view_s=2)))
    decisions = s.play(tracker, s.frames(0, 15, views="a"), s.frames(0, 8, views="b"), s.frames(11, 15, views="b"))
    assert s.all_open(s.between(decisions, 8, 9.9))
    expired = s.between(decisions, 10.2, 11)
    assert s.held_for(Hold.MODE_EXPIRED, expired)
    assert {decision.position_mm for decision in expired} == {None}
    assert decisions[-1].gate


def test_one_view_gives_no_position_in_a_breath_far_deeper_than_those_learned():
    def deep(time_s):
        return s.breathing(time_s) + np.array([0, -14, 14]) * s.depth(time_s)

    decisions = s.between(s.play(s.warm_tracker(s.breathing), s.frames(12, 16, deep, "a")), 13.8, 14.4)
    assert {decision.position_mm for decision in decisions} == {None}
    assert len(pixels(decisions)) == len(decisions)


def test_one_view_from_the_start_gives_pixels_but_no_position():
    decisions = s.play(s.new_tracker(), s.frames(0, 7, views="a"), s.faulty(0, 7, Hold.BLANK_IMAGE, "b"))
    assert len(pixels(decisions)) == len(decisions)
    assert {decision.position_mm for decision in decisions} == {None}
    assert s.held_for(Hold.MODE_EXPIRED, decisions)
    assert s.held_for(Hold.BLANK_IMAGE, decisions)


def test_one_view_cannot_end_a_fault():
    decisions = s.play(s.warm_tracker(), s.faulty(12, 12.1, Hold.BLANK_IMAGE), s.frames(12.2, 17, views="a"))
    assert not any(decision.gate for decision in decisions)


def test_one_view_cannot_find_a_tumour_that_the_other_does_not_see():
    lost = s.faulty(12, 14, Hold.LOW_CONFIDENCE, "b") + s.faulty(12, 13, Hold.LOW_CONFIDENCE, "a")
    assert not pixels(s.play(s.warm_tracker(), lost, s.frames(13, 14, views="a")))


def test_views_that_disagree_give_no_position_and_no_pixels():
    decisions = s.play(s.warm_tracker(), s.frames(12, 13, views="a"), s.frames(12, 13, shifted([0, 3.5, 0]), "b"))
    assert s.held_for(Hold.VIEWS_DISAGREE, decisions)
    assert not pixels(decisions)
    assert {decision.position_mm for decision in decisions} == {None}


@pytest.mark.parametrize("gap_mm", [3.5, 5])
def test_views_that_take_turns_may_not_drift_apart(gap_mm):
    def sliding(time_s):
        return s.shallow(time_s) + np.array([0, gap_mm, 0]) * np.clip((time_s - 12) / 8, 0, 1)

    decisions = s.play(s.warm_tracker(), s.frames(12, 26, views="a"), s.frames(12 + 1 / 30, 26, sliding, "b"))
    assert s.held_for(Hold.VIEWS_DISAGREE, s.between(decisions, 20, 26))


@pytest.mark.parametrize("views", ["ab", "a"])
def test_an_impossible_jump_is_not_believed(views):
    jump = s.frames(13, 13.1, shifted([0, 20, 0]), views)
    decisions = s.play(s.warm_tracker(), s.frames(12, 13, views=views), jump, s.frames(13 + 2 / 15, 15))
    assert s.held_for(Hold.JUMP, s.between(decisions, 13, 13.6))
    assert {decision.position_mm for decision in s.between(decisions, 13, 13.1)} == {None}
    assert s.all_open(s.between(decisions, 13.8, 15))


@pytest.mark.parametrize("off_mm", [[20, 0, 0], [0, 20, 0]])
def test_a_lone_ray_far_off_the_path_holds_at_once_between_sparse_images(off_mm):
    images = s.frames(12, 20, rate_hz=1) + s.frames(20, 20.1, shifted(off_mm), "a", rate_hz=1)
    decisions = s.play(s.warm_tracker(with_markers=True, sparse=True), images, s.markers(12, 21), s.ticks(12, 21))
    assert s.all_open(s.between(decisions, 19.5, 20))
    assert s.held_for(Hold.JUMP, s.between(decisions, 20.04, 21))
    assert {decision.position_mm for decision in s.between(decisions, 20.04, 21)} == {None}
    assert s.held_for(Hold.JUMP, [[decision for decision in decisions if decision.exposure_ns][-1]])


def test_a_refused_sighting_is_never_used():
    def session(sighting):
        a, b = s.frames(12, 14, views="a"), s.frames(12 + 1 / 30, 14, views="b")
        a[15] = sighting
        return s.play(s.warm_tracker(), a, b)

    refused = session(s.sighted(13, "a", shifted([8, 0, 0])(13)))
    unseen = session(Frame(s.ns(13), "a", Sighting(fault=Hold.LOW_CONFIDENCE)))
    assert s.held_for(Hold.JUMP, s.between(refused, 13, 13.5))
    assert [(d.position_mm, d.predicted_mm) for d in refused] == [(d.position_mm, d.predicted_mm) for d in unseen]
    assert s.worst_error_mm(s.between(refused, 13.01, 14), s.shallow) < 0.4


@pytest.mark.parametrize(
    ("limits", "b_off_mm", "both_off_mm", "reason"),
    [
        (Limits(), 2.2, 0, None),
        (Limits(ray_gap_mm=1.5), 2.2, 0, Hold.VIEWS_DISAGREE),
        (Limits(ray_gap_mm=4), 3.5, 0, None),
        (Limits(), 0, 4.5, None),
        (Limits(speed_mm_per_s=20), 0, 4.5, Hold.JUMP),
    ],
)
def test_the_settings_say_what_is_a_surprise(limits, b_off_mm, both_off_mm, reason):
    a = s.frames(1, 1.01, shifted([both_off_mm, 0, 0]), "a")
    b = s.frames(1, 1.01, shifted([both_off_mm, b_off_mm, 0]), "b")
    assert s.play(s.new_tracker(Settings(limits=limits)), s.frames(0, 1), a, b)[-1].sightings["b"].fault == reason


@pytest.mark.parametrize(("late_s", "used"), [(0.05, True), (0.4, False)])
def test_a_view_that_is_overtaken_by_the_other_is_used_or_holds(late_s, used):
    arrivals = [(frame.time_ns, frame) for frame in s.frames(12, 17, s.breathing, "a")]
    arrivals += [(frame.time_ns + late_s * 1e9, frame) for frame in s.frames(12 + 1 / 30, 17, s.breathing, "b")]
    decisions = s.feed(s.warm_tracker(s.breathing), [frame for _, frame in sorted(arrivals, key=lambda each: each[0])])
    of_a = [decision for decision in s.between(decisions, 12.5, 17) if "a" in decision.sightings]
    assert s.worst_error_mm(of_a, s.breathing) < 0.7
    assert {decision.mode for decision in of_a} == {Mode.STEREO if used else Mode.ONE_VIEW}
    assert s.all_open(s.between(of_a, 15.4, 16)) if used else s.held_for(Hold.STALE_IMAGE, of_a)


def test_a_real_move_is_followed_once_a_tumour_could_have_made_it():
    decisions = s.play(s.warm_tracker(), s.frames(12, 13, shifted([0, 20, 0])))
    assert s.worst_error_mm(s.between(decisions, 12.3, 13), shifted([0, 20, 0])) < 0.5
    assert not any(decision.gate for decision in decisions)


def test_a_cough_in_the_images_holds_though_the_tumour_is_back_in_the_window():
    def coughing(time_s):
        return s.shallow(time_s) + np.array([0, 5, 0]) * np.exp(-(((time_s - 12.5) / 0.1) ** 2))

    decisions = s.play(s.warm_tracker(), s.frames(12, 20, coughing))
    assert s.held_for(Hold.COUGH, s.between(decisions, 12.5, 14))
    assert decisions[-1].gate


@pytest.mark.parametrize("sighting", [Sighting(pixel=(math.nan, 5.0)), Sighting(pixel=(5.0, 5.0), confidence=math.inf)])
def test_nan_from_a_network_holds(sighting):
    [decision] = s.play(s.warm_tracker(), [Frame(s.ns(12), "a", sighting), s.sighted(12, "b", PLANNED_MM)])
    assert decision.reasons == (Hold.NOT_A_NUMBER,)
    assert decision.sightings["a"] == Sighting(fault=Hold.NOT_A_NUMBER)


@pytest.mark.parametrize(("rate_hz", "lag_s"), [(15, 1 / 30), (15, 0.005), (7.5, 1 / 15), (5, 0.1)])
def test_views_need_not_be_simultaneous(rate_hz, lag_s):
    a, b = s.frames(0, 17, s.breathing, "a", rate_hz), s.frames(lag_s, 17, s.breathing, "b", rate_hz)
    decisions = s.play(s.new_tracker(), a, b)
    assert [decision.exposure_ns for decision in decisions] == sorted(frame.time_ns for frame in a + b)
    assert {decision.mode for decision in decisions[3:]} == {Mode.STEREO}
    assert s.worst_error_mm(decisions[3:], s.breathing) < 0.7
    assert s.all_open(s.between(decisions, 15.4, 16))


def test_of_three_views_any_two_will_do():
    room = ROOM | {"c": OBLIQUE}
    a = s.frames(0, 8, views="a") + s.faulty(8, 9, Hold.LOW_CONFIDENCE, "a")
    decisions = s.play(s.new_tracker(room=room), a, s.frames(0, 12, views="bc", room=room))
    assert {decision.mode for decision in decisions} == {Mode.STEREO}
    assert s.all_open(s.between(decisions, 7, 12))


@pytest.mark.parametrize("apart_deg", [8, 10.5, 12, 171, 168])
def test_a_room_is_refused_or_else_gives_stereo_positions(apart_deg, tmp_path):
    view = "source_to_isocentre_mm = 1000\nsource_to_panel_mm = 1500\nshape = [192, 224]\npixel_mm = 0.6\nsource_deg ="
    (tmp_path / "room.toml").write_text(f"[views.a]\n{view} 0\n[views.b]\n{view} {apart_deg}")
    if not 10 < apart_deg < 170:
        with pytest.raises(InputError, match="same line"):
            read_room(tmp_path / "room.toml")
    else:
        room = read_room(tmp_path / "room.toml")
        last = s.play(s.new_tracker(room=room), s.frames(0, 2, room=room))[-1]
        assert last.mode is Mode.STEREO
        assert s.worst_error_mm([last], s.shallow) < 1


def test_opposed_views_are_not_stereo():
    room = ROOM | {"c": OPPOSED}
    decisions = s.play(s.new_tracker(room=room), s.frames(0, 1, views="ac", room=room))
    assert {decision.position_mm for decision in decisions} == {None}
