"""Clean the breathing markers once for everyone, and notice samples that are lost, frozen or out of order."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tidaltrack.protocol.holds import Hold, present
from tidaltrack.protocol.messages import MAX_CHANNELS
from tidaltrack.runtime.inputs.chest import Chest

MAX_VALUE = 1e12  # some devices send the largest float for "no reading"
FROZEN_S = 0.25
CHEST_AGE_S = 0.25
NO_READING = (-math.inf, math.nan)
MIN_CHANGES = 25
MAX_REPEAT_SHARE = 0.02
MIN_DIGITS_PER_STEP = 20
LOOP_SAMPLES, REMEMBERED = 8, 4096  # a fine signal never takes so many values in the same order twice


class MarkerSignal(NamedTuple):
    """What the markers say, as of their latest sample."""

    time_s: float = -math.inf
    measured: bool = False  # whether that sample is a new measurement
    values: Mapping[str, float] = {}  # those of it that are believed
    levels: tuple[float, ...] = ()  # every channel's latest value, even an outlier, which may be a cough
    moving: bool = False  # only then can they stand in for images
    looping: bool = False  # whether the latest samples repeat earlier ones exactly
    chest: tuple[tuple[float, float], ...] = ()  # recent times and values, the latest first
    reading: tuple[float, float] = NO_READING  # the time and the value of the chest's latest
    scale: float = math.nan  # its standard deviation

    def reading_at(self, time_s: float) -> float:
        """The chest in its own units, which a couch move only offsets. NaN if it is unknown."""
        at_s, value = self.reading
        return value if abs(time_s - at_s) <= CHEST_AGE_S else math.nan

    def chest_at(self, time_s: float) -> float | None:
        """In standard deviations from its recent mean, and from no later sample."""
        at_s, value = next((each for each in self.chest if each[0] <= time_s), (-math.inf, 0.0))
        return value if time_s - at_s <= CHEST_AGE_S else None

    @property
    def smooth(self) -> bool:
        """Whether the chest's signal lasts from one sample to the next, as a breath does and noise does not."""
        values = np.array([value for _, value in self.chest])
        return len(values) > 2 and bool(np.diff(values).std() < values.std())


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


class MarkerCleaner:
    """A session needs no markers, but a channel that has appeared must stay."""

    def __init__(self, max_age_s: float) -> None:
        self.signal, self._chest, self._max_age_s = MarkerSignal(), Chest(), max_age_s
        self._channels: dict[str, Channel] = {}
        self._run: deque[tuple[float, ...]] = deque(maxlen=LOOP_SAMPLES)
        self._runs: dict[int, None] = {}  # their hashes, oldest first

    def add(self, time_s: float, values: Mapping[str, float]) -> tuple[MarkerSignal, set[Hold]]:
        faults = self.faults(time_s) & {Hold.MARKERS_LOST}  # in the gap that this sample ends
        latest_s = max((self._channels[name].latest_s for name in values if name in self._channels), default=-math.inf)
        self.signal = self.signal._replace(time_s=time_s, measured=False, values={})
        if not all(abs(value) <= MAX_VALUE for value in values.values()):
            faults.add(Hold.NOT_A_NUMBER)
        elif time_s < latest_s:
            faults.add(Hold.TIME_BACKWARDS)
        elif values and time_s > latest_s and len(self._channels.keys() | values) <= MAX_CHANNELS:
            self.signal = self._measured(time_s, values)
        return self.signal, faults | self.faults(time_s)

    def couch_moved(self) -> None:
        """Every marker has moved with it."""
        self.signal, self._chest = self.signal._replace(chest=(), reading=NO_READING), Chest(self._chest)

    def faults(self, time_s: float) -> set[Hold]:
        lost = any(time_s - channel.latest_s > self._max_age_s for channel in self._channels.values())
        return present({Hold.MARKERS_LOST: lost, Hold.MARKERS_FROZEN: self._frozen})

    @property
    def _frozen(self) -> bool:
        return any(channel.still and channel.fine for channel in self._channels.values())

    def _measured(self, time_s: float, values: Mapping[str, float]) -> MarkerSignal:
        for name, value in values.items():
            self._channels.setdefault(name, Channel(value, time_s, time_s)).add(time_s, value)
        channels = self._channels.values()
        levels, moving = tuple(each.value for each in channels), not all(each.still for each in channels)
        if self._frozen:
            return self.signal._replace(levels=levels, moving=moving)
        self._run.append(levels)
        key = hash(tuple(self._run))
        looping = key in self._runs and any(each.fine for each in channels)
        self._runs[key] = None
        if len(self._runs) > REMEMBERED:
            del self._runs[next(iter(self._runs))]
        believed, sigmas = self._chest.add(time_s, values)
        chest = self.signal.chest if sigmas is None else ((time_s, sigmas), *self.signal.chest[:127])
        reading = (time_s, believed[name]) if (name := self._chest.channel or "") in believed else self.signal.reading
        return MarkerSignal(time_s, True, believed, levels, moving, looping, chest, reading, self._chest.scale)
