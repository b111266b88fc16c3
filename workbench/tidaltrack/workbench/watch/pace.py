"""Tell a grabber's backlog from fresh frames, by when their files were made.

An imager keeps its pace, so files that fall behind it are late, unless the imager paused. After a pause the files
keep the old pace. After a stall they come faster, until the grabber has caught up.
"""

import math
from collections import deque

import numpy as np

FIRST_INTERVALS, KEPT_INTERVALS = 5, 300
LEAST_JITTER_S = 0.02
TICK_S = 0.005  # how far the disk's clock can lag
STEADY_S = 2.0  # how long files must keep the pace to show that a silence was a pause
PROVISIONAL_S = 3.0  # a pace that has lasted no longer may be that of a grabber's slow start
DRIFT = 0.002  # by which the learned period may be too long
RATE_TOLERANCE = 0.05


class Pace:
    def __init__(self, frame_rate: float | None = None) -> None:
        """With the imager's `frame_rate`, even the first files have to show that they keep it."""
        self._declared_s = 1 / frame_rate if frame_rate else None
        self._first = max(FIRST_INTERVALS, round(STEADY_S * (frame_rate or 0)))
        self._intervals_s = deque[float](maxlen=KEPT_INTERVALS)  # between files that were on time
        self._period_s = self._period_error_s = self._jitter_s = math.nan
        self._last_s = -math.inf
        self._behind_s = self._paused_s = 0.0  # how far files are behind the pace, and how much of that was pauses
        self._late = deque[tuple[float, float]]()  # the latest files, while all are late: each one's time and lag

    def late_s(self, made_s: float) -> float:
        """Take each file in turn, and say by how much more than usual it may have been held up."""
        interval_s, self._last_s = made_s - self._last_s, made_s
        if math.isnan(self._period_s):
            self._begin([*self._intervals_s, interval_s][-self._first :])
            return math.inf if self._declared_s and math.isnan(self._period_s) else 0.0
        self._behind_s = max(0.0, self._behind_s + interval_s - self._period_s)
        if (early_s := self._paused_s - self._behind_s) > self._jitter_s:
            self._paused_s = 0.0  # the grabber is catching up, so the earlier gap was a stall and not a pause
        elif early_s > 0:
            self._paused_s -= min(early_s, DRIFT * self._period_s + self._period_error_s)
        if self._behind_s - self._paused_s > self._jitter_s:
            self._weigh_lateness(made_s)
        elif self._late:
            self._late.clear()
        else:
            self._intervals_s.append(interval_s)
            self._learn()
        return max(0.0, self._behind_s - self._paused_s - self._jitter_s)

    def _begin(self, intervals_s: list[float]) -> None:
        self._intervals_s = deque(intervals_s, KEPT_INTERVALS)
        as_declared = not self._declared_s or abs(np.mean(intervals_s) / self._declared_s - 1) <= RATE_TOLERANCE
        if len(intervals_s) >= self._first and _without_gap(intervals_s) and as_declared:
            self._behind_s = self._paused_s = 0.0
            self._late.clear()
            self._learn()

    def _learn(self) -> None:
        """The median over long spans, which neither jitter nor one odd interval moves."""
        times_s, span = np.cumsum([0, *self._intervals_s]), max(2, len(self._intervals_s) // 3)
        self._period_s = float(np.median(times_s[span:] - times_s[:-span])) / span
        jitter_s = 2 * float(np.quantile(abs(np.diff(times_s) - self._period_s), 0.9))
        self._jitter_s, self._period_error_s = max(LEAST_JITTER_S, jitter_s), max(TICK_S, jitter_s) / len(times_s)

    def _weigh_lateness(self, made_s: float) -> None:
        late = self._late
        late.append((made_s, self._behind_s))
        while len(late) > FIRST_INTERVALS + 1 and made_s - late[1][0] >= STEADY_S:
            late.popleft()
        times_s, lags_s = np.array(late).T
        step_s, span_s, intervals_s = lags_s.min() - self._paused_s, made_s - times_s[0], np.diff(times_s).tolist()
        one_frame_lost = abs(step_s - self._period_s) <= min(self._jitter_s, self._period_s / 4)
        if len(late) < 3 or not (span_s >= STEADY_S or one_frame_lost):
            return
        if np.quantile(lags_s, 0.8) - lags_s.min() <= self._jitter_s + len(late) * self._period_error_s:
            self._paused_s = float(lags_s.min())
        elif (
            not self._declared_s
            and sum(self._intervals_s) < PROVISIONAL_S
            and len(intervals_s) >= FIRST_INTERVALS
            and _without_gap(intervals_s)
            and np.median(intervals_s) > self._period_s
        ):
            self._begin(intervals_s)


def _without_gap(intervals_s: list[float]) -> bool:
    return bool(max(intervals_s) < 1.6 * np.median(intervals_s))
