"""What the tracker concludes at one moment."""

from enum import StrEnum, auto

import msgspec

from tidaltrack.protocol.geometry import Pixel, Point

LIFETIME_NS = 150_000_000


class Hold(StrEnum):
    """Why the beam is held."""

    NO_BUNDLE = auto()
    REPLAY = auto()
    MISLEADING_VIEW = auto()
    STALE_IMAGE = auto()
    FROZEN_IMAGE = auto()
    BLANK_IMAGE = auto()
    SATURATED_IMAGE = auto()
    WRONG_FRAME = auto()
    WRONG_ANATOMY = auto()
    WRONG_ANGLE = auto()
    PANEL_MOVED = auto()
    OUT_OF_VIEW = auto()
    BLIND_SECTOR = auto()
    FIELD_TOO_SMALL = auto()
    POOR_IMAGE = auto()
    TUMOUR_CHANGED = auto()
    LOW_CONFIDENCE = auto()
    VIEWS_DISAGREE = auto()
    JUMP = auto()
    MARKERS_LOST = auto()
    MARKERS_FROZEN = auto()
    MARKERS_DISAGREE = auto()
    COUGH = auto()
    TIME_BACKWARDS = auto()
    CLOCK_OFF = auto()
    NOT_A_NUMBER = auto()
    BAD_MESSAGE = auto()
    COUCH_MOVED = auto()
    WRONG_COUCH_ANGLE = auto()
    WRONG_DELAY = auto()
    MODE_EXPIRED = auto()
    DEPTH_UNKNOWN = auto()
    LEARNING = auto()
    RECOVERING = auto()
    OFF_PLAN = auto()
    BREATH_NOT_HELD = auto()
    OUTSIDE_WINDOW = auto()

    @property
    def words(self) -> str:
        return _WORDS[self]


_WORDS = {
    Hold.NO_BUNDLE: "No patient is loaded",
    Hold.REPLAY: "This is a replay, which never permits a beam",
    Hold.MISLEADING_VIEW: "Training found that a view gives wrong positions",
    Hold.STALE_IMAGE: "No recent image shows the tumour",
    Hold.FROZEN_IMAGE: "The imager is repeating an image",
    Hold.BLANK_IMAGE: "The image is blank or the view is blocked",
    Hold.SATURATED_IMAGE: "The image is saturated",
    Hold.WRONG_FRAME: "A view's frames have another size or name than in training",
    Hold.WRONG_ANATOMY: "The image does not look like this patient from this view",
    Hold.WRONG_ANGLE: "The gantry angle is missing or does not fit the images",
    Hold.PANEL_MOVED: "The panel is not where room.toml has it",
    Hold.OUT_OF_VIEW: "The tumour is off the panel at this gantry angle",
    Hold.BLIND_SECTOR: "Training found that the tumour is hidden at this gantry angle",
    Hold.FIELD_TOO_SMALL: "The imager's collimator is closed too far",
    Hold.POOR_IMAGE: "The image is too noisy or too faint to place the tumour",
    Hold.TUMOUR_CHANGED: "The tumour's size is too far from the plan's",
    Hold.LOW_CONFIDENCE: "The tumour cannot be made out",
    Hold.VIEWS_DISAGREE: "The views do not point at the same place",
    Hold.JUMP: "The sighting is further from the tumour's course than it can have moved",
    Hold.MARKERS_LOST: "The breathing markers have stopped arriving",
    Hold.MARKERS_FROZEN: "The breathing markers are repeating a value",
    Hold.MARKERS_DISAGREE: "The breathing markers no longer agree with the images",
    Hold.COUGH: "A cough or a sudden movement",
    Hold.TIME_BACKWARDS: "A timestamp went backwards",
    Hold.CLOCK_OFF: "A sender's clock is off",
    Hold.NOT_A_NUMBER: "An input was not a number",
    Hold.BAD_MESSAGE: "A message could not be read",
    Hold.COUCH_MOVED: "The couch is moving, or has just moved",
    Hold.WRONG_COUCH_ANGLE: "The couch is not at the planned angle",
    Hold.WRONG_DELAY: "The beam started sooner or stopped later than the settings allow for",
    Hold.MODE_EXPIRED: "Too long without seeing the tumour from a second direction",
    Hold.DEPTH_UNKNOWN: "The tumour's depth along the X-ray beam is not known well enough",
    Hold.LEARNING: "Still learning today's breathing",
    Hold.RECOVERING: "Waiting for good images after a fault",
    Hold.OFF_PLAN: "The patient is off the plan: the planned part of the breath lies outside the window",
    Hold.BREATH_NOT_HELD: "Waiting for the patient to hold their breath",
    Hold.OUTSIDE_WINDOW: "The tumour is forecast outside the window",
}


class Mode(StrEnum):
    """What the position rests on."""

    NONE = auto()
    STEREO = auto()
    ONE_VIEW = auto()
    GANTRY = auto()  # one view that turns
    MARKERS = auto()  # between sparse images


class Sighting(msgspec.Struct, frozen=True, kw_only=True):
    """What one image showed. It has a pixel or a fault, never both."""

    pixel: Pixel | None = None
    confidence: float = 0.0
    error_mm: float | None = None  # the pixel's standard deviation along each image axis, at the isocentre's scale
    size_ratio: float | None = None  # the tumour's diameter over the plan's, from this view's recent images
    fault: Hold | None = None
    hint: str = ""  # advice for a person, such as "looks flipped left to right"
    outline_px: tuple[Pixel, ...] = ()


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
