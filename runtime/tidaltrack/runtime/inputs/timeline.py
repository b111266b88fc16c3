"""Turn the times on events into seconds that never run backwards."""

MAX_AHEAD_NS = 1_000_000_000  # of the ticks; further means that the clock was set back, or that a stamp was wrong
STEP_NS = 10_000_000_000  # what a step back counts as: long enough for all evidence to go stale


class Timeline:
    def __init__(self) -> None:
        self.now_ns = 0  # the latest time on any event
        self._origin_ns: int | None = None
        self._tick_ns: int | None = None

    @property
    def now_s(self) -> float:
        return self.seconds(self.now_ns)

    def seconds(self, time_ns: float) -> float:
        """Before the first event, every time is the beginning."""
        return 0.0 if self._origin_ns is None else (time_ns - self._origin_ns) / 1e9

    def advance(self, time_ns: int) -> float:
        if self._origin_ns is None:
            self._origin_ns = self.now_ns = time_ns
        self.now_ns = max(self.now_ns, time_ns)
        return self.seconds(time_ns)

    def set_back_ns(self, tick_ns: int) -> int:
        """If this tick shows that the clock was set back, time goes on from it: the shift in the origin, or else 0."""
        previous_ns, self._tick_ns = self._tick_ns, tick_ns
        in_order = self.now_ns - tick_ns <= MAX_AHEAD_NS and (previous_ns is None or tick_ns >= previous_ns)
        if self._origin_ns is None or in_order:
            return 0
        shift_ns = self.now_ns - tick_ns + STEP_NS
        self._origin_ns, self.now_ns = self._origin_ns - shift_ns, tick_ns
        return shift_ns
