"""Notice a cough: a signal that bends far more sharply than this patient's breathing does."""

import math
from collections import deque
from collections.abc import Sequence

SPAN_S = 0.12  # a cough's first thrust lasts about this long
MAX_SPAN_S = 0.3
NOISE_BENDS = 7.0  # noise alone bends a signal by up to so many times its own size
LEARN_S = 3
MEMORY_S = 30
SETTLE_S = 1.0  # coughs come in bouts

Sample = tuple[float, Sequence[float]]


class CoughDetector:
    """Works in the signal's own units, because those of a marker are unknown. No bend under `floor` counts."""

    def __init__(self, times_usual: float, floor: float = 0.0, first_limit: float = math.inf) -> None:
        self._times_usual, self._floor = times_usual, floor
        self._samples: deque[Sample] = deque(maxlen=512)
        self._peaks: deque[float] = deque(maxlen=MEMORY_S)  # the sharpest bend of each past second
        self._peak, self._peak_until_s = 0.0, -math.inf
        self._limit = first_limit
        self._cough_s = -math.inf

    def unsettled(self, time_s: float) -> bool:
        return time_s - self._cough_s < SETTLE_S

    def add(self, time_s: float, values: Sequence[float], error: float = 0.0) -> None:
        """`error` is the standard deviation of each value."""
        bend = self._bend(time_s, values)
        self._samples.append((time_s, values))
        if bend is None:
            return
        if bend > max(self._limit, NOISE_BENDS * error):
            self._cough_s = time_s
        if time_s >= self._peak_until_s:
            self._start_second(time_s)
        self._peak = max(self._peak, bend)

    def _start_second(self, time_s: float) -> None:
        # A second in which a coarse signal stood still says nothing about how it moves.
        if self._peak > 0:
            self._peaks.append(self._peak)
        if len(self._peaks) >= LEARN_S:
            usual = sorted(self._peaks)[len(self._peaks) * 3 // 4]
            self._limit = max(self._times_usual * usual, self._floor)
        self._peak, self._peak_until_s = 0.0, time_s + 1

    def _bend(self, time_s: float, values: Sequence[float]) -> float | None:
        """How far the signal has left a straight line through two earlier samples, scaled to steps of SPAN_S."""
        middle = self._before(time_s)
        first = middle and self._before(middle[0])
        if not middle or not first:
            return None
        step_s, earlier_step_s = time_s - middle[0], middle[0] - first[0]
        straight = [b + (b - a) * step_s / earlier_step_s for a, b in zip(first[1], middle[1], strict=True)]
        return math.dist(values, straight) * 2 * SPAN_S / (step_s + earlier_step_s)

    def _before(self, time_s: float) -> Sample | None:
        sample = next((sample for sample in reversed(self._samples) if time_s - sample[0] >= 0.8 * SPAN_S), None)
        return sample if sample and time_s - sample[0] <= MAX_SPAN_S else None
