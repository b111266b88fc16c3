import tempfile
import time

import numpy as np
import pytest
import zmq
from msgspec.structs import asdict, replace

from tests.live import until
from tidaltrack.protocol import messages as m
from tidaltrack.protocol.aim import Aim
from tidaltrack.protocol.beams_eye import BeamsEyeView
from tidaltrack.protocol.client import Client, judge
from tidaltrack.protocol.decision import CurvePoint, Decision, Hold
from tidaltrack.protocol.manifest import Identity

MS = 1_000_000
OPEN = m.Published(
    sequence=1,
    session="s",
    identity=Identity("P1", "Plan", "GTV"),
    bundle="b",
    sent_ns=1010 * MS,
    expires_ns=1150 * MS,
    recording=m.Recording.ON,
    decision=Decision(time_ns=1000 * MS, gate=True),
)


def test_a_fresh_open_decision_for_this_patient_permits_the_beam():
    assert judge(OPEN, Identity("P1", "", "gtv"), 1149 * MS).beam_on


@pytest.mark.parametrize(
    ("published", "patient", "target", "now_ms", "reason"),
    [
        (None, "P1", "GTV", 1020, "silence"),
        (OPEN, "P1", "GTV", 1150, "expired"),
        (OPEN, "P1", "GTV", 980, "clock_off"),
        (OPEN, "P2", "GTV", 1020, "wrong_patient"),
        (OPEN, "P1", "GTV2", 1020, "wrong_target"),
        (replace(OPEN, identity=None), "P1", "GTV", 1020, "no_bundle"),
    ],
)
def test_anything_else_is_a_hold_and_shows_no_position(published, patient, target, now_ms, reason):
    permit = judge(published, Identity(patient, "", target), now_ms * MS)
    assert (bool(permit), permit.reasons, permit.published) == (False, (reason,), None)


PLANNED = Identity("P1", "Lung", "GTV", "2.25.71", (-61.0, 12.5, 140.0), -10.0)


@pytest.mark.parametrize(
    ("loaded", "treatment", "reasons"),
    [
        (PLANNED, replace(PLANNED, plan="", isocentre_mm=(-61.04, 12.5, 140.0), couch_deg=350.0), ()),
        (replace(PLANNED, plan="Boost + Lung", plan_uid="2.25.8 + 2.25.71"), PLANNED, ()),
        (PLANNED, replace(PLANNED, plan_uid="2.25.7"), ("wrong_plan",)),
        (PLANNED, replace(PLANNED, isocentre_mm=(-61.0, 12.5, 141.0)), ("wrong_isocentre",)),
        (PLANNED, replace(PLANNED, isocentre_mm=(np.nan, 12.5, 140.0)), ("wrong_isocentre",)),
        (PLANNED, replace(PLANNED, couch_deg=0.0), ("wrong_couch_angle",)),
        (PLANNED, Identity("P1", "", "GTV"), ("plan_not_given",)),
        (PLANNED, replace(PLANNED, couch_deg=None), ("plan_not_given",)),
        (OPEN.identity, PLANNED, ("plan_not_in_bundle",)),
        (OPEN.identity, Identity("P1", "Replan", "GTV"), ("wrong_plan",)),
    ],
)
def test_another_plan_isocentre_or_couch_angle_is_a_hold(loaded, treatment, reasons):
    permit = judge(replace(OPEN, identity=loaded), treatment, 1020 * MS)
    assert (permit.beam_on, permit.reasons) == (not reasons, reasons)


def test_the_daemons_reasons_come_through():
    held = replace(OPEN, decision=Decision(time_ns=1000 * MS, reasons=(Hold.COUGH,)))
    permit = judge(held, OPEN.identity, 1020 * MS)
    assert (permit.beam_on, permit.reasons) == (False, ("cough",))


@pytest.fixture
def client_and_publisher():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, zmq.Context.instance().socket(zmq.PUB) as publisher:
        publisher.bind(f"ipc://{folder}/decisions")
        with Client("P1", "GTV", f"ipc://{folder}", wait_s=0) as client:
            yield client, publisher


def open_for_an_hour(client, publisher):
    publisher.send(m.encode(replace(OPEN, sent_ns=time.time_ns(), expires_ns=time.time_ns() + 3_600_000 * MS)))
    return client.permit(0.05)


def test_silence_holds_even_if_the_wall_clock_says_that_the_decision_is_good(client_and_publisher):
    until(lambda: open_for_an_hour(*client_and_publisher))
    client = client_and_publisher[0]
    assert until(lambda: client.permit().reasons) == ("silence",)


def test_a_message_that_cannot_be_read_cancels_the_last_decision(client_and_publisher, monkeypatch):
    monkeypatch.setattr("tidaltrack.protocol.client.LIFETIME_NS", 3_600_000 * MS)
    client, publisher = client_and_publisher
    until(lambda: open_for_an_hour(client, publisher))
    publisher.send(b'{"type":"decision","version":2}')
    assert until(lambda: client.permit().reasons) == ("silence",)


def followed(now_ns, *reasons):
    """At y = 0 now, and rising by 1 mm in each second."""
    curve = CurvePoint(now_ns - 1000 * MS, (3, -1, 0), 1), CurvePoint(now_ns + 3000 * MS, (3, 3, 0), 1)
    decision = Decision(time_ns=now_ns, planned_mm=(1, 0, 0), curve=curve, may_follow=True, reasons=reasons)
    return replace(OPEN, sent_ns=now_ns, expires_ns=now_ns + 150 * MS, decision=decision)


def test_the_aim_is_for_the_readers_own_delay_and_keeps_the_gates_rules(client_and_publisher):
    client, publisher = client_and_publisher

    def aim(view=None, reasons=(Hold.OUTSIDE_WINDOW,), **changes):
        publisher.send(m.encode(replace(followed(time.time_ns(), *reasons), **changes)))
        return client.aim(2, view, wait_s=0.05)

    assert until(aim).shift_mm == pytest.approx((2, 2.08, 0), abs=0.1)
    until(lambda: aim(BeamsEyeView(0, 90, 360)).shift_mm == pytest.approx((2.08, -2, 0), abs=0.1))
    until(lambda: aim(BeamsEyeView(0, 90, 10)) == Aim(("wrong_couch_angle",)))
    until(lambda: aim(identity=Identity("P2", "Plan", "GTV")) == Aim(("wrong_patient",)))
    until(lambda: aim(expires_ns=time.time_ns()) == Aim(("expired",)))
    until(lambda: aim(reasons=[Hold.REPLAY]) == Aim(("replay",)))
    until(lambda: client.aim(2) == Aim(("silence",)))
    with pytest.raises(ValueError, match="ahead_s"):
        client.aim(np.nan)


def test_only_the_windows_reasons_are_published_with_leave_to_follow():
    def on_the_wire(*reasons):
        published = m.Published(**asdict(OPEN) | {"decision": replace(followed(0).decision, reasons=reasons)})
        return b'"may_follow":true' in m.encode(published)

    assert {each for each in Hold if on_the_wire(each)} == {Hold.OUTSIDE_WINDOW, Hold.DEPTH_UNKNOWN, Hold.OFF_PLAN}
    assert not on_the_wire(Hold.REPLAY, Hold.OUTSIDE_WINDOW)


@pytest.mark.parametrize("reason", [Hold.REPLAY, Hold.NO_ROOM, Hold.NO_DELAYS])
def test_a_dry_run_still_shows_what_the_tracker_would_have_followed(reason):
    assert followed(0, reason, Hold.OUTSIDE_WINDOW).tracked == followed(0, Hold.OUTSIDE_WINDOW).decision


def test_without_a_daemon_sending_says_so_and_never_blocks(client_and_publisher):
    assert not client_and_publisher[0].send_frame("a", np.zeros((4, 4), np.uint8), 1)


@pytest.mark.parametrize("dtype", [np.float32, np.int16, np.uint32])
def test_pixels_that_would_wrap_or_round_are_refused(client_and_publisher, dtype):
    with pytest.raises(ValueError, match="uint16"):
        client_and_publisher[0].send_frame("a", np.zeros((4, 4), dtype), 1)
