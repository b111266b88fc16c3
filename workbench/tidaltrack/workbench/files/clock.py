"""Count on through the moments at which a daemon's clock was set back."""

from tidaltrack.protocol.decision import LIFETIME_NS
from tidaltrack.protocol.messages import MAX_AHEAD_NS


class SteadyClock:
    """Unix time as the session began with it."""

    def __init__(self) -> None:
        self.now_ns = 0
        self.added_ns = 0  # to the daemon's clock as it now stands
        self._added_before_ns: list[int] = []
        self._pace_ns = MAX_AHEAD_NS

    def read(self, daemon_ns: int) -> None:
        """Take the daemon's clock at each decision. Nothing measures the time across a step, so the last pace does."""
        passed_ns = daemon_ns + self.added_ns - self.now_ns
        if self.now_ns and passed_ns < -MAX_AHEAD_NS:
            self._added_before_ns.append(self.added_ns)
            self.added_ns += self._pace_ns - passed_ns
        else:
            self._pace_ns = min(max(passed_ns, MAX_AHEAD_NS), LIFETIME_NS)
        self.now_ns = daemon_ns + self.added_ns

    def place(self, stamp_ns: int, near_ns: int | None = None) -> int:
        """A stamp from around a step may be by either clock. It is by the one that puts it nearest to its arrival."""
        arrival_ns = self.now_ns if near_ns is None else near_ns
        places_ns = (stamp_ns + added_ns for added_ns in (self.added_ns, *self._added_before_ns))
        return min(places_ns, key=lambda place_ns: abs(place_ns - arrival_ns))
