"""Whatever goes wrong, an open gate means that the tumour and the patient truly are where the plan has them.

Each seed makes up a patient and an order of mishaps. To try many more, set TIDALTRACK_TRUTH_SEEDS.
"""

import os

import numpy as np
import pytest

from tests.runtime import scene as s
from tests.runtime.world import IMAGING, LATENCY_S, MISHAPS, World
from tests.spot import PLANNED_MM
from tidaltrack.protocol.decision import Mode
from tidaltrack.runtime.settings import Settings

LEAD_S, RADIUS_MM = Settings().lead_ms / 1000, Settings().window.radius_mm
SEEDS = range(int(os.environ.get("TIDALTRACK_TRUTH_SEEDS", "2")))


@pytest.fixture(scope="module", params=[(each, seed) for each in IMAGING for seed in SEEDS], ids=str)
def session(request):
    """Each two seeds share all the mishaps between them."""
    imaging, seed = request.param
    kind = IMAGING.index(imaging)
    mishaps = np.random.default_rng([kind, seed // 2]).permutation(list(MISHAPS))[seed % 2 :: 2]
    world = World([kind, seed], imaging, mishaps, "inhalation" if (seed + kind) % 4 == 3 else "exhalation")
    return world, [(sent_s, decision) for sent_s, decision in world.play() if not world.unnoticeable(sent_s)]


def opened(session):
    """Of those sent at one instant, a beam acts on the last."""
    return [(sent_s, decision) for sent_s, decision in dict(session[1]).items() if decision.gate]


def permitted(session):
    """Likewise, with those that let a beam follow."""
    return [(sent_s, each) for sent_s, each in dict(session[1]).items() if each.gate or each.may_follow]


def exposed_s(decision):
    return (decision.exposure_ns - s.START_NS) / 1e9


def error_mm(world, decision):
    return np.linalg.norm(decision.position_mm - world.tumour_mm(exposed_s(decision)))


def test_the_sessions_have_beam_and_use_their_mode(session):
    mode = {"sparse": Mode.MARKERS, "gantry": Mode.GANTRY}.get(session[0].imaging, Mode.STEREO)
    assert sum(decision.mode is mode for _, decision in opened(session)) >= 10


def test_an_open_gates_position_is_near_the_true_one(session):
    world = session[0]
    for sent_s, decision in opened(session):
        at_s = exposed_s(decision) if decision.exposure_ns else sent_s - LATENCY_S
        # An exposure that another overtook has no position, and while frames are late a tick's is of an earlier time.
        if decision.position_mm and (decision.exposure_ns or not world.during("late", sent_s - 0.2)):
            assert np.linalg.norm(decision.position_mm - world.tumour_mm(at_s)) < 2.5, sent_s


def test_the_tumour_is_within_2_mm_of_the_window_when_the_beam_acts(session):
    world = session[0]
    for sent_s, _ in opened(session):
        acts_s = sent_s - LATENCY_S + LEAD_S
        unforeseeable_mm = world.couch_mm(acts_s) - world.couch_mm(sent_s)
        assert np.linalg.norm(world.tumour_mm(acts_s) - unforeseeable_mm - PLANNED_MM) < RADIUS_MM + 2, sent_s


def test_late_frames_take_the_beam_less_than_1_mm_from_the_window(session):
    world = session[0]
    for sent_s, _ in opened(session):
        if world.during("late", sent_s - 0.2):
            assert np.linalg.norm(world.tumour_mm(sent_s - LATENCY_S + LEAD_S) - PLANNED_MM) < RADIUS_MM + 1, sent_s


def test_no_beam_is_permitted_on_a_wrong_couch_or_a_failing_imager(session):
    world = session[0]
    # For how long each may go unnoticed after its first sign: a frame waits for its partner, or becomes overdue.
    unnoticed_s = {"couch moves": 0, "wrong size": 0, "couch turned": 0.03, "look-alike": 0.08}
    unnoticed_s |= {"held picture": 0}
    unnoticed_s |= {} if world.imaging == "sparse" else {"stutter": 0.5, "pause": 0.35}
    for sent_s, _ in permitted(session):
        assert not [each for each, after_s in unnoticed_s.items() if world.shows(each, sent_s, after_s)], sent_s
    assert not [sent_s for sent_s, _ in opened(session) if world.during("off plan", sent_s)]


def test_a_curve_that_may_be_followed_keeps_within_its_bounds(session):
    points = [point for _, each in permitted(session) for point in each.curve]
    true_mm = [session[0].tumour_mm((each.time_ns - s.START_NS) / 1e9) for each in points]
    errors_mm = np.linalg.norm(np.subtract([each.position_mm for each in points], true_mm), axis=1)
    assert np.mean(errors_mm <= [each.uncertainty_mm for each in points]) >= 0.9


def test_the_couch_correction_undoes_the_true_offset(session):
    world, decisions = session
    given = [(sent_s, decision.couch_correction_mm) for sent_s, decision in decisions if decision.couch_correction_mm]
    assert np.median([np.linalg.norm(move_mm + world.couch_mm(sent_s)) for sent_s, move_mm in given]) < 2


def test_a_position_is_never_far_outside_its_bound(session):
    world, decisions = session
    for sent_s, decision in decisions:
        if decision.exposure_ns and decision.position_mm:
            assert error_mm(world, decision) < 1 + 2 * decision.position_uncertainty_mm, sent_s


def test_the_bounds_cover_the_true_errors_as_often_as_they_say(session):
    world, answers = session[0], [each for _, each in session[1] if each.exposure_ns and each.position_mm]
    assert np.mean([error_mm(world, each) <= each.position_uncertainty_mm for each in answers]) >= 0.9
    forecasts = [each for each in answers if each.predicted_mm]
    later_mm = [np.linalg.norm(each.predicted_mm - world.tumour_mm(exposed_s(each) + LEAD_S)) for each in forecasts]
    assert np.mean(np.less_equal(later_mm, [each.uncertainty_mm for each in forecasts])) >= 0.9
