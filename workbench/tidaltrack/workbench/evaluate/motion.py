"""The breathing's baseline and period, and how well it was forecast."""

from dataclasses import dataclass

import numpy as np

from tidaltrack.protocol.geometry import Floats
from tidaltrack.workbench.evaluate.accuracy import share
from tidaltrack.workbench.evaluate.history import History

BASELINE_S = 20.0  # several breaths, tapered, so that the breathing itself averages out
MIN_BREATH_MM = 1.0
MAX_GAP_S = 1.0


@dataclass(frozen=True)
class Baseline:
    time_s: Floats
    position_mm: Floats

    @property
    def change_mm(self) -> Floats:
        return np.asarray(self.position_mm[-1] - self.position_mm[0])

    @property
    def slope_mm_per_min(self) -> Floats:
        return np.asarray(60 * np.polyfit(self.time_s, self.position_mm, 1)[0], float)


@dataclass(frozen=True)
class ForecastErrors:
    """Rows of the track; NaN where there was no forecast, or nothing to judge it by."""

    forecast_mm: Floats
    unpredicted_mm: Floats  # had the tumour been taken to stay where it was
    answered: float
    ratio: float  # of their 3D root mean squares
    bound_held: float


def baseline(time_s: Floats, position_mm: Floats) -> Baseline | None:
    """The running mean, wherever most of its span has positions. None if that is at fewer than two moments."""
    known = np.isfinite(position_mm).all(axis=1)
    time_s, position_mm = time_s[known], position_mm[known]
    if len(time_s) < 2 or time_s[-1] - time_s[0] <= BASELINE_S:
        return None
    half_s = BASELINE_S / 2
    stands_s = np.minimum(np.gradient(time_s), max(0.25, 2 * np.median(np.diff(time_s))))
    moments, means = [], []
    for centre_s in np.linspace(time_s[0] + half_s, time_s[-1] - half_s, 400):
        near = slice(*np.searchsorted(time_s, [centre_s - half_s, centre_s + half_s]))
        weights = np.cos(np.pi * (time_s[near] - centre_s) / BASELINE_S) ** 2 * stands_s[near]
        if weights.sum() >= 0.7 * half_s:
            moments.append(centre_s)
            means.append(weights @ position_mm[near] / weights.sum())
    return Baseline(np.array(moments), np.array(means)) if len(moments) > 1 else None


def breath_period_s(time_s: Floats, position_mm: Floats) -> float:
    """The median time between rises along the axis that moves most; NaN without two whole breaths."""
    known = np.isfinite(position_mm).all(axis=1)
    if not known.any():
        return np.nan
    along = position_mm[known, position_mm[known].std(axis=0).argmax()]
    low, high = np.percentile(along, [10, 90])
    if high - low < MIN_BREATH_MM:
        return np.nan
    # A rise must cross the whole middle third, so that noise and the heartbeat do not count.
    level = np.digitize(along, [low + (high - low) / 3, high - (high - low) / 3])
    rises = np.flatnonzero(level != 1)[1:][np.diff(level[level != 1]) > 0]
    # Breaths may have passed unseen in a gap, as in a gantry's blind sector.
    steps_s = np.diff(time_s[known], prepend=time_s[known][0])
    gaps = np.cumsum(steps_s > max(MAX_GAP_S, 3 * np.median(steps_s)))
    periods_s = np.diff(time_s[known][rises])[np.diff(gaps[rises]) == 0]
    return float(np.median(periods_s)) if len(periods_s) > 1 else np.nan


def forecast_errors(history: History) -> ForecastErrors:
    track = history.track
    later_mm = history.tumour_at(track.time_s + history.lead_s)
    errors_mm = np.array([track.predicted_mm - later_mm, history.tumour_at(track.time_s) - later_mm])
    judged = np.isfinite(errors_mm).all(axis=(0, 2))
    errors_mm[:, ~judged] = np.nan
    squares = (errors_mm[:, judged] ** 2).sum(axis=(1, 2))
    bounded = judged & np.isfinite(track.uncertainty_mm)
    return ForecastErrors(
        forecast_mm=errors_mm[0],
        unpredicted_mm=errors_mm[1],
        answered=share(np.isfinite(track.predicted_mm).all(axis=1)),
        ratio=float(np.sqrt(squares[0] / squares[1])) if squares[1] > 1e-12 else np.nan,
        bound_held=share(np.linalg.norm(errors_mm[0, bounded], axis=1) <= track.uncertainty_mm[bounded]),
    )
