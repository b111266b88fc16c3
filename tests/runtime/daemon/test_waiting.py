"""Waits for a partner, on a clock that the test moves."""

import tempfile
import time
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

from tests.spot import ROOM, spot_frame
from tidaltrack.protocol.address import parse_address
from tidaltrack.protocol.messages import Counters
from tidaltrack.runtime.daemon.loop import Loop
from tidaltrack.runtime.daemon.session import Session
from tidaltrack.runtime.daemon.settings import DaemonSettings
from tidaltrack.runtime.daemon.sockets import bound_sockets
from tidaltrack.runtime.inputs.events import Frame, Tick
from tidaltrack.runtime.inputs.pairing import Pairing
from tidaltrack.runtime.settings import Settings

MS = 1_000_000
SETTINGS = Settings(daemon=DaemonSettings(record="nothing"))


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(ns=time.time_ns(), strftime=time.strftime, gmtime=time.gmtime)
    clock.time_ns, clock.monotonic = lambda: clock.ns, lambda: clock.ns / 1e9
    for module in ("loop", "session", "publisher"):
        monkeypatch.setattr(f"tidaltrack.runtime.daemon.{module}.time", clock)
    return clock


def test_frames_do_not_pile_up_while_one_is_always_waiting(bundle, clock):
    session, rng, sent, held = Session(bundle, SETTINGS), np.random.default_rng(0), [], []

    def stopping():
        """One view alone, so fast that each frame comes before a tick has answered the last."""
        clock.ns += 3 * MS
        if len(held) % 4 == 0:
            sent.append(weakref.ref(pixels := spot_frame(ROOM["a"], (0, 0, 0), rng)))
            session.inbox.add(Frame(clock.ns, "a", pixels))
        held.append(sum(each() is not None for each in sent))
        return len(sent) == 25

    with tempfile.TemporaryDirectory() as folder, bound_sockets(parse_address(f"ipc://{folder}"), None) as sockets:
        Loop(sockets, SETTINGS, session).run(stopping)
    assert max(held[-40:]) <= 5


def test_the_wait_counts_as_lateness_even_if_the_senders_clock_is_ahead(bundle, clock):
    session, pairing = Session(bundle, SETTINGS), Pairing("ab")
    session.handle(Frame(clock.ns + MS, "a", np.zeros(ROOM["a"].shape, np.uint16)))
    (as_recorded,) = session.catch_up()
    session.close(Counters())
    pairing.add(as_recorded)
    assert pairing.add(Tick(clock.ns + 42 * MS))[0].late_ns == 41 * MS
