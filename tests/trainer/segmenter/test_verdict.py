import numpy as np
import pytest

from tests.spot import GANTRY_ROOM
from tests.spot import ROOM as SPOT_ROOM
from tidaltrack.protocol import manifest as files
from tidaltrack.protocol.verdict import HardDay, SessionVerdict, Verdict
from tidaltrack.trainer.segmenter import hardships
from tidaltrack.trainer.segmenter.area import UNJUDGED
from tidaltrack.trainer.segmenter.held_out import NO_HARDSHIP, Examples
from tidaltrack.trainer.segmenter.verdict import Answers, judge, judged


def test_a_verdict_counts_a_tumour_that_was_not_found_as_a_miss():
    true = np.array([[1, 1], [2, 2], [3, 3], [4, 4], [np.nan] * 2, [np.nan] * 2])
    found = np.array([[1, 2], [2, 2], [6, 7], [np.nan] * 2, [np.nan] * 2, [5, 5]])
    verdict = judge(true, found, np.full(6, 0.3), cell_mm=0.6)
    assert (verdict.trackable, verdict.within_1mm, verdict.false_sightings) == (False, 0.5, 0.5)
    assert (verdict.mean_error_mm, verdict.within_error) == pytest.approx((1.2, 2 / 3))


@pytest.mark.parametrize(("others", "trackable"), [(np.nan, True), (5, False)])
def test_a_view_may_miss_a_few_images_but_not_misplace_them(others, trackable):
    true = np.array([[0, 0]] * 100 + [[np.nan] * 2])
    found = np.array([[0, 0]] * 92 + [[others] * 2] * 8 + [[np.nan] * 2])
    verdict = judge(true, found, np.full(101, 0.3), cell_mm=1)
    assert (verdict.within_1mm, verdict.trackable, verdict.misleading) == (0.92, trackable, not trackable)


@pytest.mark.parametrize(("foreseen_mm", "misleading"), [(1.1, False), (0.3, True), (np.nan, True)])
def test_errors_a_little_over_2_mm_mislead_unless_they_are_foreseen(foreseen_mm, misleading):
    true = np.array([[0, 0]] * 10 + [[np.nan] * 2])
    found = np.array([[0, 0]] * 7 + [[2.5, 0]] * 3 + [[np.nan] * 2])
    assert judge(true, found, np.full(11, foreseen_mm), cell_mm=1).misleading == misleading


@pytest.mark.parametrize(("good", "trackable"), [(6, True), (5, False)])
def test_sectors_that_mislead_are_blind_and_do_not_spoil_a_quarter_turn_of_good_ones(good, trackable):
    sectors, true = np.repeat(np.arange(20), 3), np.tile([[0, 0], [0, 0], [np.nan] * 2], (20, 1))
    found = true + 9 * (sectors >= good)[:, None]
    kv = files.TrainedView(GANTRY_ROOM["kv"], files.SearchArea(0, 0, 1, (8, 8)), UNJUDGED)
    view = judged(
        kv, Examples(None, true, sectors, np.full(60, NO_HARDSHIP)), Answers(None, found, np.ones(60), []), False
    )
    assert (view.verdict.trackable, view.verdict.misleading) == (trackable, False)
    assert view.poor_sectors == [
        f"At {15 * good}° to 300°: blind, so the beam is held.",
        "At 300° to 360°: off the panel, so the beam is held.",
    ]


@pytest.mark.parametrize("short", [False, True])
def test_hard_days_are_given_apart_with_the_worst_first_and_a_short_training_is_inconclusive(short):
    wire, dose = (hardships.HARDSHIPS.index(each) for each in (hardships.WIRE, hardships.STARVED))
    kinds = np.array([NO_HARDSHIP] * 5 + [wire] * 4 + [dose] * 4)
    true = np.array([[np.nan] * 2] + [[0, 0]] * 12)
    found_mm = np.array([np.nan, 0.1, np.nan, np.nan, np.nan, 0.5, 0.5, 0.5, 1.5, 0.5, np.nan, np.nan, 3])
    view = files.TrainedView(SPOT_ROOM["a"], files.SearchArea(0, 0, 1, (8, 8)), UNJUDGED)
    answers = Answers(None, np.outer(found_mm / 0.4, [1, 0]), np.full(13, 0.3), [])
    verdict = judged(view, Examples(None, true, np.zeros(13), kinds), answers, short).verdict
    assert (verdict.within_1mm, verdict.held, verdict.trackable, verdict.inconclusive) == (0.25, 0.75, False, short)
    assert verdict.hard_days == (HardDay("a low dose", 0.25, 0.5, 0.25), HardDay("a wire", 0.75, 0, 0))
    assert verdict.words.startswith("INCONCLUSIVE" if short else "NOT TRACKABLE")


@pytest.mark.parametrize(
    ("within_2mm", "wrong", "alone", "advice"),
    [(0.95, 0.01, 0.3, None), (0.5, 0, 0.3, "View b shows"), (0.85, 0.15, 0.3, "View b shows"), (0.5, 0, 0.95, "dose")],
)
def test_the_sessions_decide_whether_a_model_can_gate_and_say_what_would_help(within_2mm, wrong, alone, advice):
    verdicts = {"a": Verdict(True, 1.0, 0.1, 0.2, 0.0), "b": Verdict(alone > 0.9, alone, 0.9, 1.9, 0.0)}
    area = files.SearchArea(0, 0, 1, (8, 8))
    views = {name: files.TrainedView(SPOT_ROOM[name], area, each) for name, each in verdicts.items()}
    sessions = SessionVerdict(within_2mm, wrong, {"a": 1.0, "b": 0.6})
    tracking = files.Tracking(files.Identity("", "", ""), (0, 0, 0), "default", views, sessions=sessions)
    assert bool(tracking.why_no_go) == bool(advice)
    assert bool(tracking.why_it_cannot_gate) == (wrong > 0.1)
    assert advice in tracking.advice[0] if advice else not tracking.advice
