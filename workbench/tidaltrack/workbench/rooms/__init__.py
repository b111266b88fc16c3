"""Nominal room files, from which a calibration starts."""

from importlib.resources import files
from pathlib import Path
from typing import Literal

from tidaltrack.protocol.output import refuse_existing, whole_file

Nominal = Literal["varian", "elekta", "oblique"]


def write_nominal_room(kind: Nominal, out: Path) -> None:
    refuse_existing(out)
    with whole_file(out) as draft:
        draft.write_bytes(files(__name__).joinpath(f"{kind}.toml").read_bytes())
