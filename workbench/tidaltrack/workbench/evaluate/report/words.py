"""The wording that the report's sections share."""

from tidaltrack.protocol.decision import Hold
from tidaltrack.workbench.evaluate.history import History
from tidaltrack.workbench.evaluate.reasons import UNSEEN
from tidaltrack.workbench.evaluate.timeline import PAUSE, UNNAMED
from tidaltrack.workbench.files.track import NO_DECISION
from tidaltrack.workbench.pages.charts import Colour
from tidaltrack.workbench.pages.page import UNKNOWN, figure

TIME = "Time (s)"
AXIS_NAMES = ("x, lateral", "y, longitudinal", "z, vertical")

# Holds that a sound session has. The others are faults.
ROUTINE: dict[str, Colour] = {
    Hold.OUTSIDE_WINDOW: "grey",
    Hold.LEARNING: "grey",
    Hold.DEPTH_UNKNOWN: "grey",
    PAUSE: "grey",
    Hold.RECOVERING: "orange",
    **dict.fromkeys(UNSEEN, "purple"),
}

_REASONS = {
    **{str(hold): hold.words for hold in Hold},
    NO_DECISION: "The tracker gave no decision in time",
    PAUSE: "No images were taken",
    UNNAMED: "The track gives no reason",
}


def short_name(name: str) -> str:
    return name.replace("_", " ").capitalize()


def reason_words(reason: str) -> str:
    return _REASONS.get(reason, UNKNOWN)


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return figure(seconds, "s", 2 if 0 < seconds < 0.1 else 1) if seconds < 120 else f"{minutes} min {rest} s"


def reference(history: History) -> str:
    return "the truth" if history.truth else "the tracker's own later positions, which include its errors"
