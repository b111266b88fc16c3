"""Made-up motion of one axis of a tumour, over the range of what patients and phantoms do."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from tidaltrack.protocol.geometry import Floats

RATE_HZ = 30
TIME_S = np.arange(50 * RATE_HZ) / RATE_HZ
BREATHS = 48  # enough of the quickest to fill TIME_S


def motion_mm(rng: np.random.Generator) -> Floats:
    """On TIME_S. An axis may move either way, lag the breath, or hardly move at all."""
    breath = gaussian_filter1d(_breaths(rng), RATE_HZ * rng.uniform(0.05, 0.25))
    breath += rng.normal(0, 0.15) * np.gradient(breath, TIME_S)
    breath += _between(rng, 0.003, 0.06) * _wander(rng, _between(rng, 0.15, 1))
    depth_mm = rng.choice([-1, 1]) * (_between(rng, 2, 30) if rng.random() < 0.7 else _between(rng, 0.05, 2))
    beats = rng.uniform(0.9, 1.7) * TIME_S + 0.1 * _wander(rng, 2) + rng.random()
    heart_mm = _between(rng, 0.01, 0.5) * np.sin(2 * np.pi * beats)
    return np.asarray(depth_mm * breath + heart_mm + _between(rng, 0.02, 0.6) * _wander(rng, _between(rng, 0.3, 5)))


def measured_mm(rng: np.random.Generator, true_mm: Floats, every: int) -> Floats:
    """On TIME_S: straight lines between noisy images of every so many samples."""
    noisy_mm = true_mm + rng.normal(0, _between(rng, 0.03, 0.5), len(TIME_S))
    return np.asarray(np.interp(TIME_S, TIME_S[::every], noisy_mm[::every]))


def _breaths(rng: np.random.Generator) -> Floats:
    """About 0 when exhaled and 1 when inhaled. Each breath rises, may be held, falls and rests."""
    unevenness = _between(rng, 0.02, 0.3)

    def varied(share: float) -> Floats:
        own, slow = rng.normal(size=(2, BREATHS))
        return np.asarray(np.exp(share * unevenness * (0.8 * own + 1.5 * gaussian_filter1d(slow, 2))))

    def rare(chance: float) -> Floats:
        return np.asarray(rng.random(BREATHS) < chance * unevenness, float)

    depth = varied(1.5) * (1 + rare(0.2) * rng.uniform(0, 1.5, BREATHS))  # with sighs
    length_s = _between(rng, 2.2, 7) * varied(0.5) * depth**0.3
    rising, resting = rng.uniform(0.3, 0.5), max(0.0, rng.uniform(-0.2, 0.3))
    held_s, paused_s = (rare(0.08) * rng.uniform(0, 15, BREATHS) for _ in range(2))
    parts_s = [
        rising * length_s * varied(0.5),
        held_s,
        (1 - rising - resting) * length_s * varied(0.5),
        resting * length_s * varied(2) + paused_s,
    ]
    ends_s = np.cumsum(np.column_stack(parts_s) + 1e-3) - rng.uniform(4, 10)
    exhaled = 0.4 * np.log(varied(1))
    levels = np.column_stack([depth, depth, exhaled + rng.uniform(0, 0.6) * resting, exhaled]).ravel()
    part, done = np.divmod(np.interp(TIME_S, ends_s, np.arange(len(ends_s))), 1)
    done **= np.where(part % 4 == 1, rng.uniform(0.65, 1.1), rng.uniform(0.85, 1.3))  # exhaling is quickest early on
    return np.asarray(np.interp(part + np.sin(np.pi / 2 * done) ** 2, np.arange(len(levels)), levels))


def _wander(rng: np.random.Generator, over_s: float) -> Floats:
    """Smooth noise of about unit size."""
    width = RATE_HZ * over_s
    return np.asarray(gaussian_filter1d(rng.normal(size=len(TIME_S)), width) * np.sqrt(2 * np.sqrt(np.pi) * width))


def _between(rng: np.random.Generator, least: float, most: float) -> float:
    """Even on a scale of ratios."""
    return float(least * (most / least) ** rng.random())
