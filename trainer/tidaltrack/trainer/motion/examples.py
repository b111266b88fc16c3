"""The TCN's training examples: windows, and where the tumour then went."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.signal import lfilter

from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.forecast.forecaster import MAX_AGE_S, MAX_CARRIED_S
from tidaltrack.runtime.forecast.history import Samples
from tidaltrack.runtime.forecast.tcn import HORIZONS_S
from tidaltrack.runtime.forecast.window import Singles, Windows, read_windows
from tidaltrack.trainer.motion.made_up import TIMES_S, Motion, between, wander

PER_PATIENT = 96
MIN_USUAL_MM = 0.3


@dataclass(frozen=True)
class Examples:
    patches: Singles
    summaries: Singles
    moves: Floats  # [n, horizon, axis], as the TCN should give them
    usual: Floats  # [n, horizon]: this patient's error of not predicting, in the same unit

    @classmethod
    def of(cls, windows: Windows, later_mm: Floats) -> Self:
        moves_mm, scale_mm = (later_mm - windows.origin_mm[:, None]) @ windows.axes, windows.scale_mm[:, None]
        usual_mm = np.sqrt(np.square(moves_mm).sum(axis=2).mean(axis=0) + MIN_USUAL_MM**2)
        return cls(windows.patches, windows.summaries, moves_mm / scale_mm[..., None], usual_mm / scale_mm)


def examples(rng: Generator, motion: Motion) -> Examples:
    """One patient's motion, as a made-up room would measure it."""
    kind, last_s = rng.random(), motion.tumour.times_s[-1] - HORIZONS_S[-1] - 0.2
    rate_hz = 15 if kind < 0.5 else between(rng, 2, 30) if kind < 0.86 else between(rng, 0.5, 3)
    rate_hz = max(rate_hz, 2) if motion.chest_mm is None else rate_hz
    images_s = _sample_times_s(rng, rate_hz, last_s)
    path, error_mm = _measured(rng, motion, images_s, rate_hz)
    chest = _chest(rng, motion, last_s) if rate_hz < 2 or rng.random() < 0.45 else None
    chosen = rng.integers(2, len(images_s), PER_PATIENT)
    at_s = images_s[chosen]
    if chest:
        waits_s = np.minimum(np.diff(images_s, append=last_s)[chosen], MAX_CARRIED_S)
        carried = rng.random(PER_PATIENT) < np.where(waits_s > MAX_AGE_S, 0.85, 0)
        at_s = at_s + carried * waits_s * rng.random(PER_PATIENT)
    axes = _axes_so_far(path, chosen)
    axes[..., 0] *= np.where(motion.inwards @ axes[..., 0].T < 0, -1, 1)[:, None]
    stated_mm = np.full(PER_PATIENT, error_mm * rng.lognormal(0, 0.35))
    later_mm = motion.tumour.at(at_s[:, None] + HORIZONS_S)
    return Examples.of(read_windows(at_s, path, chest, axes, stated_mm), later_mm)


def _sample_times_s(rng: Generator, rate_hz: float, last_s: float) -> Floats:
    """With jitter, lost samples and pauses."""
    times_s = np.arange(rng.uniform(0, 0.05), last_s, 1 / rate_hz)
    times_s += (rng.random() < 0.2) * rng.uniform(0, 0.3 / max(rate_hz, 5), len(times_s))
    kept = rng.random(len(times_s)) >= (rng.random() < 0.2) * between(rng, 0.02, 0.4)
    for start_s in rng.uniform(0, last_s, rng.poisson(2) * (rng.random() < 0.3)):
        kept &= (times_s < start_s) | (times_s > start_s + between(rng, 0.3, 8))
    kept[:4] = True
    return np.asarray(times_s[kept])


def _measured(rng: Generator, motion: Motion, times_s: Floats, rate_hz: float) -> tuple[Samples, float]:
    """Noisy positions: raw ones, or filtered ones as the estimator gives, with their RMS error."""
    true_mm = motion.tumour.at(times_s).T
    noise_mm = between(rng, 0.12, 0.8) if rng.random() < 0.8 else between(rng, 0.02, 0.12)
    errors = rng.standard_normal(true_mm.shape)
    if rng.random() < 0.45:
        return Samples(times_s, true_mm + noise_mm * errors), 0.0
    errors += between(rng, 0.1, 0.8) * Samples(TIMES_S, wander(rng, between(rng, 0.08, 0.5), 3)).at(times_s).T
    errors *= np.exp(between(rng, 0.05, 0.4) * np.interp(times_s, TIMES_S, wander(rng, 0.7)[0]))
    seen_mm = true_mm + noise_mm * (np.eye(3) + rng.normal(0, 0.25, (3, 3))) @ errors  # depth is the least certain
    # An alpha-beta filter, with the gains that suit this noise and some guess of the breath's acceleration.
    index = between(rng, 15, 100) / (rate_hz**2 * noise_mm)
    root = (4 + index - np.sqrt(8 * index + index**2)) / 4
    alpha, beta = 1 - root**2, 2 * (1 - root) ** 2
    filtered_mm = lfilter([alpha, beta - alpha], [1, alpha + beta - 2, 1 - alpha], seen_mm - seen_mm[:, :1])
    filtered_mm += seen_mm[:, :1]
    return Samples(times_s, filtered_mm), float(np.sqrt(3 * np.mean(np.square(filtered_mm - true_mm))))


def _chest(rng: Generator, motion: Motion, last_s: float) -> Samples | None:
    if motion.chest_mm is None:
        return None
    times_s = _sample_times_s(rng, 25 if rng.random() < 0.6 else between(rng, 5, 60), last_s)
    slipped_s = rng.uniform(0, last_s) if rng.random() < 0.06 else np.inf
    chest_mm = np.interp(np.minimum(times_s, slipped_s), motion.tumour.times_s, motion.chest_mm)
    return Samples(times_s, rng.normal(chest_mm, between(rng, 0.01, 0.25))[None])


def _axes_so_far(path: Samples, chosen: NDArray[np.int64]) -> Floats:
    """The principal axes of the positions up to each chosen one, the main axis first."""
    points_mm, counts = path.values.T, chosen[:, None] + 1
    mean_mm = points_mm.cumsum(axis=0)[chosen] / counts
    squares_mm2 = (points_mm[:, :, None] * points_mm[:, None]).cumsum(axis=0)[chosen] / counts[..., None]
    return np.linalg.eigh(squares_mm2 - mean_mm[:, :, None] * mean_mm[:, None])[1][..., ::-1].copy()
