"""The options with which a command finds a daemon."""

from pathlib import Path
from typing import Annotated

import typer

from tidaltrack.protocol.address import VARIABLE

AddressOption = Annotated[
    str | None,
    typer.Option(
        "--address",
        metavar="ADDRESS",
        help=f"ipc:///FOLDER or tcp://HOST:PORT. The default is ${VARIABLE}, or else this user's own.",
    ),
]
KeysOption = Annotated[
    Path | None,
    typer.Option("--keys", metavar="DIR", help="This program's folder of those that `tidaltrack keys` wrote."),
]
