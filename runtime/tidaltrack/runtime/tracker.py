"""The core: events in, decisions out. It does no I/O and reads no clock."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Self

from msgspec.structs import replace

from tidaltrack.protocol.decision import Decision, Hold, Sighting
from tidaltrack.protocol.geometry import Floats
from tidaltrack.protocol.manifest import MOTION, Tracking
from tidaltrack.protocol.messages import Beam
from tidaltrack.protocol.store import Bundle
from tidaltrack.runtime.backends import open_backend
from tidaltrack.runtime.events import ClockOff, CouchMoved, Event, Frame, MarkerSample, Tick, Unusable
from tidaltrack.runtime.forecast.forecaster import Forecaster, open_forecaster
from tidaltrack.runtime.forecast.rehearsal import read_rehearsal
from tidaltrack.runtime.gate.keeper import Keeper
from tidaltrack.runtime.imaging.locate import Locator
from tidaltrack.runtime.knowledge import Knowledge
from tidaltrack.runtime.pairing import Exposure, Pairing, Step
from tidaltrack.runtime.settings import Settings
from tidaltrack.runtime.timeline import Timeline

Locate = Callable[[Sequence[Frame]], dict[str, Sighting]]


class Tracker:
    """At most one decision answers each exposure. Each tick gives one, and so does a fault that closes the gate."""

    def __init__(
        self,
        tracking: Tracking,
        locate: Locator | Locate,
        forecaster: Forecaster,
        settings: Settings,
        rehearsal: Floats | None = None,
    ) -> None:
        """A study that has its sightings already gives a function in place of a Locator."""
        self.resources = ExitStack()  # closed with the tracker
        self._locate, self._pairing, self._time = locate, Pairing(tracking.views), Timeline()
        self._known = Knowledge(tracking, forecaster, settings, rehearsal)
        self._keeper = Keeper(self._known, tracking.planned_mm, settings)
        self._arrived_s = -math.inf

    def handle(self, event: Event) -> list[Decision]:
        if isinstance(event, Beam):  # the next decision names any fault
            self._keeper.beam.reported(self._time.seconds(event.time_ns), event.on)
            return []
        steps = self._pairing.add(event)
        if not steps and isinstance(event, Frame) and isinstance(self._locate, Locator):
            self._locate.prepare(event)
        return [decision for decision in map(self._take, steps) if decision]

    @property
    def due_ns(self) -> int | None:
        """If an exposure waits for a partner, the time from which a tick ends that."""
        return self._pairing.due_ns

    def use_spare_time(self) -> None:
        """Do now what the next event would have to wait for. It changes no decision."""
        self._known.forecaster.catch_up()
        if isinstance(self._locate, Locator):
            self._locate.anticipate()

    def finish(self) -> list[Decision]:
        """Answer an exposure that still waits for a partner."""
        return [decision for decision in map(self._take, self._pairing.flush()) if decision]

    def close(self) -> None:
        self.resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _take(self, event: Step) -> Decision | None:
        known, beam = self._known, self._keeper.beam
        known.forecaster.catch_up()
        if isinstance(event, Tick) and self._time.stepped_back(event.time_ns):
            self._pairing.forget()
            beam.lose_track()
            known.restart(self._time.now_s, Hold.TIME_BACKWARDS)
        time_s = self._time.advance(event.time_ns)
        match event:
            case Exposure():
                return self._take_exposure(event, time_s)
            case MarkerSample():
                known.add_markers(time_s, event.values)
                return self._decide() if self._keeper.gate.open and known.mishaps else None
            case CouchMoved():
                known.add_couch_move(self._time.now_s, event)
            case ClockOff():
                known.mishaps.add(Hold.CLOCK_OFF)
                if event.beam_on is not None:
                    beam.lose_track()
            case Unusable():
                known.unusable_s[event.reason] = self._time.now_s
        return self._decide()

    def _take_exposure(self, exposure: Exposure, time_s: float) -> Decision:
        # A partner that comes after its exposure was answered is evidence, but gets no second answer.
        known, answered_ns = self._known, exposure.answered_ns
        time_s = time_s if answered_ns is None else self._time.seconds(answered_ns)
        frames = [frame for frame in exposure.frames.values() if time_s > known.images.views[frame.view].latest_s]
        if len(frames) < len(exposure.frames):
            known.mishaps.add(Hold.TIME_BACKWARDS)
        if not frames:
            return self._decide()

        before = known.images.fix
        if before and known.stale(time_s) and not self._keeper.gate.faulty:  # a pause in which no tick came
            known.mishaps.add(Hold.STALE_IMAGE)
        self._arrived_s = max(self._time.now_s, time_s + exposure.late_ns / 1e9)
        sightings = known.add_sightings(time_s, self._arrived_s, frames, self._sightings(frames, time_s))
        measured = known.images.fix is not before
        if known.estimator.mistaken:
            known.restart(self._time.now_s, Hold.JUMP)
        gantry_deg = next((frame.pose.gantry_deg for frame in frames if frame.pose.gantry_deg is not None), None)
        decision = replace(self._decide(measured), sightings=sightings, gantry_deg=gantry_deg)
        if answered_ns is not None:
            return decision
        if before and time_s < before.state.time_s:  # overtaken by another view: the estimates are for a later time
            decision = replace(decision, position_mm=None, position_uncertainty_mm=None, predicted_mm=None)
        return replace(decision, exposure_ns=exposure.time_ns)

    def _sightings(self, frames: Sequence[Frame], time_s: float) -> dict[str, Sighting]:
        if isinstance(self._locate, Locator):
            return self._locate.locate(frames, meanwhile=lambda: self._known.estimator.expect(time_s))
        return self._locate(frames)

    def _decide(self, measured: bool = False) -> Decision:
        return self._keeper.decide(self._time.now_ns, self._time.now_s, self._arrived_s, measured)


def open_tracker(bundle: Bundle, settings: Settings) -> Tracker:
    """A tracker on the bundle's own backend, warmed up so that the first exposure is not late."""
    tracking = bundle.manifest.tracking
    with ExitStack() as resources:
        backend = open_backend(bundle, settings.gpus)
        resources.callback(backend.close)
        rehearsal = read_rehearsal(bundle.folder / MOTION) if (bundle.folder / MOTION).is_dir() else None
        forecaster = open_forecaster(rehearsal, settings.lead_ms / 1000)
        positions = rehearsal.recording.positions if rehearsal else None
        tracker = Tracker(tracking, Locator(bundle, backend), forecaster, settings, positions)
        tracker.resources.push(resources.pop_all())
    return tracker
