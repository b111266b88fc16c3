"""Keep which faults stand, and which the images have yet to recover from, by the rules in the table of holds."""

import math
from collections.abc import Iterable, Mapping, Set

from tidaltrack.protocol.decision import Sighting
from tidaltrack.protocol.holds import LASTS_S, LINGERS_S, Hold, Scope

FAULT_MEMORY_S = 1.5  # a fault is named during recovery if it was this close to the last one
_OTHER_VIEWS_NEEDED = {Scope.BLOCKED: 1, Scope.VIEW: 2}


class FaultState:
    def __init__(self, recovery_s: float) -> None:
        self._recovery_s = recovery_s
        self.unreported_faults: set[Hold] = set()  # brief ones, which the next decision names
        self.faulty = False  # whether a fault stood at the last decision
        self._reported_s: dict[Hold, float] = {}  # when each of the others was last reported
        self._frames: dict[str, tuple[float, Hold | None]] = {}  # the time and the fault of each view's last
        self._unrecovered_s: dict[Hold, float] = {}  # when each fault last stood
        self._good_since_s = math.inf  # the first anchored exposure after them

    def report(self, time_s: float, faults: Iterable[Hold]) -> None:
        for fault in faults:
            if fault.rule.lifetime_s:
                self._reported_s[fault] = time_s
            else:
                self.unreported_faults.add(fault)

    def report_frames(self, time_s: float, sightings: Mapping[str, Sighting]) -> None:
        self._frames |= {view: (time_s, sighting.fault) for view, sighting in sightings.items()}

    def end_target(self) -> None:
        """What contradicted one target does not count against the next."""
        self._frames = {view: (s, f) for view, (s, f) in self._frames.items() if f and f.rule.lifetime_s < LASTS_S}

    def frame_faults(self, now_s: float, seeing: int) -> set[Hold]:
        """Those that the views which are `seeing` the tumour do not make up for."""
        faults = {f for at_s, f in self._frames.values() if f and now_s - at_s <= max(f.rule.lifetime_s, LINGERS_S)}
        return {fault for fault in faults if seeing < _OTHER_VIEWS_NEEDED.get(fault.rule.scope, math.inf)}

    def settle(self, now_s: float, holds: Set[Hold], anchored_s: float, imaged: bool) -> tuple[Hold, ...]:
        """What holds one decision, given the `holds` present now: any faults, or else a recovery, or else a wait."""
        standing = {fault for fault, at_s in self._reported_s.items() if now_s - at_s <= fault.rule.lifetime_s}
        holds, self.unreported_faults = {*holds, *standing, *self.unreported_faults}, set()
        faults = {hold for hold in holds if hold.rule.needs_recovery}
        if not (imaged or self._unrecovered_s) and faults == {Hold.STALE_IMAGE}:
            return (Hold.STALE_IMAGE,)  # the wait for the first image needs no recovery
        self.faulty = bool(faults)
        if faults:
            recent = {fault: at_s for fault, at_s in self._unrecovered_s.items() if now_s - at_s < FAULT_MEMORY_S}
            holds, self._unrecovered_s, self._good_since_s = faults, recent | dict.fromkeys(faults, now_s), math.inf
        elif self._unrecovered_s:
            if anchored_s > max(self._unrecovered_s.values()):
                self._good_since_s = min(self._good_since_s, anchored_s)
            if anchored_s - self._good_since_s >= self._recovery_s:
                self._unrecovered_s = {}
            else:
                holds = {*self._unrecovered_s, Hold.RECOVERING}
        return tuple(hold for hold in Hold if hold in holds) if holds else ()
