"""Which of a decision's reasons a person needs to read, and which of them are faults."""

from collections.abc import Sequence
from typing import TypeVar

from tidaltrack.protocol.holds import RULES, Hold, Kind, Scope
from tidaltrack.workbench.files.track.columns import NO_DECISION

UNNAMED = "unnamed"  # a hold for which a track gives no reason
UNSEEN = frozenset(hold for hold, rule in RULES.items() if rule.kind is Kind.UNSEEN)
ROUTINE = frozenset(hold for hold, rule in RULES.items() if rule.kind is not Kind.FAULT)
NOT_FAULTS = ROUTINE | {NO_DECISION, UNNAMED}  # if a silence or a drop matters, the core names a stale image
_NOT_OF_IMAGES = {hold for hold, rule in RULES.items() if rule.scope in (Scope.PATIENT, Scope.ROOM, Scope.WINDOW)}
_NOT_OF_IMAGES.remove(Hold.COUCH_MOVED)  # images are refused while the couch moves

Reason = TypeVar("Reason", bound=str)


def causes(reasons: Sequence[Reason]) -> tuple[Reason, ...]:
    """Where images are refused or cannot show the tumour, the last good one always grows stale. That adds nothing."""
    explaining = set[str](reasons) - _NOT_OF_IMAGES - {Hold.STALE_IMAGE}
    return tuple(each for each in reasons if each != Hold.STALE_IMAGE or not explaining)


def present_faults(reasons: Sequence[Reason]) -> tuple[Reason, ...]:
    """While it recovers, the gate still names the faults that have passed."""
    return () if Hold.RECOVERING in reasons else tuple(each for each in causes(reasons) if each not in NOT_FAULTS)
