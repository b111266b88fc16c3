import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tidaltrack.runtime.daemon.inbox import Inbox
from tidaltrack.runtime.events import CouchMoved, Frame, MarkerSample

MS = 1_000_000
NO_PIXELS = np.zeros((1, 1), np.uint16)


def add(inbox, views, time_ms, now_ms=None):
    for view in views:
        inbox.add(Frame(time_ms * MS, view, NO_PIXELS), (now_ms or time_ms) * MS)


def take(inbox, now_ms):
    events, dropped = inbox.take(now_ms * MS)
    return [f"{getattr(event, 'view', '')}{event.time_ns // MS}" for event in events], dropped


def test_a_view_is_lacking_until_it_sends_and_again_once_it_stops():
    inbox = Inbox({"a"})
    assert inbox.lacks_a_view(9000 * MS)
    inbox.add(Frame(9000 * MS, "a", None), 9000 * MS)
    assert (inbox.lacks_a_view(11_000 * MS), inbox.lacks_a_view(12_000 * MS)) == (False, True)


def test_a_frame_waits_for_its_partner_from_its_arrival_and_markers_keep_their_place():
    inbox = Inbox({"a", "b"})
    add(inbox, "a", 100, now_ms=180)
    inbox.add(MarkerSample(181 * MS, {}), 181 * MS)
    assert take(inbox, 210) == ([], 0)
    add(inbox, "b", 102, now_ms=215)
    assert take(inbox, 215) == (["a100", "b102"], 0)
    assert take(inbox, 215) == (["181"], 0)


def test_a_view_that_has_stopped_is_waited_for_only_once():
    inbox = Inbox({"a", "b"})
    add(inbox, "a", 100)
    assert take(inbox, 139) == ([], 0)
    assert take(inbox, 140) == (["a100"], 0)
    add(inbox, "a", 166)
    assert take(inbox, 166) == (["a166"], 0)


def test_views_that_take_turns_do_not_wait_for_each_other():
    inbox = Inbox({"a", "b"})
    add(inbox, "a", 100)
    add(inbox, "b", 133)
    assert [take(inbox, 133), take(inbox, 133)] == [(["a100"], 0), (["b133"], 0)]
    add(inbox, "a", 166)
    assert take(inbox, 166) == (["a166"], 0)


def test_a_moved_couch_waits_for_nothing():
    inbox = Inbox({"a", "b"})
    add(inbox, "a", 100)
    inbox.add(CouchMoved(101 * MS), 101 * MS)
    assert [take(inbox, 101), take(inbox, 101)] == [(["a100"], 0), (["101"], 0)]


def test_a_hiccup_loses_nothing():
    inbox = Inbox({"a", "b"})
    for time_ms in (100, 116, 133):
        add(inbox, "ab", time_ms)
    assert [take(inbox, 140) for _ in range(3)] == [([f"a{ms}", f"b{ms}"], 0) for ms in (100, 116, 133)]


def test_under_overload_the_newest_exposure_wins_and_no_marker_is_lost():
    inbox = Inbox({"a", "b"})
    for time_ms in range(100, 150, 5):
        add(inbox, "ab", time_ms)
        if time_ms == 120:
            inbox.add(MarkerSample(121 * MS, {}), 121 * MS)
    assert take(inbox, 150) == (["121", "a145", "b145"], 18)


def test_a_frame_whose_decision_would_have_expired_gives_way_to_a_newer_one():
    inbox = Inbox({"a", "b"})
    add(inbox, "ab", 100)
    add(inbox, "ab", 166)
    assert take(inbox, 251) == (["a166", "b166"], 2)


@given(st.lists(st.tuples(st.sampled_from(["a", "b", "ab", "ba"]), st.integers(3, 200), st.booleans()), max_size=40))
def test_every_frame_is_tracked_or_counted_and_each_view_stays_in_order(script):
    inbox, now_ms, results = Inbox({"a", "b"}), 0, []
    for views, step_ms, free in script:
        add(inbox, views, now_ms := now_ms + step_ms)
        results += [take(inbox, now_ms)] if free else []
    results += [take(inbox, now_ms + 50) for _ in script]
    taken = [name for names, _ in results for name in names]
    assert len(taken) + sum(dropped for _, dropped in results) == sum(len(views) for views, _, _ in script)
    for view in "ab":
        times = [int(name[1:]) for name in taken if name[0] == view]
        assert times == sorted(times)
