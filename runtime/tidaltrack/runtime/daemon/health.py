"""How a session is going: counts, latency and the latest trouble."""

import logging
import statistics
import time
from collections import deque
from typing import Literal

from tidaltrack.protocol.messages import Counters

RECENT_S = 2.0
PROBLEM_SHOWN_S = 10.0
LOG_EVERY_S = 10.0  # for each kind, so that a flood of bad messages cannot fill the journal

Fault = Literal["dropped_frames", "mistimed", "malformed", "oversized", "unexpected"]

log = logging.getLogger(__name__)


class Health:
    def __init__(self) -> None:
        self.counters = Counters()
        self._last_exposure_s = _since_boot_s()
        self._latencies: deque[tuple[float, float]] = deque()
        self._problem, self._problem_s = "", 0.0
        self._log_after_s: dict[str, float] = {}

    def refuse(self, kind: Fault, words: str) -> None:
        setattr(self.counters, kind, getattr(self.counters, kind) + 1)
        self.note(kind, words)

    def note(self, kind: str, words: str) -> None:
        self._problem, self._problem_s = words, time.monotonic()
        if self._problem_s >= self._log_after_s.get(kind, 0):
            self._log_after_s[kind] = self._problem_s + LOG_EVERY_S
            log.warning("%s: %r", kind, words)  # quoted, because a sender chose some of the words

    def answered(self, latency_ns: int) -> None:
        self._last_exposure_s = _since_boot_s()
        self._latencies.append((time.monotonic(), latency_ns / 1e6))

    @property
    def idle_s(self) -> float:
        return _since_boot_s() - self._last_exposure_s

    @property
    def problem(self) -> str:
        return self._problem if time.monotonic() - self._problem_s < PROBLEM_SHOWN_S else ""

    def recent(self) -> tuple[float, float | None]:
        """Exposures a second, and their median latency in milliseconds."""
        while self._latencies and time.monotonic() - self._latencies[0][0] > RECENT_S:
            self._latencies.popleft()
        if not self._latencies:
            return 0.0, None
        span_s = self._latencies[-1][0] - self._latencies[0][0]
        rate = (len(self._latencies) - 1) / span_s if span_s > 0 else 1 / RECENT_S
        return rate, statistics.median(latency for _, latency in self._latencies)


def _since_boot_s() -> float:
    """Unlike the monotonic clock, it counts a night in suspend."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)
