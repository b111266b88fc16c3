"""What files say about where the imager was for each frame, and what the user declares where they leave it open."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from tidaltrack.protocol.geometry import Floats


class Angles(StrEnum):
    IEC = "iec"
    VARIAN = "varian"
    SOURCE = "source"
    VARIAN_SOURCE = "varian-source"
    REVERSED = "reversed"


ANGLE_WORDS = {
    Angles.IEC: "the treatment gantry's, by IEC 61217",
    Angles.VARIAN: "the treatment gantry's, on Varian's scale",
    Angles.SOURCE: "the kV source's, by IEC 61217",
    Angles.VARIAN_SOURCE: "the kV source's, on Varian's scale",
    Angles.REVERSED: "the treatment gantry's, counted the other way",
}


class Offsets(StrEnum):
    AS_READ = "as-read"
    REVERSE_U = "reverse-u"
    REVERSE_V = "reverse-v"
    REVERSE_BOTH = "reverse-both"
    IGNORE = "ignore"


@dataclass(frozen=True)
class Declared:
    """The options --angles, --offsets and --geometry."""

    angles: Angles | None = None
    offsets: Offsets | None = None
    geometry: Sequence[str] = ()


UNDECLARED = Declared()


@dataclass(frozen=True)
class Arm:
    """A row for each frame, with NaN where it is not known. Lengths are at the isocentre's scale."""

    angle_deg: Floats
    isocentre_mm: Floats  # from the centre of the image, along u and v
    convention: Angles | None = None  # None where the format leaves it open
    pixel_rad: Floats | None = None  # a pixel's width and height, over the panel's distance from the source
    source_mm: Floats | None = None  # the source's distance from the isocentre
    source_deg: float | None = None  # the kV source's angle when the gantry is at 0°
    doubt: str = ""  # why the offsets' direction is not known


def signed_deg(angle_deg: Floats) -> Floats:
    """From -180 to 180."""
    return (angle_deg + 180) % 360 - 180
