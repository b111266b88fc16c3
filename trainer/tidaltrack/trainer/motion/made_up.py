"""Made-up patients: how a tumour and a chest move. No recorded breathing goes into them."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter1d

from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.forecast.history import Samples

RATE_HZ = 30
TIMES_S = np.arange(1536) / RATE_HZ
_FREQUENCIES_HZ = np.fft.rfftfreq(len(TIMES_S), 1 / RATE_HZ)


@dataclass(frozen=True)
class Motion:
    tumour: Samples  # in millimetres, from the start of TIMES_S and within it
    chest_mm: Floats | None  # at the same times, and about as large as the tumour's move along its path
    inwards: Floats  # the direction of that path


def between(rng: Generator, least: float, most: float) -> float:
    """Evenly on a logarithmic scale."""
    return float(least * (most / least) ** rng.random())


def wander(rng: Generator, lasts_s: float, rows: int = 1) -> Floats:
    """[rows, time]: smooth noise, with a standard deviation of about 1."""
    gains = np.exp(-np.square(np.pi * lasts_s * _FREQUENCIES_HZ))
    gains = gains[gains > 1e-3]
    spectrum = rng.standard_normal((rows, len(gains), 2)).view(complex)[..., 0] * gains
    return np.asarray(np.fft.irfft(spectrum, len(TIMES_S)) * len(TIMES_S) / (2 * np.linalg.norm(gains)))


def made_up_motion(rng: Generator) -> Motion:
    uneven = between(rng, 0.35, 3) if rng.random() < 0.88 else between(rng, 0.02, 0.35)
    period_s = float(np.clip(rng.lognormal(*((1.38, 0.25) if rng.random() < 0.85 else (1.8, 0.7))), 1.8, 22))
    depth = (_breath_by_breath if rng.random() < 0.75 else _wave)(rng, period_s, uneven)
    # Each patient's breaths have a shape of their own, such as a shoulder in the exhalation.
    depth += rng.normal(0, 0.2) * np.tanh(_delayed(depth, rng.uniform(-0.4, 0.4) * period_s)) ** 2
    haste = between(rng, 0.02, 0.2) * min(uneven, 1.5) * wander(rng, period_s * between(rng, 0.04, 0.2))[0]
    depth = _delayed(depth, np.cumsum(haste - haste.mean()) / RATE_HZ)
    size_mm = float(np.clip(rng.lognormal(np.log(9.5), 0.65), 1, 40)) if rng.random() < 0.96 else between(rng, 0.05, 2)
    restless = min(uneven * 3, 1)

    bursts = np.zeros(len(TIMES_S))  # coughs and talk
    for at_s in rng.uniform(0, TIMES_S[-1], rng.poisson(0.5 * uneven**2)):
        bursts += between(rng, 0.05, 0.5) * np.exp(-np.square((TIMES_S - at_s) / between(rng, 0.2, 2.5)))
    jolts = bursts * wander(rng, between(rng, 0.08, 0.3), 3) * [[1], [0.4], [0.3]]
    depth = depth + jolts[0] + restless * between(rng, 0.003, 0.05) * wander(rng, between(rng, 0.1, 0.6))[0]

    # The path is a bent loop, whose shape changes from breath to breath.
    path = np.stack([depth, *jolts[1:]])
    reshaping = uneven * between(rng, 0.01, 0.12) * wander(rng, between(rng, 1, 5), 3)
    for axis, width in ((1, between(rng, 0.05, 1)), (2, between(rng, 0.02, 0.3))):
        loop = _delayed(depth, rng.normal(0, 0.05 * period_s)) - depth
        path[axis] += width * (loop + rng.normal(0, 0.2) * np.tanh(depth) ** 2 + 2 * reshaping[axis] * depth)
    tumour_mm = size_mm * path
    for lasts_s, least_mm, most_mm in ((0.15, 0.01, 0.25), (0.6, 0.03, 0.5), (4, 0.05, 1.2)):
        sizes_mm = restless * between(rng, least_mm, most_mm) * rng.lognormal(0, 0.4, (3, 1))
        tumour_mm += sizes_mm * wander(rng, lasts_s * between(rng, 0.6, 1.7), 3)
    if rng.random() < 0.5:
        beats = 2 * np.pi * rng.uniform(0.85, 1.6) * TIMES_S + between(rng, 0.2, 2) * wander(rng, 2)[0]
        heart = [np.sin(beats), 0.4 * np.cos(beats), 0.25 * np.sin(2 * beats + rng.uniform(0, 7))]
        tumour_mm += restless * between(rng, 0.05, 0.7) * rng.standard_normal((3, 3)) @ heart
    if rng.random() < 0.15:  # the patient shifts
        shift = np.tanh((TIMES_S - rng.uniform(0, TIMES_S[-1])) / between(rng, 0.15, 3))
        tumour_mm += restless * rng.standard_normal((3, 1)) * shift

    chest = _delayed(depth, rng.normal(0.07, 0.11)) * (1 + reshaping[0])
    chest += rng.normal(0.1, 0.25) * (np.tanh(chest) ** 2 - 0.6 * chest)
    chest += restless * between(rng, 0.003, 0.06) * wander(rng, between(rng, 0.2, 1.5))[0]
    chest += restless * between(rng, 0.01, 0.15) * wander(rng, 5)[0]
    turn = np.linalg.qr(rng.standard_normal((3, 3)))[0]
    return Motion(Samples(TIMES_S, turn @ tumour_mm), size_mm * chest * rng.lognormal(0, 0.12), turn[:, 0])


def _breath_by_breath(rng: Generator, period_s: float, uneven: float) -> Floats:
    """From 0 when exhaled to about 1. Each breath is an inhalation, a hold, an exhalation and a rest."""
    count = int(2.5 * TIMES_S[-1] / period_s) + 12

    def varied(spread: float) -> Floats:
        own = rng.standard_t(5, count + 2).clip(-4, 4)
        return np.asarray(spread * uneven * (0.7 * own[2:] + 0.4 * own[1:-1] + 0.3 * own[:-2]))

    rest, rise = rng.uniform(0, 0.3) * (rng.random() < 0.7), rng.uniform(0.33, 0.55)
    depths = np.exp(varied(between(rng, 0.07, 0.2))).clip(0.1, 3)
    depths *= np.where(rng.random(count) < 0.025 * uneven, rng.uniform(1.4, 2.8, count), 1)  # sighs
    depths *= np.where(rng.random(count) < 0.025 * uneven, rng.uniform(0.15, 0.6, count), 1)
    lengths_s = period_s * (1 - rest) * np.exp(varied(0.06)) * depths ** rng.uniform(0, 0.5)
    holds_s, pauses_s = (rng.random((2, count)) < [[0.02 * uneven], [0.03 * uneven]]) * rng.lognormal(
        0.7, 1, (2, count)
    )
    rests_s = period_s * rest * np.exp(varied(0.25).clip(-2, 1.5)) + pauses_s
    parts_s = [lengths_s * rise * np.exp(varied(0.11)), holds_s, lengths_s * (1 - rise) * np.exp(varied(0.11)), rests_s]
    ends = varied(between(rng, 0.015, 0.08))
    levels = [
        depths,
        depths * (1 - 0.2 * rng.random(count) * np.tanh(holds_s / 4)),
        ends + rest * rng.uniform(0, 0.3),
        ends,
    ]
    knots_s, knots = np.cumsum(np.ravel(parts_s, "F") + 1e-3), np.ravel(levels, "F")
    place = np.interp(TIMES_S + knots_s[0] + rng.uniform(0, 2 * period_s), knots_s, np.arange(len(knots)))
    part, share = np.minimum(place.astype(int), len(knots) - 2), place % 1
    # An exhalation starts quickly and tails off, and an inhalation may do either.
    skews = np.tile([1, between(rng, 0.85, 1.9), 1, between(rng, 0.7, 1.4)], count) * np.exp(varied(0.15)).repeat(4)
    share = 1 - (1 - share) ** skews[part]
    share += np.tile(rng.normal(0, 0.04, 4), count)[part] * np.sin(2 * np.pi * share)
    eased = share + rng.uniform(0.5, 1.3) * (np.sin(np.pi / 2 * share) ** 2 - share)
    depth = knots[part] + (knots[part + 1] - knots[part]) * eased
    return np.asarray(gaussian_filter1d(depth, between(rng, 0.04, 0.25) * RATE_HZ, mode="nearest"))


def _wave(rng: Generator, period_s: float, uneven: float) -> Floats:
    """A power of a sine, whose pace and depth wander. Phantoms move in this way."""
    pace = np.exp(0.12 * uneven * wander(rng, period_s * between(rng, 0.15, 1))[0])
    phase = np.pi * (np.cumsum(pace) / RATE_HZ / period_s + rng.random())
    phase += rng.normal(0, 0.08) * np.sin(phase) ** 2
    depth = np.exp(0.14 * uneven * wander(rng, period_s * between(rng, 0.3, 1))[0])
    return np.asarray(depth * np.abs(np.sin(phase)) ** between(rng, 1.8, 6))


def _delayed(signal: Floats, by_s: Floats | float) -> Floats:
    return np.interp(TIMES_S - by_s, TIMES_S, signal)
