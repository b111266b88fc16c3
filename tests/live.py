"""Drive a real daemon from a test. Everything waits for a condition, so a loaded machine only makes it slower."""

import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress

import numpy as np

from tests.spot import PLANNED_MM, ROOM, spot_frame
from tidaltrack.protocol.connection import Feed, Sender
from tidaltrack.protocol.messages import Published
from tidaltrack.protocol.room import room_text

PATIENCE_S = 90
TIDALTRACK = [sys.executable, "-m", "tidaltrack.workbench"]
_rng = np.random.default_rng(0)


def until(condition, pause_s=0.02):
    deadline_s = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline_s, "it never happened"
        time.sleep(pause_s)
    return result


def tidaltrack(*arguments, **options):
    command = [*TIDALTRACK, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE_S, **options)


@contextmanager
def serving(*arguments, **options):
    """`serve` with exactly these arguments, which must name a private address."""
    with subprocess.Popen([*TIDALTRACK, "serve", *map(str, arguments)], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def ready_settings(folder, daemon="", top="beam_on_ms = 400\nbeam_off_ms = 400"):
    """A settings file with which a daemon may permit a beam in the spot's room."""
    (folder / "room.toml").write_text(room_text(ROOM))
    (folder / "settings.toml").write_text(f'{top}\n[daemon]\nroom = "room.toml"\n{daemon}')
    return folder / "settings.toml"


def free_ports():
    """The first of four free ports in a row."""
    while True:
        with ExitStack() as held, suppress(OSError, OverflowError):
            first = held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for port in range(first + 1, first + 4):
                held.enter_context(socket.create_server(("127.0.0.1", port)))
            return first


def send_exposure(sender, point_mm=PLANNED_MM, ahead_s=0.0, views=ROOM):
    frames = {name: spot_frame(ROOM[name], point_mm, _rng) for name in views}
    time_ns = time.time_ns() + round(ahead_s * 1e9)
    for name, pixels in frames.items():
        sender.send_frame(name, pixels, time_ns)
    return time_ns


def next_published(feed, wanted=lambda published: True, within_s=PATIENCE_S):
    deadline_s = time.monotonic() + within_s
    while time.monotonic() < deadline_s:
        if isinstance(message := feed.receive(0.05), Published) and wanted(message):
            return message
    assert within_s < PATIENCE_S, "no such decision came"
    return None


def answer(sender, feed, point_mm=PLANNED_MM, views=ROOM, ahead_s=0.0):
    """The decision for an exposure. One that a stall made late, or split from its partner, is sent again."""

    def attempt():
        time_ns = send_exposure(sender, point_mm, ahead_s, views)
        published = next_published(feed, lambda published: published.decision.exposure_ns == time_ns, within_s=2)
        return published and len(published.decision.sightings) == len(views) and published

    return until(attempt)


@contextmanager
def connected(daemon):
    with Sender(daemon) as sender, Feed(daemon) as feed:
        assert sender.wait_until_ready(PATIENCE_S)
        next_published(feed)
        yield sender, feed
