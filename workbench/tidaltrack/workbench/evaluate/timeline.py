"""What the gate did and for how long, so that every share is one of time and not of rows."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tidaltrack.protocol.decision import Hold
from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.settings import Limits
from tidaltrack.workbench.evaluate.accuracy import share
from tidaltrack.workbench.evaluate.reasons import ROUTINE, present_faults
from tidaltrack.workbench.evaluate.spans import runs
from tidaltrack.workbench.files.track import NO_DECISION, Track

PAUSE = "imaging_paused"
UNNAMED = "unnamed"
PAUSE_STEPS = 3.5  # a silence this many times longer than the steps around it is a pause, not a lower frame rate
MAX_STEP_S = 2.5
MAX_SPARSE = 0.1  # of the time
_SPARSE_S = Limits().image_age_s + 1e-3  # images that are further apart need the markers


@dataclass(frozen=True)
class Timeline:
    """Stretches that follow one another without a gap."""

    start_s: Floats
    duration_s: Floats
    gate: NDArray[np.bool_]
    reasons: list[tuple[str, ...]]
    decision: NDArray[np.int64]  # the number of the latest decision

    @classmethod
    def of_track(cls, track: Track) -> Self:
        """A row stands until the next, or until the gate was closed. A pause in imaging counts as held."""
        steps = np.diff(track.time_s)
        # Two steps each way, because views that take turns make long and short steps alternate.
        around = np.pad(steps, 2)
        usual = np.max([around[:-4], around[1:-3], around[3:-1], around[4:]], axis=0) if len(steps) > 1 else steps
        paused = (steps > PAUSE_STEPS * usual) | (steps > MAX_STEP_S)
        lasts = np.where(paused, np.minimum(usual, MAX_STEP_S), steps)
        # Between sparse images the gate may have opened again, so its closing says too little.
        closed = np.isfinite(track.closed_after_s[:-1]) & (paused | (steps <= _SPARSE_S))
        last_s, lasts = lasts[-1:].sum(), np.where(closed, np.minimum(track.closed_after_s[:-1], steps), lasts)
        then = [(PAUSE,) if pause else why or (UNNAMED,) for pause, why in zip(paused, track.reasons[1:], strict=True)]
        return cls.of_decisions(track.time_s, np.append(lasts, last_s), track.gate, track.reasons, then)

    @classmethod
    def of_decisions(
        cls,
        time_s: Floats,
        lasts_s: Floats,
        gate: ArrayLike,
        reasons: Sequence[tuple[str, ...]],
        then: Sequence[tuple[str, ...]] = (),
    ) -> Self:
        """Each decision stands for `lasts_s` at most. From there to the next it is held, for the reasons `then`."""
        until_s = np.append(time_s[1:], time_s[-1] + lasts_s[-1])
        stretches: list[tuple[float, bool, tuple[str, ...], int]] = []
        decisions = zip(time_s, lasts_s, until_s, np.asarray(gate), reasons, strict=True)
        for number, (start, lasts, until, on, why) in enumerate(decisions):
            stretches.append((start, on, () if on else why or (UNNAMED,), number))
            if start + lasts < until - 1e-6:
                stretches.append((start + lasts, False, then[number] if then else (NO_DECISION,), number))
        starts, gates, whys, numbers = zip(*stretches, strict=True)
        return cls(
            np.array(starts), np.diff([*starts, until_s[-1]]), np.array(gates, bool), list(whys), np.array(numbers)
        )

    @property
    def span_s(self) -> tuple[float, float]:
        return float(self.start_s[0]), float(self.start_s[-1] + self.duration_s[-1])

    @property
    def total_s(self) -> float:
        return float(self.duration_s.sum())

    @property
    def open_s(self) -> float:
        return float(self.duration_s[self.gate].sum())

    def since(self, start_s: float) -> Self:
        """From the stretch that is in force at this time."""
        kept = slice(max(0, int(np.searchsorted(self.start_s, start_s, "right")) - 1), None)
        return type(self)(*(getattr(self, each.name)[kept] for each in fields(self)))

    def spans(self, flags: ArrayLike) -> Floats:
        """(start, end) of each unbroken run of flagged stretches."""
        return runs(np.append(self.start_s, self.span_s[1]), flags)

    @property
    def sparse(self) -> NDArray[np.bool_]:
        """Which stretches are rows of a track that stand for a time in which the markers moved the gate."""
        decided = np.diff(self.decision, prepend=-1) != 0
        return np.asarray(decided & (self.duration_s > _SPARSE_S))

    @property
    def too_sparse(self) -> bool:
        """Whether a track's rows are too few to say how long the gate was open."""
        return share(self.sparse, self.duration_s) > MAX_SPARSE

    def duty_cycle(self, gate: NDArray[np.bool_]) -> float:
        return np.nan if self.too_sparse else share(gate, self.duration_s)

    def holds(self) -> dict[str, Floats]:
        """The spans of each reason, the longest in total first. Reasons can overlap. A fault's ends as it passes."""
        reasons = self._without_recovery()
        names = sorted({name for names in set(reasons) for name in names})
        spans = {name: self.spans([name in names for names in reasons]) for name in names}
        return dict(sorted(spans.items(), key=lambda pair: -np.diff(pair[1]).sum()))

    def faults(self) -> tuple[Floats, int]:
        """When any fault was present, and how many events that was. One lasts until the gate has recovered."""
        faulty = np.array([not ROUTINE.issuperset(set(names) - {UNNAMED}) for names in self._without_recovery()])
        upsets = self.spans(faulty | [Hold.RECOVERING in names for names in self.reasons])
        return self.spans(faulty), len(np.unique(np.searchsorted(upsets[:, 0], self.start_s[faulty], "right")))

    def _without_recovery(self) -> list[tuple[str, ...]]:
        """A fault that came and went between two rows of a track shows only in the recovery, and counts once there."""
        kept, upset = [], True  # in a recording of version 1, a session begins by recovering from having no image
        for names in self.reasons:
            recovering = Hold.RECOVERING in names
            kept.append((str(Hold.RECOVERING),) if recovering and upset else names)
            upset = recovering or bool(present_faults(names))
        return kept
