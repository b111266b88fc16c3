"""What the user settles where a folder leaves doubt."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from pathlib import Path

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Point
from tidaltrack.protocol.manifest import Breath


@dataclass(frozen=True)
class Choices:
    isocentre_mm: Point | None = None  # DICOM patient
    phase: str | None = None  # as `inspect` lists it: "50", "50%" or "0% Ex"
    structure_set: str | None = None  # a label, a file name or a UID
    plan: str | None = None  # likewise
    patient: str | None = None  # a patient ID
    couch_deg: float | None = None  # IEC 61217
    breath: Breath | None = None
    allow_separate_nodules: bool = False
    allow_other_isocentre: bool = False

    def __post_init__(self) -> None:
        if self.couch_deg is not None and not (isinstance(self.couch_deg, Real) and abs(self.couch_deg) <= 360):
            raise InputError(f"--couch-angle is {self.couch_deg}. Give degrees, from 0 to 360.")
        if self.isocentre_mm is not None and not (
            isinstance(self.isocentre_mm, Iterable)
            and all(isinstance(mm, Real) and math.isfinite(mm) for mm in self.isocentre_mm)
        ):
            raise InputError(f"--isocentre is {self.isocentre_mm}. Give three numbers.")


@dataclass(frozen=True)
class Document:
    """A structure set or a plan, as the user can name it."""

    label: str
    path: Path  # within the folder
    uid: str

    def is_named(self, name: str) -> bool:
        names = (self.label, self.path.name, str(self.path), self.uid)
        return any(same_name(name, own) for own in names)

    def __str__(self) -> str:
        return f'"{self.label}" ({self.path})'


def same_name(first: str, second: str) -> bool:
    return first.strip().casefold() == second.strip().casefold()
