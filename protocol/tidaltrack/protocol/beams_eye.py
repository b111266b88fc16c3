"""The room as the treatment beam's source sees it. docs/tracking.md has the formula."""

import math
from dataclasses import dataclass

from tidaltrack.protocol.geometry import MAX_ANGLE_DEG, Point

MIN_SOURCE_MM = 300.0  # less is a slip of the unit


@dataclass(frozen=True)
class BeamsEyeView:
    """The machine's angles by IEC 61217.

    The couch's turns nothing here: the imagers see the patient in the room, already turned. It is only checked.
    """

    gantry_deg: float
    collimator_deg: float
    couch_deg: float
    source_mm: float = 1000.0  # from the isocentre; infinity gives parallel rays

    def __post_init__(self) -> None:
        for name in ("gantry_deg", "collimator_deg", "couch_deg"):
            if not abs(getattr(self, name)) <= MAX_ANGLE_DEG:
                raise ValueError(f"{name} is {getattr(self, name)}. Give the machine's angle in degrees.")
        if not self.source_mm >= MIN_SOURCE_MM:
            raise ValueError(f"source_mm is {self.source_mm}. Give the distance to the isocentre in millimetres.")

    def from_room(self, point_mm: Point) -> Point:
        """Along the collimator's X and Y, projected onto the isocentre's plane, and then towards the source."""
        x, y, z = point_mm
        gantry, collimator = math.radians(self.gantry_deg), math.radians(self.collimator_deg)
        across, w = x * math.cos(gantry) - z * math.sin(gantry), x * math.sin(gantry) + z * math.cos(gantry)
        u = across * math.cos(collimator) + y * math.sin(collimator)
        v = y * math.cos(collimator) - across * math.sin(collimator)
        return u * self.magnification(w), v * self.magnification(w), w

    def magnification(self, towards_source_mm: float) -> float:
        return 1 / (1 - towards_source_mm / self.source_mm)
