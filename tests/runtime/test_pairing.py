from tidaltrack.runtime.events import CouchMoved, Frame, MarkerSample, Tick
from tidaltrack.runtime.pairing import Exposure, Pairing

MS = 1_000_000


def frame(time_ms, view):
    return Frame(round(time_ms * MS), view, None)


def steps(*events):
    pairing = Pairing(2)
    return [pairing.add(event) for event in events]


def test_frames_within_2_ms_are_one_exposure_in_either_order():
    b, a = frame(12, "b"), frame(10, "a")
    assert steps(b, a) == [[], [Exposure([b, a])]]


def test_frames_further_apart_or_of_one_view_are_not():
    a = frame(10, "a")
    assert steps(a, frame(12.1, "b")) == steps(a, frame(11, "a")) == [[], [Exposure([a])]]


def test_other_events_queue_behind_an_exposure_that_waits():
    a, sample, b = frame(10, "a"), MarkerSample(11 * MS, {"chest": 1.0}), frame(11.5, "b")
    assert steps(a, sample, b) == [[], [], [Exposure([a, b]), sample]]


def test_the_wait_ends_after_15_ms():
    a, early, late = frame(10, "a"), Tick(24 * MS), Tick(25 * MS)
    assert steps(a, early, late) == [[], [], [Exposure([a]), early, late]]


def test_the_wait_ends_even_if_time_stands_still():
    assert any(steps(frame(10, "a"), *[Tick(10 * MS)] * 100))


def test_a_couch_move_does_not_wait():
    a, moved = frame(10, "a"), CouchMoved(11 * MS)
    assert steps(a, moved) == [[], [Exposure([a]), moved]]
