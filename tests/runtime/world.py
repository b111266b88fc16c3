"""A made-up treatment whose truth is known: a patient, a couch, imagers, and things that go wrong with them."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicSpline

from tests.runtime import scene as s
from tests.spot import GANTRY_ROOM, PLANNED_MM, ROOM
from tidaltrack.protocol.decision import Hold, Sighting
from tidaltrack.protocol.geometry import AS_DESCRIBED, Pose
from tidaltrack.runtime.inputs.events import CouchMoved, Frame, MarkerSample, Tick, Unusable
from tidaltrack.runtime.settings import Settings

IMAGING = ["stereo", "turns", "sparse", "gantry"]
# Each with how long it lasts, in seconds.
MISHAPS = {
    "look-alike": 4,
    "glitches": 4,
    "couch moves": 6,
    "stutter": 7,
    "late": 8,
    "wrong size": 4,
    "couch turned": 4,
}
MISHAPS |= {"pause": 2, "blocked": 5, "poor": 5, "slower": 5, "off plan": 14}
MISHAPS |= {"held picture": 9, "one view steps": 7, "still look-alike": 11, "slides on": 8}
HELD_UNNOTICED_S = 3.2  # a picture that is held in an exhalation looks right until the chest has moved on
CALM_S = 4.0  # at least, between mishaps
LATENCY_S = Settings().latency_ms / 1000


@dataclass(frozen=True)
class Spell:
    mishap: str
    start_s: float
    end_s: float


class World:
    def __init__(self, seed, imaging, mishaps, breath="exhalation"):
        self._rng = rng = np.random.default_rng(seed)
        self.imaging, self.breath, self.room = imaging, breath, GANTRY_ROOM if imaging == "gantry" else ROOM
        self._period_s, self._error_mm = rng.uniform(3.5, 4.5), rng.uniform(0.1, 0.3)
        self.spells, self.end_s = [], 24.0 if imaging == "gantry" else 12.0
        self._settled_s, self._exposed_s = self.end_s, []
        for mishap in mishaps:
            self.end_s += 10 * (mishap == "one view steps")  # from a track that is established
            # Each begins while the gate would be open, so that it is the mishap that has to close it.
            breaths = math.ceil(self.end_s / self._period_s) + 0.5 * (breath == "inhalation")
            start_s = breaths * self._period_s - rng.uniform(0.4, 0.8)
            self.spells.append(Spell(mishap, start_s, start_s + MISHAPS[mishap]))
            self.end_s = start_s + MISHAPS[mishap] + CALM_S
        self.stroke_mm = np.array([rng.uniform(-2, 2), -rng.uniform(8, 11), rng.uniform(0, 3)])
        self._pace, self._deepness, self._drift = self._wander(6), self._wander(6), self._wander(25, 3)
        self._bias = {name: self._wander(2, 2) for name in self.room}
        self._all_day = {name: 0.5 * rng.standard_normal(2).clip(-2, 2) for name in self.room}

    def shows(self, mishap, time_s, for_s):
        """Whether it is going on, and its first sign came at least so long ago."""
        spell = self.during(mishap, time_s)
        if spell and mishap in ("wrong size", "couch turned", "look-alike"):
            return time_s >= min(at_s for at_s in self._exposed_s if at_s >= spell.start_s) + LATENCY_S + for_s
        return spell and time_s >= spell.start_s + for_s

    def unnoticeable(self, time_s):
        return self.during("held picture", time_s) and not self.shows("held picture", time_s, HELD_UNNOTICED_S)

    def during(self, mishap, time_s):
        return next((x for x in self.spells if x.mishap == mishap and x.start_s <= time_s < x.end_s), None)

    def couch_mm(self, time_s):
        """How far the patient is from where the plan has them."""
        if spell := self.during("couch moves", time_s):  # out and back
            return np.array([2.0, 0, 0]) * math.sin(math.pi * (time_s - spell.start_s) / MISHAPS["couch moves"])
        if spell := self.during("slides on", time_s):  # its end is reported as it turns back
            turn, at_s = math.radians(s.turning(spell.start_s + 5)), time_s - spell.start_s
            return np.array([math.sin(turn), 0, math.cos(turn)]) * np.interp(at_s, (0, 2, 8), (0, 7, 0))
        along = 0.9 if self.breath == "inhalation" else -0.9
        return along * self.stroke_mm * bool(self.during("off plan", time_s))

    def tumour_mm(self, time_s):
        breath_mm = self.stroke_mm * (self._depth(time_s) - (self.breath == "inhalation"))
        return PLANNED_MM + breath_mm + 0.3 * self._drift(time_s) + self.couch_mm(time_s)

    def play(self):
        """Each decision, with the time at which it was sent."""
        tracker = s.new_tracker(s.SPARSE if self.imaging == "sparse" else None, self.room, planned_breath=self.breath)
        arrivals = sorted([*self._frames(), *self._others()], key=lambda each: each[0])
        return [(at_s, decision) for at_s, event in arrivals for decision in tracker.handle(event)]

    def _wander(self, period_s, *shape):
        knots_s = np.arange(-period_s, self.end_s + 3 * period_s, period_s)
        return CubicSpline(knots_s, self._rng.standard_normal((len(knots_s), *shape)).clip(-2, 2))

    def _depth(self, time_s):
        breaths = time_s / self._period_s + 0.04 * self._pace(time_s)
        return (1 + 0.06 * self._deepness(time_s)) * math.sin(math.pi * breaths) ** 4

    def _frames(self):
        time_s = 0.0
        while time_s < self.end_s:
            self._exposed_s.append(time_s)
            late_s = LATENCY_S + 0.17 * bool(self.during("late", time_s))
            for turn, name in enumerate(self.room):
                at_s = time_s + 0.05 * turn * (self.imaging == "turns")
                if event := self._frame(at_s, name, late_s):
                    yield at_s + late_s, event
            if self.during("stutter", time_s) or (self.imaging == "sparse" and time_s > self._settled_s):
                time_s += 1.0
            else:
                time_s += 0.2 if self.during("slower", time_s) else 1 / 7 if self.imaging == "gantry" else 0.1

    def _frame(self, time_s, name, late_s):
        view, first = self.room[name], name == next(iter(self.room))
        pose = Pose(s.turning(time_s) % 360) if view.on_gantry else AS_DESCRIBED
        seen_mm, error_mm = self.tumour_mm(time_s), 0.8 if self.during("poor", time_s) else self._error_mm
        if self.during("pause", time_s) or (self.during("look-alike", time_s) and not first):
            return None
        if self.during("wrong size", time_s) and first:
            return Unusable(s.ns(time_s + late_s), Hold.WRONG_FRAME)
        if self.during("look-alike", time_s):
            seen_mm = seen_mm + np.array([0, 20, 0])
        if spell := self.during("held picture", time_s):
            seen_mm = self.tumour_mm(spell.start_s)
        if self.during("one view steps", time_s) and first and not view.on_gantry:
            seen_mm = seen_mm + np.array([9, 0, 0])
        if spell := self.during(
            "still look-alike", time_s
        ):  # which comes up after a gap, in the other half of a breath
            if time_s < spell.start_s + 2.5:
                return Frame(s.ns(time_s), name, Sighting(fault=Hold.LOW_CONFIDENCE), pose, 0.0, round(late_s * 1e9))
            seen_mm = self.tumour_mm(spell.start_s)
        if self.during("glitches", time_s) and first and time_s % 1 < 0.1:
            seen_mm = seen_mm + np.array([8, 0, 0] if self.imaging == "turns" else [0, 12, 0])
        # Over half of a sighting's variance lasts, as an error from the anatomy behind the tumour does.
        lasting = self._all_day[name] + self._bias[name](time_s)
        noise_mm = error_mm * (lasting + self._rng.standard_normal(2)) / math.sqrt(2)
        u, v = (view.posed(pose).pixel_from_room(seen_mm) + noise_mm / view.mm_per_px).tolist()
        sighting = Sighting(pixel=(u, v), confidence=0.99, error_mm=error_mm)
        if self.during("blocked", time_s) and first:
            sighting = Sighting(fault=Hold.BLANK_IMAGE)
        couch_deg = 10.0 * bool(self.during("couch turned", time_s))
        return Frame(s.ns(time_s), name, sighting, pose, couch_deg, round(late_s * 1e9))

    def _others(self):
        for at_s in np.arange(0.013, self.end_s, 0.06):
            yield at_s, Tick(s.ns(at_s))
        for at_s in np.arange(0.007, self.end_s, 0.05):
            yield at_s, MarkerSample(s.ns(at_s), {"chest": 40 + 6 * self._depth(at_s) + self._rng.normal(0, 0.02)})
        for spell in self.spells:
            says_which = spell.mishap == "off plan" or self._rng.random() < 0.5
            if spell.mishap == "slides on":
                for at_s, moving in ((spell.start_s, True), (spell.start_s + 2, False)):
                    yield at_s, CouchMoved(s.ns(at_s), moving if says_which else None)
            if spell.mishap in ("couch moves", "off plan"):
                for at_s, moving in ((spell.start_s, spell.mishap == "couch moves"), (spell.end_s, False)):
                    yield at_s, CouchMoved(s.ns(at_s), moving if says_which else None)
