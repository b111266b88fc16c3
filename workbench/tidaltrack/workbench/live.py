"""Play the imaging system for a live daemon, and start a private daemon to play to."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from tidaltrack.protocol.connection import Daemon, Feed, Sender
from tidaltrack.protocol.decision import Decision
from tidaltrack.protocol.dose import Basis
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.messages import Beam, Loaded, Published
from tidaltrack.runtime.inputs.events import CouchMoved, MarkerSample
from tidaltrack.runtime.inputs.pairing import SAME_EXPOSURE_NS
from tidaltrack.workbench.files.session import Session, WholeFrame
from tidaltrack.workbench.files.track import Setup, write_track

START_S = 120.0
STOP_S = 30.0
SILENCE_S = 10.0
LEAD_IN_NS = 300_000_000  # time to read the first frames
LAST_ANSWER_NS = 1_000_000_000

Sent = WholeFrame | MarkerSample | CouchMoved | Beam


@dataclass(frozen=True, kw_only=True)
class RunningDaemon(Daemon):
    address: str
    process: subprocess.Popen[bytes]
    log: Path
    recordings: Path


@contextmanager
def running_daemon(
    bundle: Path | None, settings: Path | None = None, recordings: Path | None = None
) -> Iterator[RunningDaemon]:
    """A real `tidaltrack serve` on an address of its own. Without `recordings`, they are deleted afterwards."""
    # In /tmp, because a socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="tidaltrack-", dir="/tmp") as scratch:
        address, log, recordings = f"ipc://{scratch}", Path(scratch, "log"), recordings or Path(scratch, "recordings")
        command = [sys.executable, "-m", "tidaltrack.workbench", "serve", *([str(bundle.absolute())] if bundle else [])]
        command += ["--address", address, "--no-keys", "--recordings", str(recordings)]
        command += ["--settings", str(settings)] if settings else []
        environment = {name: value for name, value in os.environ.items() if name != "NOTIFY_SOCKET"}
        with log.open("wb") as file:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, env=environment)
        try:
            daemon = RunningDaemon(address=address, process=process, log=log, recordings=recordings)
            _await_start(daemon)
            yield daemon
        finally:
            process.terminate()
            process.send_signal(signal.SIGCONT)
            with suppress(subprocess.TimeoutExpired):
                process.wait(STOP_S)
            process.kill()
            process.wait()


def _await_start(daemon: RunningDaemon) -> None:
    deadline_s = time.monotonic() + START_S
    with Feed(daemon) as feed:
        while feed.receive(0.1) is None:
            if daemon.process.poll() is not None or time.monotonic() > deadline_s:
                raise InputError(f"The daemon did not start. It said:\n{daemon.log.read_text()}")


def await_loaded(daemon: Daemon) -> Loaded:
    """Allows for a `serve` that was started a moment ago, or is still opening its bundle."""
    if (loaded := daemon.status(START_S).loaded) is None:
        raise InputError(f"The daemon at {daemon} has no bundle. Load one with `tidaltrack load BUNDLE`.")
    return loaded


def fresh_session(daemon: Daemon) -> Loaded:
    """A replay's session, which has seen nothing and never permits a beam."""
    loaded = daemon.begin_replay().loaded
    assert loaded
    return loaded


def start_time_ns() -> int:
    """When to begin events that are about to be played."""
    return time.time_ns() + LEAD_IN_NS


def play(events: Iterable[Sent], daemon: Daemon, loaded: Loaded) -> Iterator[tuple[Decision, int]]:
    """Send each event at its own time. Yields every decision with its time of arrival, up to the last frame's."""
    with Feed(daemon) as feed, Sender(daemon, loaded.replay) as sender:
        listener = Listener(feed, daemon, loaded.session, "during the replay")
        while not (sender.wait_until_ready(0) and listener.sent_ns):
            yield from listener.hear(0.01)
        last_frame_ns = 0
        for time_ns, group in groupby(events, key=lambda event: event.time_ns):
            together = list(group)  # read before it is due
            while (wait_ns := time_ns - time.time_ns()) > 0:
                yield from listener.hear(max(wait_ns / 1e9, 0.001))
            for event in together:
                send(sender, event)
                last_frame_ns = time_ns if isinstance(event, WholeFrame) else last_frame_ns
            while heard := listener.hear(0):
                yield from heard
        give_up_ns = time.time_ns() + LAST_ANSWER_NS
        while listener.answered_ns < last_frame_ns - SAME_EXPOSURE_NS and listener.sent_ns < give_up_ns:
            yield from listener.hear(0.1)


def replay(
    session: Session, daemon: Daemon, loaded: Loaded, out: Path, on_decision: Callable[[Decision], None]
) -> None:
    """Play a session's files, and write the decision for each exposure under its original time."""
    start_ns = start_time_ns()
    answered = False
    with write_track(out, list(loaded.views), session.exposures(start_ns), Setup.of(loaded)) as track:
        for decision, arrived_ns in play(session.events(start_ns), daemon, loaded):
            if decision.exposure_ns is None:
                track.add(decision)
            else:
                track.add(decision, latency_ms=(arrived_ns - decision.exposure_ns) / 1e6)
                answered = True
            on_decision(decision)
        if not answered:
            problem = daemon.status().problem or "With keys, give the `client` folder."
            raise InputError(f"The daemon at {daemon} answered no exposure. {problem}")


def send(sender: Sender, event: Sent) -> bool:
    """Whether it was taken."""
    match event:
        case WholeFrame(time_ns, view, pixels, pose):
            dose = event.dose.mgy, event.dose.basis is Basis.ESTIMATED
            return sender.send_frame(view, pixels, time_ns, pose.gantry_deg, pose.isocentre_px, event.couch_deg, *dose)
        case MarkerSample():
            return sender.send_markers(event.values, event.time_ns)
        case CouchMoved():
            return sender.send_couch_moved(event.time_ns, event.moving, event.couch_deg)
    return sender.send_beam(event.on, event.time_ns, event.following)


class Listener:
    """Follows one session's decisions as the tracker made them, and gives up if it ends or the daemon goes quiet."""

    def __init__(self, feed: Feed, daemon: Daemon, session: str, when: str) -> None:
        self._feed, self._daemon, self._session, self._when = feed, daemon, session, when
        self._heard_s = time.monotonic()
        self.sent_ns = self.answered_ns = 0

    def hear(self, timeout_s: float) -> list[tuple[Decision, int]]:
        published = self._feed.receive(min(timeout_s, 1))
        if not isinstance(published, Published):
            if time.monotonic() - self._heard_s > SILENCE_S:
                raise InputError(f"The daemon at {self._daemon} has gone silent. See its log, and start it again.")
            return []
        if published.session != self._session:
            raise InputError(f"The session at {self._daemon} ended {self._when}. Load the bundle, and try again.")
        self._heard_s, self.sent_ns = time.monotonic(), published.sent_ns
        self.answered_ns = published.decision.exposure_ns or self.answered_ns
        return [(published.tracked, time.time_ns())]
