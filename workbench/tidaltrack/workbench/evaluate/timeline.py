"""What the gate did and for how long, so that every share is one of time and not of rows."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tidaltrack.protocol.decision import Hold
from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.settings import Limits
from tidaltrack.workbench.evaluate.accuracy import share
from tidaltrack.workbench.evaluate.reasons import NOT_FAULTS, UNNAMED
from tidaltrack.workbench.evaluate.spans import runs
from tidaltrack.workbench.files.track import NO_DECISION, Track

PAUSE_STEPS = 3.5  # a silence this many times longer than the sparse steps around it is a pause
MAX_STEP_S = 2.5
MAX_SPARSE = 0.1  # of the time
_SPARSE_S = Limits().image_age_s + 1e-3  # images that are further apart need the markers
_STALE = (str(Hold.STALE_IMAGE),)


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
        """A row stands until the next that was answered, or until the gate was closed. A pause is a stale image."""
        every_step = np.diff(track.time_s)
        # Two steps each way, because views that take turns make long and short steps alternate.
        around = np.pad(every_step, 2)
        usual = np.max([around[:-4], around[1:-3], around[3:-1], around[4:]], axis=0) if len(around) > 5 else every_step
        rows = np.union1d(np.flatnonzero(~track.dropped), [0, len(every_step)])
        steps, usual, closed_after_s = np.diff(track.time_s[rows]), usual[rows[:-1]], track.closed_after_s[rows[:-1]]
        paused = steps > np.where(usual > _SPARSE_S, np.minimum(PAUSE_STEPS * usual, MAX_STEP_S), _SPARSE_S)
        lasts = np.where(paused, np.minimum(usual, MAX_STEP_S), steps)
        last_s = min(lasts[-1:].sum(), every_step[-1:].sum())
        # Between sparse images the gate may have opened again, so its closing says too little.
        closed = np.isfinite(closed_after_s) & (paused | (steps <= _SPARSE_S))
        lasts = np.append(np.where(closed, np.minimum(closed_after_s, steps), lasts), last_s)
        reasons = [track.reasons[row] for row in rows]
        then = [
            (NO_DECISION,) if dropped else _STALE if pause else why or (UNNAMED,)
            for dropped, pause, why in zip(np.diff(rows) > 1, paused, reasons[1:], strict=True)
        ]
        timeline = cls.of_decisions(track.time_s[rows], lasts, track.gate[rows], reasons, then)
        return replace(timeline, decision=rows[timeline.decision])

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

    def holds(self) -> dict[str, Floats]:
        """The spans of each reason, the longest in total first. Reasons can overlap. A fault's ends as it passes."""
        reasons, _ = self._present
        names = sorted({name for names in set(reasons) for name in names})
        spans = {name: self.spans([name in names for names in reasons]) for name in names}
        return dict(sorted(spans.items(), key=lambda pair: -np.diff(pair[1]).sum()))

    def faults(self) -> tuple[Floats, int]:
        """When any fault was present, and how many events that was. One lasts until the gate has recovered."""
        reasons, events = self._present
        return self.spans([not NOT_FAULTS.issuperset(names) for names in reasons]), events

    @cached_property
    def _present(self) -> tuple[list[tuple[str, ...]], int]:
        """The reasons, less the faults that are only named during recovery, and the number of events.

        A fault that came and went between two rows of a track shows only in the recovery, and counts once there.
        """
        kept, events, counted = [], 0, False
        in_event = True  # in a recording of version 1, a session begins by recovering from having no image
        for names in self.reasons:
            recovering = Hold.RECOVERING in names
            kept.append((str(Hold.RECOVERING),) if recovering and in_event else names)
            faulty = not NOT_FAULTS.issuperset(kept[-1])
            events += faulty and not counted
            if names not in [(NO_DECISION,), (UNNAMED,)]:  # a silence does not end an event
                in_event = recovering or faulty
                counted = faulty or (counted and in_event)
        return kept, events
