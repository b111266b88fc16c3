"""The fault list, from the decisions of the real tracker."""

import pytest

from tests.runtime.scene import START_NS, faulty, frames, new_tracker, play, ticks
from tests.workbench.monitor.feed import published, status
from tidaltrack.protocol.decision import Hold
from tidaltrack.protocol.manifest import Identity
from tidaltrack.workbench.monitor.banner import banner
from tidaltrack.workbench.monitor.faults import OUTAGE, FaultLog
from tidaltrack.workbench.monitor.watch import Watch

S = 10**9


def messages(*streams):
    decisions = play(new_tracker(), *streams)
    return [published(**{name: getattr(each, name) for name in each.__struct_fields__}) for each in decisions]


def listed(*messages):
    watch = Watch("here")
    for message in messages:
        watch.add(message)
    return watch.news(0)["faults"]


def test_a_freeze_is_one_entry_without_its_recovery_and_the_wait_for_images_is_none():
    session = messages(ticks(0, 10), frames(2, 5), faulty(5, 8, Hold.FROZEN_IMAGE), frames(8, 10))
    (entry,) = listed(*session, status())
    assert entry.words == "The imager is repeating an image (views a, b)"
    assert (entry.first_s - START_NS / S, entry.last_s - entry.first_s) == pytest.approx((5, 3), abs=0.07)
    start = [banner(each, each.sent_ns, 0, each.sent_ns >= START_NS + 2 * S) for each in session[:80]]
    assert start[0].words == "Waiting for the first image."
    assert "fault" not in {each.state for each in start}


def test_one_blocked_view_and_a_pause_are_an_entry_each():
    blocked = frames(3, 4, views="a"), faulty(3, 4, Hold.BLANK_IMAGE, "b")
    entries = listed(*messages(ticks(0, 9), frames(0, 3), *blocked, frames(4, 7), frames(8, 9)), status())
    assert [each.words for each in entries] == [Hold.STALE_IMAGE.words, f"{Hold.BLANK_IMAGE.words} (view b)"]


def test_images_that_stopped_before_the_monitor_started_are_a_fault():
    stale = published(reasons=(Hold.STALE_IMAGE,))
    assert [each.words for each in listed(stale, status(frames=90), stale, status())] == [Hold.STALE_IMAGE.words]


def test_an_outage_is_listed_while_it_lasts_and_afterwards():
    log = FaultLog()
    log.add(published(time_ns=10 * S), imaged=True)
    assert [(each.words, each.first_s, each.last_s) for each in log.entries(2)] == [(OUTAGE, 10.15, 12.15)]
    log.add(published("second", time_ns=15 * S), imaged=False)
    assert [(each.words, each.first_s, each.last_s) for each in log.entries(0)] == [(OUTAGE, 10.15, 15)]


def test_the_list_stays_until_another_patient_is_loaded():
    cough = published(time_ns=0, reasons=(Hold.COUGH,))
    ended = published(None, None, time_ns=0, reasons=(Hold.NO_BUNDLE,))
    assert len(listed(cough, ended, published("second", time_ns=0), status("second"))) == 1
    assert listed(cough, ended, published("second", Identity("OTHER", "", "GTV"), time_ns=0), status("second")) == []
