"""Events that wait for the tracker. When it falls behind, the newest frame wins."""

from collections import deque

from tidaltrack.protocol.decision import LIFETIME_NS
from tidaltrack.protocol.holds import LINGERS_S
from tidaltrack.runtime.inputs.events import Arrival, DroppedFrame, Frame, Unusable
from tidaltrack.runtime.inputs.pairing import same_exposure

BACKLOG = 4  # frames of a view that may wait behind another, so that a brief delay loses nothing
OVERLOAD_NS = 500_000_000  # for this long after a drop, none may


class Inbox:
    def __init__(self, views: set[str]) -> None:
        self._latest_ns = dict.fromkeys(views, 0)
        self._waiting: deque[Arrival] = deque()
        self._recent: deque[tuple[str, int, bool]] = deque(maxlen=16)  # recent frames' view and time, and if dropped
        self._dropped_at_ns = -OVERLOAD_NS

    def add(self, event: Arrival) -> None:
        if isinstance(event, Frame):
            self._latest_ns[event.view] = event.time_ns
        if not self._repeats(event):
            self._waiting.append(event)

    def take(self, now_ns: int) -> Arrival | None:
        event = self._waiting.popleft() if self._waiting else None
        if isinstance(event, Frame) and self._drops(event, now_ns):
            self._dropped_at_ns = now_ns
            return DroppedFrame(event.time_ns, event.view, event.dose, overload=True)
        return event

    def lacks_a_view(self, now_ns: int) -> bool:
        return now_ns - min(self._latest_ns.values()) > LINGERS_S * 1e9

    def _repeats(self, event: Arrival) -> bool:
        """A flood of bad messages needs one decision, not one each."""
        last = next((each for each in reversed(self._waiting) if not isinstance(each, DroppedFrame)), None)
        return isinstance(event, Unusable) and isinstance(last, Unusable) and last.reason is event.reason

    def _drops(self, frame: Frame, now_ns: int) -> bool:
        """The frames of one exposure are kept or dropped together."""
        for view, time_ns, dropped in self._recent:
            if view != frame.view and same_exposure(time_ns, frame.time_ns):
                return dropped
        behind = now_ns - frame.time_ns > LIFETIME_NS or now_ns - self._dropped_at_ns < OVERLOAD_NS
        frames = (event for event in self._waiting if isinstance(event, Frame))
        newer = sum(each.view == frame.view and each.time_ns > frame.time_ns for each in frames)
        dropped = newer > (0 if behind else BACKLOG)
        self._recent.appendleft((frame.view, frame.time_ns, dropped))
        return dropped
