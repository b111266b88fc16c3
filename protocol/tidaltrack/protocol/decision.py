"""What the tracker concludes at one moment."""

from collections.abc import Iterable
from enum import StrEnum, auto

import msgspec

from tidaltrack.protocol.geometry import Pixel, Point
from tidaltrack.protocol.holds import Hold as Hold
from tidaltrack.protocol.holds import Scope

LIFETIME_NS = 150_000_000


class Mode(StrEnum):
    """What the position rests on."""

    NONE = auto()
    STEREO = auto()
    ONE_VIEW = auto()
    GANTRY = auto()  # one view that turns
    MARKERS = auto()  # between sparse images


class Sighting(msgspec.Struct, frozen=True, kw_only=True):
    """What one image showed. It has a pixel or a fault, or neither if it was too weak to say."""

    pixel: Pixel | None = None
    confidence: float = 0.0
    error_mm: float | None = None  # the pixel's standard deviation along each image axis, at the isocentre's scale
    size_ratio: float | None = None  # the tumour's diameter over the plan's, from this view's recent images
    fault: Hold | None = None
    hint: str = ""  # advice for a person, such as "looks flipped left to right"
    outline_px: tuple[Pixel, ...] = ()


class CurvePoint(msgspec.Struct, frozen=True):
    time_ns: int
    position_mm: Point
    uncertainty_mm: float  # radius of its 95% bound


def against_following(reasons: Iterable[Hold]) -> tuple[Hold, ...]:
    """Those that also hold a beam which follows the tumour: all that another window would not lift."""
    return tuple(each for each in reasons if each.rule.scope is not Scope.WINDOW and each is not Hold.OFF_PLAN)


class Decision(msgspec.Struct, frozen=True, kw_only=True):
    time_ns: int
    exposure_ns: int | None = None  # the exposure that this decision answers; None between exposures
    sightings: dict[str, Sighting] = {}  # of that exposure, by view
    gantry_deg: float | None = None  # of that exposure, as it was sent
    mode: Mode = Mode.NONE
    position_mm: Point | None = None
    position_uncertainty_mm: float | None = None  # radius of the position's 95% bound; with one view, mostly depth
    predicted_mm: Point | None = None  # the lead later
    uncertainty_mm: float | None = None  # radius of the forecast's 95% bound
    margin_mm: float | None = None
    couch_correction_mm: Point | None = None  # the move of the patient that puts the planned breath on the plan
    planned_mm: Point | None = None
    curve: tuple[CurvePoint, ...] = ()  # the position, then its forecasts; empty unless the tracker would follow it
    velocity_mm_per_s: Point | None = None  # at the curve's first point
    may_follow: bool = False  # whether a beam that follows the curve may be on
    gate: bool = False
    reasons: tuple[Hold, ...] = ()

    @property
    def expires_ns(self) -> int:
        return self.time_ns + LIFETIME_NS

    @property
    def size_ratio(self) -> float | None:
        """The tumour's diameter over the plan's, as the mean of the views that measured it."""
        ratios = [each.size_ratio for each in self.sightings.values() if each.size_ratio is not None]
        return sum(ratios) / len(ratios) if ratios else None
