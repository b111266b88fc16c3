"""A bank of Kalman filters, one for each kind of patient, weighted by how well each has predicted the rays.

A bank never changes, so one that was tried against a refused ray is simply dropped.
"""

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Self

import numpy as np

from tidaltrack.protocol.geometry import Floats
from tidaltrack.protocol.manifest import Tracking
from tidaltrack.runtime.target import motion
from tidaltrack.runtime.target.motion import BASELINE, BREATH, CHEST, FILTERS, LAGGED, SHAPE, SLOPE, SPEED, WANDER, XZ

MEMORY_S, MEAN_MEMORY_S = 120.0, 40.0  # of the directions in view and the breath's spread; of its mean
SWITCH_S = 2000.0  # a patient is taken to change kind this often, so no filter is ever ruled out
FAST_SWITCHING_S = 6.0  # and far more often, until every direction has been in plain view for this long
INDEPENDENT_S = 1.0  # images closer than this share their errors, so together they count as one
MIN_STEP_S = 0.03  # what a ray counts for when it comes late, or with no time since the last
USUAL_SPREADS = 2.5  # a breath that goes further from the mean than this is unlike those learned
UNUSUAL_SHARE = 0.6  # of the excess, by which x and z may then leave the path
MANOEUVRE_SIGMAS, SHIFT_MM = 4.0, 4.0
MIN_SPREAD_MM = 1.0
FIRST_SPREAD_S = 5.0  # the spread from the CT or the rehearsal counts as this much of today's breathing
# A sighting's stated error is only a guide, and noise that is not allowed for would be taken for wander.
NOISE_RANGE, NOISE_EXPOSURES = (0.6, 16.0), 20
# The process noise starts as for deep and quick breathing, or the first breaths would be refused.
FIRST_SCALE, SCALE_RANGE, SCALE_EXPOSURES = 20.0, (1.0, 200.0), 30
BLURRED_MM = 0.7
eye = cache(np.eye)  # never written to


@dataclass(frozen=True)
class Planes:
    """A measurement: the tumour is near each plane `normals @ point = offsets_mm`."""

    normals: Floats  # [n, 3]
    offsets_mm: Floats
    errors_mm: Floats


@dataclass(frozen=True)
class FilterBank:
    means: Floats  # [filter, state]
    covariances: Floats
    weights: Floats  # the probability of each filter
    noise_scales: Floats  # what each has learned to multiply the sightings' variance by
    in_view_s: Floats  # [2, 2]: how long each direction in x and z has lately been across a ray
    mean_y_mm: float  # the breath is measured from this
    spread_mm: float
    process_noise_scale: float = FIRST_SCALE  # how hard the breath is driven
    watched_s: float = 0.0  # since the tumour was found

    @classmethod
    def from_plan(cls, tracking: Tracking) -> Self:
        mean, covariance, spread_mm = motion.planned(tracking)
        means, covariances = np.tile(mean, (FILTERS, 1)), np.tile(covariance, (FILTERS, 1, 1))
        alike, spread_mm = np.ones(FILTERS), max(spread_mm, MIN_SPREAD_MM)
        return cls(means, covariances, alike / FILTERS, alike, np.zeros((2, 2)), 0.0, spread_mm)

    def unplaced(self, planned_mm: Floats) -> Self:
        """Forget where the tumour is, and keep how it moves."""
        means, covariances = motion.unplaced(self.means, self.covariances, planned_mm)
        bank = replace(self, means=means, covariances=covariances, mean_y_mm=float(planned_mm[1]), watched_s=0.0)
        return replace(bank, process_noise_scale=max(self.process_noise_scale, FIRST_SCALE))

    def shifted(self) -> Self:
        """For a patient who may have moved across the couch."""
        covariances = self.covariances.copy()
        covariances[:, BASELINE, BASELINE] += SHIFT_MM**2 * eye(2)
        return replace(self, covariances=covariances)

    @cached_property
    def position(self) -> tuple[Floats, Floats]:
        """The mean and the covariance, over all the filters."""
        points_mm, slopes = self._positions
        mean_mm = self.weights @ points_mm
        apart_mm = points_mm - mean_mm
        each_mm2 = slopes @ self.covariances @ slopes.mT + apart_mm[:, :, None] * apart_mm[:, None]
        return mean_mm, (self.weights @ each_mm2.reshape(-1, 9)).reshape(3, 3)

    @cached_property
    def noise_factor(self) -> float:
        """How many times their stated error the sightings have scattered by, and at least 1."""
        return math.sqrt(max(1.0, float(self.weights @ self.noise_scales)))

    @property
    def velocity_mm_per_s(self) -> Floats:
        slopes = self._positions[1]
        return np.asarray((self.weights * self.means[:, SPEED]) @ (slopes[:, :, BREATH] + slopes[:, :, LAGGED]))

    def predict(self, step_s: float, chest: float | None) -> Self:
        """Carried on in time. `chest` is the markers' signal then, in standard deviations."""
        now, ((xx, xz), (_, zz)) = self.weights @ self.means, self.in_view_s.tolist()
        least_in_view_s = (xx + zz) / 2 - math.hypot((xx - zz) / 2, xz)
        stays = math.exp(-step_s / SWITCH_S ** min(1.0, least_in_view_s / FAST_SWITCHING_S))
        matrix, added = motion.transition(step_s, self.spread_mm, self.process_noise_scale, now[SLOPE])
        breath_mm, seen_s = float(now[BREATH]), min(step_s, 1.0)
        lasting_mm = matrix[WANDER, WANDER][0, 0] * self._unusual_mm(breath_mm)
        if (unusual_mm2 := self._unusual_mm(matrix[BREATH] @ now) ** 2 - lasting_mm**2) > 0:
            added[:, WANDER, WANDER] += unusual_mm2 * eye(2)
        added[:, CHEST, CHEST] = chest is None
        # The mean of y follows the breath. Moving it moves no position, as the baseline makes up for it.
        shift_mm = breath_mm * seen_s / (min(self.watched_s, MEAN_MEMORY_S) + seen_s) if seen_s else 0.0
        matrix[BASELINE, SLOPE] = shift_mm * eye(2)
        means = self.means.copy()
        means[:, BREATH] -= shift_mm
        means[:, LAGGED] -= shift_mm
        means = means @ matrix.T
        means[:, CHEST] = chest or 0.0
        usual_mm = min(abs(breath_mm), USUAL_SPREADS * self.spread_mm)
        share = seen_s / min(self.watched_s + FIRST_SPREAD_S, MEMORY_S)
        return replace(
            self,
            means=means,
            covariances=matrix @ self.covariances @ matrix.T + added,
            weights=stays * self.weights + (1 - stays) / FILTERS,
            in_view_s=self.in_view_s * math.exp(-seen_s / MEMORY_S),
            mean_y_mm=self.mean_y_mm + shift_mm,
            spread_mm=max(MIN_SPREAD_MM, math.sqrt((1 - share) * self.spread_mm**2 + share * usual_mm**2)),
            watched_s=self.watched_s + seen_s,
        )

    def update(self, planes: Planes, step_s: float) -> Self:
        """Updated with a measurement that came `step_s` after the one before."""
        noise_mm2, covariances = self.noise_scales[:, None] * planes.errors_mm**2, self._inflated_for_manoeuvre(planes)
        noises_mm2 = noise_mm2[:, None] * eye(len(planes.normals))
        states, (points_mm, slopes) = self.means, self._positions
        for again in (False, True):  # the model multiplies states together, so it is linearised again at the answer
            if again:
                points_mm, slopes = motion.positions(states, self.mean_y_mm)
                points_mm = points_mm + np.vecdot(slopes, (self.means - states)[:, None])
            rows, misses_mm = planes.normals @ slopes, planes.offsets_mm - points_mm @ planes.normals.T
            shared = rows @ covariances
            expected_mm2 = shared @ rows.mT + noises_mm2
            inverse = np.linalg.inv(expected_mm2)
            weighted_innovation = np.vecdot(inverse, misses_mm[:, None])
            states = self.means + np.vecdot(shared.mT, weighted_innovation[:, None])
        learned, scale = shared.mT @ inverse @ shared, self.process_noise_scale
        # One oblique view does not show the breath itself, and a shape fitted to a guess of it would diverge.
        if self.weights @ (covariances[:, BREATH, BREATH] - learned[:, BREATH, BREATH]) > BLURRED_MM**2:
            states[:, SHAPE], learned[:, SHAPE, SHAPE] = self.means[:, SHAPE], 0
        elif (expected := self.weights @ learned[:, SPEED, SPEED]) > 1e-6:
            jerk = float((self.weights @ (states - self.means)[:, SPEED]) ** 2 / expected)
            scale = min(max(scale * (1 + min(jerk - 1, 8) / SCALE_EXPOSURES), SCALE_RANGE[0]), SCALE_RANGE[1])
        covariances = covariances - learned
        likelihoods = -(np.vecdot(misses_mm, weighted_innovation) + np.linalg.slogdet(expected_mm2)[1]) / 2
        seen_s = min(max(step_s, MIN_STEP_S), INDEPENDENT_S)
        odds = self.weights * np.exp((likelihoods - likelihoods.max()) * seen_s / INDEPENDENT_S)
        # The mean square of the noise that this measurement had, as a share of what was allowed, less 1.
        excess = np.vecdot(noise_mm2, weighted_innovation**2 - inverse.diagonal(axis1=1, axis2=2)) / len(planes.normals)
        return replace(
            self,
            means=states,
            covariances=(covariances + covariances.mT) / 2,
            weights=odds / odds.sum(),
            in_view_s=self.in_view_s + (planes.normals.T @ planes.normals)[XZ, XZ] * seen_s,
            process_noise_scale=scale,
            noise_scales=(self.noise_scales * (1 + np.minimum(excess, 5) / NOISE_EXPOSURES)).clip(*NOISE_RANGE),
        )

    def update_breath(self, y_mm: float, error_mm: float) -> Self:
        """Updated with a measurement of y alone, unless that is far from what was expected. No filter gains by it."""
        shared, misses_mm = self.covariances[:, BREATH], y_mm - self.mean_y_mm - self.means[:, BREATH]
        expected_mm2 = shared[:, BREATH] + error_mm**2
        if not self.weights @ (misses_mm**2 / expected_mm2) <= MANOEUVRE_SIGMAS**2:
            return self
        gains = shared / expected_mm2[:, None]
        covariances = self.covariances - gains[:, :, None] * shared[:, None]
        return replace(self, means=self.means + gains * misses_mm[:, None], covariances=covariances)

    def allows(self, planes: Planes, sigmas: float, reach_mm: float, allowed_mm: Floats | float) -> bool:
        """Whether the planes are near enough to the position, given its error, a move and their own allowance."""
        mean_mm, covariance_mm2 = self.position
        misses_mm = planes.offsets_mm - planes.normals @ mean_mm
        if math.hypot(*(misses_mm / allowed_mm).tolist()) <= 1:  # mostly, the allowance alone is enough
            return True
        room_mm2 = planes.normals @ (sigmas**2 * covariance_mm2 + reach_mm**2 * eye(3)) @ planes.normals.T
        return bool(misses_mm @ np.linalg.solve(room_mm2 + eye(len(misses_mm)) * allowed_mm**2, misses_mm) <= 1)

    @cached_property
    def _positions(self) -> tuple[Floats, Floats]:
        return motion.positions(self.means, self.mean_y_mm)

    def _unusual_mm(self, breath_mm: float) -> float:
        return UNUSUAL_SHARE * max(0.0, abs(breath_mm) - USUAL_SPREADS * self.spread_mm)

    def _inflated_for_manoeuvre(self, planes: Planes) -> Floats:
        """A move that no filter predicted says nothing about the path's shape, and may have gone as far in depth."""
        if self.allows(planes, MANOEUVRE_SIGMAS, 0.0, MANOEUVRE_SIGMAS * self.noise_factor * planes.errors_mm):
            return self.covariances
        manoeuvre_mm2 = np.max((planes.offsets_mm - planes.normals @ self.position[0]) ** 2)
        covariances = self.covariances.copy()
        covariances[:, BREATH, BREATH] += manoeuvre_mm2
        covariances[:, WANDER, WANDER] += manoeuvre_mm2 * eye(2)
        return covariances
