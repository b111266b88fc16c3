"""The breathing's period, range and baseline, and how well it was forecast."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tidaltrack.protocol.geometry import Floats
from tidaltrack.workbench.evaluate.accuracy import share
from tidaltrack.workbench.evaluate.history import History
from tidaltrack.workbench.files.traces import BRIDGED_S, usual_step

BASELINE_S = 20.0  # several breaths, tapered, so that their differences average out
MIN_BASELINE_S = 5.0  # from its first value to its last
MIN_BREATH_MM = 1.0
SLOWEST_BREATH_S = 8.0
MAX_STEP_S = 1.25  # images that are further apart can miss a breath
MIN_IMAGES = 3  # in a breath, to time it
TURN_SHARE = 0.25  # of the usual breath: more than noise and the heartbeat, and less than a shallow breath
GRID_S = 0.05
SAME_PERIOD, SAME_EVEN_PERIOD = 0.1, 0.25  # gaps can keep step with even breaths, which skews their count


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


class Breathing:
    """Gaps may keep step with the breath and hide one part of it, so only whole breaths between them count."""

    def __init__(self, time_s: Floats, position_mm: Floats) -> None:
        known = np.isfinite(position_mm).all(axis=1)
        time_s, position_mm = time_s[known], position_mm[known]
        gaps = np.flatnonzero(np.diff(time_s) > np.clip(1.5 * usual_step(time_s), BRIDGED_S[1], MAX_STEP_S)) + 1
        # Rows of time, x, y and z at an even pace, so that no frame rate counts for more than another.
        self._runs = [_evenly(run) for run in np.split(np.column_stack([time_s, position_mm]), gaps) if len(run) > 1]
        self.watched_s = float(sum(np.ptp(run[:, 0]) for run in self._runs))
        self._longest_s = max((np.ptp(run[:, 0]) for run in self._runs), default=0.0)
        self.sparse = usual_step(time_s) > BRIDGED_S[1]
        ranges_mm = np.diff(np.percentile(position_mm, [10, 90], axis=0), axis=0) if len(time_s) else np.nan
        # Only a whole slow breath shows that it lies still, and was not just lost at each inhalation.
        self.still = bool(np.max(ranges_mm) < MIN_BREATH_MM) and self._longest_s > SLOWEST_BREATH_S
        period_s = self._period_s()
        self.period_s = period_s if period_s > MIN_IMAGES * usual_step(time_s) else np.nan
        # With no period, a mean must span several breaths for the part of one at its end not to matter.
        unknown_s = SLOWEST_BREATH_S * (1 if self.still else 2)
        self._steps = round((self.period_s if np.isfinite(self.period_s) else unknown_s) / GRID_S)
        self._whole = [run for run in self._runs if len(run) > self._steps]

    @property
    def positions_mm(self) -> Floats:
        """Through whole breaths only, and none if the images are so sparse that they miss the peaks."""
        cut = [run[: len(run) - len(run) % self._steps, 1:] for run in self._whole if not self.sparse]
        return np.concatenate([np.empty((0, 3)), *cut])

    def baseline(self) -> Baseline | None:
        """The mean over each whole breath, smoothed. None if there are too few."""
        if not self._whole:
            return None
        sums = [np.cumsum(run, axis=0) for run in self._whole]
        means = np.concatenate([(each[self._steps :] - each[: -self._steps]) / self._steps for each in sums])
        first_s, last_s = self._whole[0][0, 0] + BASELINE_S / 2, self._whole[-1][-1, 0] - BASELINE_S / 2
        points = []
        for centre_s in np.linspace(first_s, last_s, 400) if last_s > first_s else []:
            near = means[slice(*np.searchsorted(means[:, 0], centre_s + np.array([-0.49, 0.49]) * BASELINE_S))]
            if len(near):  # the time is averaged too, so that a gap on one side does not pass for drift
                points.append(np.average(near, 0, np.cos(np.pi * (near[:, 0] - centre_s) / BASELINE_S) ** 2))
        line = np.reshape(points, (-1, 4))
        return Baseline(line[:, 0], line[:, 1:]) if points and np.ptp(line[:, 0]) >= MIN_BASELINE_S else None

    def _period_s(self) -> float:
        """The median time from one stroke to the next like it, along the axis that moves most."""
        if not self._runs:
            return np.nan
        every = np.concatenate(self._runs)
        # Within a few breaths, as the baseline may shift by more than one of them.
        pieces = np.array_split(every[:, 1:], max(1, round(self.watched_s / SLOWEST_BREATH_S)))
        depths_mm = np.median([np.ptp(np.percentile(each, [5, 95], axis=0), axis=0) for each in pieces], axis=0)
        if (depth_mm := depths_mm.max()) < MIN_BREATH_MM:
            return np.nan
        axis, turn_mm = 1 + int(depths_mm.argmax()), max(MIN_BREATH_MM, TURN_SHARE * depth_mm)
        strokes_s = [_halfway_s(run[:, 0], run[:, axis], turn_mm) for run in self._runs]
        periods_s = np.concatenate([each[2:] - each[:-2] for each in strokes_s])
        if len(periods_s) < 3:
            return np.nan
        # Between frequent gaps only the short breaths are seen whole. The number of strokes gives that away.
        period_s, counted_s = float(np.median(periods_s)), 2 * self.watched_s / sum(map(len, strokes_s))
        allowed = SAME_EVEN_PERIOD if periods_s.std() < 0.03 * period_s else SAME_PERIOD
        room_for_any = self._longest_s > 1.5 * SLOWEST_BREATH_S
        return period_s if room_for_any or abs(period_s / counted_s - 1) <= allowed else np.nan


def _evenly(run: Floats) -> Floats:
    time_s = np.arange(run[0, 0], run[-1, 0] + 1e-6, GRID_S)
    return np.column_stack([np.interp(time_s, run[:, 0], column) for column in run.T])


def _halfway_s(time_s: Floats, along_mm: Floats, turn_mm: float) -> Floats:
    """When each stroke of the breathing was half done, in and out by turns. Less than `turn_mm` is no stroke."""
    along_mm = np.convolve(np.pad(along_mm, 2, "edge"), np.full(5, 0.2), "valid")
    values, turns, way, low, high = along_mm.tolist(), [], 0, 0, 0
    for at, value in enumerate(values):
        low, high = at if value < values[low] else low, at if value > values[high] else high
        if way <= 0 and value - values[low] > turn_mm:
            turns.append(low)
            way, high = 1, at
        elif way >= 0 and values[high] - value > turn_mm:
            turns.append(high)
            way, low = -1, at
    turns += [high if way > 0 else low] * (way != 0)
    strokes = list(pairwise(turns))
    sizes_mm, halfway_s = [abs(values[end] - values[start]) for start, end in strokes], []
    for number, (start, end) in enumerate(strokes):
        # A gap may have cut a stroke short, and then the one beside it says how far it would have gone.
        size_mm, first, last = sizes_mm[number], number == 0, number == len(strokes) - 1
        if first != last:
            size_mm = max(size_mm, sizes_mm[1 if first else -2])
        gone_mm = np.maximum.accumulate(abs(along_mm[start : end + 1] - values[start]))
        half_mm = sizes_mm[number] - size_mm / 2 if first else size_mm / 2
        if 0 <= half_mm <= sizes_mm[number]:
            halfway_s.append(np.interp(half_mm, gone_mm, time_s[start : end + 1]))
    return np.array(halfway_s)


def forecast_errors(history: History) -> ForecastErrors:
    track = history.track
    later_mm = history.seen_at(track.time_s + history.lead_s)
    errors_mm = np.array([track.predicted_mm - later_mm, history.seen_at(track.time_s) - later_mm])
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
