"""`tidaltrack receive` and `tidaltrack igtl`."""

import logging
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from tidaltrack.protocol.connection import Daemon
from tidaltrack.workbench.bridges.listening import LOOPBACK, Listening
from tidaltrack.workbench.bridges.notices import Notices
from tidaltrack.workbench.cli.daemon_options import AddressOption, KeysOption

ListenOption = Annotated[
    str, typer.Option(metavar="ADDRESS", help="This machine's IPv4 address. Any but loopback needs --allow.")
]


def receive(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Each patient gets a folder in this one.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 11112,
    listen: ListenOption = LOOPBACK,
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="ADDRESS", help="A sender to accept, as ADDRESS or TITLE@ADDRESS. Repeat it for each."),
    ] = None,
    max_file_mb: Annotated[float, typer.Option(help="A larger file ends its transfer.")] = 500,
    max_gb: Annotated[float, typer.Option(help="Files are refused once FOLDER holds this much.")] = 50,
) -> None:
    """Receive planning data by DICOM push, sort it by patient, and say when a set is whole."""
    from tidaltrack.workbench.bridges.dicom import server

    logging.disable()  # the DICOM libraries quote the patient's details
    warnings.simplefilter("ignore")
    limits, notices = server.Limits(max_file_mb, max_gb), Notices(partial(print, flush=True))
    with suppress(KeyboardInterrupt):
        server.receive(folder, listen, port, allow or [], limits, notices)


def igtl(
    port: Annotated[int, typer.Option(min=0, max=65535, help="For viewers. 0 takes a free one.")] = 18944,
    frames_port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Also take stamped frames and markers, on this port.")
    ] = None,
    patient: Annotated[
        str | None, typer.Option(metavar="ID", help="Show only this patient. The default is the first one loaded.")
    ] = None,
    listen: ListenOption = LOOPBACK,
    allow: Annotated[
        list[str] | None, typer.Option(metavar="ADDRESS", help="A machine that may connect. Repeat it for each.")
    ] = None,
    address: AddressOption = None,
    keys: KeysOption = None,
) -> None:
    """Show a daemon's position, forecast, gate and images in an OpenIGTLink viewer, such as 3D Slicer."""
    from tidaltrack.workbench.bridges.igtl.server import Bridge

    bridge = Bridge(Daemon(address, keys), patient, Notices(partial(print, flush=True)))
    with suppress(KeyboardInterrupt):
        bridge.run(Listening.of(listen, allow or []), port, frames_port)
