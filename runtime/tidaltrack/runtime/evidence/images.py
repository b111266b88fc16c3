"""Hand each exposure's sightings to the estimator as rays, and keep what is wrong with each view."""

import math
import statistics
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from tidaltrack.protocol.decision import Hold, Mode, Sighting
from tidaltrack.protocol.geometry import Pose, View
from tidaltrack.protocol.manifest import Tracking
from tidaltrack.runtime.estimate.estimator import Estimator, Ray, State, cross
from tidaltrack.runtime.events import Frame
from tidaltrack.runtime.evidence.freshness import Freshness
from tidaltrack.runtime.evidence.jolts import Jolts

MAX_BOUND_MM = 5.0  # a position that is less certain than this is a guess
COUGH_TIMES_USUAL, MIN_COUGH_MM = 2.0, 2.0
FIRST_COUGH_MM = 3.0  # until the usual is known; a breath of 20 mm in 3 s bends half as sharply
# These leave the other views as good as they were, so one more is enough to go on.
BLOCKED = {Hold.BLANK_IMAGE, Hold.OUT_OF_VIEW, Hold.BLIND_SECTOR, Hold.POOR_IMAGE, Hold.FIELD_TOO_SMALL}
# With these it takes two more. Any other fault casts doubt on the whole imaging chain.
OF_ONE_VIEW = BLOCKED | {Hold.LOW_CONFIDENCE, Hold.SATURATED_IMAGE, Hold.STALE_IMAGE}
# A view that contradicted the position may be right, so its silence ends nothing.
CONTRADICTS = {Hold.JUMP, Hold.VIEWS_DISAGREE}


@dataclass(frozen=True)
class Fix:
    state: State
    mode: Mode
    doubt: Hold | None  # why its depth is a guess, which is neither published nor learned from


class ViewRecord:
    def __init__(self, geometry: View) -> None:
        self.geometry = geometry
        self.latest_s = -math.inf
        self.fault: Hold | None = None  # of the latest frame
        self.disputed: Ray | None = None  # its ray, if that missed another view's: either could be the wrong one
        self.intervals_s: deque[float] = deque(maxlen=3)
        self.restart()

    def restart(self) -> None:
        self.ray: Ray | None = None  # of the latest frame, if it was accepted
        self.fault, self.disputed = None if self.fault in CONTRADICTS else self.fault, None
        # Judged in the image, where a change between one view and two makes no step.
        self.jolts = Jolts(COUGH_TIMES_USUAL, MIN_COUGH_MM, FIRST_COUGH_MM)

    def add(self, time_s: float, fault: Hold | None) -> None:
        if math.isfinite(self.latest_s):
            self.intervals_s.append(time_s - self.latest_s)
        self.latest_s, self.fault, self.ray, self.disputed = time_s, fault, None, None


class ImageWatch:
    def __init__(self, tracking: Tracking, estimator: Estimator, freshness: Freshness) -> None:
        self.views = {name: ViewRecord(view.geometry) for name, view in tracking.views.items()}
        self._planned_mm, self._estimator, self._freshness = tracking.planned_mm, estimator, freshness
        self.restart(-math.inf, None)

    def restart(self, time_s: float, reason: Hold | None) -> None:
        """Nothing that was exposed up to this time says where the tumour is now."""
        self.fix: Fix | None = None
        self._turned_from: Ray | None = None  # the ray at which depth was last renewed
        self._restart_s, self._restarted = time_s, reason  # the reason stands until a ray is accepted
        for view in self.views.values():
            view.restart()

    def add(
        self, time_s: float, arrived_s: float, frames: Sequence[Frame], sightings: Mapping[str, Sighting]
    ) -> dict[str, Sighting]:
        """The sightings, with a fault in place of each pixel that is not believed."""
        checked, rays, offsets_mm = {}, {}, {}
        for frame in frames:
            name, view = frame.view, self.views[frame.view]
            sighting = checked[name] = _checked(sightings[name], view.geometry, frame.pose)
            view.add(time_s, sighting.fault)
            if sighting.pixel:
                posed = view.geometry.posed(frame.pose)
                rays[name] = Ray.through(sighting.pixel, posed, sighting.error_mm)
                offsets_mm[name] = (sighting.pixel - posed.pixel_from_room(self._planned_mm)) * view.geometry.mm_per_px
        intervals_s = max(self.views.values(), key=lambda view: view.latest_s).intervals_s
        self._freshness.interval_s = statistics.median_low(intervals_s or [0.0])  # which one pause does not change
        if not rays:
            return checked
        if self._freshness.forgotten(time_s):
            self._estimator.restart()
        together = (view for view in self.views.values() if self._freshness.together(view.latest_s, time_s))
        others = [(view.latest_s, ray) for view in together if (ray := view.ray or view.disputed)]
        outcome = self._refusal(time_s, list(rays.values())) or self._estimator.add(time_s, rays, others)
        for name, ray in rays.items():
            if isinstance(outcome, Hold):
                self.views[name].fault = outcome
                self.views[name].disputed = ray if outcome is Hold.VIEWS_DISAGREE else None
                checked[name] = replace(checked[name], pixel=None, error_mm=None, outline_px=(), fault=outcome)
            else:
                self.views[name].ray = ray
                self.views[name].jolts.add(time_s, offsets_mm[name].tolist())
        if isinstance(outcome, State):
            self._accept(time_s, arrived_s, outcome)
        return checked

    def faults(self, now_s: float) -> set[Hold]:
        present = [view for view in self.views.values() if self._freshness.fault_stands(view.latest_s, now_s)]
        faults = {
            view.fault for view in self.views.values() if view.fault and (view in present or view.fault in CONTRADICTS)
        }
        seeing = sum(view.ray is not None and self._freshness.current(view.latest_s, now_s) for view in present)
        doubt = self.fix.doubt if self.fix and seeing else None
        if seeing and not doubt:
            faults -= OF_ONE_VIEW if seeing >= 2 else BLOCKED
        if any(view.jolts.unsettled(now_s) for view in present):
            faults.add(Hold.COUGH)
        return faults | {fault for fault in (doubt, self._restarted) if fault}

    def lost(self, now_s: float) -> bool:
        """Whether images that came after the latest fix were faulty."""
        latest_s = max(view.latest_s for view in self.views.values())
        return self._freshness.seen_s < latest_s and bool(self.faults(now_s))

    def _refusal(self, time_s: float, rays: list[Ray]) -> Hold | None:
        if time_s <= self._restart_s:
            return self._restarted or Hold.STALE_IMAGE
        seen_s = self._freshness.seen_s
        if not self._freshness.recent(time_s, seen_s):
            return Hold.STALE_IMAGE
        # One view may keep hold of the tumour, but may not find it anew while another clear image shows none.
        anew = self.fix and not self._freshness.current(seen_s, time_s) and not cross(rays)
        return Hold.LOW_CONFIDENCE if anew and Hold.LOW_CONFIDENCE in self.faults(time_s) else None

    def _accept(self, time_s: float, arrived_s: float, state: State) -> None:
        views = [view for view in self.views.values() if view.ray and self._freshness.together(view.latest_s, time_s)]
        mode = Mode.GANTRY if any(view.geometry.on_gantry for view in views) else Mode.ONE_VIEW
        rays = [view.ray for view in views if view.ray]
        mode = Mode.STEREO if cross(rays) else mode
        turned = mode is Mode.STEREO or not self._turned_from or cross([self._turned_from, *rays])
        self._turned_from = rays[0] if turned else self._turned_from
        self._freshness.accept(time_s, arrived_s, anchored=mode is not Mode.ONE_VIEW, turned=turned)
        doubt = None if state.bound95_mm <= MAX_BOUND_MM else Hold.DEPTH_UNKNOWN
        self.fix = Fix(state, mode, Hold.MODE_EXPIRED if self._freshness.depth_expired(time_s) else doubt)
        self._restarted = None


def _checked(sighting: Sighting, view: View, pose: Pose) -> Sighting:
    numbers = (*(sighting.pixel or ()), sighting.confidence, sighting.error_mm or 0, *(pose.isocentre_px or ()))
    if not all(map(math.isfinite, numbers)):
        return Sighting(fault=Hold.NOT_A_NUMBER)
    if sighting.pixel and view.on_gantry and pose.gantry_deg is None:
        return Sighting(fault=Hold.WRONG_ANGLE)
    return sighting
