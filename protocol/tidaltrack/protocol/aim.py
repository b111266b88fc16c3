"""Read from a decision where a beam that follows the tumour should be at a given time."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tidaltrack.protocol.beams_eye import BeamsEyeView
from tidaltrack.protocol.decision import Decision, Hold, against_following
from tidaltrack.protocol.geometry import Point, as_point


@dataclass(frozen=True)
class Tolerance:
    """These take the window's place."""

    uncertainty_mm: float = 5.0  # the widest bound with which the default gate can open
    baseline_mm: float = 10.0  # of the couch correction: the organs around the tumour may not have shifted with it


DEFAULT_TOLERANCE = Tolerance()


@dataclass(frozen=True)
class Aim:
    """In the room, or in the beam's-eye view that was asked for. With any reason, it has no figures."""

    reasons: tuple[str, ...]  # the daemon's, or one of the client's own in the docs
    position_mm: Point | None = None
    shift_mm: Point | None = None  # from the planned position: the move of the planned aperture
    velocity_mm_per_s: Point | None = None
    uncertainty_mm: float | None = None  # radius of the 95% bound

    @property
    def beam_on(self) -> bool:
        return not self.reasons

    def __bool__(self) -> bool:
        return self.beam_on


def aim_at(
    decision: Decision, time_ns: int, view: BeamsEyeView | None = None, tolerance: Tolerance = DEFAULT_TOLERANCE
) -> Aim:
    """It checks neither whose the decision is nor its age: a beam needs `Client.aim`."""
    if reasons := against_following(decision.reasons):
        return Aim(tuple(map(str, reasons)))
    if not (decision.may_follow and decision.planned_mm):
        return Aim(("no_curve",))
    unknown_mm = (math.inf if Hold.OFF_PLAN in decision.reasons else 0.0,)
    if not math.hypot(*(decision.couch_correction_mm or unknown_mm)) <= tolerance.baseline_mm:
        return Aim(("baseline_shifted",))
    if not (around := next((pair for pair in pairwise(decision.curve) if time_ns <= pair[1].time_ns), None)):
        return Aim(("beyond_curve",))

    before, after = around
    share = (time_ns - before.time_ns) / (span_ns := after.time_ns - before.time_ns)
    uncertainty_mm = before.uncertainty_mm + max(share, 0) * (after.uncertainty_mm - before.uncertainty_mm)
    points_mm = before.position_mm, after.position_mm, decision.planned_mm
    before_mm, after_mm, planned_mm = np.array([view.from_room(each) if view else each for each in points_mm])
    position_mm = before_mm + share * (after_mm - before_mm)
    uncertainty_mm *= view.magnification(float(position_mm[2])) if view else 1
    if not uncertainty_mm <= tolerance.uncertainty_mm:
        return Aim(("too_uncertain",))
    velocity = (after_mm - before_mm) * 1e9 / span_ns
    return Aim((), as_point(position_mm), as_point(position_mm - planned_mm), as_point(velocity), uncertainty_mm)
