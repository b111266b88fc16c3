"""The forecast while images come several times a second: three regressions, blended by their recent errors."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.forecast import features, markers
from tidaltrack.runtime.forecast.history import History
from tidaltrack.runtime.forecast.learning import Errors, Ridge, refit_stalest
from tidaltrack.runtime.forecast.markers import Breathing
from tidaltrack.runtime.forecast.shape import Shape

STEP_S = 0.1  # each regression also looks this much past the present and the lead, to carry on between exposures
LEARN_EVERY_S = 0.06
SHORT_KNOTS = 7
SHORT_S, LONG_S = features.KNOTS_S[SHORT_KNOTS], features.KNOTS_S[-1]
FITTED_S = 2.4  # of examples before a regression is tried
PROVEN_S = 1.0  # of trials before it is believed
SHARPNESS = 4  # of the blend: a regression with twice the mean square error gets a sixteenth of the weight
_ORIGIN = np.where(features.GRID_S < 0.25, 1.0, 0.0) / np.sum(features.GRID_S < 0.25)


@dataclass(frozen=True)
class Estimate:
    position_mm: Floats
    predicted_mm: Floats
    mean_square_mm2: float  # expected of the forecast, against a position as noisy as the images give
    uses_markers: bool


@dataclass(frozen=True)
class _Issued:
    time_s: float
    position_mm: Floats
    origin_mm: Floats
    features: Floats
    forecasts_mm: list[Floats]  # [axis, horizon], from each regression that has its features


class FromImages:
    def __init__(self, lead_s: float) -> None:
        self._lead_s = lead_s
        self._horizons_s = np.array([STEP_S, lead_s, lead_s + STEP_S])
        # Each reads the first so many features. The short one works at once after a gap, the last needs markers.
        short = features.PATH_PENALTIES[:, : 3 * SHORT_KNOTS]
        long = np.hstack([features.PATH_PENALTIES, np.tile(features.PHASE_PENALTIES, (3, 1))])
        fused = np.hstack([long, np.tile(markers.PENALTIES, (3, 1))])
        self._ridges = [Ridge(penalties, len(self._horizons_s)) for penalties in (short, long, fused)]
        self.restart()

    def restart(self) -> None:
        self._errors = [Errors() for _ in self._ridges]
        self._latest: _Issued | None = None
        self._pending: deque[tuple[_Issued, float]] = deque()
        self._queued_s = -np.inf

    def learn(self, path: History) -> None:
        """Score the forecasts that have come due. Then learn from them."""
        while self._pending and self._pending[0][0].time_s + self._horizons_s[-1] <= path.latest_s:
            issued, step_s = self._pending.popleft()
            due_s = issued.time_s + self._lead_s
            sample = path.sample_until(due_s + STEP_S)
            if sample is None or path.unbroken_since_s > issued.time_s:
                continue
            since_s = path.latest_s - issued.time_s
            moves_mm = path.before(path.latest_s, since_s - self._horizons_s) - issued.origin_mm[:, None]
            for ridge, errors, forecast_mm in zip(self._ridges, self._errors, issued.forecasts_mm, strict=False):
                if ridge.seen_s >= FITTED_S and sample[0] > due_s - STEP_S:
                    errors.add(_carried_on(forecast_mm, sample[0] - due_s) - sample[1], step_s)
                ridge.add(issued.features, moves_mm, step_s)
        refit_stalest(self._ridges)

    def issue(self, path: History, shape: Shape, breathing: Breathing | None) -> None:
        """Forecast from the path's latest position."""
        time_s = path.latest_s
        unbroken_s = time_s - path.unbroken_since_s
        self._latest = None
        if unbroken_s < SHORT_S:
            return
        recent_mm = path.before(time_s, features.GRID_S)
        origin_mm = recent_mm @ _ORIGIN
        parts = [((recent_mm @ features.SMOOTHING).T - origin_mm).ravel()]
        if unbroken_s >= LONG_S:
            parts.append(features.phase_features(shape.axis @ recent_mm, unbroken_s, shape.scale_mm))
            if breathing:
                parts.append(breathing.features(time_s, shape.scale_mm))
        values = np.concatenate(parts)
        forecasts_mm = [origin_mm[:, None] + ridge.predict(values) for ridge in self._ridges[: len(parts)]]
        self._latest = _Issued(time_s, recent_mm[:, 0], origin_mm, values, forecasts_mm)
        if time_s - self._queued_s >= LEARN_EVERY_S:
            self._pending.append((self._latest, min(time_s - self._queued_s, 0.25)))
            self._queued_s = time_s

    def estimate(self, age_s: float) -> Estimate | None:
        """For `age_s` after the latest position."""
        if (latest := self._latest) is None:
            return None
        proven = [index for index in range(len(latest.forecasts_mm)) if self._errors[index].seen_s >= PROVEN_S]
        if not proven:
            return None
        weights = np.array([self._errors[index].recent_mm2 ** -SHARPNESS for index in proven])
        weights /= weights.sum()
        blend_mm = np.stack([latest.forecasts_mm[index] for index in proven], axis=-1) @ weights
        position_mm = latest.position_mm + (blend_mm[:, 0] - latest.position_mm) * (age_s / STEP_S)
        squares_mm2 = [self._errors[index].mean_square_mm2 * self._ridges[index].doubt for index in proven]
        square_mm2 = float(weights @ squares_mm2) * (1 + age_s / self._lead_s) ** 2
        return Estimate(position_mm, _carried_on(blend_mm, age_s), square_mm2, proven[-1] == len(self._ridges) - 1)


def _carried_on(forecast_mm: Floats, age_s: float) -> Floats:
    return forecast_mm[:, 1] + (forecast_mm[:, 2] - forecast_mm[:, 1]) * (age_s / STEP_S)
