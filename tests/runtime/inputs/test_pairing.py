from tidaltrack.runtime.inputs.events import CouchMoved, Frame, MarkerSample, Tick
from tidaltrack.runtime.inputs.pairing import Exposure, Pairing

MS = 1_000_000


def frame(time_ms, view, late_ms=0):
    return Frame(round(time_ms * MS), view, None, late_ns=late_ms * MS)


def name(step):
    if isinstance(step, Exposure):
        return f"{''.join(step.frames)}{step.time_ns // MS}"
    return f"{type(step).__name__}{step.time_ns // MS}"


def steps(*events):
    pairing = Pairing("ab")
    return [" ".join(map(name, pairing.add(event))) for event in events]


def test_frames_within_2_ms_are_one_exposure_in_either_order():
    assert steps(frame(12, "b"), frame(10, "a")) == ["", "ba12"]


def test_frames_further_apart_or_of_one_view_are_not():
    assert steps(frame(10, "a"), frame(12.1, "b"))[-1] == "a10"
    assert steps(frame(10, "a"), frame(11, "a"), Tick(50 * MS))[-1] == "a10 a11 Tick50"


def test_markers_queue_behind_an_exposure_that_waits_and_ticks_do_not():
    events = frame(10, "a"), MarkerSample(11 * MS, {}), Tick(11 * MS), frame(11.5, "b")
    assert steps(*events) == ["", "", "Tick11", "ab10 MarkerSample11"]


def test_a_marker_that_was_slow_to_come_does_not_split_an_exposure():
    events = frame(200, "a", 5), MarkerSample(100 * MS, {}), frame(200, "b", 8)
    assert steps(*events) == ["", "", "ab200 MarkerSample100"]


def test_the_wait_is_40_ms_from_arrival_and_counts_as_lateness():
    pairing = Pairing("ab")
    assert pairing.add(frame(100, "a", late_ms=80)) == []
    assert pairing.due_ns == 220 * MS
    assert pairing.add(Tick(219 * MS)) == [Tick(219 * MS)]
    exposure, _ = pairing.add(Tick(221 * MS))
    assert (exposure.late_ns, pairing.due_ns) == (121 * MS, None)


def test_frames_from_files_are_never_late():
    pairing = Pairing("ab")
    pairing.add(frame(100, "a"))
    assert pairing.add(frame(1100, "a"))[0].late_ns == 0


def test_a_view_that_has_stopped_is_waited_for_only_15_ms_and_joins_again_at_once():
    events = frame(100, "a"), Tick(140 * MS), frame(166, "a"), Tick(181 * MS), frame(233, "a"), frame(235, "b")
    assert steps(*events) == ["", "a100 Tick140", "", "a166 Tick181", "", "ab233"]


def test_views_that_take_turns_wait_only_15_ms():
    events = frame(100, "a"), frame(133, "b"), frame(166, "a"), Tick(181 * MS), frame(200, "b"), Tick(215 * MS)
    assert steps(*events) == ["", "a100", "b133", "a166 Tick181", "", "b200 Tick215"]


def test_a_view_may_arrive_more_than_a_frame_behind_the_other():
    events = frame(100, "a", 1), frame(100, "b", 25), frame(116, "a", 10), frame(133, "a", 1), frame(116, "b", 25)
    assert steps(*events, frame(133, "b", 25)) == ["", "ab100", "", "", "ab116", "ab133"]


def test_a_partner_that_came_too_late_is_waited_for_next_time():
    late = frame(100, "a"), Tick(140 * MS), frame(100, "b", 41), Tick(156 * MS)
    next_time = frame(166, "a"), Tick(190 * MS), frame(166, "b", 30)
    assert steps(*late, *next_time)[3:] == ["b100 Tick156", "", "Tick190", "ab166"]


def test_the_wait_ends_even_if_time_stands_still_or_steps_back():
    assert any(steps(frame(10, "a"), *[MarkerSample(10 * MS, {})] * 100))
    assert steps(frame(5000, "a"), Tick(10 * MS)) == ["", "a5000 Tick10"]


def test_a_couch_move_does_not_wait():
    assert steps(frame(10, "a"), CouchMoved(11 * MS)) == ["", "a10 CouchMoved11"]
