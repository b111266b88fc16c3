"""A client's end of each of the daemon's sockets."""

import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np
import zmq
from numpy.typing import NDArray

from tidaltrack.protocol import messages as m
from tidaltrack.protocol.address import LocalAddress, SocketName, parse_address
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Pixel
from tidaltrack.protocol.keys import use_client_keys

SEND_QUEUE = 64
KEPT_BUFFERS = 4
SILENCE_S = 2.0  # a daemon publishes twenty times a second, so a socket this quiet may be broken

Socket = zmq.Socket[bytes]


@dataclass(frozen=True)
class Daemon:
    """How to reach a daemon. With no arguments, the one that a plain `tidaltrack serve` starts."""

    address: str | None = None
    keys: Path | None = None  # the `client` or `monitor` folder that `tidaltrack keys` wrote

    def __str__(self) -> str:
        return str(parse_address(self.address))

    def connect(self, name: SocketName, kind: int, options: dict[int, int | bytes]) -> Socket:
        address = parse_address(self.address)
        if isinstance(address, LocalAddress):
            address.check_private()
        elif address.host == "*":
            raise InputError(f"Only `serve` can use {address}. Put the daemon's name or IPv4 address in place of *.")
        elif not address.is_loopback and self.keys is None:
            raise InputError(f"{address} is beyond this machine, so it needs keys. Make them with `tidaltrack keys`.")
        socket: Socket = zmq.Context.instance().socket(kind)
        try:
            for option, value in {zmq.LINGER: 0, **options}.items():
                socket.set(option, value)
            if self.keys is not None:
                use_client_keys(socket, Path(self.keys))
            socket.connect(address.endpoint(name))
        except BaseException:
            socket.close()
            raise
        return socket

    def status(self, timeout_s: float = 5) -> m.Status:
        return self._ask(m.Command(action="status"), timeout_s)

    def load(self, bundle: Path, timeout_s: float = 120) -> m.Status:
        """End any session, and begin one with this bundle."""
        return self._ask(m.Load(bundle=str(bundle.absolute())), timeout_s)

    def restart(self, timeout_s: float = 120) -> m.Status:
        """End the session, and begin a live one with the same bundle."""
        return self._ask(m.Command(action="restart"), timeout_s)

    def begin_replay(self, timeout_s: float = 120) -> m.Status:
        """Begin a session that never permits a beam. It is refused once a live session has had any input."""
        return self._ask(m.Command(action="replay"), timeout_s)

    def end(self, timeout_s: float = 120) -> m.Status:
        return self._ask(m.Command(action="end"), timeout_s)

    def _ask(self, request: m.Load | m.Command, timeout_s: float) -> m.Status:
        # Unless it is connected at once, a command could wait in a queue and surprise a daemon that starts later.
        with self.connect("control", zmq.REQ, {zmq.IMMEDIATE: 1}) as socket:
            if socket.poll(round(1000 * min(timeout_s, 10)), zmq.POLLOUT):
                socket.send(m.encode(request))
                if socket.poll(round(1000 * timeout_s)):
                    return self._answer(socket.recv())
        raise InputError(f"No daemon answers at {self}. Start `tidaltrack serve`, or check --address and --keys.")

    def _answer(self, data: bytes) -> m.Status:
        try:
            reply, _ = m.Decoder[m.Status | m.Refusal](m.Status | m.Refusal).decode(data)
        except m.WireError as error:
            raise InputError(f"Cannot read the answer from {self}: {error}. Use the same release of both.") from error
        if isinstance(reply, m.Refusal):
            raise InputError(reply.reason)
        return reply


class _Closing:
    _socket: Socket

    def close(self) -> None:
        self._socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Sender(_Closing):
    """Sends to the daemon without ever blocking. Each method says whether its message was taken."""

    def __init__(self, daemon: Daemon, replay: bool = False) -> None:
        self._replay = replay
        self._lent: deque[tuple[NDArray[np.uint8], zmq.MessageTracker]] = deque(maxlen=KEPT_BUFFERS)
        self._socket = daemon.connect("input", zmq.PUSH, {zmq.SNDHWM: SEND_QUEUE, zmq.IMMEDIATE: 1, zmq.LINGER: 200})

    def wait_until_ready(self, timeout_s: float) -> bool:
        return bool(self._socket.poll(round(1000 * timeout_s), zmq.POLLOUT))

    def send_frame(
        self,
        view: str,
        pixels: NDArray[np.uint8 | np.uint16],
        time_ns: int,
        gantry_deg: float | None = None,
        isocentre_px: Pixel | None = None,
        couch_deg: float | None = None,
        dose_mgy: float | None = None,
        dose_estimated: bool = False,
    ) -> bool:
        """A whole frame, which the caller may overwrite as soon as this returns. A gantry's view needs the angle."""
        if pixels.ndim != 2 or not np.can_cast(pixels.dtype, np.uint16):
            raise ValueError(f"A frame is a 2D array of uint8 or uint16, not {pixels.ndim}D of {pixels.dtype}.")
        header = m.FrameHeader(
            view=view,
            time_ns=int(time_ns),
            rows=pixels.shape[0],
            columns=pixels.shape[1],
            gantry_deg=None if gantry_deg is None else float(gantry_deg),
            isocentre_px=None if isocentre_px is None else (float(isocentre_px[0]), float(isocentre_px[1])),
            couch_deg=None if couch_deg is None else float(couch_deg),
            replay=self._replay,
            dose_mgy=None if dose_mgy is None else float(dose_mgy),
            dose_estimated=bool(dose_estimated),
        )
        line = m.encode(header) + b"\n"
        buffer = self._free_buffer(size := len(line) + 2 * pixels.size)
        buffer.data[: len(line)] = line
        buffer[len(line) : size].view("<u2").reshape(pixels.shape)[...] = pixels
        frame = zmq.Frame(buffer[:size], track=True, copy=False)
        assert frame.tracker
        self._lent.append((buffer, frame.tracker))
        return self._send(frame)

    def send_markers(self, values: dict[str, float], time_ns: int) -> bool:
        numbers: dict[str, float | None] = {name: float(value) for name, value in values.items()}
        return self._send(m.encode(m.Markers(time_ns=int(time_ns), values=numbers, replay=self._replay)))

    def send_couch_moved(self, time_ns: int, moving: bool | None = None, couch_deg: float | None = None) -> bool:
        """Send it with `moving=True` as a move begins, and with `moving=False` as it ends."""
        message = m.Couch(
            time_ns=int(time_ns),
            moving=None if moving is None else bool(moving),
            couch_deg=None if couch_deg is None else float(couch_deg),
            replay=self._replay,
        )
        return self._send(m.encode(message))

    def send_beam(self, on: bool, time_ns: int, following: bool = False) -> bool:
        """`following` says that the beam follows the tumour, so it may be on while the gate is closed."""
        message = m.Beam(time_ns=int(time_ns), on=bool(on), following=bool(following), replay=self._replay)
        return self._send(m.encode(message))

    def _free_buffer(self, size: int) -> NDArray[np.uint8]:
        """One that ZeroMQ has finished with. The first touch of new memory takes far longer than a frame's copy."""
        if self._lent and self._lent[0][1].done and len(buffer := self._lent.popleft()[0]) >= size:
            return buffer
        return np.empty(size + m.MAX_HEADER_BYTES, np.uint8)

    def _send(self, data: bytes | zmq.Frame) -> bool:
        try:
            self._socket.send(data, zmq.NOBLOCK, copy=False)
        except zmq.Again:
            return False
        return True


@dataclass(frozen=True)
class Preview:
    header: m.PreviewHeader
    pixels: m.Pixels


class Feed(_Closing):
    """Reads what the daemon publishes. `decisions` has only decisions; `monitor` adds statuses and previews."""

    def __init__(self, daemon: Daemon, name: Literal["decisions", "monitor"] = "decisions") -> None:
        self._daemon, self._name, self._heard_s = daemon, name, 0.0
        self._decoder = m.Decoder[m.Published | m.Status | m.PreviewHeader](m.Published | m.Status | m.PreviewHeader)
        self._subscribe()

    def receive(self, timeout_s: float = 0) -> m.Published | m.Status | Preview | None:
        """The next message in order, or None if none came in time. Raises WireError for one that cannot be read."""
        if not self._socket.poll(max(0, round(1000 * timeout_s))):
            if time.monotonic() - self._heard_s > SILENCE_S:
                self._socket.close()
                self._subscribe()
            return None
        self._heard_s = time.monotonic()
        message, pixels = self._decoder.decode(self._socket.recv())
        if isinstance(message, m.PreviewHeader):
            assert pixels is not None
            return Preview(message, pixels)
        return message

    def _subscribe(self) -> None:
        self._socket = self._daemon.connect(self._name, zmq.SUB, {zmq.SUBSCRIBE: b""})
        self._heard_s = time.monotonic()
