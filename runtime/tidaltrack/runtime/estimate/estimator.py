"""The one estimator. It accepts the rays of an exposure and gives a state, or refuses them and names a hold."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from operator import mul
from typing import Self

import numpy as np

from tidaltrack.protocol.decision import Hold
from tidaltrack.protocol.geometry import Floats, Pixel, View
from tidaltrack.protocol.manifest import Tracking
from tidaltrack.protocol.room import MIN_STEREO_DEG
from tidaltrack.runtime.estimate.belief import WILDER_LEAD, Belief, Planes, eye
from tidaltrack.runtime.estimate.chest import Chest
from tidaltrack.runtime.settings import Limits

USUAL_ERROR_MM, MIN_ERROR_MM = 0.25, 0.1  # of a sighting
SURPRISE_SIGMAS = 3.0
NOISE_SIGMAS = 3.5  # of its own error, by which a ray from a poor image may miss
LONE_REACH_MM = 3.0  # with no second view to bear it out, a ray gets no more than this for a sudden move
ANY_REACH_MM = 1000.0
PATIENCE_S = 5.0  # a view that is refused for this long may be right, and the state wrong
INSISTS_S, SAME_THING_MM = 0.5, 4.5  # after this long, the growing doubt alone does not let the same thing in
LATE_ERROR_MM_PER_S = 5.0  # of a ray that is carried on to the time of a later one
SHARED_ERROR = 0.5  # the part of a sighting's variance that lasts for many frames, so no filter averages it away
REHEARSED_S, REHEARSAL_STEP_S, REHEARSAL_ERROR_MM = 90.0, 0.19, 0.3
_STEREO_COS = math.cos(math.radians(MIN_STEREO_DEG))


@dataclass(frozen=True)
class Ray:
    source_mm: Floats
    across: Floats  # [2, 3]: unit vectors at right angles to the ray and to each other
    error_mm: float

    @classmethod
    def through(cls, pixel: Pixel, view: View, error_mm: float | None) -> Self:
        x, y, z = view.ray_from_pixel(pixel).tolist()
        sign, k = math.copysign(1, x), 1 / (1 + abs(x))  # the y and z axes, in the mirror that takes x onto the ray
        across = np.array([[-sign * y, 1 - k * y * y, -k * y * z], [-sign * z, -k * y * z, 1 - k * z * z]])
        return cls(view.source_mm, across, USUAL_ERROR_MM if error_mm is None else max(error_mm, MIN_ERROR_MM))

    def offset_mm(self, point_mm: Floats) -> Floats:
        """The shortest move from the point onto the ray."""
        return np.asarray(self.across @ (self.source_mm - point_mm) @ self.across)


def cross(rays: Sequence[Ray]) -> bool:
    """Whether these come from views that are far enough apart to show depth."""
    pairs = combinations([ray.source_mm.tolist() for ray in rays], 2)
    return any(abs(sum(map(mul, a, b))) <= _STEREO_COS * math.hypot(*a) * math.hypot(*b) for a, b in pairs)


@dataclass(frozen=True)
class State:
    time_s: float
    position_mm: Floats
    bound95_mm: float  # the radius that should hold the tumour 95% of the time
    depth95_mm: float  # the part of it that lies along one direction, where no later position will reveal it

    @classmethod
    def of(cls, time_s: float, position_mm: Floats, covariance_mm2: Floats) -> Self:
        least, middle, most = np.linalg.eigvalsh(covariance_mm2).tolist()
        # Exact for an error along one axis and for one that is alike along all three, and a little wide in between.
        return cls(time_s, position_mm, math.sqrt(3.84 * most + 1.99 * (middle + least)), 1.96 * (most - middle) ** 0.5)


@dataclass(frozen=True)
class Refusals:
    """One view's refusals in a row. They never move the state."""

    first_s: float
    last_mm: Floats  # a point on the last ray
    run_s: float

    def include(self, ray: Ray) -> bool:
        return self.run_s >= INSISTS_S and math.hypot(*ray.offset_mm(self.last_mm)) < SAME_THING_MM


class Estimator:
    """`rehearsal` has rows of time, x, y and z from another day."""

    def __init__(self, tracking: Tracking, limits: Limits, rehearsal: Floats | None = None) -> None:
        self._planned_mm, self._limits = np.array(tracking.planned_mm), limits
        self._belief = Belief.from_plan(tracking)
        if rehearsal is not None:
            self._rehearse(rehearsal[rehearsal[:, 0] >= rehearsal[-1, 0] - REHEARSED_S])
        self.restart()

    def restart(self) -> None:
        """Forget where the tumour and the markers are, and keep how this patient breathes."""
        self._belief, self._chest = self._belief.unplaced(self._planned_mm), Chest()
        self._time_s: float | None = None
        self._refusals: dict[str, Refusals] = {}
        self._expected: tuple[float, Belief] | None = None

    def add_markers(self, time_s: float, values: Mapping[str, float]) -> None:
        self._chest.add(time_s, values)
        self._expected = None

    def expect(self, time_s: float) -> Belief:
        """The belief carried on to this time. It needs no ray, so it can be worked out before `add` asks for it."""
        if not self._expected or self._expected[0] != time_s:
            step_s = 0.0 if self._time_s is None else max(time_s - self._time_s, 0.0)
            self._expected = time_s, self._belief.after(step_s, self._chest.at(time_s))
            _ = self._expected[1].position
        return self._expected[1]

    def add(self, time_s: float, rays: Mapping[str, Ray], others: Sequence[tuple[float, Ray]] = ()) -> State | Hold:
        """The rays of one exposure, by view. If it was overtaken by a later one, the state is for that one's time.

        `others` are what views that take turns with these showed a moment ago, and when. They must agree, too.
        """
        step_s = 0.0 if self._time_s is None else time_s - self._time_s
        belief = self.expect(time_s)
        planes = _planes([(max(-step_s, 0.0), ray) for ray in rays.values()], belief)
        crossing = cross(list(rays.values()))
        reach_mm = self._limits.speed_mm_per_s * (1.0 if self._time_s is None else min(abs(step_s), 1.0))
        insists = not crossing and any(run.include(rays[view]) for view, run in self._refusals.items() if view in rays)
        errors_mm = [ray.error_mm for ray in (*rays.values(), *(ray for _, ray in others))]
        # Two rays that pass `ray_gap_mm` apart use up all that they are allowed, unless their own errors are larger.
        noise_mm = NOISE_SIGMAS * math.hypot(*errors_mm) / math.sqrt(len(errors_mm))
        allowed_mm = max(self._limits.ray_gap_mm / math.sqrt(2), noise_mm)
        if insists or _surprises(belief, planes, reach_mm if crossing else min(reach_mm, LONE_REACH_MM), allowed_mm):
            if len(rays) > 1 and _surprises(belief, planes, ANY_REACH_MM, allowed_mm):
                return Hold.VIEWS_DISAGREE
            # A look-alike so far from the plan that a new start would refuse it too is no reason for one.
            if not _surprises(self._belief.unplaced(self._planned_mm), planes, LONE_REACH_MM, allowed_mm):
                self._note_refusal(time_s, rays, belief.position[0])
            return Hold.JUMP
        if others:
            aged = [(0.0, ray) for ray in rays.values()] + [(time_s - at_s, ray) for at_s, ray in others]
            carry_mm = math.sqrt(2) * LATE_ERROR_MM_PER_S * max(abs(age_s) for age_s, _ in aged)
            if _surprises(belief, _planes(aged, belief), ANY_REACH_MM, allowed_mm + carry_mm):
                return Hold.VIEWS_DISAGREE
        self._refusals = {view: run for view, run in self._refusals.items() if view not in rays}
        self._belief, self._time_s = belief.given(planes, step_s), time_s + max(-step_s, 0.0)
        self._expected = None
        position_mm, covariance_mm2 = self._belief.position
        # Depth along a good view's ray comes from the other view, so the worse image sets the floor.
        shared_mm2 = SHARED_ERROR * (belief.noise_factor * max(errors_mm)) ** 2
        return State.of(self._time_s, position_mm, covariance_mm2 + shared_mm2 * eye(3))

    @property
    def mistaken(self) -> bool:
        """Whether a view has been refused for so long that it is time to restart."""
        patience_s = min(PATIENCE_S, self._belief.watched_s)
        return any(run.run_s > patience_s for run in self._refusals.values())

    def _note_refusal(self, time_s: float, rays: Mapping[str, Ray], position_mm: Floats) -> None:
        for view, ray in rays.items():
            first_s = self._refusals[view].first_s if view in self._refusals else time_s
            self._refusals[view] = Refusals(first_s, position_mm + ray.offset_mm(position_mm), time_s - first_s)

    def _rehearse(self, positions: Floats) -> None:
        belief, last_s = self._belief.unplaced(positions[0, 1:]), positions[0, 0] - REHEARSAL_STEP_S
        for row in positions:
            if (step_s := float(row[0] - last_s)) >= REHEARSAL_STEP_S * 0.999:
                planes, last_s = Planes(np.eye(3), row[1:], np.full(3, REHEARSAL_ERROR_MM)), row[0]
                belief = belief.after(step_s, None).given(planes, step_s)
        # It was another day. It may warn of a restless tumour, but calm has to be seen today.
        today, evidence = self._belief, np.maximum(belief.evidence, -WILDER_LEAD) / 2
        self._belief = replace(belief, evidence=evidence, noisiness=today.noisiness, in_view_s=today.in_view_s)


def _surprises(belief: Belief, planes: Planes, reach_mm: float, allowed_mm: float) -> bool:
    """The one test."""
    return not belief.allows(planes, SURPRISE_SIGMAS, reach_mm, allowed_mm)


def _planes(aged: Sequence[tuple[float, Ray]], belief: Belief) -> Planes:
    """Each ray is where two planes meet. It is carried on by its age."""
    normals = np.concatenate([ray.across for _, ray in aged])
    offsets_mm = np.concatenate([ray.across @ ray.source_mm for _, ray in aged])
    if any(age_s for age_s, _ in aged):
        offsets_mm += normals @ belief.velocity_mm_per_s * np.repeat([age_s for age_s, _ in aged], 2)
    errors_mm = [ray.error_mm + LATE_ERROR_MM_PER_S * abs(age_s) for age_s, ray in aged for _ in range(2)]
    return Planes(normals, offsets_mm, np.array(errors_mm))
