"""Which of a decision's reasons a person needs to read, and which of them are faults."""

from collections.abc import Sequence
from typing import TypeVar

from tidaltrack.protocol.decision import Hold

UNSEEN = frozenset({Hold.OUT_OF_VIEW, Hold.BLIND_SECTOR})  # at angles that were known before the session
# Holds that come with sound equipment. Any other is a fault.
ROUTINE = UNSEEN | {
    Hold.NO_BUNDLE,
    Hold.LEARNING,
    Hold.RECOVERING,
    Hold.COUCH_MOVED,
    Hold.DEPTH_UNKNOWN,
    Hold.OFF_PLAN,
    Hold.BREATH_NOT_HELD,
    Hold.OUTSIDE_WINDOW,
}
# These spoil no image, so they do not explain why the last good one is old.
_NOT_OF_IMAGES = frozenset({Hold.MARKERS_LOST, Hold.MARKERS_FROZEN, Hold.MARKERS_DISAGREE, Hold.COUGH})
_NOT_OF_IMAGES |= {Hold.MISLEADING_VIEW, Hold.WRONG_COUCH_ANGLE, Hold.WRONG_DELAY}

Reason = TypeVar("Reason", bound=str)


def causes(reasons: Sequence[Reason]) -> tuple[Reason, ...]:
    """Where images are refused or cannot show the tumour, the last good one always grows stale. That adds nothing."""
    explaining = set[str](reasons) - (ROUTINE - UNSEEN) - _NOT_OF_IMAGES - {Hold.STALE_IMAGE}
    return tuple(each for each in reasons if each != Hold.STALE_IMAGE or not explaining)


def present_faults(reasons: Sequence[Reason]) -> tuple[Reason, ...]:
    """While it recovers, the gate still names the faults that have passed."""
    return () if Hold.RECOVERING in reasons else tuple(each for each in causes(reasons) if each not in ROUTINE)
