"""How far positions are from the truth."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from tidaltrack.protocol.geometry import Floats

KNOWN_DEPTH_MM = 2.0  # a turning view's depth is called known while the position's 95% bound is within this


@dataclass(frozen=True)
class Spread:
    """A summary of some values. Each figure is NaN where there are too few."""

    mean: float
    sd: float  # of the sample, with n - 1
    rms: float
    p5: float
    median: float
    p95: float
    p99: float
    worst: float  # the farthest from zero, with its sign


@dataclass(frozen=True)
class Accuracy:
    """The shares are of all rows with a truth, so a row with no answer is a miss. The spreads are of the answers."""

    count: int
    coverage: float
    within_1mm: float
    within_2mm: float
    distance_mm: Spread
    axes_mm: tuple[Spread, ...]  # measured minus true
    axes: str = "xyz"  # those that the truth gives; u and v are an image's, at the isocentre's scale

    @property
    def where(self) -> str:
        return axes_words(self.axes)


def axes_words(axes: str) -> str:
    return {"xyz": "in 3D", "uv": "in the image"}.get(axes) or f"along {' and '.join(axes)}"


def spread(values: ArrayLike) -> Spread:
    known = np.asarray(values, float)
    known = known[np.isfinite(known)]
    if not known.size:
        return Spread(*[np.nan] * 8)
    p5, median, p95, p99 = np.percentile(known, [5, 50, 95, 99]).tolist()
    sd = float(known.std(ddof=1)) if known.size > 1 else np.nan
    rms, worst = float(np.sqrt(np.mean(known**2))), float(known[np.argmax(abs(known))])
    return Spread(float(known.mean()), sd, rms, p5, median, p95, p99, worst)


def share(flags: ArrayLike, weights: Floats | None = None) -> float:
    """From 0 to 1, or NaN of nothing."""
    values = np.asarray(flags, float)
    return float(np.average(values, weights=weights)) if (values.size if weights is None else weights.sum()) else np.nan


def accuracy(measured_mm: ArrayLike, true_mm: ArrayLike) -> Accuracy:
    """Compare two arrays of [rows, axes], with NaN where a position is unknown."""
    measured, true = np.asarray(measured_mm, float), np.asarray(true_mm, float)
    return accuracy_of((measured - true)[np.isfinite(true).all(axis=1)], "xyz")


def accuracy_of(error_mm: Floats, axes: str) -> Accuracy:
    """From a row for each truth, with NaN where there was no answer."""
    distance_mm = np.linalg.norm(error_mm, axis=1)
    answered = np.isfinite(distance_mm)
    return Accuracy(
        count=len(error_mm),
        coverage=share(answered),
        within_1mm=share(distance_mm < 1),
        within_2mm=share(distance_mm < 2),
        distance_mm=spread(distance_mm),
        axes_mm=tuple(spread(axis) for axis in error_mm[answered].T),
        axes=axes,
    )
