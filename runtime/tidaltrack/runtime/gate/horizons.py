"""Choose the moments that a decision answers for, given a beam that starts and stops with different delays.

The beam comes on one beam-on delay after the gate opens, unless the gate has closed again in time to stop it. So an
open gate answers for one beam-off delay ahead, or for the beam's start while that is still further off.
"""

import math
from dataclasses import dataclass
from typing import Self

from tidaltrack.protocol.decision import LIFETIME_NS
from tidaltrack.runtime.settings import Settings

STEP_S = 0.25  # a tumour does not leave the window and come back between forecasts this close
REVOCABLE_S = LIFETIME_NS / 1e9  # a start this far beyond the beam-off delay can be called off by a later decision
ARRIVED_S = 0.2  # a start that is called off costs a whole delay, so it is aimed this long after the tumour's arrival
EARLY_S, EARLY_SHARE = 0.25, 0.6  # a breath may come this much sooner than forecast, or by this share of a short delay


@dataclass(frozen=True)
class Horizons:
    from_s: float  # the others are times ahead of this one
    running_s: tuple[float, ...]  # for a beam that is on: first the beam-off delay, and last the furthest
    starting_s: tuple[float, ...] = ()  # for one that is yet to start
    revocable: bool = False
    early_s: tuple[float, ...] = ()  # where a running beam would find a breath that came early

    @property
    def all_s(self) -> tuple[float, ...]:
        return *self.running_s, *self.starting_s, *self.early_s

    @classmethod
    def of(cls, from_s: float, delay_s: float, starts_s: float | None, settings: Settings) -> Self:
        """`delay_s` is how late the last exposure arrived, and `starts_s` when the beam of an open gate comes on."""
        (on_s, off_s), late_s = settings.delays_s, max(0.0, delay_s - settings.latency_ms / 1000)
        first_s, last_s = min(on_s, off_s), off_s + late_s
        steps = math.ceil((last_s - first_s) / STEP_S)
        running_s = (off_s, *(first_s + (last_s - first_s) * step / steps for step in range(steps)), last_s)
        start_s = on_s + late_s if starts_s is None else starts_s - from_s
        starting_s = [start_s] if start_s > last_s + 1e-6 else []
        revocable = start_s > last_s + REVOCABLE_S
        if revocable and starts_s is None:
            starting_s.append(max(last_s, start_s - ARRIVED_S))
        return cls(from_s, running_s, tuple(starting_s), revocable, (last_s + min(EARLY_S, EARLY_SHARE * last_s),))
