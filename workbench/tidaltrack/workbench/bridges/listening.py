"""Where a bridge listens, and which machines may connect."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from ipaddress import AddressValueError, IPv4Address
from socketserver import BaseServer, TCPServer
from typing import Self

from tidaltrack.protocol.errors import InputError
from tidaltrack.workbench.bridges.notices import Notices

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Listening:
    host: str
    allowed: frozenset[str]  # empty only on loopback, which no other machine can reach

    @classmethod
    def of(cls, host: str, allowed: Sequence[str]) -> Self:
        own, peers = ipv4("--listen", host), [ipv4("--allow", each) for each in allowed]
        if not (own.is_loopback or peers):
            raise InputError(f"Other machines can reach {own}. Name each one that may connect with --allow ADDRESS.")
        if any(each.is_unspecified for each in peers):
            raise InputError("--allow 0.0.0.0 names no machine. Give the address of each one that may connect.")
        if own.is_loopback and (others := [each for each in peers if not each.is_loopback]):
            raise InputError(f"{others[0]} cannot reach {own}. Give this machine's network address with --listen.")
        return cls(str(own), frozenset(map(str, peers)))

    def admits(self, peer: str, notices: Notices) -> bool:
        if not (admitted := peer in self.allowed or not self.allowed):
            notices.warn(f"Refused a connection from {peer}, which --allow does not name.")
        return admitted

    @contextmanager
    def serving(self, port: int, make: Callable[[tuple[str, int]], TCPServer]) -> Iterator[int]:
        """Runs the server in a thread, and yields its port."""
        try:
            server = make((self.host, port))
        except OSError as error:
            raise InputError(
                f"Cannot listen on {self.host}:{port}: {error.strerror}. Choose a free port, and an address of this "
                "machine."
            ) from error
        with server:
            threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
            try:
                yield server.server_address[1]
            finally:
                BaseServer.shutdown(server)  # pynetdicom's own is only for a server that it started itself


def ipv4(option: str, text: str) -> IPv4Address:
    try:
        return IPv4Address(LOOPBACK if text.strip() == "localhost" else text.strip())
    except AddressValueError as error:
        raise InputError(f'{option} takes one IPv4 address, such as 192.0.2.7, and not "{text}".') from error
