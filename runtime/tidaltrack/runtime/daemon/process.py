"""Start the daemon, and stop it cleanly on a signal."""

import ctypes
import gc
import logging
import os
import signal
from collections.abc import Callable
from pathlib import Path

from tidaltrack.protocol.address import parse_address
from tidaltrack.protocol.room import read_room
from tidaltrack.protocol.store import Bundle
from tidaltrack.runtime.daemon.loop import Loop
from tidaltrack.runtime.daemon.notify import notify
from tidaltrack.runtime.daemon.session import Session
from tidaltrack.runtime.daemon.sockets import bound_sockets
from tidaltrack.runtime.settings import Settings
from tidaltrack.runtime.threads import use_one_thread

PR_SET_DUMPABLE = 4

log = logging.getLogger(__name__)


def serve(folder: Path | None, settings: Settings, on_ready: Callable[[Bundle | None], None]) -> None:
    """Run until SIGTERM, SIGINT or SIGHUP."""
    forbid_core_dumps()
    if settings.daemon.room:
        read_room(Path(settings.daemon.room))  # a fault in it shows now, and not with the first patient
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP:  # respect nohup
            signal.signal(number, lambda caught, _: signals.append(caught))
    address = parse_address(settings.daemon.address)
    keys = Path(settings.daemon.keys) if settings.daemon.keys else None
    use_one_thread()
    with bound_sockets(address, keys) as sockets:
        # The libraries' objects live for ever. Frozen out of garbage collection, they cannot cause a long pause.
        gc.freeze()
        session = Session(folder, settings) if folder else None
        on_ready(session.bundle if session else None)
        loop = Loop(sockets, settings, session)
        del session  # or its tracker would outlive it
        log.info("Listening at %s%s.", address, ", with keys" if keys else "")
        notify("READY=1")
        loop.run(lambda: bool(signals))
        notify("STOPPING=1")


def forbid_core_dumps() -> None:
    """A dump would hold patient images, and a limit on its size does not stop one that is piped to a program."""
    if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_DUMPABLE, *[ctypes.c_ulong(0)] * 4):
        raise OSError(number := ctypes.get_errno(), f"Cannot turn off core dumps: {os.strerror(number)}")
