"""The daemon's one loop: read what has come, hand it to the tracker, publish, and keep time."""

import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import zmq

from tidaltrack.protocol import messages as m
from tidaltrack.protocol.decision import Decision, Hold
from tidaltrack.protocol.errors import InputError
from tidaltrack.runtime.daemon.health import Health
from tidaltrack.runtime.daemon.intake import admit
from tidaltrack.runtime.daemon.notify import notify
from tidaltrack.runtime.daemon.publisher import Publisher, status_of
from tidaltrack.runtime.daemon.session import Session
from tidaltrack.runtime.daemon.sockets import Sockets
from tidaltrack.runtime.inputs.events import Arrival, CouchMoved, DroppedFrame, Frame, Tick
from tidaltrack.runtime.inputs.room import RoomState
from tidaltrack.runtime.settings import Settings

TICK_S = 0.04  # without a decision for this long, the tracker is asked for one
RENEW_S = 0.05  # or sooner, once the last decision has only this long to live
STATUS_S = 0.5
READ_FOR_S = 0.02  # at a stretch, so that a flood cannot starve the decisions
IN_USE = (
    "The daemon is in a live session, which a replay would end. Replay to a `tidaltrack serve` on another --address, "
    "or, if that session is over, begin a new one with `tidaltrack load BUNDLE`."
)

log = logging.getLogger(__name__)
_commands = m.Decoder[m.Load | m.Command](m.Load | m.Command)


class Loop:
    def __init__(self, sockets: Sockets, settings: Settings, session: Session | None) -> None:
        self._sockets, self._settings, self._session = sockets, settings, session
        self._publisher, self._health, self._room = Publisher(sockets), Health(), RoomState()
        self._worker = ThreadPoolExecutor(1, "sessions")
        self._change: tuple[list[bytes], Future[Session | None]] | None = None  # who asked, and its outcome
        self._tick_at_s = self._status_at_s = 0.0

    def run(self, stopping: Callable[[], bool]) -> None:
        poller = zmq.Poller()
        for socket in (self._sockets.input, self._sockets.control):
            poller.register(socket, zmq.POLLIN)
        try:
            busy = False
            while not stopping():
                ready = dict(poller.poll(0 if busy else self._idle_ms()))
                now_s = time.monotonic()  # before the reading, so that no stall lets a tick overtake a partner
                if self._sockets.input in ready:
                    self._read_input()
                busy = self._track()
                if self._sockets.control in ready:
                    self._answer_command()
                busy |= self._keep_time(now_s)
                if (session := self._session) and (busy or session.due_ns is None):  # not between two partners
                    for frame in session.catch_up():
                        self._publisher.preview(frame, session)
        finally:
            if self._change:
                self._finish_change(*self._change)
            self._begin_change(None, [])
            self._worker.shutdown()

    def _idle_ms(self) -> int:
        return max(0, int(1000 * (self._tick_at_s - time.monotonic())) + 1)

    def _read_input(self) -> None:
        socket, until_s = self._sockets.input, time.monotonic() + READ_FOR_S
        with suppress(zmq.Again):
            while time.monotonic() < until_s:
                parts = [part.buffer for part in socket.recv_multipart(zmq.NOBLOCK, copy=False)]
                now_ns = time.time_ns()
                for event in admit(parts, now_ns, self._session, self._health, self._room):
                    assert self._session
                    self._session.inbox.add(event)
        if self._session and self._session.wanted_live:
            log.info("A live frame has come, so the replay's session ends.")
            self._begin_change(self._session.bundle.folder, [], self._session.bundle.id)

    def _track(self) -> bool:
        """Up to the next answer to an exposure. Says whether there was one, so that more may be waiting."""
        answered = False
        while (session := self._session) and not answered:
            if (event := session.inbox.take(time.time_ns())) is None:
                break
            if isinstance(event, DroppedFrame) and event.overload:
                self._health.refuse("dropped_frames", "Frames are arriving faster than they can be tracked.")
            self._health.counters.frames += isinstance(event, Frame)
            answered = self._handle(event, session)
        return answered

    def _handle(self, event: Arrival, session: Session) -> bool:
        """Says whether the frames of an exposure were read."""
        decisions = session.handle(event)
        for decision in decisions:
            published = self._publisher.decision(decision, session)
            session.record(published)
            # Only a tick tells the tracker the time, and so how late a fast stream of frames is.
            left_s = (published.expires_ns - published.sent_ns) / 1e9
            self._tick_at_s = time.monotonic() + min(TICK_S, left_s - RENEW_S)
            if decision.exposure_ns is not None:
                self._health.answered(published.sent_ns - decision.exposure_ns)
        if (due_ns := session.due_ns) is not None:
            self._tick_at_s = min(self._tick_at_s, time.monotonic() + (due_ns - time.time_ns()) / 1e9)
        return any(decision.sightings for decision in decisions)

    def _keep_time(self, now_s: float) -> bool:
        """Says whether a tick ended an exposure's wait."""
        answered = False
        if now_s >= self._tick_at_s:
            self._tick_at_s = now_s + TICK_S
            if self._session:
                answered = self._handle(Tick(time.time_ns()), self._session)
            else:
                self._hold()
        if self._change and self._change[1].done():
            self._finish_change(*self._change)
        if now_s >= self._status_at_s:
            self._status_at_s = now_s + STATUS_S
            notify("WATCHDOG=1")
            self._publisher.status(self._session, self._health)
            self._count_disconnections()
            if self._session and self._health.idle_s > 60 * self._settings.daemon.idle_minutes:
                log.info("No frame has come for %g minutes.", self._settings.daemon.idle_minutes)
                self._begin_change(None, [])
        return answered

    def _hold(self) -> None:
        self._publisher.decision(Decision(time_ns=time.time_ns(), reasons=(Hold.NO_BUNDLE,)), None)

    def _count_disconnections(self) -> None:
        while self._sockets.disconnections.poll(0):
            self._sockets.disconnections.recv_multipart()
            self._health.counters.disconnections += 1

    def _answer_command(self) -> None:
        *asker, data = self._sockets.control.recv_multipart()
        try:
            command, _ = _commands.decode(data)
        except m.WireError as error:
            self._health.refuse("malformed", words := f"A command could not be read: {error}.")
            return self._reply(asker, m.Refusal(reason=words))
        if isinstance(command, m.Command) and command.action == "status":
            self._count_disconnections()
            self._reply(asker, status_of(self._session, self._health))
        elif self._change:
            self._reply(asker, m.Refusal(reason="The daemon is still loading or ending a session. Try again."))
        elif isinstance(command, m.Load):
            self._begin_change(Path(command.bundle), asker)
        elif command.action == "end":
            self._begin_change(None, asker)
        elif not self._session:
            self._reply(asker, m.Refusal(reason="No bundle is loaded. Run `tidaltrack load BUNDLE`."))
        elif command.action == "replay" and self._session.in_use:
            self._reply(asker, m.Refusal(reason=IN_USE))
        else:
            self._begin_change(self._session.bundle.folder, asker, self._session.bundle.id, command.action == "replay")
        return None

    def _begin_change(
        self, folder: Path | None, asker: list[bytes], bundle_id: str | None = None, replay: bool = False
    ) -> None:
        """The old session ends first, so a load that fails never leaves the last patient in place."""
        old, counters = self._session, self._health.counters
        self._session, self._health = None, Health()
        self._hold()

        def change() -> Session | None:
            if old:
                old.close(counters, for_replay=replay)
            return Session(folder, self._settings, bundle_id, replay) if folder else None

        self._change = asker, self._worker.submit(change)

    def _finish_change(self, asker: list[bytes], outcome: Future[Session | None]) -> None:
        self._change, self._health = None, Health()
        try:
            self._session = outcome.result()
        except Exception as error:  # no bundle, however broken, may stop the daemon
            words = str(error) if isinstance(error, InputError) else f"Cannot load the bundle: {error}."
            log.warning("A bundle was refused.")  # the reason names its folder, which may name a patient
            self._reply(asker, m.Refusal(reason=f"{words} No bundle is loaded now."))
        else:
            now_ns, until_ns = time.time_ns(), self._room.moving_until_ns
            if self._session and now_ns < until_ns and not self._session.loaded.replay:
                self._handle(CouchMoved(now_ns, moving=True if until_ns == math.inf else None), self._session)
            self._reply(asker, status_of(self._session, self._health))
        self._status_at_s = 0

    def _reply(self, asker: list[bytes], reply: m.Status | m.Refusal) -> None:
        if asker:
            self._sockets.control.send_multipart([*asker, m.encode(reply)])
