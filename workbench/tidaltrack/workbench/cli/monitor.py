"""`tidaltrack monitor`."""

from contextlib import suppress
from typing import Annotated

import typer

from tidaltrack.workbench.cli.daemon_options import AddressOption, KeysOption


def monitor(
    address: AddressOption = None,
    keys: KeysOption = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The page's port on 127.0.0.1. 0 takes a free one.")] = 0,
) -> None:
    """Serve a local, read-only page that shows what a running daemon sees and decides."""
    from tidaltrack.protocol.connection import Daemon
    from tidaltrack.workbench.monitor.server import run_monitor

    daemon = Daemon(address, keys)

    def announce(url: str) -> None:
        print(f"Open {url}\nWatching the daemon at {daemon}. Ctrl-C stops the monitor, and not the daemon.", flush=True)

    with suppress(KeyboardInterrupt):
        run_monitor(daemon, port, announce)
