"""The wording that findings and pages share."""

import math

from tidaltrack.protocol.decision import Hold
from tidaltrack.protocol.geometry import Point
from tidaltrack.workbench.evaluate.history import History
from tidaltrack.workbench.evaluate.reasons import UNNAMED
from tidaltrack.workbench.files.track import NO_DECISION
from tidaltrack.workbench.pages.page import UNKNOWN, figure

TIME = "Time (s)"
AXIS_NAMES = ("x, lateral", "y, longitudinal", "z, vertical")

_REASONS = {
    **{str(hold): hold.words for hold in Hold},
    NO_DECISION: "The tracker gave no decision in time",
    UNNAMED: "The track gives no reason",
}


def short_name(name: str) -> str:
    return name.replace("_", " ").capitalize()


def reason_words(reason: str) -> str:
    return _REASONS.get(reason, UNKNOWN)


def duration(seconds: float) -> str:
    if 0 < seconds < 0.01:
        return "under 0.01 s"
    if not math.isfinite(seconds) or seconds < 120:
        return figure(seconds, "s", 2 if 0 < seconds < 0.1 else 1)
    return "{} min {} s".format(*divmod(round(seconds), 60))


def by_axis(point_mm: Point) -> str:
    return ", ".join(f"{axis} {figure(mm, digits=1, signed=True)}" for axis, mm in zip("xyz", point_mm, strict=True))


def counted(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'' if number == 1 else 's'}"


def reference(history: History) -> str:
    own, truth = "the tracker's own later positions, which include its errors", history.truth
    if truth and truth.path:
        return "the truth" if truth.whole else f"the truth {truth.where}, and otherwise {own}"
    return own
