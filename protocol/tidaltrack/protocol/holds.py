"""Every reason for holding the beam, and the one table of what each means."""

# ruff: noqa: E501  A row of the table is one line.
import math
from collections.abc import Mapping
from enum import Enum, StrEnum, auto
from typing import NamedTuple

# How long a reported fault stands: for one decision, a while, or for good. A frame's fault lingers at least, and ends
# with its view's next frame. One that lasts ends with the target too: a view that contradicted it may be right.
BRIEF_S, LINGERS_S, LASTS_S = 0.0, 2.5, math.inf


class Hold(StrEnum):
    """Why the beam is held."""

    NO_BUNDLE = auto()
    REPLAY = auto()
    NO_ROOM = auto()
    NO_DELAYS = auto()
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
    UNCONFIRMED = auto()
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
    WRONG_BREATH = auto()
    OUTSIDE_WINDOW = auto()

    @property
    def rule(self) -> "Rule":
        return RULES[self]

    @property
    def words(self) -> str:
        return self.rule.words


class Kind(Enum):
    FAULT = auto()
    WAIT = auto()  # comes with sound equipment
    UNSEEN = auto()  # likewise, at gantry angles that were known before the session


class Scope(Enum):
    """What a hold casts doubt on."""

    BLOCKED = auto()  # one view's image. One other view that sees the tumour is enough to go on
    VIEW = auto()  # likewise, but it takes two others
    IMAGING = auto()  # every view's images
    PATIENT = auto()  # the breathing or its markers
    ROOM = auto()  # the couch, the beam or the session
    WINDOW = auto()  # whether the forecast fits this window; it may fit another


class Rule(NamedTuple):
    kind: Kind
    scope: Scope
    lifetime_s: float
    needs_recovery: bool  # by `limits.recovery_s` of good images, when a stage has raised it
    taints: bool  # whether positions that come with it are unfit to learn the breathing from
    words: str


# fmt: off
RULES = {
    #                            kind         scope          lifetime   recov. taints words
    Hold.NO_BUNDLE:         Rule(Kind.WAIT,   Scope.ROOM,    BRIEF_S,   False, False, "No patient is loaded"),
    Hold.REPLAY:            Rule(Kind.WAIT,   Scope.ROOM,    BRIEF_S,   False, False, "This is a replay, which never permits a beam"),
    Hold.NO_ROOM:           Rule(Kind.WAIT,   Scope.ROOM,    BRIEF_S,   False, False, "The daemon has no room file"),
    Hold.NO_DELAYS:         Rule(Kind.WAIT,   Scope.ROOM,    BRIEF_S,   False, False, "The settings do not give the beam's delays"),
    Hold.MISLEADING_VIEW:   Rule(Kind.FAULT,  Scope.ROOM,    LASTS_S,   True,  True,  "Training found that this model cannot gate a beam"),
    Hold.STALE_IMAGE:       Rule(Kind.FAULT,  Scope.VIEW,    BRIEF_S,   True,  False, "No recent image shows the tumour"),
    Hold.FROZEN_IMAGE:      Rule(Kind.FAULT,  Scope.IMAGING, BRIEF_S,   True,  False, "The imager is repeating an image"),
    Hold.BLANK_IMAGE:       Rule(Kind.FAULT,  Scope.BLOCKED, BRIEF_S,   True,  False, "The image is blank or the view is blocked"),
    Hold.SATURATED_IMAGE:   Rule(Kind.FAULT,  Scope.VIEW,    BRIEF_S,   True,  False, "The image is saturated"),
    Hold.WRONG_FRAME:       Rule(Kind.FAULT,  Scope.IMAGING, LINGERS_S, True,  False, "A view's frames have another size or name than in training"),
    Hold.WRONG_ANATOMY:     Rule(Kind.FAULT,  Scope.IMAGING, BRIEF_S,   True,  False, "The image does not look like this patient from this view"),
    Hold.WRONG_ANGLE:       Rule(Kind.FAULT,  Scope.IMAGING, BRIEF_S,   True,  False, "The gantry angle is missing or does not fit the images"),
    Hold.PANEL_MOVED:       Rule(Kind.FAULT,  Scope.IMAGING, BRIEF_S,   True,  False, "The panel is not where room.toml has it"),
    Hold.OUT_OF_VIEW:       Rule(Kind.UNSEEN, Scope.BLOCKED, BRIEF_S,   True,  False, "The tumour is off the panel at this gantry angle"),
    Hold.BLIND_SECTOR:      Rule(Kind.UNSEEN, Scope.BLOCKED, BRIEF_S,   True,  False, "Training found that the tumour is hidden at this gantry angle"),
    Hold.FIELD_TOO_SMALL:   Rule(Kind.FAULT,  Scope.BLOCKED, BRIEF_S,   True,  False, "The imager's collimator is closed too far"),
    Hold.POOR_IMAGE:        Rule(Kind.FAULT,  Scope.BLOCKED, BRIEF_S,   True,  False, "The image is too noisy or too faint to place the tumour"),
    Hold.TUMOUR_CHANGED:    Rule(Kind.FAULT,  Scope.IMAGING, BRIEF_S,   True,  False, "The tumour's size is too far from the plan's"),
    Hold.LOW_CONFIDENCE:    Rule(Kind.FAULT,  Scope.VIEW,    BRIEF_S,   True,  False, "The tumour cannot be made out"),
    Hold.VIEWS_DISAGREE:    Rule(Kind.FAULT,  Scope.IMAGING, LASTS_S,   True,  True,  "The views do not point at the same place"),
    Hold.JUMP:              Rule(Kind.FAULT,  Scope.IMAGING, LASTS_S,   True,  True,  "The sighting is further from the tumour's course than it can have moved"),
    Hold.UNCONFIRMED:       Rule(Kind.WAIT,   Scope.IMAGING, BRIEF_S,   True,  False, "Waiting for what was found to move as the tumour did"),
    Hold.MARKERS_LOST:      Rule(Kind.FAULT,  Scope.PATIENT, BRIEF_S,   True,  False, "The breathing markers have stopped arriving"),
    Hold.MARKERS_FROZEN:    Rule(Kind.FAULT,  Scope.PATIENT, BRIEF_S,   True,  True,  "The breathing markers are repeating a value"),
    Hold.MARKERS_DISAGREE:  Rule(Kind.FAULT,  Scope.PATIENT, BRIEF_S,   True,  True,  "The breathing markers no longer agree with the images"),
    Hold.COUGH:             Rule(Kind.FAULT,  Scope.PATIENT, BRIEF_S,   True,  True,  "A cough or a sudden movement"),
    Hold.TIME_BACKWARDS:    Rule(Kind.FAULT,  Scope.IMAGING, BRIEF_S,   True,  True,  "A timestamp went backwards"),
    Hold.CLOCK_OFF:         Rule(Kind.FAULT,  Scope.IMAGING, BRIEF_S,   True,  True,  "A sender's clock is off"),
    Hold.NOT_A_NUMBER:      Rule(Kind.FAULT,  Scope.IMAGING, BRIEF_S,   True,  False, "An input was not a number"),
    Hold.BAD_MESSAGE:       Rule(Kind.FAULT,  Scope.IMAGING, LINGERS_S, True,  False, "A message could not be read"),
    Hold.COUCH_MOVED:       Rule(Kind.WAIT,   Scope.ROOM,    BRIEF_S,   True,  True,  "The couch is moving, or has just moved"),
    Hold.WRONG_COUCH_ANGLE: Rule(Kind.FAULT,  Scope.ROOM,    BRIEF_S,   True,  True,  "The couch is not at the planned angle"),
    Hold.WRONG_DELAY:       Rule(Kind.FAULT,  Scope.ROOM,    LASTS_S,   True,  False, "The beam started sooner or stopped later than the settings allow for"),
    Hold.MODE_EXPIRED:      Rule(Kind.FAULT,  Scope.IMAGING, BRIEF_S,   True,  False, "Too long without seeing the tumour from a second direction"),
    Hold.DEPTH_UNKNOWN:     Rule(Kind.WAIT,   Scope.WINDOW,  BRIEF_S,   True,  False, "The tumour's depth along the X-ray beam is not known well enough"),
    Hold.LEARNING:          Rule(Kind.WAIT,   Scope.PATIENT, BRIEF_S,   False, False, "Still learning today's breathing"),
    Hold.RECOVERING:        Rule(Kind.WAIT,   Scope.ROOM,    BRIEF_S,   False, False, "Waiting for good images after a fault"),
    Hold.OFF_PLAN:          Rule(Kind.WAIT,   Scope.PATIENT, BRIEF_S,   False, False, "The patient is off the plan: the planned part of the breath lies outside the window"),
    Hold.BREATH_NOT_HELD:   Rule(Kind.WAIT,   Scope.PATIENT, BRIEF_S,   False, False, "Waiting for the patient to hold their breath"),
    Hold.WRONG_BREATH:      Rule(Kind.WAIT,   Scope.PATIENT, BRIEF_S,   False, False, "The breath is held, and is not the planned one"),
    Hold.OUTSIDE_WINDOW:    Rule(Kind.WAIT,   Scope.WINDOW,  BRIEF_S,   False, False, "The tumour is forecast outside the window"),
}
# fmt: on

# The daemon puts these before the tracker's reasons. Without them, a decision is what the gate would have said.
DRY_RUN = (Hold.REPLAY, Hold.NO_ROOM, Hold.NO_DELAYS)


def present(conditions: Mapping[Hold, object]) -> set[Hold]:
    return {hold for hold, is_present in conditions.items() if is_present}
