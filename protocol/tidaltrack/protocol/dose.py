"""The imaging dose of one frame: air kerma where the X-rays enter the patient. docs/report.md explains it."""

from enum import StrEnum, auto

import msgspec

MAX_FRAME_MGY = 50.0  # far more than any radiograph of a chest
SKIN_MM = 150.0  # from the isocentre towards the source, where imagers have their reference point
MGY_PER_MAS = 0.116  # at 100 kV and 1 m, behind 2.7 mm of aluminium. An added filter gives less


class Basis(StrEnum):
    """What a frame's dose rests on."""

    STATED = auto()  # by the imager, for this frame
    ROOM = auto()  # the room file's figure for each frame
    ESTIMATED = auto()  # from the tube's voltage and charge
    UNKNOWN = auto()


class Dose(msgspec.Struct, frozen=True):
    mgy: float | None = None
    basis: Basis = Basis.UNKNOWN

    @classmethod
    def of(cls, mgy: float | None, basis: Basis) -> "Dose":
        """Imagers write zero or a huge number for what they did not measure."""
        return cls(mgy, basis) if mgy is not None and 0 < mgy <= MAX_FRAME_MGY else NO_DOSE_KNOWN

    @classmethod
    def of_technique(cls, kv: float, mas: float, source_mm: float) -> "Dose":
        """`source_mm` is the source's distance from the isocentre."""
        return cls.of(MGY_PER_MAS * mas * (kv / 100) ** 2 * (1000 / (source_mm - SKIN_MM)) ** 2, Basis.ESTIMATED)

    def plus(self, other: "Dose") -> "Dose":
        """For two frames of a view that bear one time."""
        return Dose(self.mgy + other.mgy, self.basis) if self.mgy and other.mgy else NO_DOSE_KNOWN

    def or_rooms(self, room_mgy: float | None) -> "Dose":
        """The room's figure was measured, so only the imager's own is better."""
        return self if self.basis is Basis.STATED or room_mgy is None else Dose(room_mgy, Basis.ROOM)


NO_DOSE_KNOWN = Dose()
