"""What has been reported of the couch and the beam. It names no patient and no session, so it can outlast both."""

import math
from dataclasses import dataclass

from tidaltrack.protocol.geometry import turn_deg
from tidaltrack.protocol.holds import Hold, present
from tidaltrack.protocol.messages import Beam

LONGEST_MOVE_NS = 30_000_000_000  # a message that does not say whether a move began or ended counts as one this long


@dataclass
class RoomState:
    couch_deg: float | None = None
    moving_until_ns: float = -math.inf
    beam_on_since_ns: int | None = None

    def couch_moved(self, now_ns: int, moving: bool | None) -> None:
        if moving is None:
            self.moving_until_ns = now_ns if now_ns < self.moving_until_ns else now_ns + LONGEST_MOVE_NS
        else:
            self.moving_until_ns = math.inf if moving else now_ns

    def couch_at(self, couch_deg: float | None) -> None:
        """An angle stands until another is reported."""
        self.couch_deg = self.couch_deg if couch_deg is None else couch_deg

    def beam_reported(self, beam: Beam) -> int | None:
        """If this ends a stretch of beam, the time when that began."""
        since_ns = self.beam_on_since_ns
        self.beam_on_since_ns = (beam.time_ns if since_ns is None else since_ns) if beam.on else None
        return None if beam.on else since_ns

    def clock_was_wrong(self, set_back_ns: int = 0) -> None:
        """A stretch of beam that has begun can no longer be timed."""
        self.moving_until_ns, self.beam_on_since_ns = self.moving_until_ns - set_back_ns, None

    def faults(self, now_ns: int, planned_deg: float, tolerance_deg: float) -> set[Hold]:
        turned = self.couch_deg is not None and not abs(turn_deg(planned_deg, self.couch_deg)) <= tolerance_deg
        return present({Hold.COUCH_MOVED: now_ns < self.moving_until_ns, Hold.WRONG_COUCH_ANGLE: turned})
