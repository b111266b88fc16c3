"""Tune the shipped TCN to one patient's rehearsal."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.random import Generator
from scipy.signal import savgol_filter

from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.forecast.forecaster import MAX_GAP_S, Forecaster
from tidaltrack.runtime.forecast.history import Samples
from tidaltrack.runtime.forecast.rehearsal import Recording
from tidaltrack.runtime.forecast.tcn import Weights, shipped_weights
from tidaltrack.trainer.motion.examples import Examples, examples
from tidaltrack.trainer.motion.learn import batches, learn
from tidaltrack.trainer.motion.made_up import RATE_HZ, TIMES_S, Motion, made_up_motion

STEPS, BATCH, RATE, POOL = 250, 256, 0.003, 60
MIN_STRETCH_S = 18.0
MADE_UP_SHARE = 0.3  # so that it stays ready for breaths that the rehearsal lacks
SMOOTHED_STEPS = 17  # of RATE_HZ: this takes out most of the positions' noise, and leaves the heartbeat
_NOW = np.zeros(1)


def tune(recording: Recording, steps: int = STEPS) -> Weights | None:
    """None if the positions are nowhere close enough together, for long enough, to show the breaths."""
    if not (stretches := _stretches(recording)):
        return None
    torch.manual_seed(0)
    return learn(shipped_weights(), batches(_examples(stretches), min(POOL, steps), BATCH), steps, RATE)


def _examples(stretches: list[Motion]) -> Iterator[Examples]:
    """Each is measured anew, since the day's images may be noisier or fewer than the rehearsal's."""
    rng, lengths = np.random.default_rng(0), np.array([len(each.tumour.times_s) for each in stretches])
    while True:
        own = stretches[rng.choice(len(stretches), p=lengths / lengths.sum())]
        yield examples(rng, made_up_motion(rng) if rng.random() < MADE_UP_SHARE else _another_day(rng, own))


def _another_day(rng: Generator, motion: Motion) -> Motion:
    """A part of it, a little deeper or shallower, and quicker or slower."""
    whole_s, pace, depth = motion.tumour.times_s, rng.lognormal(0, 0.06), rng.lognormal(0, 0.15)
    times_s = TIMES_S[: TIMES_S.searchsorted(whole_s[-1] / pace)]
    spare_s = whole_s[-1] - pace * times_s[-1]
    read_s = pace * times_s + np.clip(rng.uniform(-0.2, 1.2) * spare_s, 0, spare_s)  # the ends get their share
    tumour = Samples(times_s, depth * motion.tumour.at(read_s).T)
    if motion.chest_mm is None:
        return Motion(tumour, None, motion.inwards)
    chest_mm = np.interp(read_s + rng.normal(0, 0.02), whole_s, motion.chest_mm)
    return Motion(tumour, depth * rng.lognormal(0, 0.08) * chest_mm, motion.inwards)


def _stretches(recording: Recording) -> list[Motion]:
    """The unbroken parts, each timed from 0."""
    positions, stretches = recording.positions, []
    for rows in np.split(positions, np.flatnonzero(np.diff(positions[:, 0]) > MAX_GAP_S) + 1):
        if len(rows) and rows[-1, 0] - rows[0, 0] >= MIN_STRETCH_S:
            times_s = np.arange(rows[0, 0], rows[-1, 0], 1 / RATE_HZ)
            tumour_mm = _smooth(Samples(rows[:, 0], rows[:, 1:].T), times_s)
            chest_mm = _chest_mm(recording.between(rows[0, 0], rows[-1, 0]), times_s)
            inwards = np.linalg.eigh(np.cov(tumour_mm))[1][:, -1]
            if chest_mm is not None and np.cov(inwards @ tumour_mm, chest_mm)[0, 1] < 0:
                inwards = -inwards
            stretches.append(Motion(Samples(times_s - times_s[0], tumour_mm), chest_mm, inwards))
    return stretches


def _smooth(samples: Samples, times_s: Floats) -> Floats:
    return np.asarray(savgol_filter(samples.at(times_s).T, SMOOTHED_STEPS, 4))


def _chest_mm(recording: Recording, times_s: Floats) -> Floats | None:
    """The one signal that a session makes of the markers, if they mostly follow the tumour."""
    forecaster, rows = Forecaster(0.0), []
    markers_s = recording.markers[:, 0]
    for start_s, time_s in zip([-np.inf, *markers_s + 1e-6], markers_s, strict=False):
        forecaster.add_recording(recording.between(start_s, time_s + 1e-6))
        if breathing := forecaster.breathing(time_s):
            rows.append((time_s, breathing.signal_mm(time_s, _NOW).item()))
    if len(rows) <= len(markers_s) / 2:
        return None
    known_s, chest_mm = np.transpose(rows)
    return np.asarray(_smooth(Samples(known_s, chest_mm[None]), times_s)[0])
