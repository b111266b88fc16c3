"""List one session's faults, each with the time for which it stood. The table of holds says what is a fault."""

from collections import deque
from dataclasses import dataclass, field

import msgspec

from tidaltrack.protocol.decision import LIFETIME_NS, Decision, Hold
from tidaltrack.protocol.messages import Published
from tidaltrack.workbench.evaluate.reasons import ROUTINE, present_faults

REPEAT_S = 1.0  # the same fault again this soon is counted in the same entry, so that a flicker cannot fill the list
OUTAGE_S = 0.25  # with no decision in force
OUTAGE = "No decisions came from the daemon"
# These also follow the normal end of imaging, so they are listed only as far as the latest image.
MISSING_INPUT = (Hold.STALE_IMAGE, Hold.MARKERS_LOST)

Key = tuple[Hold, str]  # with a view's name if that view has stopped while others go on


class Entry(msgspec.Struct, frozen=True):
    words: str
    first_s: float
    lasted_s: float  # in all
    times: int = 1


@dataclass
class _Fault:
    first_s: float
    last_s: float
    key: Key | None = None  # None for an outage
    lasted_s: float = 0.0
    times: int = 0
    views: set[str] = field(default_factory=set)
    entry: Entry | None = None  # as it is listed

    def update_entry(self) -> None:
        views = f" (view{'s' * (len(self.views) > 1)} {', '.join(sorted(self.views))})" if self.views else ""
        self.entry = Entry((self.key[0].words if self.key else OUTAGE) + views, self.first_s, self.lasted_s, self.times)


class FaultLog:
    """Times are the daemon's own, so a slow monitor adds no outage and no length."""

    def __init__(self) -> None:
        self._faults: deque[_Fault] = deque(maxlen=200)  # the latest first
        self._standing: dict[Key, _Fault] = {}  # at the last decision
        self._images: dict[str, tuple[float, Hold | None]] = {}  # the time and the fault of each view's last
        self._sent_s = self._expires_s = 0.0

    def add(self, published: Published, imaged: bool, image_life_s: float) -> None:
        decision, sent_s = published.tracked, published.sent_ns / 1e9
        step_s = min(max(0, sent_s - self._sent_s), LIFETIME_NS / 1e9 + OUTAGE_S)
        if self._expires_s and (outage_s := sent_s - self._expires_s) > OUTAGE_S:
            self._faults.appendleft(_Fault(self._expires_s, sent_s, entry=Entry(OUTAGE, self._expires_s, outage_s)))
        self._sent_s, self._expires_s = sent_s, max(published.expires_ns / 1e9, sent_s)
        for fault in self._standing.values():
            fault.last_s, fault.lasted_s = sent_s, fault.lasted_s + step_s

        present = self._of_views(decision, sent_s, image_life_s)
        for hold in present_faults(decision.reasons):
            if imaged or hold is not Hold.STALE_IMAGE:
                present.setdefault((hold, ""), set())
        before = self._standing
        self._standing = {key: before.get(key) or self._begin(key, sent_s) for key in present}
        for key, views in present.items():
            self._standing[key].views |= views
        for (hold, _), fault in (before | self._standing).items():
            if decision.sightings or hold not in MISSING_INPUT:
                fault.update_entry()

    def entries(self, silent_s: float) -> list[Entry]:
        """`silent_s` is how long an outage that is still going on has lasted."""
        ongoing = [Entry(OUTAGE, self._expires_s, silent_s)] if silent_s and self._expires_s else []
        return ongoing + [fault.entry for fault in self._faults if fault.entry]

    def _of_views(self, decision: Decision, now_s: float, life_s: float) -> dict[Key, set[str]]:
        """A fault in one view need not hold the beam, and then no reason names it."""
        latest_s = max((time_s for time_s, _ in self._images.values()), default=now_s)
        imaging = abs(now_s - latest_s) <= life_s
        if decision.sightings and not imaging:  # after a pause of all views, each has its usual time to deliver
            self._images = dict.fromkeys(self._images, (now_s, None))
        self._images |= {view: (now_s, sighting.fault) for view, sighting in decision.sightings.items()}
        present: dict[Key, set[str]] = {}
        for view, (time_s, fault) in self._images.items() if imaging or decision.sightings else ():
            if (now_s if decision.sightings else latest_s) - time_s > life_s:
                present[Hold.STALE_IMAGE, view] = {view}
            elif fault and fault not in ROUTINE:
                present.setdefault((fault, ""), set()).add(view)
        return present

    def _begin(self, key: Key, time_s: float) -> _Fault:
        fault = next((each for each in self._faults if each.key == key and abs(time_s - each.last_s) <= REPEAT_S), None)
        if fault is None:
            self._faults.appendleft(fault := _Fault(time_s, time_s, key))
        fault.times += 1
        return fault
