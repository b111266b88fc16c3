"""Keep what has been reported of the couch: whether it is moving, and its angle."""

import math

from tidaltrack.protocol.decision import Hold
from tidaltrack.protocol.geometry import turn_deg

LONGEST_MOVE_S = 30.0  # how long a message that does not say whether a move began or ended is taken for a beginning


class CouchWatch:
    def __init__(self, planned_deg: float | None, tolerance_deg: float) -> None:
        self._planned_deg, self._tolerance_deg = planned_deg or 0.0, tolerance_deg
        self.moving_until_s = -math.inf
        self._turned = False

    def moved(self, now_s: float, moving: bool | None) -> None:
        if moving is None:
            self.moving_until_s = now_s if now_s < self.moving_until_s else now_s + LONGEST_MOVE_S
        else:
            self.moving_until_s = math.inf if moving else now_s

    def stands_at(self, couch_deg: float | None) -> None:
        """An angle stands until another is reported."""
        if couch_deg is not None:
            self._turned = not abs(turn_deg(self._planned_deg, couch_deg)) <= self._tolerance_deg

    def faults(self, now_s: float) -> set[Hold]:
        present = {Hold.COUCH_MOVED: now_s < self.moving_until_s, Hold.WRONG_COUCH_ANGLE: self._turned}
        return {fault for fault, is_present in present.items() if is_present}
