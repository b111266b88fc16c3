"""The bridge's connections: the daemon's feed, a port for viewers, and another for imagers."""

import select
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from socketserver import BaseRequestHandler, ThreadingTCPServer
from typing import Any, NoReturn

from tidaltrack.protocol.connection import Daemon, Feed, Sender
from tidaltrack.protocol.messages import Status, WireError
from tidaltrack.workbench.bridges.igtl import codec
from tidaltrack.workbench.bridges.igtl.frames import Forwarder
from tidaltrack.workbench.bridges.igtl.scene import Now, Scene
from tidaltrack.workbench.bridges.listening import Listening
from tidaltrack.workbench.bridges.notices import Notices

MAX_PEERS = 8  # on each port
LOOK_S = 0.01  # how often a viewer's scene is checked for what has expired
STALLED_S = 10.0
CLOSING_S = 1.0


class Bridge:
    def __init__(self, daemon: Daemon, patient_id: str | None, notices: Notices) -> None:
        self._daemon, self._scene, self._notices = daemon, Scene(patient_id), notices
        self._changed, self._stopping = threading.Condition(), False
        self._views: list[str] = []

    def run(self, listening: Listening, port: int, frames_port: int | None) -> NoReturn:
        with ExitStack() as stack:
            feed = stack.enter_context(Feed(self._daemon, "monitor"))
            viewers: list[threading.Thread] = []
            stack.callback(self._stop, viewers)
            for who, wanted, talk in (
                ("Viewers", port, partial(self._show, viewers)),
                ("Imagers", frames_port, self._take_frames),
            ):
                if wanted is not None:
                    make = partial(_Server, talk=talk, listening=listening, notices=self._notices)
                    bound = stack.enter_context(listening.serving(wanted, make))
                    self._notices.say(f"{who} connect to {listening.host}:{bound}.")
            self._notices.say(f"Bridging the daemon at {self._daemon}. Ctrl-C stops the bridge, and not the daemon.")
            self._follow(feed, repeat_problems=frames_port is not None)

    def _follow(self, feed: Feed, repeat_problems: bool) -> NoReturn:
        while True:
            try:
                message = feed.receive(0.1)
            except WireError as error:
                self._notices.warn(f"Cannot read the daemon's messages: {error}. Use the same release of both.")
                with self._changed:
                    self._scene.forget_decisions()  # it may have been a hold
                continue
            if isinstance(message, Status):
                self._views = list(message.loaded.views) if message.loaded else []
                if repeat_problems and message.problem:
                    self._notices.warn(f"The daemon says: {message.problem}")
            if message:
                with self._changed:
                    self._scene.add(message, _now())
                    self._changed.notify_all()

    def _stop(self, viewers: list[threading.Thread]) -> None:
        """Leave no position on a viewer's screen."""
        with self._changed:
            self._scene.forget_decisions()
            self._stopping = True
        for thread in viewers:
            thread.join(CLOSING_S)

    def _show(self, viewers: list[threading.Thread], connection: socket.socket) -> None:
        """Nothing is queued: a viewer that falls behind gets what is true once it can take more."""
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 1)
        connection.settimeout(STALLED_S)
        with self._changed:
            viewers[:] = [*filter(threading.Thread.is_alive, viewers), threading.current_thread()]
        sent: dict[str, codec.Message] = {}
        stopping = False
        while not stopping:
            readable, writable, _ = select.select([connection], [connection], [])
            if readable and not connection.recv(2**16):  # whatever a viewer says is dropped
                return
            if writable:
                with self._changed:
                    self._changed.wait(LOOK_S)
                    stopping, messages = self._stopping, self._scene.messages(_now())
                connection.sendall(b"".join(codec.encode(each) for each in messages if each != sent.get(each.device)))
                sent = {each.device: each for each in messages}

    def _take_frames(self, connection: socket.socket) -> None:
        with Sender(self._daemon) as sender, connection.makefile("rb") as stream:
            sender.wait_until_ready(0.2)
            forwarder = Forwarder(sender, self._view_named)
            while True:
                try:
                    if (message := codec.read_message(stream)) is None:
                        return
                    forwarder.forward(message)
                except codec.BadMessageError as error:
                    self._notices.warn(f"Passed over a message from an imager. {error}")
                except codec.BadStreamError as error:
                    self._notices.warn(f"Closed the connection of an imager. {error}")
                    return

    def _view_named(self, device: str) -> str:
        """A view's name may be longer than a device's can be."""
        fitting = [view for view in self._views if view[: codec.NAME_BYTES] == device]
        return fitting[0] if len(fitting) == 1 else device


class _Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(
        self, address: tuple[str, int], talk: Callable[[socket.socket], None], listening: Listening, notices: Notices
    ) -> None:
        self._talk, self._listening, self._notices = talk, listening, notices
        self._places = threading.Semaphore(MAX_PEERS)
        super().__init__(address, BaseRequestHandler)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        if not self._listening.admits(client_address[0], self._notices):
            return False
        if not (free := self._places.acquire(blocking=False)):
            self._notices.warn(f"Refused a connection from {client_address[0]}: {MAX_PEERS} are open already.")
        return free

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            request.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            with suppress(OSError):  # the peer left
                self._talk(request)
        finally:
            self._places.release()


def _now() -> Now:
    return Now(time.time_ns(), time.monotonic_ns())
