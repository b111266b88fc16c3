"""The core: events in, decisions out. It does no I/O and reads no clock."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Self

import numpy as np
from msgspec.structs import replace

from tidaltrack.protocol.decision import Decision, Hold, Mode, Sighting
from tidaltrack.protocol.geometry import Point, as_point
from tidaltrack.protocol.manifest import Tracking
from tidaltrack.protocol.store import Bundle
from tidaltrack.runtime.backends import open_backend
from tidaltrack.runtime.couch import CouchCorrection
from tidaltrack.runtime.events import ClockOff, CouchMoved, Event, Frame, MarkerSample, Tick
from tidaltrack.runtime.evidence.images import ImageWatch
from tidaltrack.runtime.evidence.markers import MarkerWatch
from tidaltrack.runtime.forecast.forecaster import Forecast, Forecaster, open_forecaster
from tidaltrack.runtime.gate.machine import Evidence, Gate, margin_mm, step
from tidaltrack.runtime.gate.outlook import Lookout
from tidaltrack.runtime.imaging.locate import Locator
from tidaltrack.runtime.pairing import SAME_EXPOSURE_NS, Exposure, Pairing, Step
from tidaltrack.runtime.settings import Settings
from tidaltrack.runtime.timeline import Timeline

Locate = Callable[[Sequence[Frame]], dict[str, Sighting]]


class Tracker:
    """At most one decision answers each exposure. Each tick gives one, and so does a fault that closes the gate."""

    def __init__(self, tracking: Tracking, locate: Locate, forecaster: Forecaster, settings: Settings) -> None:
        self.resources = ExitStack()  # closed with the tracker
        self._locate, self._forecaster, self._settings = locate, forecaster, settings
        self._lookout = Lookout(tracking.planned_mm, settings.window)
        views = {name: view.geometry for name, view in tracking.views.items()}
        self._pairing, self._time, self._gate = Pairing(len(views)), Timeline(), Gate()
        self._images = ImageWatch(views, forecaster, settings.limits)
        self._markers = MarkerWatch(settings.limits.marker_age_s)
        self._couch = CouchCorrection(tracking.planned_mm, tracking.exhale_direction)
        self._answered: deque[tuple[int, float]] = deque(maxlen=64)  # recent exposures, in both kinds of time
        self._mishaps: set[Hold] = set()  # faults that no decision has named yet
        self._delay_s = 0.0  # how late the exposure of the latest fix arrived
        self._new_markers = False
        self._misleading = any(view.verdict.misleading for view in tracking.views.values())

    def handle(self, event: Event) -> list[Decision]:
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
            self._restart(Hold.TIME_BACKWARDS)
        time_s = self._time.advance(event.time_ns)
        match event:
            case Exposure():
                return self._take_exposure(event, time_s)
            case MarkerSample():
                self._take_markers(event, time_s)
                return self._decide() if self._gate.open and self._mishaps else None
            case CouchMoved():
                self._restart(Hold.COUCH_MOVED)
            case ClockOff():
                self._mishaps.add(Hold.CLOCK_OFF)
        return self._decide()

    def _restart(self, reason: Hold) -> None:
        self._images.restart(self._time.now_s, reason)
        self._markers.restart()
        self._forecaster.restart()
        self._couch.restart()

    def _take_markers(self, sample: MarkerSample, time_s: float) -> None:
        self._mishaps |= self._markers.faults(time_s) & {Hold.MARKERS_LOST}  # in the gap that this sample ends
        if refusal := self._markers.refusal(time_s, sample.values):
            self._mishaps.add(refusal)
        elif self._markers.add(time_s, sample.values):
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

        before = self._images.fix
        if before and self._stale(time_s) and not self._gate.faulty:  # a pause in which no tick came
            self._mishaps.add(Hold.STALE_IMAGE)
        sightings = self._images.add(time_s, self._locate(frames))
        fix = self._images.fix if self._images.fix is not before else None
        if fix:
            self._delay_s = self._time.now_s - time_s
            self._markers.compare(fix.position_mm)
            if fix.mode is Mode.STEREO:
                self._couch.add(time_s, fix.position_mm)
        gantry_deg = next((frame.pose.gantry_deg for frame in frames if frame.pose.gantry_deg is not None), None)
        decision = replace(self._decide(measured=fix is not None), sightings=sightings, gantry_deg=gantry_deg)
        if answered_s:
            return decision
        self._answered.append((exposure.time_ns, time_s))
        if before and time_s < before.time_s:  # overtaken by another view: the estimates are for a later time
            decision = replace(decision, position_mm=None, predicted_mm=None)
        return replace(decision, exposure_ns=exposure.time_ns)

    def _stale(self, time_s: float) -> bool:
        fix, image_age_s = self._images.fix, self._settings.limits.image_age_s
        life_s = self._images.image_life_s if self._markers.moving else image_age_s
        return not (fix and time_s - fix.time_s <= life_s and self._delay_s <= image_age_s)

    def _decide(self, measured: bool = False) -> Decision:
        """`measured` says that the latest fix is new."""
        now_s, faults = self._time.now_s, self._faults()
        mode, position_mm, forecast, for_s = self._estimate(measured)
        if forecast and not _finite(forecast):
            faults.add(Hold.NOT_A_NUMBER)
            forecast, position_mm = None, position_mm if measured else None

        sparse = self._images.image_life_s > self._settings.limits.image_age_s
        fresh = measured or bool(sparse and self._new_markers and forecast and forecast.uses_markers)
        outlook = self._lookout.outlook(for_s, forecast, measured) if forecast else None
        evidence = Evidence(time_s=now_s, faults=faults, stereo_s=self._images.stereo_s, fresh=fresh, outlook=outlook)
        self._gate = step(self._gate, evidence, self._settings)
        self._mishaps, self._new_markers = set(), False
        return Decision(
            time_ns=self._time.now_ns,
            mode=mode,
            position_mm=position_mm,
            predicted_mm=as_point(forecast.predicted_mm) if forecast else None,
            uncertainty_mm=float(forecast.bound95_mm) if forecast else None,
            margin_mm=float(margin_mm(forecast.bound95_mm, self._settings.margin)) if forecast else None,
            couch_correction_mm=self._couch.move_mm,
            gate=self._gate.open,
            reasons=self._gate.reasons,
        )

    def _faults(self) -> set[Hold]:
        now_s = self._time.now_s
        faults = self._mishaps | self._images.faults(now_s) | self._markers.faults(now_s)
        if self._misleading:
            faults.add(Hold.MISLEADING_VIEW)
        if self._forecaster.markers_disagree:
            faults.add(Hold.MARKERS_DISAGREE)
        if self._stale(now_s):
            faults.add(Hold.STALE_IMAGE)
        return faults

    def _estimate(self, measured: bool) -> tuple[Mode, Point | None, Forecast | None, float]:
        """The mode, the position, the forecast, and the time that the last two are for."""
        now_s, fix = self._time.now_s, self._images.fix
        if fix and measured:
            return fix.mode, fix.position_mm, self._forecaster.forecast(fix.time_s), fix.time_s
        if fix and not self._stale(now_s) and not self._images.lost(now_s):
            # The lead already holds the images' delay, so a tick looks no further ahead than an exposure would.
            for_s = max(fix.time_s, now_s - self._delay_s)
            forecast = self._forecaster.forecast(for_s)
            recent = now_s - fix.time_s <= self._settings.limits.image_age_s
            if forecast and (recent or forecast.uses_markers):
                return fix.mode if recent else Mode.MARKERS, as_point(forecast.position_mm), forecast, for_s
            if recent:
                return fix.mode, None, None, for_s
        return Mode.NONE, None, None, now_s


def _finite(forecast: Forecast) -> bool:
    return bool(np.isfinite([*forecast.position_mm, *forecast.predicted_mm, forecast.bound95_mm]).all())


def open_tracker(bundle: Bundle, settings: Settings) -> Tracker:
    """A tracker on the bundle's own backend, warmed up so that the first exposure is not late."""
    tracking = bundle.manifest.tracking
    with ExitStack() as resources:
        backend = open_backend(bundle, settings.gpus)
        resources.callback(backend.close)
        forecaster = open_forecaster(bundle.folder, settings.lead_ms / 1000)
        tracker = Tracker(tracking, Locator(bundle, backend).locate, forecaster, settings)
        tracker.resources.push(resources.pop_all())
    return tracker
