"""The core: events in, decisions out. It does no I/O and reads no clock."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Self

from msgspec.structs import replace

from tidaltrack.protocol.decision import Decision, Hold, Mode, Sighting
from tidaltrack.protocol.geometry import Floats, as_point
from tidaltrack.protocol.manifest import MOTION, Tracking
from tidaltrack.protocol.messages import Beam
from tidaltrack.protocol.store import Bundle
from tidaltrack.runtime.backends import open_backend
from tidaltrack.runtime.couch import CouchCorrection
from tidaltrack.runtime.estimate.estimator import Estimator, State
from tidaltrack.runtime.events import ClockOff, CouchMoved, Event, Frame, MarkerSample, Tick, Unusable
from tidaltrack.runtime.evidence.beam import BeamWatch
from tidaltrack.runtime.evidence.couch import CouchWatch
from tidaltrack.runtime.evidence.freshness import Freshness
from tidaltrack.runtime.evidence.images import Fix, ImageWatch
from tidaltrack.runtime.evidence.markers import MarkerWatch
from tidaltrack.runtime.forecast.forecaster import Forecast, Forecaster, open_forecaster
from tidaltrack.runtime.forecast.rehearsal import read_rehearsal
from tidaltrack.runtime.gate.foresight import Foresight
from tidaltrack.runtime.gate.machine import Evidence, Gate, margin_mm, step
from tidaltrack.runtime.gate.outlook import Outlook
from tidaltrack.runtime.imaging.locate import Locator
from tidaltrack.runtime.pairing import SAME_EXPOSURE_NS, Exposure, Pairing, Step
from tidaltrack.runtime.settings import Settings
from tidaltrack.runtime.timeline import Timeline

Locate = Callable[[Sequence[Frame]], dict[str, Sighting]]


class Tracker:
    """At most one decision answers each exposure. Each tick gives one, and so does a fault that closes the gate."""

    def __init__(
        self,
        tracking: Tracking,
        locate: Locate,
        forecaster: Forecaster,
        settings: Settings,
        rehearsal: Floats | None = None,
    ) -> None:
        self.resources = ExitStack()  # closed with the tracker
        self._locate, self._forecaster, self._settings = locate, forecaster, settings
        self._foresight, self._beam = Foresight(forecaster, tracking.planned_mm, settings), BeamWatch(settings)
        self._pairing, self._time, self._gate = Pairing(len(tracking.views)), Timeline(), Gate()
        self._estimator, self._freshness = Estimator(tracking, settings.limits, rehearsal), Freshness(settings)
        self._images = ImageWatch(tracking, self._estimator, self._freshness)
        self._markers = MarkerWatch(settings.limits.marker_age_s)
        self._couch = CouchWatch(tracking.identity.couch_deg, settings.limits.couch_deg)
        self._set_up = CouchCorrection(tracking, settings.window)
        self._answered: deque[tuple[int, float]] = deque(maxlen=64)  # recent exposures, in both kinds of time
        self._mishaps: set[Hold] = set()  # faults that no decision has named yet
        self._unusable_s: dict[Hold, float] = {}  # when each kind of message last came
        self._new_markers, self._arrived_s = False, -math.inf
        self._misleading = any(view.verdict.misleading for view in tracking.views.values())

    def handle(self, event: Event) -> list[Decision]:
        if isinstance(event, Beam):  # the next decision names any fault
            self._beam.reported(self._time.seconds(event.time_ns), event.on)
            return []
        return [decision for decision in map(self._take, self._pairing.add(event)) if decision]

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
        if isinstance(event, Tick) and self._time.stepped_back(event.time_ns):
            self._answered.clear()
            self._beam.lose_track()
            self._restart(Hold.TIME_BACKWARDS)
        time_s = self._time.advance(event.time_ns)
        match event:
            case Exposure():
                return self._take_exposure(event, time_s)
            case MarkerSample():
                self._take_markers(event, time_s)
                return self._decide() if self._gate.open and self._mishaps else None
            case CouchMoved():
                self._couch.moved(self._time.now_s, event.moving)
                self._couch.stands_at(event.couch_deg)
                self._restart(Hold.COUCH_MOVED)
            case ClockOff():
                self._mishaps.add(Hold.CLOCK_OFF)
                if event.beam_on is not None:
                    self._beam.lose_track()
            case Unusable():
                self._unusable_s[event.reason] = self._time.now_s
        return self._decide()

    def _restart(self, reason: Hold) -> None:
        self._images.restart(max(self._time.now_s, self._couch.moving_until_s), reason)
        for part in (self._estimator, self._freshness, self._markers, self._forecaster, self._set_up):
            part.restart()

    def _take_markers(self, sample: MarkerSample, time_s: float) -> None:
        self._mishaps |= self._markers.faults(time_s) & {Hold.MARKERS_LOST}  # in the gap that this sample ends
        if refusal := self._markers.refusal(time_s, sample.values):
            self._mishaps.add(refusal)
        elif self._markers.add(time_s, sample.values):
            self._estimator.add_markers(time_s, sample.values)
            self._forecaster.add_markers(time_s, sample.values)
            self._new_markers = True
        self._mishaps |= self._markers.faults(time_s)

    def _take_exposure(self, exposure: Exposure, time_s: float) -> Decision:
        # A partner that comes after its exposure was answered is evidence, but gets no second answer.
        answered_s = [at_s for at_ns, at_s in self._answered if abs(at_ns - exposure.time_ns) <= SAME_EXPOSURE_NS]
        time_s = answered_s[0] if answered_s else time_s
        frames = [frame for frame in exposure.frames if time_s > self._images.views[frame.view].latest_s]
        if len(frames) < len(exposure.frames):
            self._mishaps.add(Hold.TIME_BACKWARDS)
        if not frames:
            return self._decide()

        for frame in frames:
            self._couch.stands_at(frame.couch_deg)
        before = self._images.fix
        if before and self._stale(time_s) and not self._gate.faulty:  # a pause in which no tick came
            self._mishaps.add(Hold.STALE_IMAGE)
        self._arrived_s = max(self._time.now_s, time_s + max(frame.late_ns for frame in frames) / 1e9)
        sightings = self._images.add(time_s, self._arrived_s, frames, self._locate(frames))
        fix = self._images.fix if self._images.fix is not before else None
        if fix and not fix.doubt:
            self._learn(fix)
        if self._estimator.mistaken:
            self._restart(Hold.JUMP)
        gantry_deg = next((frame.pose.gantry_deg for frame in frames if frame.pose.gantry_deg is not None), None)
        decision = replace(self._decide(measured=fix is not None), sightings=sightings, gantry_deg=gantry_deg)
        if answered_s:
            return decision
        self._answered.append((exposure.time_ns, time_s))
        if before and time_s < before.state.time_s:  # overtaken by another view: the estimates are for a later time
            decision = replace(decision, position_mm=None, position_uncertainty_mm=None, predicted_mm=None)
        return replace(decision, exposure_ns=exposure.time_ns)

    def _learn(self, fix: Fix) -> None:
        state = fix.state
        self._forecaster.add_position(state.time_s, state.position_mm, state.depth95_mm)
        self._markers.compare(as_point(state.position_mm))
        self._set_up.add(state.time_s, as_point(state.position_mm), state.depth95_mm)

    def _stale(self, time_s: float) -> bool:
        return self._freshness.stale(time_s, self._markers.moving)

    def _decide(self, measured: bool = False) -> Decision:
        """`measured` says that the latest fix is new."""
        faults, fresh, outlook = self._faults(), measured, None
        decision = Decision(time_ns=self._time.now_ns, couch_correction_mm=self._set_up.move_mm(self._time.now_s))
        if fix := self._usable_fix(measured):
            # The beam's delays already hold the images', so a tick looks no further ahead than an exposure would.
            state = fix.state
            for_s = state.time_s if measured else max(state.time_s, self._time.now_s - self._freshness.delay_s)
            ahead = self._foresight.look(for_s, self._freshness.late_s, self._beam.starts_s, state, measured)
            recent = measured or self._freshness.recent(state.time_s, self._time.now_s)
            if isinstance(ahead, Hold):
                faults.add(ahead)
            elif ahead and (recent or ahead[0].uses_markers):
                forecast, outlook = ahead
                fresh |= self._freshness.sparse and self._new_markers and forecast.uses_markers
                decision = self._with_forecast(decision, state, forecast, outlook, for_s)
            if recent:
                decision = replace(decision, mode=fix.mode)
            if measured:
                position_mm = as_point(state.position_mm)
                decision = replace(decision, position_mm=position_mm, position_uncertainty_mm=state.bound95_mm)
        evidence = Evidence(
            time_s=self._time.now_s,
            faults=faults,
            anchored_s=self._freshness.anchored_s,
            fresh=fresh,
            outlook=outlook,
            set_up=self._set_up.hold,
        )
        self._gate = step(self._gate, evidence, self._settings)
        self._beam.follow(self._freshness.delays_from_s(max(self._time.now_s, self._arrived_s)), self._gate.open)
        self._mishaps, self._new_markers = set(), False
        return replace(decision, gate=self._gate.open, reasons=self._gate.reasons)

    def _with_forecast(
        self, decision: Decision, state: State, forecast: Forecast, outlook: Outlook, for_s: float
    ) -> Decision:
        """Between exposures the position is a forecast too, and takes on its error over the lead."""
        carried_mm = forecast.bound95_mm * min(1.0, (for_s - state.time_s) / (self._settings.lead_ms / 1000))
        return replace(
            decision,
            mode=Mode.MARKERS,
            position_mm=as_point(forecast.position_mm),
            position_uncertainty_mm=math.hypot(state.bound95_mm, carried_mm),
            predicted_mm=as_point(forecast.predicted_mm),
            uncertainty_mm=math.hypot(forecast.bound95_mm, state.depth95_mm),
            margin_mm=margin_mm(outlook.whole_bound95_mm, self._settings.margin),
        )

    def _faults(self) -> set[Hold]:
        now_s = self._time.now_s
        faults = self._mishaps | self._images.faults(now_s) | self._markers.faults(now_s) | self._couch.faults(now_s)
        faults |= self._beam.faults(now_s)
        faults |= {reason for reason, at_s in self._unusable_s.items() if self._freshness.fault_stands(at_s, now_s)}
        if self._misleading:
            faults.add(Hold.MISLEADING_VIEW)
        if self._freshness.sparse and self._markers.looping:  # beside fast images, a phantom's loop does no harm
            faults.add(Hold.MARKERS_FROZEN)
        if self._forecaster.markers_disagree:
            faults.add(Hold.MARKERS_DISAGREE)
        if self._stale(now_s):
            faults.add(Hold.STALE_IMAGE)
        return faults

    def _usable_fix(self, measured: bool) -> Fix | None:
        fix, now_s = self._images.fix, self._time.now_s
        standing = measured or not (self._stale(now_s) or self._images.lost(now_s))
        if not fix or fix.doubt or not standing:
            return None
        # A second after the last image the tumour could be anywhere, so only the markers can bear out a lone ray.
        lone = self._freshness.sparse and fix.mode is not Mode.STEREO
        return None if lone and self._forecaster.markers_disagree else fix


def open_tracker(bundle: Bundle, settings: Settings) -> Tracker:
    """A tracker on the bundle's own backend, warmed up so that the first exposure is not late."""
    tracking = bundle.manifest.tracking
    with ExitStack() as resources:
        backend = open_backend(bundle, settings.gpus)
        resources.callback(backend.close)
        rehearsal = read_rehearsal(bundle.folder / MOTION) if (bundle.folder / MOTION).is_dir() else None
        forecaster = open_forecaster(rehearsal, settings.lead_ms / 1000)
        positions = rehearsal.recording.positions if rehearsal else None
        tracker = Tracker(tracking, Locator(bundle, backend).locate, forecaster, settings, positions)
        tracker.resources.push(resources.pop_all())
    return tracker
