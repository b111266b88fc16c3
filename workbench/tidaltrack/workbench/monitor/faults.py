"""The list of what went wrong for one patient, with one entry for each event."""

from collections import deque
from dataclasses import dataclass, field

import msgspec

from tidaltrack.protocol.decision import Hold
from tidaltrack.protocol.messages import Published
from tidaltrack.workbench.evaluate.reasons import ROUTINE, causes, present_faults

SAME_EVENT_S = 2.0  # a fault that follows this soon is part of the one before
OUTAGE_S = 0.25  # with no decision in force
OUTAGE = "No decisions came from the daemon"


class Entry(msgspec.Struct, frozen=True):
    words: str
    first_s: float
    last_s: float


@dataclass
class _Event:
    first_s: float
    last_s: float
    held: bool  # whether it held the beam; one view's fault need not
    replay: bool = False
    views: dict[Hold, set[str]] = field(default_factory=dict)  # by cause. It has none if it is an outage

    @property
    def entry(self) -> Entry:
        words = []
        for cause in causes(list(self.views)):
            views = sorted(self.views[cause])
            words.append(cause.words + (f" (view{'s' * (len(views) > 1)} {', '.join(views)})" if views else ""))
        return Entry("Replay: " * self.replay + (". ".join(words) or OUTAGE), self.first_s, self.last_s)


class FaultLog:
    """It outlasts a session and a daemon, and is emptied only for another patient."""

    def __init__(self) -> None:
        self._events: deque[_Event] = deque(maxlen=50)  # the latest first
        self._patient_id: str | None = None
        self._expires_s: float | None = None
        self._replay = False

    def add(self, published: Published, imaged: bool) -> None:
        """Times are the daemon's own, so a slow monitor adds no outage and no length."""
        decision, sent_s = published.tracked, published.sent_ns / 1e9
        if self._expires_s is not None and sent_s - self._expires_s > OUTAGE_S:
            self._events.appendleft(_Event(self._expires_s, sent_s, held=False))
        self._expires_s = max(published.expires_ns / 1e9, sent_s)
        if (identity := published.identity) and identity.patient_id != self._patient_id:
            self._events.clear()
            self._patient_id = identity.patient_id
        self._replay = published.replay
        holding = [each for each in present_faults(decision.reasons) if imaged or each is not Hold.STALE_IMAGE]
        for cause in holding:
            self._event(cause, sent_s, held=True)
        for view, sighting in decision.sightings.items():
            if sighting.fault and sighting.fault not in ROUTINE:
                self._event(sighting.fault, sent_s, held=bool(holding)).views[sighting.fault].add(view)

    def entries(self, silent_s: float) -> list[Entry]:
        """`silent_s` is how long an outage that is still going on has lasted."""
        ongoing = [Entry(OUTAGE, self._expires_s, self._expires_s + silent_s)] if silent_s and self._expires_s else []
        return ongoing + [event.entry for event in self._events]

    def _event(self, cause: Hold, time_s: float, held: bool) -> _Event:
        recent = (each for each in self._events if abs(time_s - each.last_s) <= SAME_EVENT_S)
        event = next((each for each in recent if cause in each.views or (held and each.held)), None)
        if event is None:
            self._events.appendleft(event := _Event(time_s, time_s, held, self._replay))
        event.last_s, event.held = max(time_s, event.last_s), event.held or held
        event.views.setdefault(cause, set())
        return event
