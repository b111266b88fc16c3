"""When the settings say that the beam is on, and whether the machine's own reports bear them out."""

import math
from collections import deque

from tidaltrack.protocol.holds import Hold, present
from tidaltrack.protocol.messages import MAX_AGE_NS
from tidaltrack.runtime.settings import Settings

# How long the beam may be on out of its time. A linac's delays scatter by 0.1 s or so.
REPEATED_S = 0.1  # in two of three stretches of beam
ONCE_S = 0.3


class BeamSchedule:
    """A beam that starts late or stops early only costs time, and staff may cause either, so those pass."""

    def __init__(self, settings: Settings) -> None:
        self._on_s, self._off_s = settings.delays_s
        self.starts_s: float | None = None  # when the beam comes on, if the gate is open
        self._stops_s = -math.inf  # when it goes off, if the gate is closed
        self._pauses_s: deque[tuple[float, float]] = deque(maxlen=16)  # the earlier times without beam
        self._excesses_s: deque[float] = deque(maxlen=3)

    def follow(self, time_s: float, gate: bool) -> None:
        """Take each decision, at the time from which its delays count."""
        if gate and self.starts_s is None:
            self.starts_s = time_s + self._on_s
            self._pauses_s.append((self._stops_s, self.starts_s))
        elif not gate and self.starts_s is not None:
            self.starts_s, self._stops_s = None, time_s + self._off_s

    def ended(self, on_s: float, off_s: float) -> set[Hold]:
        """Judge a stretch of beam that the machine has reported."""
        self._excesses_s.append(excess_s := self._excess_s(on_s, off_s))
        return present({Hold.WRONG_DELAY: excess_s > ONCE_S or sum(s > REPEATED_S for s in self._excesses_s) >= 2})

    def still_on(self, on_s: float, now_s: float) -> set[Hold]:
        """Likewise for one that goes on, though the report of its end may be on its way."""
        return present({Hold.WRONG_DELAY: self._excess_s(on_s, now_s - MAX_AGE_NS / 1e9) > ONCE_S})

    def _excess_s(self, on_s: float, off_s: float) -> float:
        """The most by which a stretch of beam reaches into a pause."""
        pauses_s = [*self._pauses_s, (self._stops_s, math.inf)] if self.starts_s is None else self._pauses_s
        return max(min(off_s, end_s) - max(on_s, start_s) for start_s, end_s in pauses_s)
