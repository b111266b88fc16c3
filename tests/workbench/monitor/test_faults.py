"""The fault list, from the decisions of the real tracker."""

import pytest

from tests.runtime.scene import START_NS, faulty, frames, markers, new_tracker, ns, play, ticks
from tests.workbench.monitor.feed import published, status
from tidaltrack.protocol.decision import Hold, Sighting
from tidaltrack.runtime.inputs.events import CouchMoved
from tidaltrack.workbench.monitor.banner import banner
from tidaltrack.workbench.monitor.faults import OUTAGE, FaultLog
from tidaltrack.workbench.monitor.watch import Watch

S = 10**9
TENTHS = [step / 10 for step in range(620)]


def messages(*streams):
    decisions = play(new_tracker(), *streams)
    return [published(**{name: getattr(each, name) for name in each.__struct_fields__}) for each in decisions]


def listed(*messages):
    watch = Watch("here")
    for message in messages:
        watch.add(message)
    return watch.update(0)["faults"]


def test_a_freeze_is_one_entry_without_its_recovery_and_the_wait_for_images_is_none():
    session = messages(ticks(0, 10), frames(2, 5), faulty(5, 8, Hold.FROZEN_IMAGE), frames(8, 10))
    (entry,) = listed(*session, status())
    assert entry.words == "The imager is repeating an image (views a, b)"
    assert (entry.first_s - START_NS / S, entry.lasted_s) == pytest.approx((5, 3), abs=0.07)
    start = [banner(each, each.sent_ns, 0, each.sent_ns >= START_NS + 2 * S) for each in session[:80]]
    assert start[0].words == "Waiting for the first image."
    assert "fault" not in {each.state for each in start}


def test_one_blocked_view_and_a_pause_are_an_entry_each():
    blocked = frames(3, 4, views="a"), faulty(3, 4, Hold.BLANK_IMAGE, "b")
    entries = listed(*messages(ticks(0, 9), frames(0, 3), *blocked, frames(4, 7), frames(8, 9)), status())
    assert [each.words for each in entries] == [Hold.STALE_IMAGE.words, f"{Hold.BLANK_IMAGE.words} (view b)"]


def test_the_end_of_imaging_is_no_fault_and_a_view_that_stops_is_one():
    session = messages(ticks(0, 20), markers(0, 15), frames(0, 3), frames(3, 13, views="a"), frames(13, 15))
    (entry,) = listed(*session)
    assert (entry.words, entry.lasted_s) == (f"{Hold.STALE_IMAGE.words} (view b)", pytest.approx(9.7, abs=0.15))


def test_a_move_of_the_couch_is_no_fault():
    move = [CouchMoved(ns(3), moving=True), CouchMoved(ns(5), moving=False)]
    assert listed(*messages(ticks(0, 8), frames(0, 8), move)) == []


def test_views_that_take_turns_a_second_apart_have_not_stopped_if_imaging_is_sparse():
    turns = [published(time_ns=step * S // 2, sightings={"ab"[step % 2]: Sighting()}) for step in range(8)]
    entries = listed(published(time_ns=0), status(image_life_s=1.5), *turns)
    assert [each for each in entries if each.words != OUTAGE] == []


def test_each_fault_has_its_own_time_however_close_the_next_is():
    spans = {Hold.COUGH: [(1, 3), (4.5, 5)], Hold.MARKERS_DISAGREE: [(2, 60)], Hold.CLOCK_OFF: [(7, 7.2), (7.5, 7.8)]}

    def at(time_s):
        reasons = tuple(hold for hold, each in spans.items() if any(a <= time_s < b for a, b in each))
        return published(time_ns=round(time_s * S), reasons=reasons)

    assert [(each.words, each.first_s, round(each.lasted_s, 1), each.times) for each in listed(*map(at, TENTHS))] == [
        (Hold.CLOCK_OFF.words, 7, 0.5, 2),
        (Hold.COUGH.words, 4.5, 0.5, 1),
        (Hold.MARKERS_DISAGREE.words, 2, 58, 1),
        (Hold.COUGH.words, 1, 2, 1),
    ]


def test_an_outage_is_listed_while_it_lasts_and_afterwards():
    log = FaultLog()
    log.add(published(time_ns=10 * S), True, 0.3)
    assert [(each.words, each.first_s, each.lasted_s) for each in log.entries(2)] == [(OUTAGE, 10.15, 2)]
    log.add(published(time_ns=15 * S), True, 0.3)
    assert [(each.words, each.first_s, each.lasted_s) for each in log.entries(0)] == [(OUTAGE, 10.15, 4.85)]


def test_the_list_stays_after_its_session_and_is_emptied_for_the_next_of_the_same_patient():
    cough = published(time_ns=0, reasons=(Hold.COUGH,))
    ended = published(None, None, time_ns=0, reasons=(Hold.NO_BUNDLE,))
    assert len(listed(cough, ended)) == 1
    assert listed(cough, ended, published("second", time_ns=0), status("second")) == []
