"""The couch correction: the move that would put the planned part of the breath on the planned position."""

import math
import statistics
from collections import deque
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np

from tidaltrack.protocol.decision import Hold
from tidaltrack.protocol.geometry import Floats, Point, as_point
from tidaltrack.protocol.manifest import Tracking
from tidaltrack.runtime.settings import Window

MEMORY_S = 20.0
BREATH_S = 6.0  # a slow breath, so that both of its ends are in it
EXHALED_S = 2.5  # no inhalation stays at its peak this long, so an exhalation can be judged sooner
MIN_POSITIONS = 7
MAX_STEP_S = 2.0  # a pause in imaging is not time watched
UPDATE_S = 0.5
LIFETIME_S = 5.0  # of the correction, after the last position
EXHALED_SHARE = 0.25
STILL_MM = 0.6  # the standard deviation of a tumour that is not moving
HELD_S, SURELY_HELD_S = 3.0, 5.0  # a slow breather rests after exhaling, but not for the longer of these
MIN_STROKE_MM = 3.0  # a shorter path through the 4D-CT does not say where in the breath a phase is
LONGEST_HOLD_S = 60.0  # what stands still for longer, and was never seen to breathe, is a tumour that hardly moves
NOTABLE_MM = 2.0  # a smaller breath, or a hold this near the plan, may be noise
CLEARLY_MM = 1.0  # outside the window; exhalations wander by this much


@dataclass(frozen=True)
class Spread:
    still: bool
    axis: Floats  # the path's own main one

    @classmethod
    def of(cls, path_mm: Floats) -> Self:
        centred_mm = path_mm - path_mm.mean(axis=0)
        (_, second_mm2, first_mm2), axes = np.linalg.eigh(centred_mm.T @ centred_mm / (len(path_mm) - 1))
        # Noise is alike along two axes at least, so it is the excess along the first that shows motion.
        return cls(bool(first_mm2 - min(second_mm2, STILL_MM**2) <= STILL_MM**2), axes[:, -1])

    def axis_towards(self, direction: Floats) -> Floats:
        return self.axis * math.copysign(1, self.axis @ direction)


@dataclass(frozen=True)
class PlannedPhase:
    """A plan may be on any phase. It is matched to the point that is as far through today's breath."""

    depth: float  # 0 is exhaled and 1 inhaled
    position_mm: Floats  # on the straight line between the two
    exhale_direction: Floats
    moves: bool = False  # whether the 4D-CT shows that breathing moves the tumour

    @classmethod
    def of(cls, tracking: Tracking) -> Self:
        planned_mm, direction = np.array(tracking.planned_mm), np.array(tracking.exhale_direction)
        if len(path_mm := np.array(tracking.path_mm)) > 2 and tracking.planned_breath != "breath-hold":
            exhaled = path_mm @ Spread.of(path_mm).axis_towards(direction)
            exhaled_mm, inhaled_mm = path_mm[exhaled.argmax()], path_mm[exhaled.argmin()]
            if math.hypot(*(stroke_mm := inhaled_mm - exhaled_mm)) >= MIN_STROKE_MM:
                depth = float(np.clip((planned_mm - exhaled_mm) @ stroke_mm / (stroke_mm @ stroke_mm), 0, 1))
                return cls(depth, exhaled_mm + depth * stroke_mm, -stroke_mm, moves=True)
        return cls(float(tracking.planned_breath != "exhalation"), planned_mm, direction)


class BreathHold:
    """Notices a breath that is held under a plan for free breathing. It says nothing of how the patient lies."""

    def __init__(self, planned: PlannedPhase) -> None:
        self._planned, self._breathes = planned, planned.moves
        self._exhaling = planned.exhale_direction / np.linalg.norm(planned.exhale_direction)
        self.at_mm: Floats | None = None
        self._began_s = math.inf

    def update(self, time_s: float, path_mm: Floats, watched_s: Floats) -> None:
        exhaled_mm, held_mm = path_mm @ self._exhaling, _held_mm(path_mm, watched_s, HELD_S)
        breath_mm = _turned_back_mm(exhaled_mm)
        self._breathes |= breath_mm >= MIN_STROKE_MM
        if self.at_mm is not None:
            # It ends with the next breath. Meanwhile, the tumour may sag or quiver.
            at_mm = self.at_mm if held_mm is None else held_mm
            possible = self._breathes or time_s - self._began_s < LONGEST_HOLD_S
            self.at_mm = at_mm if possible and math.dist(path_mm[-1], at_mm) < MIN_STROKE_MM else None
        elif held_mm is not None and math.hypot(*(off_mm := held_mm - self._planned.position_mm)) > NOTABLE_MM:
            self._began_s = min(self._began_s, time_s - HELD_S)
            inhaled = exhaled_mm.max() - held_mm @ self._exhaling >= MIN_STROKE_MM
            # A long rest after a breath is the exhalation, so it suits a plan on that.
            resting = breath_mm >= NOTABLE_MM and not self._planned.depth
            lasting = not resting and _held_mm(path_mm, watched_s, BREATH_S) is not None
            # Of a tumour that has yet to move, only an offset towards inhalation can be a held breath.
            possible = time_s - self._began_s < LONGEST_HOLD_S and float(off_mm @ self._exhaling) < -NOTABLE_MM
            self.at_mm = held_mm if (inhaled or lasting) and (self._breathes or possible) else None


def is_on_plan(window: Window, move_mm: Point, lasting95_mm: float) -> bool:
    """Whether a patient who needs this couch correction may still be gated with this window."""
    return window.clearance_mm(np.negative(move_mm)) >= -math.hypot(CLEARLY_MM, lasting95_mm)


class CouchCorrection:
    def __init__(self, tracking: Tracking, window: Window) -> None:
        self._window, self._breath_hold = window, tracking.planned_breath == "breath-hold"
        self._planned = PlannedPhase.of(tracking)
        self._unplanned = BreathHold(self._planned)
        self.hold: Hold | None = Hold.LEARNING
        self._move_mm: Point | None = None
        self._positions: deque[tuple[float, float, float, float]] = deque()  # time, x, y and z
        self._updated_s = -math.inf

    def move_mm(self, now_s: float) -> Point | None:
        return self._move_mm if now_s - self._updated_s <= LIFETIME_S else None

    def add(self, time_s: float, position_mm: Point, lasting95_mm: float) -> None:
        if time_s - self._updated_s > MEMORY_S:
            self._move_mm, self._positions = None, deque()
        self._positions.append((time_s, *position_mm))
        while time_s - self._positions[0][0] > MEMORY_S:
            self._positions.popleft()
        if time_s - self._updated_s >= UPDATE_S:
            self._updated_s = time_s
            rows = np.fromiter(chain(*self._positions, self._positions[-1]), float).reshape(-1, 4)
            watched_s = np.minimum(rows[1:, 0] - rows[:-1, 0], MAX_STEP_S)[::-1].cumsum()[::-1]  # since each
            judge = self._judge_held if self._breath_hold else self._judge_free
            self.hold = judge(rows[:-1, 1:], watched_s, lasting95_mm)

    def _judge_free(self, path_mm: Floats, watched_s: Floats, lasting95_mm: float) -> Hold | None:
        self._move_mm, was_held = None, self.hold is Hold.WRONG_BREATH
        self._unplanned.update(self._updated_s, path_mm, watched_s)
        if (held_mm := self._unplanned.at_mm) is not None:
            fits = is_on_plan(self._window, as_point(self._planned.position_mm - held_mm), lasting95_mm)
            return None if fits else Hold.WRONG_BREATH
        if was_held:
            self._positions = deque([self._positions[-1]])
        if was_held or watched_s[0] < (EXHALED_S if self._planned.depth < EXHALED_SHARE else BREATH_S):
            return Hold.LEARNING
        move_mm = as_point(self._planned.position_mm - self._phase_mm(path_mm, watched_s[0]))
        if watched_s[0] >= BREATH_S and len(path_mm) >= MIN_POSITIONS and not self._half_a_breath(path_mm, watched_s):
            self._move_mm = move_mm
        if is_on_plan(self._window, move_mm, lasting95_mm):
            return None
        return Hold.OFF_PLAN if self._move_mm else Hold.LEARNING

    def _half_a_breath(self, path_mm: Floats, watched_s: Floats) -> bool:
        """Whether the tumour has only gone one way and stopped, perhaps for a breath-hold."""
        if _held_mm(path_mm, watched_s, HELD_S) is None or (spread := Spread.of(path_mm)).still:
            return False
        return _turned_back_mm(along_mm := path_mm @ spread.axis) < min(MIN_STROKE_MM, float(np.ptp(along_mm)) / 2)

    def _phase_mm(self, path_mm: Floats, watched_s: float) -> Floats:
        if (spread := Spread.of(path_mm)).still:
            return np.asarray(path_mm.mean(axis=0))
        exhaled = path_mm @ spread.axis_towards(self._planned.exhale_direction)
        least = np.sort(exhaled)[math.ceil((1 - EXHALED_SHARE) * (len(exhaled) - 1))]
        exhaled_mm: Floats = path_mm[exhaled >= least].mean(axis=0)
        if not self._planned.depth:
            return exhaled_mm
        # An inhalation is brief, and one sigh must not stand for all of them.
        breaths = np.array_split(np.arange(len(path_mm)), max(1, int(watched_s // BREATH_S)))
        deepest_mm = path_mm[[each[exhaled[each].argmin()] for each in breaths]]
        inhaled_mm = np.array([statistics.median(axis) for axis in deepest_mm.T.tolist()])
        return np.asarray(exhaled_mm + self._planned.depth * (inhaled_mm - exhaled_mm))

    def _judge_held(self, path_mm: Floats, watched_s: Floats, lasting95_mm: float) -> Hold | None:
        """The correction is that of the latest hold, and stands through the free breathing after it."""
        if (surely_mm := _held_mm(path_mm, watched_s, SURELY_HELD_S)) is not None:
            self._move_mm = as_point(self._planned.position_mm - surely_mm)
        if self._move_mm and not is_on_plan(self._window, self._move_mm, lasting95_mm):
            return Hold.OFF_PLAN
        return Hold.BREATH_NOT_HELD if _held_mm(path_mm, watched_s, HELD_S) is None else None


def _held_mm(path_mm: Floats, watched_s: Floats, seconds: float) -> Floats | None:
    """Where the tumour is, if it has stood still for so long."""
    if not len(earlier := np.flatnonzero(watched_s >= seconds)):
        return None
    return since_mm.mean(axis=0) if Spread.of(since_mm := path_mm[earlier[-1] :]).still else None


def _turned_back_mm(along_mm: Floats) -> float:
    """How far it has gone both ways. A breath does, and a shift of the patient does not."""
    rises_mm, falls_mm = along_mm - np.minimum.accumulate(along_mm), np.maximum.accumulate(along_mm) - along_mm
    return float(min(rises_mm.max(), falls_mm.max()))
