"""CURVE keys: one folder for the daemon, one for a client that may send, and one for a monitor that may only read."""

from pathlib import Path

import zmq
from zmq.auth import certs

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.output import whole_folder

OWN = "own.key_secret"
DAEMON = "daemon.key"
MAY_SEND = "may-send"
MAY_READ = "may-read"
ROLES = {"client": (MAY_SEND, MAY_READ), "monitor": (MAY_READ,)}


def write_keys(folder: Path) -> None:
    with whole_folder(folder) as draft:
        draft.chmod(0o700)
        daemon_public = _write_pair(draft / "daemon")
        for role, rights in ROLES.items():
            public = _write_pair(draft / role)
            (draft / role / DAEMON).write_bytes(daemon_public)
            for right in rights:
                (draft / "daemon" / right).mkdir(exist_ok=True)
                (draft / "daemon" / right / f"{role}.key").write_bytes(public)


def use_daemon_keys(socket: zmq.Socket[bytes], folder: Path, right: str) -> None:
    """Encrypt, and admit only those whose public key is in the subfolder `right`."""
    socket.curve_publickey, socket.curve_secretkey = _own_pair(folder, "daemon")
    socket.curve_server = True
    socket.zap_domain = right.encode()


def admitted_keys(folder: Path, right: str) -> set[bytes]:
    if not (folder / right).is_dir():
        raise InputError(f"{folder} has no {right}/. Name the `daemon` folder that `tidaltrack keys` wrote.")
    return {_read(path, "daemon")[0] for path in (folder / right).glob("*.key")}


def use_client_keys(socket: zmq.Socket[bytes], folder: Path) -> None:
    socket.curve_serverkey = _read(folder / DAEMON, "client` or `monitor")[0]
    socket.curve_publickey, socket.curve_secretkey = _own_pair(folder, "client` or `monitor")


def _write_pair(folder: Path) -> bytes:
    """Returns the public certificate."""
    folder.mkdir(mode=0o700)
    public, secret = map(Path, certs.create_certificates(folder, "own"))
    secret.chmod(0o600)
    return public.read_bytes()


def _own_pair(folder: Path, role: str) -> tuple[bytes, bytes]:
    public, secret = _read(folder / OWN, role)
    if secret is None:
        raise InputError(f"{folder / OWN} has no secret key. Copy it again.")
    return public, secret


def _read(path: Path, role: str) -> tuple[bytes, bytes | None]:
    if not path.is_file():
        raise InputError(f"{path} is missing. Name the `{role}` folder that `tidaltrack keys` wrote.")
    try:
        public, secret = certs.load_certificate(path)
    except ValueError as error:
        raise InputError(f"{path} is not a CURVE key. Copy it again.") from error
    if len(public) != 40 or (secret is not None and len(secret) != 40):
        raise InputError(f"{path} is damaged. Copy it again.")
    return public, secret
