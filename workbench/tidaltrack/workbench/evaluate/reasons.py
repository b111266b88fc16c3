"""Which of a decision's reasons a person needs to read."""

from collections.abc import Sequence
from typing import TypeVar

from tidaltrack.protocol.decision import Hold

UNSEEN = frozenset({Hold.OUT_OF_VIEW, Hold.BLIND_SECTOR})  # at angles that were known before the session

Reason = TypeVar("Reason", bound=str)


def causes(reasons: Sequence[Reason]) -> tuple[Reason, ...]:
    """Where the tumour cannot be seen, its last image always grows stale. That is no fault of the imager."""
    return tuple(each for each in reasons if each != Hold.STALE_IMAGE or UNSEEN.isdisjoint(reasons))
