"""Watch the breathing markers for samples that are lost, frozen, out of order or jolted."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

from tidaltrack.protocol.decision import Hold
from tidaltrack.protocol.geometry import Point
from tidaltrack.protocol.messages import MAX_CHANNELS
from tidaltrack.runtime.evidence.jolts import Jolts

MAX_VALUE = 1e12  # some devices send the largest float for "no reading"
FROZEN_S = 0.25
MIN_CHANGES = 25
MAX_REPEAT_SHARE = 0.02
MIN_DIGITS_PER_STEP = 20
MOVED_MM = 2.0
LOOP_SAMPLES, REMEMBERED = 8, 4096  # a fine signal never takes so many values in the same order twice
COUGH_TIMES_USUAL = 3.0  # the chest wall is jerkier than a tumour


@dataclass
class Channel:
    value: float
    latest_s: float
    changed_s: float
    changes: int = 0
    repeats: int = 0  # changes that came after the value had been repeated
    travelled: float = 0.0
    smallest_step: float = math.inf

    def add(self, time_s: float, value: float) -> None:
        if step := abs(value - self.value):
            self.travelled += step
            self.smallest_step = min(self.smallest_step, step)
            self.changes += 1
            self.repeats += self.latest_s > self.changed_s
            self.value, self.changed_s = value, time_s
        self.latest_s = time_s

    @property
    def still(self) -> bool:
        return self.latest_s - self.changed_s >= FROZEN_S

    @property
    def fine(self) -> bool:
        """Whether its last digit is so small that not even a held breath repeats a value for long."""
        return (
            self.changes >= MIN_CHANGES
            and self.repeats <= 1 + MAX_REPEAT_SHARE * self.changes
            and self.travelled / self.changes >= MIN_DIGITS_PER_STEP * self.smallest_step
        )


class MarkerWatch:
    """A session needs no markers, but a channel that has appeared must stay."""

    def __init__(self, max_age_s: float) -> None:
        self._max_age_s = max_age_s
        self._channels: dict[str, Channel] = {}
        self._run: deque[tuple[float, ...]] = deque(maxlen=LOOP_SAMPLES)
        self._runs: dict[int, None] = {}  # their hashes, oldest first
        self.looping = False  # whether the latest samples repeat earlier ones exactly
        self.restart()

    def restart(self) -> None:
        self._jolts = Jolts(COUGH_TIMES_USUAL)
        self._still_at_mm: Point | None = None  # where the tumour was when every channel stopped changing
        self._left_behind = False

    def refusal(self, time_s: float, values: Mapping[str, float]) -> Hold | None:
        if not all(abs(value) <= MAX_VALUE for value in values.values()):
            return Hold.NOT_A_NUMBER
        return Hold.TIME_BACKWARDS if time_s < self._latest_s(values) else None

    def add(self, time_s: float, values: Mapping[str, float]) -> bool:
        """Whether the sample is a new measurement."""
        if not values or time_s == self._latest_s(values) or len(self._channels.keys() | values) > MAX_CHANNELS:
            return False
        for name, value in values.items():
            if name not in self._channels:
                self._channels[name], self._jolts = Channel(value, time_s, time_s), Jolts(COUGH_TIMES_USUAL)
            self._channels[name].add(time_s, value)
        if self.moving:
            self._still_at_mm, self._left_behind = None, False
        if self._frozen:
            return False
        sample = tuple(channel.value for channel in self._channels.values())
        self._jolts.add(time_s, sample)
        self._remember(sample)
        return True

    def compare(self, position_mm: Point) -> None:
        """A coarse signal may stand still during a held breath. It is frozen if the tumour moves on without it."""
        if self._still:
            self._still_at_mm = self._still_at_mm or position_mm
            self._left_behind |= math.dist(position_mm, self._still_at_mm) > MOVED_MM

    def faults(self, time_s: float) -> set[Hold]:
        present = {
            Hold.MARKERS_LOST: any(time_s - channel.latest_s > self._max_age_s for channel in self._channels.values()),
            Hold.MARKERS_FROZEN: self._frozen,
            Hold.COUGH: self._jolts.unsettled(time_s),
        }
        return {fault for fault, is_present in present.items() if is_present}

    @property
    def moving(self) -> bool:
        """Whether they can stand in for images."""
        return not all(channel.still for channel in self._channels.values())

    @property
    def _still(self) -> bool:
        return bool(self._channels) and not self.moving

    @property
    def _frozen(self) -> bool:
        return self._left_behind or any(channel.still and channel.fine for channel in self._channels.values())

    def _remember(self, sample: tuple[float, ...]) -> None:
        self._run.append(sample)
        key = hash(tuple(self._run))
        self.looping = key in self._runs and any(channel.fine for channel in self._channels.values())
        self._runs[key] = None
        if len(self._runs) > REMEMBERED:
            del self._runs[next(iter(self._runs))]

    def _latest_s(self, values: Mapping[str, float]) -> float:
        return max((self._channels[name].latest_s for name in values if name in self._channels), default=-math.inf)
