import os
import signal
import socket
import subprocess
import sys
import tempfile

import pytest

from tests.live import PATIENCE_S, answer, connected, next_published, serving, tidaltrack, until
from tidaltrack.protocol.client import Client
from tidaltrack.protocol.connection import Daemon
from tidaltrack.protocol.decision import Hold
from tidaltrack.runtime.daemon.notify import notify


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield folder


@pytest.fixture
def manager():
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.settimeout(PATIENCE_S)
        yield manager


def test_it_tells_systemd_that_it_is_ready_feeds_the_watchdog_and_stops_with_a_hold(bundle, folder, manager):
    manager.bind(f"{folder}/notify")
    environment = os.environ | {"NOTIFY_SOCKET": f"{folder}/notify"}
    with serving(bundle, "--address", f"ipc://{folder}", "--recordings", folder, env=environment) as process:
        assert [manager.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
        with connected(Daemon(f"ipc://{folder}")) as (_, feed):
            process.send_signal(signal.SIGTERM)
            next_published(feed, lambda published: published.decision.reasons == (Hold.NO_BUNDLE,))
        assert process.wait(PATIENCE_S) == 0


def test_it_cannot_dump_core_whatever_its_limits(folder):
    """The kernel is asked from inside, as the process ends."""
    script = (
        "import atexit, ctypes; from tidaltrack.workbench.cli import main; "
        "say = lambda: print('dumpable', ctypes.CDLL(None).prctl(3)); say(); atexit.register(say); main()"
    )
    command = [sys.executable, "-c", script, "serve", folder, "--address", f"ipc://{folder}"]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "dumpable 1\ndumpable 0\n"


def test_a_fault_in_the_room_file_shows_before_any_patient_is_loaded(folder):
    done = tidaltrack("serve", "--room", f"{folder}/room.toml", "--address", f"ipc://{folder}")
    assert "room.toml: this cannot be read" in done.stderr


def test_systemd_may_listen_on_an_abstract_socket(folder, manager, monkeypatch):
    manager.bind(f"\0{folder}")
    monkeypatch.setenv("NOTIFY_SOCKET", f"@{folder}")
    notify("READY=1")
    assert manager.recv(99) == b"READY=1"


def test_a_killed_daemon_is_a_held_beam_and_its_successor_starts_with_no_patient(bundle, folder):
    daemon = Daemon(f"ipc://{folder}")
    with Client("SPOT-1", "GTV", daemon.address, wait_s=0) as client:
        with serving(bundle, "--address", daemon.address, "--recordings", folder):
            until(lambda: client.permit(0.05).published)
        until(lambda: client.permit().reasons == ("silence",))
        with serving("--address", daemon.address, "--recordings", folder), connected(daemon) as (_, feed):
            until(lambda: client.permit(0.05).reasons == ("no_bundle",))
            daemon.load(bundle)
            assert answer(client, feed).decision.position_mm
