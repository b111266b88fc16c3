"""Events that wait for the tracker. The frames of one exposure leave together, and the newest frame wins."""

from collections import deque
from dataclasses import dataclass

from tidaltrack.protocol.decision import LIFETIME_NS
from tidaltrack.protocol.messages import Beam
from tidaltrack.runtime.events import Event, Frame, MarkerSample, Unusable
from tidaltrack.runtime.evidence.freshness import FAULT_LIFETIME_S
from tidaltrack.runtime.pairing import SAME_EXPOSURE_NS

PARTNER_WAIT_NS = 40_000_000  # from arrival, so an imager's own delay does not use it up
BACKLOG = 4  # exposures that may wait behind another, so that a hiccup loses nothing
OVERLOAD_NS = 500_000_000  # for this long after a drop, none may


@dataclass
class _Exposure:
    time_ns: int
    due_ns: int
    partners: set[str]  # the views worth waiting for
    frames: dict[str, Frame]


class Inbox:
    def __init__(self, views: set[str]) -> None:
        self._views = views
        self._waiting: deque[_Exposure | Event] = deque()
        self._latest_ns: dict[str, int] = {}
        self._dropped_at_ns = -OVERLOAD_NS

    def add(self, event: Event, now_ns: int) -> None:
        if not isinstance(event, Frame):
            if not self._repeats(event):
                self._waiting.append(event)
            return
        partners = self._partners(event.view)
        self._latest_ns[event.view] = event.time_ns
        for exposure in reversed(self._exposures()):
            if abs(event.time_ns - exposure.time_ns) <= SAME_EXPOSURE_NS and event.view not in exposure.frames:
                exposure.frames[event.view] = event
                return
        self._waiting.append(_Exposure(event.time_ns, now_ns + PARTNER_WAIT_NS, partners, {event.view: event}))

    def take(self, now_ns: int) -> tuple[list[Event], int]:
        """What is ready, up to the end of one exposure, and how many frames were dropped on the way."""
        events: list[Event] = []
        dropped = 0
        while self._waiting:
            first = self._waiting[0]
            if not isinstance(first, _Exposure):
                events.append(first)
            elif self._superseded(first, now_ns):
                dropped += len(first.frames)
                self._dropped_at_ns = now_ns
            else:
                if self._ready(first, now_ns):
                    events.extend(first.frames.values())
                    self._waiting.popleft()
                break
            self._waiting.popleft()
        return events, dropped

    @property
    def due_ns(self) -> int | None:
        """When the first in line stops waiting for a partner."""
        return self._waiting[0].due_ns if self._waiting and isinstance(self._waiting[0], _Exposure) else None

    def lacks_a_view(self, now_ns: int) -> bool:
        return any(now_ns - self._latest_ns.get(view, 0) > FAULT_LIFETIME_S * 1e9 for view in self._views)

    def _repeats(self, event: Event) -> bool:
        """A flood of bad messages needs one decision, not one each."""
        last = self._waiting[-1] if self._waiting else None
        return isinstance(event, Unusable) and isinstance(last, Unusable) and last.reason is event.reason

    def _partners(self, view: str) -> set[str]:
        """The views that fired with this one last time. One that is off, or takes turns, delays nothing."""
        if not self._latest_ns:
            return self._views
        previous_ns = self._latest_ns.get(view, 0)
        return {other for other, at_ns in self._latest_ns.items() if abs(at_ns - previous_ns) <= SAME_EXPOSURE_NS}

    def _exposures(self) -> list[_Exposure]:
        return [item for item in self._waiting if isinstance(item, _Exposure)]

    def _newer(self, exposure: _Exposure, view: str) -> int:
        return sum(view in other.frames and other.time_ns > exposure.time_ns for other in self._exposures())

    def _superseded(self, exposure: _Exposure, now_ns: int) -> bool:
        behind = now_ns - exposure.time_ns > LIFETIME_NS or now_ns - self._dropped_at_ns < OVERLOAD_NS
        enough = 1 if behind else BACKLOG + 1
        return all(self._newer(exposure, view) >= enough for view in exposure.frames)

    def _ready(self, exposure: _Exposure, now_ns: int) -> bool:
        awaited = any(not self._newer(exposure, view) for view in exposure.partners - exposure.frames.keys())
        # A moved couch or a bad clock behind it must hold the beam at once.
        urgent = awaited and any(not isinstance(item, _Exposure | MarkerSample | Beam) for item in self._waiting)
        return not awaited or urgent or not 0 < exposure.due_ns - now_ns <= PARTNER_WAIT_NS
