"""Faint images, whose evidence counts only together with the other view's and with what went before."""

from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs

from tests.runtime import scene as s
from tests.runtime.imaging.test_scores import VIEW, peaks
from tests.spot import GANTRY_ROOM, ROOM
from tidaltrack.protocol.decision import Hold, Mode, Sighting
from tidaltrack.protocol.geometry import AS_DESCRIBED
from tidaltrack.runtime.imaging.evidence import Evidence, evidence_of
from tidaltrack.runtime.imaging.scores import read_scores


def faint(frames, here, absent, *rivals, room=ROOM):
    """The tumour has the probability `here`. A rival is a point that stands still, and its probability."""

    def evidence(frame):
        view = room[frame.view].posed(frame.pose)
        found = [Sighting(pixel=tuple(view.pixel_from_room(mm)), confidence=share) for mm, share in rivals]
        found += [structs.replace(frame.pixels, confidence=here)] * bool(here)
        found.sort(key=lambda peak: -peak.confidence)
        alone = found[0] if found and found[0].confidence >= 0.8 else Sighting(fault=Hold.LOW_CONFIDENCE)
        return Evidence.of(alone, peaks=tuple(found), absent=absent)

    return [replace(frame, pixels=evidence(frame)) for frame in frames]


def test_two_faint_views_find_together_what_neither_would_alone():
    decisions = s.play(s.new_tracker(), faint(s.frames(0, 13, s.breathing), 0.55, 0.25))
    assert s.worst_error_mm(decisions, s.breathing) < 0.5
    assert s.all_open(s.between(decisions, 11.4, 12))
    assert all(type(each) is Sighting for decision in decisions for each in decision.sightings.values())


def test_one_faint_view_finds_nothing():
    frames = faint(s.arc(0, 20), 0.4, 0.4, room=GANTRY_ROOM)
    assert not any(each.sightings["kv"].pixel for each in s.play(s.new_tracker(room=GANTRY_ROOM), frames))


def test_the_clear_view_picks_the_faint_views_second_peak():
    b = faint(s.frames(0, 13, s.breathing, "b"), 0.35, 0.1, ((1, 14, 9), 0.5))
    decisions = s.play(s.new_tracker(), s.frames(0, 13, s.breathing, "a"), b)
    assert {decision.mode for decision in decisions} == {Mode.STEREO}
    assert s.worst_error_mm(decisions, s.breathing) < 0.5


def test_two_like_peaks_along_the_other_views_ray_give_no_position():
    b = faint(s.frames(0, 0.6, views="b"), 0.45, 0.05, (s.shallow(0) + np.array([0, 0, 6]), 0.45))
    assert {each.position_mm for each in s.play(s.new_tracker(), s.frames(0, 0.6, views="a"), b)} == {None}


@pytest.mark.parametrize("views", ["b", "ab"])
def test_an_image_that_says_nothing_is_no_fault(views):
    frames = [*s.frames(12, 13), *faint(s.frames(13, 13.1, views=views), 0, 0.15), *s.frames(13 + 2 / 15, 14)]
    decisions = s.play(s.warm_tracker(), frames, s.frames(13, 13.1, views="a") * (views == "b"))
    assert s.all_open(decisions)
    assert {(each.sightings["b"].pixel, each.sightings["b"].fault) for each in s.between(decisions, 13, 13.1)} == {
        (None, None)
    }


@pytest.mark.parametrize("absent", [0.9, 0.99, 0.9999])
@pytest.mark.parametrize("gantry", [False, True], ids=["fixed", "gantry"])
def test_a_tumour_that_has_gone_is_noticed_within_300_ms_though_the_markers_go_on(gantry, absent):
    room = GANTRY_ROOM if gantry else ROOM
    frames = s.arc(0, 40, s.shallow, room=room), faint(s.arc(40, 43, s.shallow, room=room), 0, absent, room=room)
    decisions = s.play(s.new_tracker(room=room), *frames, s.markers(0, 43), s.ticks(39, 43))
    assert s.all_open(s.between(decisions, 39, 40))
    assert s.held_for(Hold.LOW_CONFIDENCE, s.between(decisions, 40.3, 43))


def test_a_view_that_keeps_denying_the_tumour_holds_the_beam_though_the_other_sees_it():
    decisions = s.play(s.warm_tracker(), s.frames(12, 14, views="a"), faint(s.frames(12, 14, views="b"), 0, 0.999))
    assert s.held_for(Hold.LOW_CONFIDENCE, decisions)


def test_a_weak_peak_is_given_up_for_a_far_stronger_one():
    b = faint(s.frames(12, 14, views="b"), 0.1, 0.01, ((1, 2, 8), 0.85))
    decisions = s.between(s.play(s.warm_tracker(), s.frames(12, 14, views="a"), b), 12.5, 14)
    assert not any(decision.gate for decision in decisions)


def hidden(frames, why):
    if why == "weak":
        return faint(frames, 0, 0.15, room=GANTRY_ROOM)
    return [replace(frame, pixels=Sighting(fault=why)) for frame in frames]


def through(why, with_markers=True):
    frames = s.arc(0, 43), hidden(s.arc(43, 47), why)
    return s.play(s.new_tracker(room=GANTRY_ROOM), *frames, s.markers(0, 47) * with_markers)


@pytest.mark.parametrize("why", ["weak", Hold.BLIND_SECTOR])
def test_markers_bridge_a_short_sector_with_a_bound_that_grows(why):
    decisions = through(why)
    bridged = s.between(decisions, 43.3, 44.8)
    assert {decision.mode for decision in bridged} == {Mode.MARKERS}
    assert s.all_open(s.between(decisions, 43.3, 44))
    assert (s.errors_mm(bridged, s.breathing) < [each.position_uncertainty_mm for each in bridged]).all()
    assert bridged[-1].position_uncertainty_mm > s.between(decisions, 42, 43)[-1].position_uncertainty_mm
    assert s.held_for(Hold.STALE_IMAGE, s.between(decisions, 45, 47))


@pytest.mark.parametrize(
    ("why", "with_markers"),
    [("weak", False), (Hold.BLIND_SECTOR, False), (Hold.BLANK_IMAGE, True), (Hold.POOR_IMAGE, True)],
)
def test_nothing_is_bridged_without_markers_or_through_a_fault(why, with_markers):
    assert {(each.gate, each.position_mm) for each in s.between(through(why, with_markers), 43.2, 47)} == {
        (False, None)
    }


def test_a_sector_is_not_bridged_once_the_images_stop():
    frames = s.arc(0, 43), hidden(s.arc(43, 43.2), "weak")
    decisions = s.play(s.new_tracker(room=GANTRY_ROOM), *frames, s.markers(0, 44), s.ticks(43, 44))
    assert s.held_for(Hold.STALE_IMAGE, s.between(decisions, 43.5, 44))


def test_the_size_is_the_median_of_the_last_images():
    frames = zip(s.frames(0, 0.4, views="a"), (1.9, 1.8, 0.9, 1.7, 1.5, 1.0), strict=True)
    sized = [replace(frame, pixels=structs.replace(frame.pixels, size_ratio=ratio)) for frame, ratio in frames]
    assert [each.size_ratio for each in s.play(s.new_tracker(), sized)] == [None] * 4 + [1.7, 1.6]


def test_an_error_that_lasts_all_day_is_within_the_bound_and_widens_the_margin():
    def last(error_mm):
        b = s.frames(0, 12, lambda time_s: s.shallow(time_s) + np.array([0, 0, 1.2 * error_mm]), "b")
        b = [replace(frame, pixels=structs.replace(frame.pixels, error_mm=error_mm)) for frame in b]
        return s.play(s.new_tracker(), s.frames(0, 12, views="a"), b)[-1]

    good, poor = last(0.1), last(0.9)
    assert 0.9 < s.worst_error_mm([poor], s.shallow) < poor.position_uncertainty_mm
    assert poor.margin_mm > good.margin_mm + 0.15


def test_views_that_are_both_poor_all_day_give_no_position_however_well_they_agree():
    frames = [replace(each, pixels=structs.replace(each.pixels, error_mm=1.4)) for each in s.frames(0, 8)]
    decisions = s.play(s.new_tracker(), frames, s.markers(0, 8))
    assert {each.position_mm for each in decisions} == {None}
    assert s.held_for(Hold.POOR_IMAGE, [each for each in decisions if each.exposure_ns])


@pytest.mark.parametrize(
    ("u", "log_error", "reason"),
    [(30, np.nan, Hold.NOT_A_NUMBER), (30, np.inf, Hold.NOT_A_NUMBER), (1, -1, Hold.LOW_CONFIDENCE)],
    ids=["NaN", "infinite", "at the edge"],
)
def test_a_strong_peak_that_cannot_be_read_is_not_bridged_as_a_weak_image(u, log_error, reason):
    scores = np.concatenate([peaks((u, 12, 10)), np.full((1, 40, 48), log_error), np.zeros((1, 40, 48))], dtype="f4")
    seen = evidence_of(read_scores(scores, "default"), VIEW, AS_DESCRIBED)
    frames = s.arc(0, 43.4), [replace(frame, pixels=seen) for frame in s.arc(43.5, 45)]
    decisions = s.play(s.new_tracker(room=GANTRY_ROOM), *frames, s.markers(0, 45))
    assert s.between(decisions, 43, 43.4)[-1].gate
    assert s.held_for(reason, s.between(decisions, 43.5, 45))
