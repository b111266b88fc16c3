"""One tumour, from when it is first looked for until a restart makes a new target."""

import math
import statistics
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from tidaltrack.protocol.decision import Mode, Sighting
from tidaltrack.protocol.geometry import Floats, Point, Pose, View, as_point
from tidaltrack.protocol.holds import Hold, Kind, present
from tidaltrack.protocol.manifest import Tracking
from tidaltrack.runtime.forecast.forecaster import Forecast, Forecaster
from tidaltrack.runtime.inputs.events import Frame
from tidaltrack.runtime.inputs.markers import MarkerSignal
from tidaltrack.runtime.settings import Settings
from tidaltrack.runtime.target.association import Association, LastFrame, together
from tidaltrack.runtime.target.confirmation import Confirmation
from tidaltrack.runtime.target.couch import CouchCorrection
from tidaltrack.runtime.target.cough import CoughDetector
from tidaltrack.runtime.target.estimator import Estimator, State
from tidaltrack.runtime.target.filter_bank import FilterBank
from tidaltrack.runtime.target.marker_check import MarkerCheck
from tidaltrack.runtime.target.parallax import Parallax, depth_is_lost
from tidaltrack.runtime.target.rays import Ray, cross
from tidaltrack.runtime.target.view_motion import Sample
from tidaltrack.runtime.target.weighing import Weighing

MAX_BOUND_MM = 4.0  # a position that is less certain than this is a guess
ONSET_GROWTH = 3.0  # by the time that the beam acts, an inhalation has gone so many times as far as it has now
SIZES, FEWEST_SIZES = 64, 5  # a size is the median of a breath or more, since ribs pass over the tumour's edge
COUGH_TIMES_USUAL, MIN_COUGH_MM = 2.0, 2.0
FIRST_COUGH_MM = 3.0  # until the usual is known; a breath of 20 mm in 3 s bends half as sharply


@dataclass(frozen=True)
class Fix:
    state: State
    mode: Mode
    doubt: Hold | None  # why its position is a guess, which is neither published nor learned from
    delay_s: float  # how late its exposure arrived
    anchored_s: float  # when two views last agreed on the tumour, or a view on the gantry saw it
    ray: Ray  # one of those that it rests on


class Learned(NamedTuple):
    """How this patient breathes: all that the next target takes over, beside the forecaster."""

    bank: FilterBank
    confirmation: Confirmation | None = None


@dataclass(frozen=True)
class Update:
    fix: Fix | None  # if the exposure was believed
    sightings: dict[str, Sighting]  # with a fault in place of each pixel that is not believed
    overtaken: bool  # by a later exposure, whose time the fix is for
    mistaken: bool  # whether the target may be the wrong thing, and a new one is due


@dataclass(frozen=True)
class Status:
    fix: Fix | None  # the latest, however old
    stale: bool
    trusted: bool  # whether the fix may be published, while it is not stale
    seeing: int  # how many views show the tumour; markers that carry the fix count as one
    holds: set[Hold]
    couch_mm: Point | None  # the correction


class Target:
    """`life_s` is how long an image counts while moving markers stand in for the next."""

    def __init__(
        self,
        tracking: Tracking,
        settings: Settings,
        learned: Learned,
        forecaster: Forecaster,
        began: tuple[float, Hold | None] = (-math.inf, None),
    ) -> None:
        """Nothing that was exposed until it `began` counts. The reason for that holds until the first fix."""
        self._tracking, self._limits, self._forecaster, self._began = tracking, settings.limits, forecaster, began
        self._planned_mm, self._window = np.array(tracking.planned_mm), settings.window
        self._unwatched_s = max(self._limits.standing_s, self._limits.one_view_s)  # in which a patient may shift
        self._estimator = Estimator(learned.bank, tracking.planned_mm)
        self._confirmation, self._parallax = Confirmation(tracking.views, learned.confirmation), Parallax()
        self._weighing, self._association = Weighing(), Association(tracking.planned_mm, self._limits)
        self._sizes = {name: deque[float](maxlen=SIZES) for name in tracking.views}
        self._couch, self._marker_check = CouchCorrection(tracking, settings.window), MarkerCheck()
        # A cough is judged in each image, where a change between one view and two makes no step.
        self._coughs = {name: CoughDetector(COUGH_TIMES_USUAL, MIN_COUGH_MM, FIRST_COUGH_MM) for name in tracking.views}
        self._views = dict.fromkeys(tracking.views, LastFrame(-math.inf, None))
        self._fix: Fix | None = None
        self._bridged = False  # whether no image has contradicted that fix

    @property
    def learned(self) -> Learned:
        self.catch_up()
        return Learned(self._estimator.bank, self._confirmation)

    def catch_up(self) -> None:
        """Do what the last exposure's decision did not wait for. The next event does this too."""
        self._confirmation.catch_up()
        self._estimator.catch_up()

    def add_markers(self, markers: MarkerSignal) -> set[Hold]:
        if self._marker_check.add(markers):
            self._estimator.add_markers(markers)
            self._forecaster.add_markers(markers.time_s, markers.values)
        return self._marker_check.faults(markers.time_s)

    def predict(self, time_s: float) -> None:
        """Do the part of `update` that needs no sighting."""
        self._estimator.predict(time_s)

    def update(
        self,
        time_s: float,
        arrived_s: float,
        seen: Sequence[tuple[Frame, Sighting]],
        markers: MarkerSignal,
        life_s: float,
    ) -> Update:
        views, rays, offsets_mm, fix = self._tracking.views, {}, {}, None
        posed = {frame.view: views[frame.view].geometry.posed(frame.pose) for frame, _ in seen}
        checked = {frame.view: _checked(each, views[frame.view].geometry, frame.pose) for frame, each in seen}
        sightings = self._weighing.weigh(self._estimator.predict(time_s), posed, checked)
        for name, sighting in sightings.items():
            self._views[name] = LastFrame(time_s, sighting.fault)
            if sighting.pixel:
                rays[name] = Ray.through(sighting.pixel, posed[name], sighting.error_mm)
                offsets_mm[name] = rays[name].offset_mm(self._planned_mm)
            if sighting.size_ratio:
                (sizes := self._sizes[name]).append(sighting.size_ratio)
                size_ratio = statistics.median(sizes) if len(sizes) >= FEWEST_SIZES else None
                sightings[name] = replace(sighting, size_ratio=size_ratio)
        for name, fault in (self._refusals(time_s, rays, offsets_mm, checked, markers, life_s) if rays else {}).items():
            ray = rays.pop(name)
            self._views[name] = LastFrame(time_s, fault, ray if fault is Hold.VIEWS_DISAGREE else None)
            sightings[name] = replace(sightings[name], pixel=None, error_mm=None, outline_px=(), fault=fault)
        if rays:
            for name, ray in rays.items():
                self._views[name] = LastFrame(time_s, None, ray)
                self._coughs[name].add(time_s, offsets_mm[name].tolist(), ray.error_mm)
            seen_s = self._confirmation.seen_since_s(time_s)
            if self._fix and depth_is_lost(seen_s - self._fix.state.time_s, self._fix.ray, [*rays.values()]):
                self._parallax = Parallax()
                self._estimator.allow_for_a_shift()
            state = self._estimator.update(self._estimator.predict(time_s), rays)
            fix = self._fix = self._new_fix(time_s, arrived_s, state)
            if not fix.doubt:
                self._forecaster.add_position(state.time_s, state.position_mm, state.lasting95_mm, state.error_mm)
                self._marker_check.compare(markers, position_mm := as_point(state.position_mm))
                self._couch.add(state.time_s, position_mm, state.lasting95_mm)
        self._bridged = bool(fix) or (self._bridged and all(_inconclusive(self._views[name]) for name in sightings))
        overtaken = self._fix is not None and time_s < self._fix.state.time_s
        return Update(fix, sightings, overtaken, self._association.mistaken(self._estimator.bank.watched_s))

    def bridging(self, now_s: float, life_s: float) -> bool:
        """Whether images still come, and all those since the last fix are inconclusive."""
        latest = [each for each in self._views.values() if now_s - each.time_s <= life_s]
        return self._bridged and bool(latest) and all(map(_inconclusive, latest))

    def stale(self, now_s: float, markers: MarkerSignal, life_s: float) -> bool:
        """Whether there is a fix, and it is too old or came too late."""
        fix, recent_s = self._fix, self._limits.image_age_s
        life_s = life_s if markers.moving else recent_s
        return fix is not None and not (now_s - fix.state.time_s <= life_s and fix.delay_s <= recent_s)

    def status(self, now_s: float, markers: MarkerSignal, life_s: float) -> Status:
        fix, sparse, disagree = self._fix, life_s > self._limits.image_age_s, self._forecaster.markers_disagree
        stale, doubt = not fix or self.stale(now_s, markers, life_s), fix.doubt if fix else self._began[1]
        shown = [name for name, each in self._believed().items() if now_s - each.time_s <= life_s]
        seeing = len(shown) or int(markers.moving and not stale and self.bridging(now_s, life_s))
        holds = {hold for hold in (doubt if seeing or not fix else None, self._couch.hold) if hold}
        conditions = {
            Hold.STALE_IMAGE: stale,
            Hold.COUGH: any(each.unsettled(now_s) for each in self._coughs.values()),
            Hold.MARKERS_FROZEN: sparse and markers.looping,  # beside fast images, a phantom's loop does no harm
            Hold.MARKERS_DISAGREE: disagree,
            Hold.OUTSIDE_WINDOW: fix and self._may_have_left(fix),
            Hold.LEARNING: markers.levels and not self._confirmation.live(shown),
        }
        holds |= present(conditions) | self._marker_check.faults(now_s)
        # A second after the last image the tumour could be anywhere, so only the markers can confirm a lone ray.
        trusted = fix is not None and not doubt and not (sparse and disagree and fix.mode is not Mode.STEREO)
        return Status(fix, stale, trusted, 0 if doubt else seeing, holds, self._couch.move_mm(now_s))

    def forecast(self, from_s: float, horizons_s: Iterable[float]) -> tuple[dict[float, Forecast], set[Hold]]:
        """One for each horizon, or none at all."""
        forecasts = {}
        for ahead_s in set(horizons_s):
            if (forecast := self._forecaster.forecast(from_s, ahead_s)) is None:
                return {}, set()
            if not math.isfinite(math.hypot(*forecast.position_mm, *forecast.predicted_mm, forecast.bound95_mm)):
                return {}, {Hold.NOT_A_NUMBER}
            forecasts[ahead_s] = forecast
        return forecasts, set()

    def _refusals(
        self,
        time_s: float,
        rays: Mapping[str, Ray],
        offsets_mm: Mapping[str, Floats],
        seen: Mapping[str, Sighting],
        markers: MarkerSignal,
        life_s: float,
    ) -> dict[str, Hold | None]:
        """The views whose rays are not believed, each with its fault. One without a fault counts as a weak image."""
        unseen_s, (began_s, reason) = time_s - self._fix.state.time_s if self._fix else 0.0, self._began
        if unseen_s > self._unwatched_s and not self._association.step:
            self._estimator = Estimator(self._estimator.bank, self._tracking.planned_mm)
            self._association = Association(self._tracking.planned_mm, self._limits)
        if time_s <= began_s:
            return dict.fromkeys(rays, Hold.STALE_IMAGE if self._fix else reason)
        sure = [ray for name, ray in rays.items() if seen[name].pixel]
        best = min(rays.values(), key=lambda ray: ray.error_mm)
        expected = partial(self._estimator.expects, time_s, best)
        refused, proved = self._confirmation.doubts(time_s, rays, sure, expected, life_s)
        for name in refused:
            self._association.follow(name, rays[name])
        if left := {name: ray for name, ray in rays.items() if name not in refused}:
            fault = self._association.refusal(self._estimator.predict(time_s), left, self._views, life_s)
            refused |= dict.fromkeys(left, fault) if fault else {}
        turns = {name: self._tracking.views[name].geometry.on_gantry for name in rays}
        samples = {n: Sample.of(time_s, markers, offsets_mm[n], ray, seen[n], turns[n]) for n, ray in rays.items()}
        self._confirmation.add(samples, markers, life_s, proved and len(refused) < len(rays))
        return refused

    def _may_have_left(self, fix: Fix) -> bool:
        """A held picture takes a second to detect, but the markers show sooner that the tumour is leaving."""
        room_mm = self._window.clearance_mm(fix.state.position_mm - self._planned_mm)
        return 0 <= room_mm < ONSET_GROWTH * self._confirmation.unseen_mm

    def _believed(self) -> dict[str, LastFrame]:
        return {name: each for name, each in self._views.items() if each.ray and not each.fault}

    def _new_fix(self, time_s: float, arrived_s: float, state: State) -> Fix:
        last, believed = self._fix, together(time_s, self._believed())
        rays = [ray for _, ray in believed.values()]
        on_gantry = any(self._tracking.views[name].geometry.on_gantry for name in believed)
        mode = Mode.STEREO if cross(rays) else Mode.GANTRY if on_gantry else Mode.ONE_VIEW
        delay_s = last.delay_s if last and time_s < last.state.time_s else arrived_s - time_s
        anchored_s = max(last.anchored_s if last else -math.inf, -math.inf if mode is Mode.ONE_VIEW else time_s)
        parallax = self._parallax = self._parallax.update(time_s, rays)
        doubt = None if parallax.known and state.bound95_mm <= MAX_BOUND_MM else Hold.DEPTH_UNKNOWN
        doubt = Hold.POOR_IMAGE if state.poor else doubt
        has_depth = time_s - anchored_s <= self._limits.one_view_s and time_s - parallax.renewed_s <= self._unwatched_s
        return Fix(state, mode, doubt if has_depth else Hold.MODE_EXPIRED, delay_s, anchored_s, rays[0])


def _inconclusive(frame: LastFrame) -> bool:
    """Too weak to say, or from an angle at which the tumour was known to be hidden."""
    return frame.fault.rule.kind is Kind.UNSEEN if frame.fault else not frame.ray


def _checked(sighting: Sighting, view: View, pose: Pose) -> Sighting:
    numbers = (*(sighting.pixel or ()), sighting.confidence, sighting.error_mm or 0, *(pose.isocentre_px or ()))
    if not all(map(math.isfinite, numbers)):
        return Sighting(fault=Hold.NOT_A_NUMBER)
    if sighting.pixel and view.on_gantry and pose.gantry_deg is None:
        return Sighting(fault=Hold.WRONG_ANGLE)
    return sighting
