"""Bind the daemon's sockets: once only, and never unprotected beyond this machine."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import filelock
import zmq
from zmq.auth.thread import ThreadAuthenticator

from tidaltrack.protocol.address import SOCKETS, Address, LocalAddress, SocketName
from tidaltrack.protocol.connection import Socket
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.keys import MAY_READ, MAY_SEND, admitted_keys, use_daemon_keys
from tidaltrack.protocol.messages import MAX_HEADER_BYTES

# Past this ZeroMQ drops the connection unread, and the sender reconnects. Below it, a message is counted by its fault.
TRANSPORT_LIMIT_BYTES = 128 * 2**20

_PLANS: dict[SocketName, tuple[int, str, dict[int, int]]] = {
    "input": (zmq.PULL, MAY_SEND, {zmq.MAXMSGSIZE: TRANSPORT_LIMIT_BYTES, zmq.RCVHWM: 16}),
    "decisions": (zmq.PUB, MAY_READ, {zmq.LINGER: 200}),  # long enough for the last hold to leave
    "control": (zmq.ROUTER, MAY_SEND, {zmq.RCVHWM: 16}),
    "monitor": (zmq.PUB, MAY_READ, {zmq.SNDHWM: 64}),
}


@dataclass(frozen=True)
class Sockets:
    input: Socket
    decisions: Socket
    control: Socket
    monitor: Socket
    disconnections: Socket  # one event for each sender that leaves or is thrown off


class _Admitted:
    """Answers the authenticator."""

    def __init__(self, keys: set[bytes]) -> None:
        self._keys = keys

    def callback(self, _domain: str, key: bytes) -> bool:
        return key in self._keys


@contextmanager
def bound_sockets(address: Address, keys: Path | None) -> Iterator[Sockets]:
    with ExitStack() as stack:
        if isinstance(address, LocalAddress):
            stack.enter_context(_claimed(address))
        elif not address.is_loopback and keys is None:
            raise InputError(
                f"{address} can be reached from other machines, so it needs keys. "
                "Make them with `tidaltrack keys DIR` and pass --keys DIR/daemon, or listen on tcp://127.0.0.1."
            )
        context = zmq.Context()
        stack.callback(context.term)
        if keys is not None:
            admitted = {right: _Admitted(admitted_keys(keys, right)) for right in (MAY_SEND, MAY_READ)}
            authenticator = ThreadAuthenticator(context)
            authenticator.start()
            stack.callback(authenticator.stop)
            for right, provider in admitted.items():
                authenticator.configure_curve_callback(right, provider)
        bound = {name: stack.enter_context(context.socket(kind)) for name, (kind, _, _) in _PLANS.items()}
        for name, socket in bound.items():
            _bind(socket, address, name, keys)
        disconnections = stack.enter_context(bound["input"].get_monitor_socket(zmq.EVENT_DISCONNECTED))
        stack.callback(bound["input"].disable_monitor)
        yield Sockets(bound["input"], bound["decisions"], bound["control"], bound["monitor"], disconnections)


def _bind(socket: Socket, address: Address, name: SocketName, keys: Path | None) -> None:
    _, right, options = _PLANS[name]
    for option, value in {zmq.LINGER: 0, zmq.MAXMSGSIZE: MAX_HEADER_BYTES, **options}.items():
        socket.set(option, value)
    if keys is not None:
        use_daemon_keys(socket, keys, right)
    try:
        socket.bind(address.endpoint(name))
    except zmq.ZMQError as error:
        if error.errno == zmq.EADDRINUSE:
            raise _taken(address) from error
        raise InputError(f"Cannot listen at {address}: {error}. Give an IPv4 address of this machine.") from error


@contextmanager
def _claimed(address: LocalAddress) -> Iterator[None]:
    """ZeroMQ lets a second process bind a path in use, by deleting whatever is there."""
    address.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    address.check_private()
    for path in (address.folder / name for name in SOCKETS):
        if path.exists() and not path.is_socket():
            raise InputError(f"{path} is in the way of a socket. Give the daemon a folder of its own.")
    lock = filelock.FileLock(address.folder / "lock", blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout as error:
        raise _taken(address) from error
    try:
        yield
    finally:
        lock.release()


def _taken(address: Address) -> InputError:
    return InputError(f"A daemon or another program is already listening at {address}. Stop it, or pass --address.")
