"""Step the filter bank from exposure to exposure. It believes every ray that it is given."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tidaltrack.protocol.geometry import Floats, Point
from tidaltrack.protocol.manifest import Tracking
from tidaltrack.runtime.inputs.markers import MarkerSignal
from tidaltrack.runtime.target.filter_bank import FilterBank, Planes
from tidaltrack.runtime.target.rays import Ray, planes_of
from tidaltrack.runtime.target.surrogate import Surrogate, terms_at

LASTING_SHARE = 0.5  # of a sighting's variance: it comes from the anatomy behind the tumour, which is there all day
LASTING_MM = 0.12  # beside that, what a network that learned from DRRs cannot foresee
ERROR_SMOOTHING = 0.9  # the share of a view's running error that is kept at each frame, since a stated one scatters
# Past either, too many positions are over 2 mm off: the filters' error in the best view, and the views' own bound.
MAX_IN_IMAGE_MM, MAX_LASTING_MM = 0.8, 2.35
CLEAR_MM = 0.45  # a view with a smaller error needs no help from the markers
EXPECTED_MM = (1.5, 3.0)  # the least and the most by which a sighting may miss what the markers expect
REHEARSED_S, REHEARSAL_STEP_S, REHEARSAL_ERROR_MM = 90.0, 0.19, 0.3


@dataclass(frozen=True)
class State:
    time_s: float
    position_mm: Floats
    bound95_mm: float  # the radius that should hold the tumour 95% of the time
    lasting95_mm: float  # the part of it that no later position will reveal: depth, and each view's lasting error
    poor: bool = False  # whether the images are too poor to place the tumour, even with its depth known
    error_mm: float = 0.0  # the RMS of the part that does not last

    @classmethod
    def of(
        cls, time_s: float, position_mm: Floats, filtered_mm2: Floats, lasting_mm2: Floats, in_image_mm: float
    ) -> Self:
        whole, filtered, lasting = np.linalg.eigvalsh([filtered_mm2 + lasting_mm2, filtered_mm2, lasting_mm2]).tolist()
        poor = not (in_image_mm <= MAX_IN_IMAGE_MM and _radius95(*lasting) <= MAX_LASTING_MM)
        lasting[2] += filtered[2] - filtered[1]
        return cls(
            time_s, position_mm, _radius95(*whole), _radius95(*lasting), poor, math.sqrt(filtered[0] + 2 * filtered[1])
        )


def _radius95(least: float, middle: float, most: float) -> float:
    """Exact for an error along one axis and for one that is alike along all three, and a little wide in between."""
    return math.sqrt(3.84 * most + 1.99 * (middle + least))


@dataclass(frozen=True)
class Prediction:
    time_s: float
    step_s: float | None  # since the last update, if there was one. Negative for an exposure that was overtaken
    bank: FilterBank

    def planes(self, rays: Iterable[Ray]) -> Planes:
        return planes_of([(max(-(self.step_s or 0.0), 0.0), ray) for ray in rays], self.bank)


class Estimator:
    def __init__(self, learned: FilterBank, planned_mm: Point) -> None:
        """Of `learned` it keeps how this patient breathes, and not where the tumour was."""
        self.bank, self._markers = learned.unplaced(np.array(planned_mm)), MarkerSignal()
        self._time_s: float | None = None
        self._surrogate = Surrogate()
        self._rays: dict[str, Ray] = {}  # each view's latest
        self._prediction: Prediction | None = None
        self._unlearned: tuple[MarkerSignal, float, Floats, Ray, float] | None = None

    def add_markers(self, markers: MarkerSignal) -> None:
        self._markers, self._prediction = markers, None

    def predict(self, time_s: float) -> Prediction:
        """It needs no ray, and is kept, so it can be worked out while the networks run."""
        if not self._prediction or self._prediction.time_s != time_s:
            self.catch_up()
            step_s = None if self._time_s is None else time_s - self._time_s
            bank = self.bank.predict(max(step_s or 0.0, 0.0), self._markers.chest_at(time_s))
            bank = self._with_surrogate(bank, time_s)
            self._prediction, _ = Prediction(time_s, step_s, bank), bank.position
        return self._prediction

    def update(self, prediction: Prediction, rays: Mapping[str, Ray]) -> State:
        step_s, self._prediction = prediction.step_s or 0.0, None
        self.bank = prediction.bank.update(prediction.planes(rays.values()), step_s)
        self._time_s = prediction.time_s + max(-step_s, 0.0)
        for view, ray in rays.items():  # a running mean of its weight, which falls at once if it turns poor
            weight = (
                ERROR_SMOOTHING * self._rays.get(view, ray).error_mm ** -2 + (1 - ERROR_SMOOTHING) * ray.error_mm**-2
            )
            self._rays[view] = replace(ray, error_mm=max(weight**-0.5, ray.error_mm / 2))
        position_mm, covariance_mm2 = self.bank.position
        if step_s > 0:
            best = min(rays.values(), key=lambda ray: ray.error_mm)
            self._unlearned = self._markers, prediction.time_s, position_mm, best, min(step_s, 1)
        in_image_mm2 = min(np.trace(ray.across @ covariance_mm2 @ ray.across.T) for ray in rays.values())
        lasting_mm2 = self._lasting_mm2(prediction.bank.noise_factor)
        return State.of(self._time_s, position_mm, covariance_mm2, lasting_mm2, math.sqrt(in_image_mm2))

    def catch_up(self) -> None:
        """Teach the surrogate from the last update's best ray, and not from a position that it has itself moved."""
        if self._unlearned:
            (markers, time_s, at_mm, ray, step_s), self._unlearned = self._unlearned, None
            if (terms := terms_at(markers, time_s)) is not None:
                self._surrogate.learn(terms, (at_mm + ray.offset_mm(at_mm))[1], ray.error_mm, step_s)

    def expects(self, time_s: float, ray: Ray) -> bool | None:
        """Whether the ray is at the height where the markers put the tumour, if they can say."""
        if (terms := terms_at(self._markers, time_s)) is None or not (breath := self._surrogate.breath(terms)):
            return None
        at_mm = self.bank.position[0]
        allowed_mm = min(max(3 * math.hypot(breath[1], ray.error_mm), EXPECTED_MM[0]), EXPECTED_MM[1])
        return bool(abs((at_mm + ray.offset_mm(at_mm))[1] - breath[0]) <= allowed_mm)

    def allow_for_a_shift(self) -> None:
        self.bank, self._prediction = self.bank.shifted(), None

    def _with_surrogate(self, bank: FilterBank, time_s: float) -> FilterBank:
        """Clear images are used without the markers, so that markers that slip cannot bias a position."""
        if min((ray.error_mm for ray in self._rays.values()), default=0) <= CLEAR_MM:
            return bank
        terms = terms_at(self._markers, time_s)
        return bank.update_breath(*breath) if terms is not None and (breath := self._surrogate.breath(terms)) else bank

    def _lasting_mm2(self, noise_factor: float) -> Floats:
        """What the views' lasting errors do to the point where their latest rays cross. No filter averages it away.

        Depth along one view's ray has the other view's error, or on a gantry that of earlier angles.
        """
        rays = self._rays.values()
        variances = [LASTING_SHARE * (noise_factor * ray.error_mm) ** 2 + LASTING_MM**2 for ray in rays]
        information = sum(ray.across.T @ ray.across / mm2 for ray, mm2 in zip(rays, variances, strict=True))
        strengths, axes = np.linalg.eigh(information)
        return np.asarray(axes / np.maximum(strengths, 1 / (len(variances) * max(variances))) @ axes.T)


def prior(tracking: Tracking, rehearsal: Floats | None = None) -> FilterBank:
    """How this patient breathes, from the plan and from another day's rows of time, x, y and z."""
    planned = FilterBank.from_plan(tracking)
    if rehearsal is None:
        return planned
    rows = rehearsal[rehearsal[:, 0] >= rehearsal[-1, 0] - REHEARSED_S]
    bank, last_s = planned.unplaced(rows[0, 1:]), rows[0, 0] - REHEARSAL_STEP_S
    for row in rows:
        if (step_s := float(row[0] - last_s)) >= REHEARSAL_STEP_S * 0.999:
            planes, last_s = Planes(np.eye(3), row[1:], np.full(3, REHEARSAL_ERROR_MM)), row[0]
            bank = bank.predict(step_s, None).update(planes, step_s)
    # Another day shows the path's shape, but the process noise has to be learned today.
    return replace(bank, weights=planned.weights, noise_scales=planned.noise_scales, in_view_s=planned.in_view_s)
