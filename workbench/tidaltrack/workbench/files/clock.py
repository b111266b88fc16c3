"""Count on through the moments at which a daemon's clock was stepped."""

import statistics
from collections import deque
from collections.abc import Callable
from functools import cache

from tidaltrack.protocol.decision import LIFETIME_NS
from tidaltrack.protocol.messages import MAX_AGE_NS, MAX_AHEAD_NS, Beam
from tidaltrack.runtime.inputs.events import DroppedFrame
from tidaltrack.runtime.recording.reader import RecordedSession, read_recording

ACROSS_STEP_NS = 40_000_000  # nothing measures the time across a step, so it counts as one tick of the daemon
MAX_SILENCE_NS = 1_500_000_000  # a running daemon decides many times a second


class SteadyClock:
    """Unix time as the session began with it."""

    def __init__(self, stepped_forward: Callable[[int, int], bool] = lambda before_ns, after_ns: False) -> None:
        self.first_ns = self.now_ns = 0
        self.added_ns = 0  # to the daemon's clock as it now stands
        self.imaging = False  # until then, a step forward changes nothing but the session's date
        self._added_before_ns: list[int] = []
        self._stepped_forward = stepped_forward

    def read(self, daemon_ns: int) -> None:
        """Take the daemon's clock at each decision."""
        passed_ns = daemon_ns + self.added_ns - self.now_ns
        forward = self.imaging and self._stepped_forward(daemon_ns - passed_ns, daemon_ns)
        if self.now_ns and (passed_ns < -MAX_AHEAD_NS or forward):
            self._added_before_ns.append(self.added_ns)
            self.added_ns += ACROSS_STEP_NS - passed_ns
        self.now_ns = daemon_ns + self.added_ns
        self.first_ns = self.first_ns or self.now_ns

    def place(self, stamp_ns: int, near_ns: int | None = None) -> int:
        """A stamp from around a step may be by either clock. It is by the one that puts it nearest to its arrival."""
        arrival_ns = self.now_ns if near_ns is None else near_ns
        places_ns = (stamp_ns + added_ns for added_ns in (self.added_ns, *self._added_before_ns))
        return min(places_ns, key=lambda place_ns: abs(place_ns - arrival_ns))


class Latencies:
    """The beam's delays count from an exposure. So a decision between two stands for one that would be answered now."""

    def __init__(self) -> None:
        self.recent_ns = deque[int](maxlen=15)

    def as_exposure_ns(self, sent_ns: int) -> int:
        return sent_ns - statistics.median_low(self.recent_ns or [0])


def clock_of(recording: RecordedSession) -> SteadyClock:
    """A long silence is a step forward, unless something was stamped during it. Then the daemon had stalled."""

    @cache
    def stamps_ns() -> list[int]:
        items = read_recording(recording.path).items(["dropped_frame", "beam"])
        return [each.time_ns for each in items if isinstance(each, DroppedFrame | Beam)]

    def stepped_forward(before_ns: int, after_ns: int) -> bool:
        first_ns, last_ns = before_ns + LIFETIME_NS, after_ns - MAX_AGE_NS
        return after_ns - before_ns > MAX_SILENCE_NS and not any(first_ns < each < last_ns for each in stamps_ns())

    return SteadyClock(stepped_forward)
