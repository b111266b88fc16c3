from hypothesis import given
from hypothesis import strategies as st

from tidaltrack.runtime.daemon.inbox import Inbox
from tidaltrack.runtime.inputs.events import DroppedFrame, Frame, MarkerSample

MS = 1_000_000


def add(inbox, views, time_ms):
    for view in views:
        inbox.add(Frame(time_ms * MS, view, None))


def take(inbox, now_ms, most=1000):
    names, all_dropped = [], 0
    while len(names) < most and (event := inbox.take(now_ms * MS)):
        if isinstance(event, DroppedFrame):
            all_dropped += 1
        else:
            names.append(f"{getattr(event, 'view', '')}{event.time_ns // MS}")
    return names, all_dropped


def test_a_view_is_lacking_until_it_sends_and_again_once_it_stops():
    inbox = Inbox({"a"})
    assert inbox.lacks_a_view(9000 * MS)
    add(inbox, "a", 9000)
    assert (inbox.lacks_a_view(11_000 * MS), inbox.lacks_a_view(12_000 * MS)) == (False, True)


def test_a_hiccup_loses_nothing():
    inbox = Inbox({"a", "b"})
    for time_ms in (100, 116, 133):
        add(inbox, "ab", time_ms)
    assert take(inbox, 140) == (["a100", "b100", "a116", "b116", "a133", "b133"], 0)


def test_under_overload_the_newest_exposure_wins_and_no_marker_is_lost():
    inbox = Inbox({"a", "b"})
    for time_ms in range(1100, 1150, 5):
        add(inbox, "ab", time_ms)
        if time_ms == 1120:
            inbox.add(MarkerSample(1121 * MS, {}))
    assert take(inbox, 1150) == (["1121", "a1145", "b1145"], 18)


def test_a_frame_whose_decision_would_have_expired_gives_way_to_a_newer_one():
    inbox = Inbox({"a", "b"})
    add(inbox, "ab", 100)
    add(inbox, "ab", 166)
    assert take(inbox, 251) == (["a166", "b166"], 2)


@given(
    st.lists(st.tuples(st.sampled_from(["a", "b", "ab", "ba"]), st.integers(3, 200), st.integers(0, 3)), max_size=40)
)
def test_every_frame_is_tracked_or_counted_in_order_and_no_exposure_is_halved(script):
    inbox, now_ms, results, sent = Inbox({"a", "b"}), 0, [], []
    for views, step_ms, takes in script:
        now_ms += step_ms
        sent.append([f"{view}{now_ms}" for view in views])
        for view in views:
            add(inbox, view, now_ms)
            results.append(take(inbox, now_ms, takes))
    results.append(take(inbox, now_ms + 50))
    taken = [name for names, _ in results for name in names]
    assert len(taken) + sum(dropped for _, dropped in results) == sum(map(len, sent))
    assert taken == [name for names in sent if names[0] in taken for name in names]
