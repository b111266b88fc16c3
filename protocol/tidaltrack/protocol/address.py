"""Where a daemon's four sockets are."""

import ipaddress
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

import zmq

from tidaltrack.protocol.errors import InputError

SocketName = Literal["input", "decisions", "control", "monitor"]
SOCKETS: tuple[SocketName, ...] = get_args(SocketName)
VARIABLE = "TIDALTRACK_ADDRESS"


@dataclass(frozen=True)
class LocalAddress:
    """A folder of Unix sockets."""

    folder: Path

    def __str__(self) -> str:
        return f"ipc://{self.folder}"

    def endpoint(self, name: SocketName) -> str:
        return f"{self}/{name}"

    def check_private(self) -> None:
        """Whoever can write in the folder can put a socket of their own there, and open the gate."""
        if not self.folder.exists():
            return
        stat = self.folder.lstat() if self == _own_address() else self.folder.stat()
        if stat.st_mode & 0o022 or (self == _own_address() and stat.st_uid != os.geteuid()):
            raise InputError(
                f"Other users can write in {self.folder}. Remove it, or give an address in a private folder."
            )


@dataclass(frozen=True)
class NetworkAddress:
    """Four TCP ports in a row."""

    host: str
    first_port: int

    def __str__(self) -> str:
        return f"tcp://{self.host}:{self.first_port}"

    def endpoint(self, name: SocketName) -> str:
        return f"tcp://{self.host}:{self.first_port + SOCKETS.index(name)}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return False


Address = LocalAddress | NetworkAddress


def parse_address(text: str | None = None) -> Address:
    """Without one, $TIDALTRACK_ADDRESS, or else this user's own."""
    text = (text or os.environ.get(VARIABLE, "")).strip()
    if not text:
        return _own_address()
    if text.startswith("ipc:///"):
        folder = Path(text.removeprefix("ipc://"))
        if len(os.fsencode(folder / max(SOCKETS, key=len))) > zmq.IPC_PATH_MAX_LEN:
            raise InputError(f"The address {text} is too long for a Unix socket. Choose a shorter folder.")
        return LocalAddress(folder)
    if (tcp := re.fullmatch(r"tcp://([A-Za-z0-9][A-Za-z0-9._-]*|\*):([0-9]{1,5})", text)) and (
        0 < int(tcp[2]) <= 2**16 - len(SOCKETS)
    ):
        return NetworkAddress("127.0.0.1" if tcp[1] == "localhost" else tcp[1], int(tcp[2]))
    raise InputError(f'"{text}" is not an address. Write ipc:///FOLDER, or tcp://HOST:PORT with a name or IPv4 host.')


def _own_address() -> LocalAddress:
    # Not $XDG_RUNTIME_DIR or $TMPDIR: they differ between a desktop, ssh and cron, which must find the same daemon.
    return LocalAddress(Path(f"/tmp/tidaltrack-{os.geteuid()}"))
