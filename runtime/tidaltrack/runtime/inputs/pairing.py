"""Gather the frames that were taken together into one exposure. Time passes only as the events say."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from tidaltrack.runtime.inputs.events import Frame, MarkerSample, Notice, Tick

SAME_EXPOSURE_NS = 2_000_000
PARTNER_WAIT_NS = 40_000_000  # from arrival, so an imager's own delay does not use it up
NEW_PARTNER_WAIT_NS = 15_000_000  # for a view that did not fire with it last time
MAX_WAITING = 64  # bounds the wait even if timestamps stand still


@dataclass
class Exposure:
    time_ns: int
    arrived_ns: int  # its first frame
    frames: dict[str, Frame] = field(default_factory=dict)  # by view
    late_ns: int = 0  # how long after it a live daemon could go on with it
    answered_ns: int | None = None  # if these are late partners, the time of the exposure that went on without them


Step = Exposure | MarkerSample | Notice


def same_exposure(one_ns: int, other_ns: int) -> bool:
    return abs(one_ns - other_ns) <= SAME_EXPOSURE_NS


class Pairing:
    """Samples that come while a partner is awaited queue behind the exposure, so that they cannot alter its answer."""

    def __init__(self, views: Iterable[str]) -> None:
        self._views = set(views)
        self._waiting: deque[Step] = deque()
        self._gone: deque[tuple[int, set[str]]] = deque(maxlen=64)  # the times and views of the last exposures
        self._partners = dict.fromkeys(self._views, self._views)  # those that fired with each view last time
        self._now_ns = 0

    def add(self, event: Frame | MarkerSample | Notice) -> list[Step]:
        """The steps that need wait no longer."""
        match event:
            case Frame():
                self._join(event)
                return self._ready(event.time_ns + event.late_ns)
            case MarkerSample():  # it may have been long on its way, so an early stamp does not set the time back
                self._waiting.append(event)
                return self._ready(max(event.time_ns, self._now_ns))
            case Tick():  # the last decision may be about to expire
                return [*self._ready(event.time_ns), event]
        return [*self.flush(), event]  # a moved couch or a bad clock must hold the beam at once

    def flush(self) -> list[Step]:
        return [self._release() for _ in range(len(self._waiting))]

    def forget(self) -> None:
        """The clock was set back, so the same times will come again."""
        self._gone.clear()

    @property
    def due_ns(self) -> int | None:
        """If an exposure is waiting, the time from which a tick ends that."""
        return self._due_ns(self._waiting[0]) if self._waiting and isinstance(self._waiting[0], Exposure) else None

    def _join(self, frame: Frame) -> None:
        for exposure in reversed(self._exposures()):
            if same_exposure(frame.time_ns, exposure.time_ns) and frame.view not in exposure.frames:
                break
        else:
            self._waiting.append(exposure := Exposure(frame.time_ns, frame.time_ns + frame.late_ns))
            for _, views in self._gone_at(frame.time_ns):  # next time, they will wait for it
                self._partners |= {frame.view: set()} | dict.fromkeys(views, views | {frame.view})
        exposure.frames[frame.view], exposure.late_ns = frame, max(exposure.late_ns, frame.late_ns)

    def _ready(self, now_ns: int) -> list[Step]:
        self._now_ns, steps = now_ns, []
        while self._waiting and not (isinstance(first := self._waiting[0], Exposure) and self._waits(first, now_ns)):
            if isinstance(first, Exposure) and first.late_ns:  # only live frames are late, and their wait adds to it
                first.late_ns = max(first.late_ns, now_ns - first.time_ns)
            steps.append(self._release())
        return steps

    def _release(self) -> Step:
        if isinstance(step := self._waiting.popleft(), Exposure):
            step.answered_ns = next((time_ns for time_ns, _ in self._gone_at(step.time_ns)), None)
            self._gone.append((step.time_ns, views := set(step.frames)))
            self._partners |= dict.fromkeys(views, views)
        return step

    def _gone_at(self, time_ns: int) -> list[tuple[int, set[str]]]:
        first_ns, last_ns = time_ns - SAME_EXPOSURE_NS, time_ns + SAME_EXPOSURE_NS
        return [each for each in self._gone if first_ns <= each[0] <= last_ns]

    def _waits(self, exposure: Exposure, now_ns: int) -> bool:
        in_time = exposure.time_ns - PARTNER_WAIT_NS <= now_ns < self._due_ns(exposure)
        return in_time and bool(self._missing(exposure)) and len(self._waiting) <= MAX_WAITING

    def _due_ns(self, exposure: Exposure) -> int:
        missing = self._missing(exposure)
        usual = any(missing & self._partners[view] for view in exposure.frames)
        return exposure.arrived_ns + (PARTNER_WAIT_NS if usual else NEW_PARTNER_WAIT_NS)

    def _missing(self, exposure: Exposure) -> set[str]:
        """A view that has sent a later frame will send none for this exposure."""
        since = (each for each in self._exposures() if each.time_ns >= exposure.time_ns)
        return self._views.difference(*(each.frames for each in since))

    def _exposures(self) -> list[Exposure]:
        return [step for step in self._waiting if isinstance(step, Exposure)]
