from dataclasses import replace

import numpy as np
import pytest
from msgspec.structs import replace as changed
from numpy.random import default_rng

from tests.runtime import scene as s
from tests.spot import IDENTITY, PLANNED_MM
from tidaltrack.protocol.decision import Hold
from tidaltrack.protocol.manifest import Tracking
from tidaltrack.runtime.inputs.events import CouchMoved, Tick
from tidaltrack.runtime.settings import Window
from tidaltrack.runtime.target.couch import CouchCorrection

HEAD_FIRST, FEET_FIRST = (0, 1, -0.3), (0, -1, -0.3)
STROKE_MM = np.array([1.0, -10, 3])  # of `s.breathing`


def watched(path, seconds=12, **tracking):
    couch = CouchCorrection(Tracking(IDENTITY, (1, 2, 3), "default", {}, **tracking), Window())
    for time_s in np.arange(0, seconds, 0.1):
        couch.add(time_s, tuple(path(time_s)), 0.0)
    return couch


def correction(path, seconds=12, **tracking):
    return watched(path, seconds, **tracking).move_mm(seconds)


def shifted(by_mm, path=s.breathing):
    return lambda time_s: path(time_s) + by_mm


def any_open(decisions):
    return any(decision.gate for decision in decisions)


@pytest.mark.parametrize(
    ("inhale_mm", "exhale_direction"),
    [((1, -12, 2), HEAD_FIRST), ((1, 12, 2), FEET_FIRST), ((0, 0, 6), HEAD_FIRST), ((0, 0, 0), FEET_FIRST)],
    ids=["head first", "feet first", "moves with the chest wall", "still"],
)
def test_it_moves_exhalation_onto_the_planned_position(inhale_mm, exhale_direction):
    move_mm = correction(
        lambda at_s: np.add((5, -4, 4), np.multiply(inhale_mm, s.depth(at_s))), exhale_direction=exhale_direction
    )
    assert move_mm == pytest.approx((-4, 6, -1), abs=0.1)


def test_it_follows_a_baseline_that_has_shifted():
    move_mm = correction(lambda at_s: (1, 2 - 10 * s.depth(at_s) - 3 * (at_s > 20), 3), seconds=42)
    assert move_mm == pytest.approx((0, 3, 0), abs=0.1)


def test_it_waits_for_a_whole_breath():
    assert correction(lambda at_s: (1, 2 - 10 * s.depth(at_s + 1), 3), seconds=2) is None


def test_a_plan_on_inhalation_is_matched_to_the_usual_inhalation_and_not_to_a_sigh():
    def sighing(time_s):
        return np.add((3, 11, 0), STROKE_MM * s.depth(time_s) * (2 if 16 < time_s < 20 else 1))

    assert correction(sighing, 20, planned_breath="inhalation") == pytest.approx((-3, 1, 0), abs=0.1)


@pytest.mark.parametrize("breath", ["exhalation", "inhalation"])
def test_a_plan_on_a_phase_in_mid_breath_is_matched_to_that_part_of_the_breath(breath):
    exhaled_mm = np.subtract((1, 2, 3), 0.5 * STROKE_MM)
    path_mm = tuple(tuple(exhaled_mm + depth * STROKE_MM) for depth in (1, 0.8, 0.5, 0.1, 0, 0.4, 0.9))
    couch = watched(
        lambda at_s: exhaled_mm + (2, 0, -1) + STROKE_MM * s.depth(at_s), path_mm=path_mm, planned_breath=breath
    )
    assert couch.move_mm(12) == pytest.approx((-2, 0, 1), abs=0.1)
    assert couch.hold is None


def advice(path, seconds, **tracking):
    """Each tenth of a second, the correction and the hold of a patient who is planned at (1, 2, 3)."""
    couch, rng = CouchCorrection(Tracking(IDENTITY, (1, 2, 3), "default", {}, **tracking), Window()), default_rng(0)
    for time_s in np.arange(0, seconds, 0.1):
        couch.add(time_s, tuple(np.add((1, 2, 3), path(time_s)) + rng.normal(0, 0.15, 3)), 0.0)
        yield time_s, couch.move_mm(time_s), couch.hold


@pytest.mark.parametrize("start_s", [-5, -1, 0.3, 3, 14])
@pytest.mark.parametrize(
    ("breath", "held_at", "sag"),
    [("exhalation", 1.2, 0), ("exhalation", 0.6, 0), ("exhalation", 1.5, 0.5), ("inhalation", 0, 0)],
)
def test_a_long_breath_hold_that_is_not_the_planned_one_gives_no_advice(breath, held_at, sag, start_s):
    def path(time_s):
        held = np.interp(time_s - start_s, [0, 1.5, 75, 76.5], [0, 1, 1, 0])
        sagged = sag * np.clip(time_s - start_s - 8, 0, 12) / 12
        return STROKE_MM * ((1 - held) * s.depth(time_s) + held * (held_at - sagged) - (breath == "inhalation"))

    ct_mm = tuple(tuple((1, 2, 3) + (depth - (breath == "inhalation")) * STROKE_MM) for depth in (0, 0.5, 1))
    said = list(advice(path, start_s + 92, planned_breath=breath, path_mm=ct_mm if start_s < 14 else ()))
    assert max(np.linalg.norm(move_mm) for _, move_mm, _ in said if move_mm) < 2
    during = {(move_mm, hold) for time_s, move_mm, hold in said if max(start_s, 0) + 9 < time_s < start_s + 75}
    assert during == {(None, Hold.WRONG_BREATH)}
    assert said[-1][1:] == (pytest.approx((0, 0, 0), abs=0.5), None)


def test_a_tumour_that_was_never_seen_to_move_gets_advice_once_no_breath_can_be_held_so_long():
    said = list(advice(lambda _: STROKE_MM, 70))
    assert {move_mm for time_s, move_mm, _ in said if time_s < 60} == {None}
    assert said[-1][1:] == (pytest.approx(-STROKE_MM, abs=0.1), Hold.OFF_PLAN)


@pytest.mark.parametrize("start_s", [0, 1.5, 3, 5])
@pytest.mark.parametrize("depth", [0.4, 1])
def test_a_slow_breathers_rest_is_no_breath_hold(depth, start_s):
    def path(time_s):
        return np.add((2, -7, 1), depth * STROKE_MM * s.depth(min((time_s + start_s) % 7 * 4 / 3, 4)))

    for time_s, move_mm, hold in advice(path, 40):
        assert time_s < 20 or (move_mm, hold) == (pytest.approx((-2, 7, -1), abs=0.5), Hold.OFF_PLAN)


def holding(time_s):
    """Free breathing 13 mm from the plan, and a breath that is held on it from 14 s to 26 s."""
    held = np.sin(np.pi / 2 * np.interp(time_s, [12, 14, 26, 28], [0, 1, 1, 0])) ** 2
    return PLANNED_MM + (1 - held) * (s.breathing(time_s) - PLANNED_MM + [0, 13, 0])


def test_a_breath_that_is_held_on_the_planned_position_needs_no_correction():
    decisions = s.play(s.new_tracker(planned_breath="breath-hold"), s.frames(0, 34, holding))
    assert {decision.couch_correction_mm for decision in s.between(decisions, 0, 18)} == {None}
    assert np.abs([decision.couch_correction_mm for decision in s.between(decisions, 19.5, 34)]).max() < 0.4
    assert s.all_open(s.between(decisions, 19, 25.5))
    assert s.held_for(Hold.BREATH_NOT_HELD, s.between(decisions, 28, 34))


def test_a_breath_hold_plan_gets_no_beam_where_free_breathing_crosses_the_window():
    decisions = s.play(s.new_tracker(planned_breath="breath-hold"), s.frames(0, 34, shifted([0, -13, 0], holding)))
    assert not any_open(decisions)
    assert s.held_for(Hold.OFF_PLAN, s.between(decisions, 19.5, 34))
    assert decisions[-1].couch_correction_mm == pytest.approx((0, 13, 0), abs=0.4)


@pytest.mark.parametrize("start_s", [0, 1, 2, 3])
@pytest.mark.parametrize(("breath", "exhaled_at"), [("exhalation", -0.8), ("inhalation", 0)])
def test_a_patient_who_is_off_along_the_breath_gets_no_beam_in_another_phase(breath, exhaled_at, start_s):
    tracker = s.new_tracker(planned_breath=breath)
    s.play(tracker, s.frames(start_s - 8, start_s, s.breathing), [CouchMoved(s.ns(start_s), moving=False)])
    decisions = s.play(tracker, s.frames(start_s + 0.01, 15, shifted(exhaled_at * STROKE_MM)))
    assert not any_open(decisions)
    assert s.held_for(Hold.OFF_PLAN, s.between(decisions, 12, 15))
    planned_at = exhaled_at + (breath == "inhalation")
    assert decisions[-1].couch_correction_mm == pytest.approx(-planned_at * STROKE_MM, abs=0.3)


def test_a_patient_who_exhales_just_past_the_window_is_not_held():
    assert watched(lambda at_s: np.add((1, 5.5, 3), STROKE_MM * s.depth(at_s))).hold is None


def test_the_correction_expires_after_imaging_stops():
    soon, late = s.feed(s.warm_tracker(), [Tick(s.ns(15)), Tick(s.ns(17))])
    assert soon.couch_correction_mm
    assert late.couch_correction_mm is None


def misaligned(time_s):
    return s.breathing(time_s) + np.array([8, -5, 11])


def test_a_misaligned_patient_gets_no_beam_and_a_signed_correction():
    decisions = s.play(s.new_tracker(), s.frames(0, 12, misaligned))
    assert not any(decision.gate for decision in decisions)
    assert s.between(decisions, 3, 4)[0].couch_correction_mm is None
    assert decisions[-1].couch_correction_mm == pytest.approx((-8, 5, -11), abs=0.2)


def test_a_couch_move_holds_and_restarts_the_history():
    tracker = s.new_tracker()
    s.play(tracker, s.frames(0, 12, misaligned))
    exposed_before = s.frames(12, 12.01, misaligned)
    decisions = s.feed(
        tracker, [CouchMoved(s.ns(12.05), moving=False), *exposed_before, *s.frames(12.1, 24, s.breathing)]
    )
    assert s.held_for(Hold.COUCH_MOVED, s.between(decisions, 12, 12.6))
    assert {(d.position_mm, d.couch_correction_mm) for d in decisions[:2]} == {(None, None)}
    assert not any({Hold.JUMP, Hold.COUGH} & set(decision.reasons) for decision in decisions)
    assert decisions[-1].couch_correction_mm == pytest.approx((0, 0, 0), abs=0.2)
    assert decisions[-1].gate


@pytest.mark.parametrize(("begun", "ended"), [(True, False), (None, None)], ids=["says which", "does not say"])
def test_no_beam_while_the_couch_moves(begun, ended):
    def carried(time_s):
        return s.shallow(time_s) + np.array([0.25, 0, 0]) * np.clip(time_s - 12, 0, 8)

    messages = [CouchMoved(s.ns(12), begun), CouchMoved(s.ns(20), ended)]
    decisions = s.play(s.warm_tracker(), messages, s.frames(12, 28, carried), s.ticks(12, 28))
    assert s.held_for(Hold.COUCH_MOVED, s.between(decisions, 12, 20.5))
    assert decisions[-1].gate


@pytest.mark.parametrize(("moving", "opens"), [(None, True), (True, False)])
def test_only_a_move_that_is_not_known_to_have_begun_ends_by_itself(moving, opens):
    decisions = s.play(s.warm_tracker(), [CouchMoved(s.ns(12), moving)], s.frames(41, 48))
    assert s.held_for(Hold.COUCH_MOVED, s.between(decisions, 12, 42))
    assert decisions[-1].gate == opens


def test_a_clock_that_is_set_back_does_not_end_a_move():
    tracker = s.warm_tracker()
    s.feed(tracker, [CouchMoved(s.ns(12), moving=True), Tick(s.ns(12)), Tick(s.ns(5))])
    assert s.held_for(Hold.COUCH_MOVED, s.play(tracker, s.frames(5.1, 12)))


@pytest.mark.parametrize("in_frames", [True, False])
@pytest.mark.parametrize(
    ("planned_deg", "reported_deg", "opens"), [(-10, 350.5, True), (10, 0, False), (None, 0, True), (None, 10, False)]
)
def test_a_reported_couch_angle_must_be_the_planned_one(planned_deg, reported_deg, opens, in_frames):
    first = [replace(each, couch_deg=reported_deg) for each in s.frames(0, 0.1)]
    first = first if in_frames else [CouchMoved(s.ns(0), False, reported_deg)]
    last = s.play(s.new_tracker(identity=changed(IDENTITY, couch_deg=planned_deg)), first, s.frames(0.2, 8))[-1]
    assert last.reasons == (() if opens else (Hold.WRONG_COUCH_ANGLE,))
