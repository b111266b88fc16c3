"""The gate: a pure state machine. Each comparison is written so that NaN holds the beam."""

import math
from collections.abc import Mapping, Set
from dataclasses import dataclass, field

from tidaltrack.protocol.decision import Hold
from tidaltrack.runtime.gate.outlook import Outlook
from tidaltrack.runtime.settings import Margin, Settings

MIN_HOLD_S = 0.15  # a tick and a late exposure may judge one moment differently; the beam must not flicker
DEPTH_COST_MM = 0.5  # depth is named as the reason only where it adds this much to the margin
FAULT_MEMORY_S = 1.5  # a fault is named during recovery if it was this close to the last one


@dataclass(frozen=True, kw_only=True)
class Evidence:
    time_s: float
    faults: Set[Hold]
    anchored_s: float  # when two views last agreed on the tumour, or a view on the gantry saw it
    fresh: bool  # whether anything was measured since the last step
    outlook: Outlook | None
    set_up: Hold | None = None  # why a tumour in the window would not have the rest of the patient as planned
    imaged: bool = True  # whether the session has had an exposure


@dataclass(frozen=True)
class Gate:
    reasons: tuple[Hold, ...] = (Hold.STALE_IMAGE,)
    faults_s: Mapping[Hold, float] = field(default_factory=dict)  # not yet recovered from: when each was last present
    good_since_s: float = math.inf  # the first such exposure after them
    closed_s: float = -math.inf  # when it last closed, unless for a fault

    @property
    def open(self) -> bool:
        return not self.reasons

    @property
    def faulty(self) -> bool:
        """Whether a fault was present at the last step."""
        return bool(self.faults_s) and Hold.RECOVERING not in self.reasons


def margin_mm(bound95_mm: float, margin: Margin) -> float:
    """A share of the bound, or more if the bound would otherwise reach too far beyond the window."""
    return max(margin.share_of_bound * bound95_mm, bound95_mm - margin.max_overshoot_mm)


def step(gate: Gate, evidence: Evidence, settings: Settings) -> Gate:
    if not (evidence.imaged or gate.faults_s) and evidence.faults == {Hold.STALE_IMAGE}:
        return Gate()  # the wait for the first image needs no recovery
    if evidence.faults:
        recent = {fault: at_s for fault, at_s in gate.faults_s.items() if evidence.time_s - at_s < FAULT_MEMORY_S}
        return Gate(_in_order(evidence.faults), recent | dict.fromkeys(evidence.faults, evidence.time_s))
    if gate.faults_s:
        good_since_s = gate.good_since_s
        if evidence.anchored_s > max(gate.faults_s.values()):
            good_since_s = min(good_since_s, evidence.anchored_s)
        if not evidence.anchored_s - good_since_s >= settings.limits.recovery_s:
            return Gate(_in_order({*gate.faults_s, Hold.RECOVERING}), gate.faults_s, good_since_s)
    closed_s = evidence.time_s if gate.open else gate.closed_s
    if evidence.set_up or evidence.outlook is None:
        return Gate((evidence.set_up or Hold.LEARNING,), closed_s=closed_s)
    if reason := _shortfall(evidence.outlook, 0 if gate.open else settings.margin.hysteresis_mm, settings):
        return Gate((reason,), closed_s=closed_s)
    if evidence.fresh and evidence.time_s - gate.closed_s >= MIN_HOLD_S:
        return Gate(())
    return Gate(gate.reasons, closed_s=gate.closed_s)


def _shortfall(outlook: Outlook, hysteresis_mm: float, settings: Settings) -> Hold | None:
    # An error in depth lasts for many breaths, so it gets none of the overshoot that a forecast's error does.
    if not outlook.depth95_mm <= settings.window.clearance_mm((0, 0, 0)):
        return Hold.DEPTH_UNKNOWN
    room_mm, needed_mm = outlook.clearance_mm - hysteresis_mm, margin_mm(outlook.whole_bound95_mm, settings.margin)
    if room_mm >= needed_mm:
        return None
    for_depth = margin_mm(outlook.bound95_mm, settings.margin) <= min(room_mm, needed_mm - DEPTH_COST_MM)
    return Hold.DEPTH_UNKNOWN if for_depth else Hold.OUTSIDE_WINDOW


def _in_order(reasons: Set[Hold]) -> tuple[Hold, ...]:
    return tuple(reason for reason in Hold if reason in reasons)
