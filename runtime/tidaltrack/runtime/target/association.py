"""Refuse rays that miss each other or the expected position. A ray that is refused never moves the filters."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tidaltrack.protocol.geometry import Floats, Point
from tidaltrack.protocol.holds import LINGERS_S, Hold
from tidaltrack.runtime.settings import Limits
from tidaltrack.runtime.target.estimator import Prediction
from tidaltrack.runtime.target.filter_bank import Planes
from tidaltrack.runtime.target.rays import LATE_ERROR_MM_PER_S, Ray, cross, planes_of

TOGETHER_S = 0.15  # views that take turns this quickly show depth as if they were simultaneous
GATE_SIGMAS = 3.0  # refuse a ray whose Mahalanobis distance is larger
NOISE_SIGMAS = 3.5  # of its own error, by which a ray from a poor image may miss
LONE_REACH_MM = 3.0  # with no second view to confirm it, a ray gets no more than this for a sudden move
ESTABLISHED_S = 2.0  # a younger track may itself be the look-alike
ANY_REACH_MM = 1000.0
MAX_REFUSED_S = 5.0  # a view that is refused for this long may be right, and the state wrong
PERSISTENT_S, SAME_THING_MM = 0.5, 4.5  # after this long, a growing covariance alone does not admit the same ray


class LastFrame(NamedTuple):
    time_s: float
    fault: Hold | None
    ray: Ray | None = None  # if it was believed, or missed another view's, since either could be the wrong one


class Refusals(NamedTuple):
    """One view's refusals in a row."""

    first_s: float
    last_mm: Floats  # a point on the last ray
    run_s: float

    def include(self, ray: Ray) -> bool:
        return self.run_s >= PERSISTENT_S and math.hypot(*ray.offset_mm(self.last_mm)) < SAME_THING_MM


class Step(NamedTuple):
    """A view's sudden step away from the track, which another view did not see. It stands until the view is back."""

    view: str
    size_mm: float
    reason: Hold


def together(time_s: float, views: Mapping[str, LastFrame]) -> dict[str, tuple[float, Ray]]:
    """The rays of the views that take turns with an exposure, each with its age."""
    aged = {name: (time_s - each.time_s, each.ray) for name, each in views.items() if each.ray}
    return {name: each for name, each in aged.items() if abs(each[0]) <= TOGETHER_S}


class Association:
    def __init__(self, planned_mm: Point, limits: Limits) -> None:
        self._planned_mm, self._limits = np.array(planned_mm), limits
        self._refusals: dict[str, Refusals] = {}
        self._believed_s: dict[str, float] = {}  # each view's latest
        self.step: Step | None = None

    def refusal(
        self, prediction: Prediction, rays: Mapping[str, Ray], views: Mapping[str, LastFrame], life_s: float
    ) -> Hold | None:
        """Why one exposure's rays are not believed. An image counts for `life_s`."""
        time_s = prediction.time_s
        if not -(prediction.step_s or 0.0) <= self._limits.image_age_s:
            return Hold.STALE_IMAGE
        # One view may go on tracking the tumour, but may not find it anew while another clear image shows none.
        unseen = any(each.fault is Hold.LOW_CONFIDENCE and time_s - each.time_s <= LINGERS_S for each in views.values())
        if (prediction.step_s or 0.0) > life_s and unseen and not cross(rays.values()):
            return Hold.LOW_CONFIDENCE
        aged, standing = together(time_s, views), self.step
        latest = {view: ray for view, (_, ray) in aged.items()} | dict(rays)
        # Two rays that pass `ray_gap_mm` apart use up all that they are allowed, unless their own errors are larger.
        noise_mm = NOISE_SIGMAS * math.hypot(*(ray.error_mm for ray in latest.values())) / math.sqrt(len(latest))
        allowed_mm = max(self._limits.ray_gap_mm / math.sqrt(2), noise_mm)
        if standing and standing.view in rays:
            if not _miss_mm(prediction, standing.view, latest) <= standing.size_mm / 2:
                return standing.reason
            self.step = None
        if refusal := self._miss(prediction, rays, latest, allowed_mm, life_s):
            return refusal
        allowed_mm += math.sqrt(2) * LATE_ERROR_MM_PER_S * max((abs(age_s) for age_s, _ in aged.values()), default=0)
        everyone, bank = [*((0.0, ray) for ray in rays.values()), *aged.values()], prediction.bank
        if aged and not bank.allows(planes_of(everyone, bank), GATE_SIGMAS, ANY_REACH_MM, allowed_mm):
            return Hold.VIEWS_DISAGREE
        self._refusals = {view: run for view, run in self._refusals.items() if view not in rays}
        self._believed_s |= dict.fromkeys(rays, time_s)
        return None

    def follow(self, view: str, ray: Ray) -> None:
        """A ray that was set aside untested. If it is of what was being refused, that stays the same thing."""
        if (run := self._refusals.get(view)) and run.include(ray):
            self._refusals[view] = run._replace(last_mm=run.last_mm + ray.offset_mm(run.last_mm))

    def mistaken(self, watched_s: float) -> bool:
        """Whether a view has been refused for so long that the target may be the wrong thing."""
        return any(run.run_s > min(MAX_REFUSED_S, watched_s) for run in self._refusals.values())

    def _miss(
        self,
        prediction: Prediction,
        rays: Mapping[str, Ray],
        latest: Mapping[str, Ray],
        allowed_mm: float,
        life_s: float,
    ) -> Hold | None:
        """`latest` also has the rays of the views that take turns with these."""
        bank, time_s, step_s, at_mm = prediction.bank, prediction.time_s, prediction.step_s, prediction.bank.position[0]
        planes, lone = prediction.planes(rays.values()), not cross(rays.values())
        reach_mm = self._limits.speed_mm_per_s * (1.0 if step_s is None else min(abs(step_s), 1.0))
        persistent = lone and any(run.include(rays[view]) for view, run in self._refusals.items() if view in rays)
        if not persistent and bank.allows(planes, GATE_SIGMAS, min(reach_mm, LONE_REACH_MM), allowed_mm):
            return None
        apart = len(rays) > 1 and not bank.allows(planes, GATE_SIGMAS, ANY_REACH_MM, allowed_mm)
        ages_s = {view: time_s - self._believed_s.get(view, -math.inf) for view in latest}
        for view in rays:
            # The other views have followed the tumour throughout, and this one did until it last saw anything.
            followed = all(
                age_s <= (self._limits.one_view_s if name == view else life_s) for name, age_s in ages_s.items()
            )
            if followed and bank.watched_s > ESTABLISHED_S and _stepped_alone(prediction, view, latest, allowed_mm):
                self.step = Step(view, _miss_mm(prediction, view, latest), Hold.VIEWS_DISAGREE if apart else Hold.JUMP)
        if apart:
            return Hold.VIEWS_DISAGREE
        if not (lone or self.step) and bank.allows(planes, GATE_SIGMAS, reach_mm, allowed_mm):
            return None
        # A look-alike so far from the plan that a new target would refuse it too is no reason for one.
        if bank.unplaced(self._planned_mm).allows(planes, GATE_SIGMAS, LONE_REACH_MM, allowed_mm):
            for view, ray in rays.items():
                first_s = self._refusals[view].first_s if view in self._refusals else time_s
                self._refusals[view] = Refusals(first_s, at_mm + ray.offset_mm(at_mm), time_s - first_s)
        return Hold.JUMP


def _others(prediction: Prediction, view: str, rays: Mapping[str, Ray]) -> Planes | None:
    """The other views' rays, if they cross this view's."""
    return prediction.planes(ray for name, ray in rays.items() if name != view) if cross(rays.values()) else None


def _stepped_alone(prediction: Prediction, view: str, rays: Mapping[str, Ray], allowed_mm: float) -> bool:
    others = _others(prediction, view, rays)
    if not others or not prediction.bank.allows(others, GATE_SIGMAS, 0.0, allowed_mm):
        return False
    bank = prediction.bank.update(others, 0.0)
    return not bank.allows(prediction.planes([rays[view]]), GATE_SIGMAS, LONE_REACH_MM, allowed_mm)


def _miss_mm(prediction: Prediction, view: str, rays: Mapping[str, Ray]) -> float:
    """How far a view's ray is from where the track and the other views put the tumour; NaN without them."""
    others = _others(prediction, view, rays)
    return math.hypot(*rays[view].offset_mm(prediction.bank.update(others, 0.0).position[0])) if others else math.nan
