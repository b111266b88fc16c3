"""The core: events in, decisions out. It does no I/O and reads no clock.

    events ─ inputs ─▶ frames ─ imaging ─▶ evidence ─ target ─▶ fix, forecasts ─ gate ─▶ decision

Each stage returns a value and its faults, and only the tracker passes them on.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Self

from msgspec.structs import replace

from tidaltrack.protocol.decision import Decision, Mode, Sighting, against_following
from tidaltrack.protocol.geometry import Floats, as_point
from tidaltrack.protocol.holds import Hold, present
from tidaltrack.protocol.manifest import MOTION, Tracking
from tidaltrack.protocol.messages import Beam
from tidaltrack.protocol.store import Bundle
from tidaltrack.runtime.backends import open_backend
from tidaltrack.runtime.forecast.forecaster import Forecaster, open_forecaster
from tidaltrack.runtime.forecast.rehearsal import read_rehearsal
from tidaltrack.runtime.gate.beam import BeamSchedule
from tidaltrack.runtime.gate.curve import curve_horizons_s, with_curve
from tidaltrack.runtime.gate.fault_state import FaultState
from tidaltrack.runtime.gate.horizons import Horizons
from tidaltrack.runtime.gate.machine import Gate
from tidaltrack.runtime.gate.outlook import Outlook, WindowCheck
from tidaltrack.runtime.imaging.locate import Locator
from tidaltrack.runtime.inputs.events import ClockOff, CouchMoved, Event, Frame, MarkerSample, Tick, Unusable
from tidaltrack.runtime.inputs.imagers import Imagers
from tidaltrack.runtime.inputs.markers import MarkerCleaner
from tidaltrack.runtime.inputs.pairing import Exposure, Pairing, Step
from tidaltrack.runtime.inputs.room import RoomState
from tidaltrack.runtime.inputs.timeline import Timeline
from tidaltrack.runtime.settings import Settings
from tidaltrack.runtime.target.estimator import prior
from tidaltrack.runtime.target.target import Fix, Learned, Target

Locate = Callable[[Sequence[Frame]], dict[str, Sighting]]


class Tracker:
    """At most one decision answers each exposure. Each tick gives one, and so does a fault that holds a beam."""

    def __init__(
        self,
        tracking: Tracking,
        locate: Locator | Locate,
        forecaster: Forecaster,
        settings: Settings,
        rehearsal: Floats | None = None,
        room: RoomState | None = None,
    ) -> None:
        """A study that has its sightings already gives a function in place of a Locator."""
        self.resources = ExitStack()  # closed with the tracker
        self._tracking, self._settings, self._locate, self._forecaster = tracking, settings, locate, forecaster
        self._pairing, self._time, self._room = Pairing(tracking.views), Timeline(), room or RoomState()
        self._imagers, self._markers = Imagers(tracking.views, settings), MarkerCleaner(settings.limits.marker_age_s)
        self._new_markers = False  # since the last decision
        self._target = Target(tracking, settings, Learned(prior(tracking, rehearsal)), forecaster)
        self._faults, self._window_check = (
            FaultState(settings.limits.recovery_s),
            WindowCheck(tracking.planned_mm, settings),
        )
        self._gate, self._may_follow = Gate(), False
        self._gated_beam, self._following_beam = BeamSchedule(settings), BeamSchedule(settings)
        self._beam = self._gated_beam  # whichever the machine last said that it delivers
        self._faults.report(0.0, present({Hold.MISLEADING_VIEW: tracking.why_it_cannot_gate}))

    def handle(self, event: Event) -> list[Decision]:
        if isinstance(event, Beam):  # the next decision names any fault
            if event.on:
                self._beam = self._following_beam if event.following else self._gated_beam
            if (on_ns := self._room.beam_reported(event)) is not None:
                self._report(*self._beam.ended(self._time.seconds(on_ns), self._time.seconds(event.time_ns)))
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
        self._forecaster.catch_up()
        self._target.catch_up()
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
        self._forecaster.catch_up()
        self._target.catch_up()
        if isinstance(event, Tick) and (set_back_ns := self._time.set_back_ns(event.time_ns)):
            self._pairing.forget()
            self._room.clock_was_wrong(set_back_ns)
            self._new_target(Hold.TIME_BACKWARDS)
        time_s = self._time.advance(event.time_ns)
        match event:
            case Exposure():
                return self._take_exposure(event, time_s)
            case MarkerSample():
                markers, faults = self._markers.add(time_s, event.values)
                self._report(*faults, *self._target.add_markers(markers))
                self._new_markers |= bool(markers.values)
                permitting = self._gate.open or self._may_follow
                return self._decide() if permitting and self._faults.unreported_faults else None
            case CouchMoved():
                self._room.couch_moved(self._time.now_ns, event.moving)
                self._room.couch_at(event.couch_deg)
                self._markers.couch_moved()
                self._new_target(Hold.COUCH_MOVED)
            case ClockOff():
                self._report(Hold.CLOCK_OFF)
                if event.beam_on is not None:
                    self._room.clock_was_wrong()
            case Unusable():
                self._report(event.reason)
        return self._decide()

    def _take_exposure(self, exposure: Exposure, time_s: float) -> Decision:
        # Inputs. A partner that comes after its exposure was answered is evidence, but gets no second answer.
        imagers, markers, answered_ns = self._imagers, self._markers.signal, exposure.answered_ns
        time_s = time_s if answered_ns is None else self._time.seconds(answered_ns)
        # A pause in which no tick came.
        paused = self._target.stale(time_s, markers, self._life_s(time_s)) and not self._faults.faulty
        frames = imagers.add(time_s, max(self._time.now_s, time_s + exposure.late_ns / 1e9), exposure.frames.values())
        backwards = len(frames) < len(exposure.frames)
        self._report(*present({Hold.TIME_BACKWARDS: backwards, Hold.STALE_IMAGE: frames and paused}))
        if not frames:
            return self._decide()
        for frame in frames:
            self._room.couch_at(frame.couch_deg)

        # Imaging.
        if isinstance(self._locate, Locator):
            sightings = self._locate.locate(frames, meanwhile=lambda: self._target.predict(time_s))
        else:
            sightings = self._locate(frames)

        # The target.
        seen = [(frame, sightings[frame.view]) for frame in frames]
        update = self._target.update(time_s, imagers.arrived_s, seen, markers, imagers.life_s)
        self._faults.report_frames(time_s, update.sightings)
        if update.mistaken:
            self._new_target(Hold.JUMP)

        # The gate.
        gantry_deg = next((frame.pose.gantry_deg for frame in frames if frame.pose.gantry_deg is not None), None)
        decision = replace(self._decide(update.fix is not None), sightings=update.sightings, gantry_deg=gantry_deg)
        if answered_ns is not None:
            return decision
        if update.overtaken:  # the estimates are for another view's later time
            decision = replace(decision, position_mm=None, position_uncertainty_mm=None, predicted_mm=None)
        return replace(decision, exposure_ns=exposure.time_ns)

    def _decide(self, measured: bool = False) -> Decision:
        """`measured` says that an exposure has just given a fix."""
        now_ns, now_s, imagers, settings = self._time.now_ns, self._time.now_s, self._imagers, self._settings
        target = self._target.status(now_s, self._markers.signal, life_s := self._life_s(now_s))
        fix, frame_faults = target.fix, self._faults.frame_faults(now_s, target.seeing)
        decision = Decision(time_ns=now_ns, couch_correction_mm=target.couch_mm, planned_mm=self._tracking.planned_mm)
        outlook, fresh = None, measured

        # Is there a position to go by, with no faulty image since? If so, how does its forecast fit the window?
        spoiled = fix and frame_faults and fix.state.time_s < imagers.latest_s
        if fix and target.trusted and (measured or not (target.stale or spoiled)):
            decision, outlook, by_markers = self._look_ahead(decision, fix, measured)
            fresh |= by_markers and self._new_markers and life_s > settings.limits.image_age_s

        # Does anything else hold the beam?
        if (on_ns := self._room.beam_on_since_ns) is not None:
            self._report(*self._beam.still_on(self._time.seconds(on_ns), now_s))
        couch_faults = self._room.faults(now_ns, self._tracking.identity.couch_deg or 0.0, settings.limits.couch_deg)
        holds = couch_faults | self._markers.faults(now_s) | frame_faults | target.holds
        reasons = self._faults.settle(now_s, holds, fix.anchored_s if fix else -math.inf, imagers.latest_s > -math.inf)

        self._gate, self._new_markers = self._gate.step(now_s, reasons, outlook, fresh, settings), False
        # While a breath-hold is off the plan, no reason says whether the breath is held.
        maybe_breathing = self._tracking.planned_breath == "breath-hold" and Hold.OFF_PLAN in reasons
        if maybe_breathing or against_following(self._gate.reasons):
            decision = replace(decision, curve=(), velocity_mm_per_s=None)
        self._may_follow = bool(decision.curve)

        # The delays count from an exposure, so a decision made now stands for one that would arrive now, on time.
        latency_s = min(fix.delay_s if fix else 0.0, settings.latency_ms / 1000)
        self._gated_beam.follow(exposed_s := max(now_s, imagers.arrived_s) - latency_s, self._gate.open)
        self._following_beam.follow(exposed_s, self._may_follow)
        return replace(decision, may_follow=self._may_follow, gate=self._gate.open, reasons=self._gate.reasons)

    def _life_s(self, now_s: float) -> float:
        """How long the markers may carry a fix: between sparse images, or through inconclusive images."""
        life_s = self._imagers.life_s
        return max(life_s, self._settings.limits.between_images_s) if self._target.bridging(now_s, life_s) else life_s

    def _look_ahead(self, decision: Decision, fix: Fix, measured: bool) -> tuple[Decision, Outlook | None, bool]:
        """The decision with its estimates, the outlook if there is a forecast, and whether that uses the markers."""
        state, now_s, lead_s = fix.state, self._time.now_s, self._settings.lead_ms / 1000
        # The beam's delays already hold the images', so a tick looks no further ahead than an exposure would.
        from_s = state.time_s if measured else max(state.time_s, now_s - fix.delay_s)
        horizons = Horizons.of(from_s, fix.delay_s, self._gated_beam.starts_s, self._settings)
        forecasts, faults = self._target.forecast(from_s, (lead_s, *horizons.all_s))
        self._report(*faults)
        recent = measured or now_s - state.time_s <= self._settings.limits.image_age_s
        outlook, by_markers = None, bool(forecasts) and forecasts[lead_s].uses_markers
        if forecasts and (recent or by_markers):
            outlook, forecast = self._window_check.outlook(horizons, forecasts, state, measured), forecasts[lead_s]
            # Between exposures the position is a forecast too, and takes on its error over the lead.
            carried_mm = forecast.bound95_mm * min(1.0, (from_s - state.time_s) / lead_s)
            decision = replace(
                decision,
                mode=Mode.MARKERS,
                position_mm=as_point(forecast.position_mm),
                position_uncertainty_mm=math.hypot(state.bound95_mm, carried_mm),
                predicted_mm=as_point(forecast.predicted_mm),
                uncertainty_mm=math.hypot(forecast.bound95_mm, state.lasting95_mm),
                margin_mm=outlook.margin_mm,
            )
        if measured:
            position_mm = as_point(state.position_mm)
            decision = replace(decision, position_mm=position_mm, position_uncertainty_mm=state.bound95_mm)
        if outlook:
            further, faults = self._target.forecast(from_s, curve_horizons_s(lead_s) - forecasts.keys())
            self._report(*faults)
            from_ns = decision.time_ns - round(1e9 * (now_s - from_s))
            decision = with_curve(decision, from_ns, forecasts | further, lead_s, state.lasting95_mm)
        return replace(decision, mode=fix.mode) if recent else decision, outlook, by_markers

    def _new_target(self, reason: Hold) -> None:
        began_s = self._time.seconds(max(self._time.now_ns, self._room.moving_until_ns))
        self._forecaster.restart()
        self._faults.end_target()
        self._target = Target(self._tracking, self._settings, self._target.learned, self._forecaster, (began_s, reason))

    def _report(self, *faults: Hold) -> None:
        self._faults.report(self._time.now_s, faults)


def open_tracker(bundle: Bundle, settings: Settings) -> Tracker:
    """A tracker on the bundle's own backend, warmed up so that the first exposure is not late."""
    tracking = bundle.manifest.tracking
    settings = settings.for_patient(tracking)
    with ExitStack() as resources:
        backend = open_backend(bundle, settings.gpus)
        resources.callback(backend.close)
        rehearsal = read_rehearsal(bundle.folder / MOTION) if (bundle.folder / MOTION).is_dir() else None
        forecaster = open_forecaster(rehearsal, settings.lead_ms / 1000)
        positions = rehearsal.recording.positions if rehearsal else None
        tracker = Tracker(tracking, Locator(bundle, backend), forecaster, settings, positions)
        tracker.resources.push(resources.pop_all())
    return tracker
