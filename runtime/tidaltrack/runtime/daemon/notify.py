"""Tell systemd that the daemon is ready, and that its loop is turning."""

import os
import socket
from contextlib import suppress


def notify(state: str) -> None:
    """Does nothing outside systemd, and never blocks."""
    if not (path := os.environ.get("NOTIFY_SOCKET")):
        return
    # If this is lost, the watchdog acts, which is the safe way to fail.
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager, suppress(OSError):
        manager.sendto(state.encode(), socket.MSG_DONTWAIT, "\0" + path[1:] if path.startswith("@") else path)
