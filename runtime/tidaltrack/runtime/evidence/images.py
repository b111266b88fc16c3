"""Turn the sightings of each exposure into a position that can be believed, or a named fault."""

import itertools
import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tidaltrack.protocol.decision import Hold, Mode, Sighting
from tidaltrack.protocol.geometry import Floats, Point, View, as_point, triangulate
from tidaltrack.runtime.evidence.views import ViewRecord
from tidaltrack.runtime.forecast.forecaster import Forecaster
from tidaltrack.runtime.settings import Limits

MAX_RAY_COSINE = math.cos(math.radians(15))  # rays nearer to parallel than this say little about depth
CARRY_ERROR_MM_PER_S = 10.0  # of a sighting that is carried to another time
NOISE_MM = 2.0  # the most that two good measurements of one place differ by
MAX_OFF_PATH_MM = 5.0  # one view's depth is a guess that gets worse with the distance from the known path
PATH_POSITIONS = 900
FAULT_LIFETIME_S = 2.5  # after this, a view that has stopped sending is merely absent
# A blocked view leaves the others as good as they were. These faults cast doubt on the whole imaging chain.
SHARED_FAULTS = {Hold.FROZEN_IMAGE, Hold.WRONG_ANATOMY, Hold.NOT_A_NUMBER}


@dataclass(frozen=True)
class Fix:
    time_s: float
    position_mm: Point
    mode: Mode


class ImageWatch:
    """Only the positions that it believes reach the forecaster."""

    def __init__(self, views: Mapping[str, View], forecaster: Forecaster, limits: Limits) -> None:
        self.views = {name: ViewRecord(view) for name, view in views.items()}
        self._forecaster, self._limits = forecaster, limits
        self.restart(-math.inf, None)

    def restart(self, time_s: float, reason: Hold | None) -> None:
        """Nothing that was exposed up to this time says where the tumour is now."""
        self.fix: Fix | None = None
        self.stereo_s = -math.inf
        self._restart_s = self._latest_s = time_s
        self._doubt = reason  # stands until sightings are believed
        self._path_mm: deque[Point] = deque(maxlen=PATH_POSITIONS)
        for view in self.views.values():
            view.restart()

    def add(self, time_s: float, sightings: Mapping[str, Sighting]) -> dict[str, Sighting]:
        """The sightings, with a fault in place of each pixel that is not believed."""
        checked = {name: _checked(sighting) for name, sighting in sightings.items()}
        for name, sighting in checked.items():
            self.views[name].add(time_s, sighting)
        seen = [name for name, sighting in checked.items() if sighting.pixel]
        if time_s <= self._restart_s:
            for name in seen:
                self.views[name].restart()
        elif seen and time_s >= self._latest_s:
            self._latest_s, self._doubt = time_s, self._place(time_s, seen)
            if self._doubt:
                checked |= {name: Sighting(confidence=checked[name].confidence, fault=self._doubt) for name in seen}
            else:
                for name in seen:
                    self.views[name].believe()
        return checked

    def faults(self, time_s: float) -> set[Hold]:
        current = [view for view in self.views.values() if time_s - view.latest_s <= FAULT_LIFETIME_S]
        faults = {view.fault for view in current if view.fault}
        seeing = sum(not view.fault and time_s - view.latest_s <= self.image_life_s for view in current)
        if seeing >= 2:
            faults &= SHARED_FAULTS
        elif seeing == 1 and self._one_view_expired(self._latest_s):
            faults.add(Hold.MODE_EXPIRED)
        elif seeing == 1 and self.fix and time_s - self.fix.time_s <= self.image_life_s:
            faults.discard(Hold.BLANK_IMAGE)
        if self._doubt:
            faults.add(self._doubt)
        if any(view.jolts.unsettled(time_s) for view in current):
            faults.add(Hold.COUGH)
        return faults

    def lost(self, time_s: float) -> bool:
        """Whether images that came after the latest fix were faulty."""
        latest_s = max(view.latest_s for view in self.views.values())
        return self.fix is None or (self.fix.time_s < latest_s and bool(self.faults(time_s)))

    @property
    def image_life_s(self) -> float:
        """How long markers may stand in for images: until the next one is overdue, within the mode's limit."""
        interval_s = max(self.views.values(), key=lambda view: view.latest_s).interval_s
        return max(self._limits.image_age_s, min(1.5 * interval_s, self._limits.between_images_s))

    def _one_view_expired(self, time_s: float) -> bool:
        return time_s - self.stereo_s > self._limits.one_view_s

    def _place(self, time_s: float, seen: list[str]) -> Hold | None:
        pixels = {name: pixel for name, view in self.views.items() if (pixel := view.pixel_at(time_s)) is not None}
        rays = {name: self.views[name].geometry.ray_from_pixel(pixel) for name, pixel in pixels.items()}
        source_mm, ray = self.views[seen[0]].geometry.source_mm, rays[seen[0]]
        if not any(abs(one @ other) < MAX_RAY_COSINE for one, other in itertools.combinations(rays.values(), 2)):
            return self._place_on_ray(time_s, source_mm, ray)

        position_mm, gap_mm = triangulate((self.views[name].geometry, pixel) for name, pixel in pixels.items())
        carry_s = max(time_s - self.views[name].latest_s for name in pixels)
        if not gap_mm <= self._limits.ray_gap_mm + CARRY_ERROR_MM_PER_S * carry_s:
            return Hold.VIEWS_DISAGREE
        if len(seen) == 1 and carry_s > 0:  # an older view gives only the depth along the new ray
            position_mm = _nearest_on_ray(position_mm, source_mm, ray)
        if not self._within_reach(time_s, position_mm):
            return Hold.JUMP
        self._forecaster.add_position(time_s, position_mm)
        self._accept(Fix(time_s, as_point(position_mm), Mode.STEREO))
        return None

    def _place_on_ray(self, time_s: float, source_mm: Floats, ray: Floats) -> Hold | None:
        if self.fix is None or self._one_view_expired(time_s):
            return None
        # One view may keep hold of the tumour, but may not find it anew while another clear image shows none.
        if time_s - self.fix.time_s > self.image_life_s and Hold.LOW_CONFIDENCE in self.faults(time_s):
            return Hold.LOW_CONFIDENCE
        if not self._within_reach(time_s, _nearest_on_ray(np.array(self.fix.position_mm), source_mm, ray)):
            return Hold.JUMP
        if np.linalg.norm(np.cross(np.array(self._path_mm) - source_mm, ray), axis=1).min() > MAX_OFF_PATH_MM:
            return None
        position_mm = self._forecaster.position_on_ray(time_s, source_mm, ray)
        if position_mm is not None:
            self._accept(Fix(time_s, as_point(position_mm), Mode.ONE_VIEW))
        return None

    def _within_reach(self, time_s: float, position_mm: Floats) -> bool:
        if self.fix is None:
            return True
        reach_mm = NOISE_MM + self._limits.speed_mm_per_s * (time_s - self.fix.time_s)
        return math.dist(position_mm, self.fix.position_mm) <= reach_mm

    def _accept(self, fix: Fix) -> None:
        self.fix = fix
        if fix.mode is Mode.STEREO:
            self.stereo_s = fix.time_s
            self._path_mm.append(fix.position_mm)


def _checked(sighting: Sighting) -> Sighting:
    if not all(map(math.isfinite, (*(sighting.pixel or ()), sighting.confidence))):
        return Sighting(fault=Hold.NOT_A_NUMBER)
    return sighting


def _nearest_on_ray(point_mm: Floats, source_mm: Floats, ray: Floats) -> Floats:
    return np.asarray(source_mm + ray * ((point_mm - source_mm) @ ray))
