import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import zmq

from tests.live import PATIENCE_S, answer, connected, next_published, send_exposure, until
from tests.spot import IDENTITY, ROOM, spot_frame
from tidaltrack.protocol import messages as m
from tidaltrack.protocol.connection import Feed, Preview
from tidaltrack.protocol.decision import Hold
from tidaltrack.runtime.daemon.sockets import TRANSPORT_LIMIT_BYTES
from tidaltrack.runtime.recording.reader import read_recording

POINT_MM = (4.0, -3.0, 2.0)


def held_for(reason):
    return lambda published: reason in published.decision.reasons and not published.decision.gate


def counted(daemon, name, at_least=1):
    return until(lambda: (count := getattr(daemon.status().counters, name)) >= at_least and count)


@pytest.fixture
def raw(daemon):
    with daemon.connect("input", zmq.PUSH, {}) as socket:
        yield socket


def test_an_exposure_is_answered_with_its_position_identity_and_expiry(daemon):
    with connected(daemon) as (sender, feed):
        published = answer(sender, feed, POINT_MM)
    assert published.decision.position_mm == pytest.approx(POINT_MM, abs=0.3)
    assert (published.identity, published.bundle) == (IDENTITY, daemon.status().loaded.bundle)
    assert published.expires_ns == published.decision.time_ns + 150_000_000
    assert published.recording == "on"


def test_with_no_input_it_publishes_numbered_holds(daemon):
    with Feed(daemon) as feed:
        first, second = next_published(feed), next_published(feed)
    assert second.sequence == first.sequence + 1
    assert held_for(Hold.STALE_IMAGE)(second)


def test_one_view_alone_is_answered(daemon):
    with connected(daemon) as (sender, feed):
        sightings = answer(sender, feed, POINT_MM, views="b").decision.sightings
    assert sightings["b"].pixel == pytest.approx(ROOM["b"].pixel_from_room(POINT_MM), abs=0.5)


@pytest.mark.parametrize(("ahead_s", "words"), [(3600, "in the future"), (-3600, "old on arrival")])
def test_a_sender_whose_clock_is_off_holds_the_beam_and_poisons_nothing(daemon, ahead_s, words):
    with connected(daemon) as (sender, feed):
        send_exposure(sender, ahead_s=ahead_s)
        next_published(feed, held_for(Hold.CLOCK_OFF))
        assert counted(daemon, "mistimed", 2) == 2
        assert words in daemon.status().problem
        assert answer(sender, feed).decision.position_mm


def test_a_clock_too_far_behind_for_its_images_to_count_is_named(daemon):
    with connected(daemon) as (sender, _):
        assert until(lambda: send_exposure(sender, ahead_s=-0.35) and "clock is behind" in daemon.status().problem)


def test_late_frames_are_known_to_be_stale_however_fast_they_come(daemon):
    with connected(daemon) as (sender, feed):
        decisions = [time.sleep(0.01) or answer(sender, feed, ahead_s=-0.35).decision for _ in range(80)]
    # Without ticks between them, the tracker's time would fall back to the frames' own.
    assert np.median([each.time_ns - each.exposure_ns for each in decisions]) > 200_000_000
    assert not any(each.gate for each in decisions)


def test_a_couch_move_counts_even_with_a_wrong_time(daemon):
    with connected(daemon) as (sender, feed):
        sender.send_couch_moved(0)
        assert next_published(feed, held_for(Hold.COUCH_MOVED))


def test_a_session_that_begins_during_a_couch_move_is_held_until_it_ends(daemon, bundle):
    daemon.end()
    with connected(daemon) as (sender, feed):
        sender.send_couch_moved(time.time_ns(), moving=True)
        counted(daemon, "unexpected")
        daemon.load(bundle)
        during = answer(sender, feed)
        sender.send_couch_moved(time.time_ns(), moving=False)
        assert until(lambda: answer(sender, feed).decision.position_mm)
    assert held_for(Hold.COUCH_MOVED)(during)
    assert during.decision.position_mm is None


def test_a_marker_that_is_not_a_number_holds_the_beam(daemon):
    with connected(daemon) as (sender, feed):
        assert until(
            lambda: (
                sender.send_markers({"chest": np.nan}, time.time_ns())
                and next_published(feed, held_for(Hold.NOT_A_NUMBER), within_s=2)
            )
        )


def test_absurd_marker_values_do_not_stop_it(daemon):
    with connected(daemon) as (sender, feed):
        for number in range(30):
            sender.send_markers({"x": (-1) ** number * 1.7e308, f"new {number}": 5e-324}, time.time_ns())
            published = answer(sender, feed)
    assert published.decision.position_mm
    assert not published.decision.gate


def test_malformed_messages_are_counted_and_the_same_socket_goes_on(daemon, raw):
    rng = np.random.default_rng(0)
    bad = [b"", b"{}", b"[1]", b'{"version":1,"type":"launch"}', b'{"version":7}', rng.bytes(100_000)]
    bad.append(m.encode(m.FrameHeader(view="a", time_ns=1, rows=9, columns=9), np.zeros((2, 2), np.uint16)))
    for data in bad:
        raw.send(data)
    raw.send_multipart([b"frame", b"{}", b"pixels"])
    raw.send(m.encode(m.Couch(time_ns=time.time_ns(), moving=False)))
    assert counted(daemon, "malformed", 8) == 8
    with connected(daemon) as (sender, feed):
        assert answer(sender, feed).decision.position_mm


def test_oversized_messages_are_counted_and_silence_nothing(daemon, raw):
    raw.send(bytes(m.MAX_MESSAGE_BYTES + 1), copy=False)
    assert counted(daemon, "oversized") == 1
    before = daemon.status().counters.disconnections
    raw.send(bytes(TRANSPORT_LIMIT_BYTES + 1), copy=False)
    counted(daemon, "disconnections", before + 1)
    assert until(lambda: raw.send(b"heard again") or daemon.status().counters.malformed)


@pytest.mark.parametrize(("view", "shape", "words"), [("c", (192, 224), 'no view "c"'), ("a", (224, 192), "224 rows")])
def test_a_frame_that_the_bundle_cannot_use_is_counted_and_explained(daemon, view, shape, words):
    with connected(daemon) as (sender, _):
        until(
            lambda: (
                sender.send_frame(view, np.ones(shape, np.uint16), time.time_ns()) and words in daemon.status().problem
            )
        )
    counters = daemon.status().counters
    assert counters.unexpected >= 1
    assert counters.frames == 0


@pytest.mark.parametrize(("view", "shape"), [("b", (96, 112)), ("B", (192, 224))], ids=["binned", "renamed"])
def test_a_frame_that_the_bundle_cannot_use_holds_by_name(daemon, view, shape):
    with connected(daemon) as (sender, feed):
        assert until(
            lambda: (
                sender.send_frame(view, np.ones(shape, np.uint16), time.time_ns())
                and next_published(feed, held_for(Hold.WRONG_FRAME), within_s=2)
            )
        )


def test_a_message_that_cannot_be_read_holds(daemon, raw):
    with connected(daemon) as (_, feed):
        raw.send(b'{"type":"couch_moved","version":1,"time_ns":"now"}')
        assert next_published(feed, held_for(Hold.BAD_MESSAGE))


def test_a_beam_message_stamped_in_milliseconds_is_held_counted_and_recorded(daemon):
    session = daemon.status().loaded.session
    with connected(daemon) as (sender, feed):
        sender.send_beam(True, time.time_ns() // 10**6)
        next_published(feed, held_for(Hold.CLOCK_OFF))
    assert daemon.status().counters.mistimed == 1
    daemon.end()
    [refused] = read_recording(daemon.recordings / f"{session}.mcap").items(["clock_off", "beam"])
    assert (refused.message, refused.beam_on) == ("beam", True)


def test_a_bad_command_gets_a_refusal(daemon):
    with daemon.connect("control", zmq.REQ, {zmq.RCVTIMEO: 1000 * PATIENCE_S}) as socket:
        socket.send(b"load everything")
        assert b'"type":"refusal"' in socket.recv()
    assert daemon.status().loaded


def test_a_sender_can_restart(daemon):
    sessions = set()
    for _ in range(2):
        with connected(daemon) as (sender, feed):
            sessions.add(answer(sender, feed).session)
    assert len(sessions) == 1


def test_after_a_stall_it_drops_and_counts_the_backlog_and_answers_the_newest(daemon):
    def stall():
        daemon.process.send_signal(signal.SIGSTOP)
        try:
            times = [time.sleep(0.003) or send_exposure(sender) for _ in range(20)]
        finally:
            daemon.process.send_signal(signal.SIGCONT)
        newest = next_published(feed, lambda published: published.decision.exposure_ns == times[-1], within_s=2)
        return newest and daemon.status().counters.dropped_frames

    with connected(daemon) as (sender, feed):
        assert until(stall) >= 2


def test_the_monitor_feed_has_statuses_and_the_pixels_that_were_read(daemon):
    frame, seen = spot_frame(ROOM["a"], POINT_MM, np.random.default_rng(1)), {}

    def listen():
        sender.send_frame("a", frame, time.time_ns())
        while message := monitor.receive(0.01):
            seen[type(message)] = message
        return seen.keys() == {m.Published, m.Status, Preview}

    with connected(daemon) as (sender, _), Feed(daemon, "monitor") as monitor:
        until(listen)
    assert (seen[Preview].header.left_px, seen[Preview].header.top_px) == (32, 16)
    assert np.array_equal(seen[Preview].pixels, frame[16:176, 32:192])
    assert seen[m.Status].loaded.window_mm == 3


def test_a_monitor_that_never_reads_blocks_nothing(daemon):
    stuck = daemon.connect("monitor", zmq.SUB, {zmq.RCVHWM: 1, zmq.SUBSCRIBE: b""})
    with stuck, connected(daemon) as (sender, feed):
        assert stuck.poll(1000 * PATIENCE_S)
        assert all(answer(sender, feed).decision.sightings for _ in range(150))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can look into an undumpable process")
def test_it_opens_no_network_socket_and_loads_no_training_library(daemon):
    with connected(daemon) as (sender, feed):
        answer(sender, feed)
    process = Path(f"/proc/{daemon.process.pid}")
    links = {os.path.realpath(path).rpartition("/")[2] for path in (process / "fd").iterdir()}
    tables = [path for name in ("tcp", "tcp6", "udp", "udp6") if (path := process / "net" / name).exists()]
    on_network = {f"socket:[{row.split()[9]}]" for table in tables for row in table.read_text().splitlines()[1:]}
    assert any(link.startswith("socket:") for link in links)
    assert not links & on_network
    assert not [name for name in ("torch", "scipy", "onnx", "numba") if f"/{name}/" in (process / "maps").read_text()]
