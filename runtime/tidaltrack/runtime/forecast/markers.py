"""Turn marker channels of any offset, gain and sign into one breathing signal, in millimetres of tumour motion."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tidaltrack.protocol.geometry import Floats
from tidaltrack.protocol.messages import MAX_CHANNELS
from tidaltrack.runtime.forecast.history import History, Samples
from tidaltrack.runtime.forecast.learning import Average
from tidaltrack.runtime.inputs.chest import MAX_GAP_S

READY_S = 2.5
MIN_CORRELATION = 0.6
MAX_REACH_MM = 100.0  # no tumour moves this far from its usual place
_NOW = np.zeros(1)


@dataclass(frozen=True)
class Calibration:
    offset: float
    per_mm: float  # the channel's units for each millimetre along the tumour's main axis
    weight: float


class Channel:
    def __init__(self) -> None:
        self.history = History(1, MAX_GAP_S)
        self.relearn()

    def relearn(self) -> None:
        self.calibration: Calibration | None = None
        self._moments = Average(np.zeros(4), 120.0)

    def add(self, time_s: float, value: float) -> None:
        """A marker that comes back further off than any tumour goes has been moved."""
        today, gap_s = self.calibration, time_s - self.history.latest_s
        if today and gap_s > MAX_GAP_S and abs(value - today.offset) > MAX_REACH_MM * abs(today.per_mm):
            self.relearn()
        self.history.add(time_s, value)

    def calibrate(self, earlier_s: float, time_s: float, moved_mm: float, step_s: float) -> None:
        """The gain is a ratio of changes' sizes, so neither a drifting baseline nor a lag spoils it."""
        earlier, now = self.history.before(earlier_s, _NOW).item(), self.history.before(time_s, _NOW).item()
        change = now - earlier
        self._moments.add(np.array([now, change * change, moved_mm**2, change * moved_mm]), step_s)
        offset, changes, moves, product = self._moments.value.tolist()
        self.calibration = None
        if self._moments.seen_s >= READY_S and product * product > MIN_CORRELATION**2 * changes * moves > 0:
            explained = product * product / (changes * moves)
            per_mm = math.copysign(math.sqrt(changes / moves), product)
            self.calibration = Calibration(offset, per_mm, explained / (1.05 - explained))


class Markers:
    def __init__(self, rehearsed: frozenset[str] = frozenset()) -> None:
        self._channels: dict[str, Channel] = {}
        self._rehearsed = rehearsed

    @property
    def calibrated(self) -> frozenset[str]:
        return frozenset(name for name, channel in self._channels.items() if channel.calibration)

    def relearn(self) -> None:
        for channel in self._channels.values():
            channel.relearn()

    def add(self, time_s: float, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            key = name.casefold()
            if key not in self._channels and len(self._channels) < MAX_CHANNELS:
                self._channels[key] = Channel()
            if key in self._channels:
                self._channels[key].add(time_s, value)

    def calibrate(self, earlier_s: float, time_s: float, moved_mm: float, step_s: float) -> None:
        for channel in self._channels.values():
            if channel.history.covers(earlier_s, time_s):
                channel.calibrate(earlier_s, time_s, moved_mm, step_s)

    def trusted(self, start_s: float, end_s: float) -> "Breathing | None":
        """The calibrated channels that have no gap in this time. Rehearsed ones, if any, go before the others."""
        usable = {
            name: (channel.history, channel.calibration)
            for name, channel in self._channels.items()
            if channel.calibration and channel.history.covers(start_s, end_s)
        }
        known = {name: pair for name, pair in usable.items() if name in self._rehearsed}
        return Breathing(known or usable) if usable else None


@dataclass(frozen=True)
class Breathing:
    channels: dict[str, tuple[History, Calibration]]

    def signal_mm(self, time_s: float, lags_s: Floats) -> Floats:
        total = sum(calibration.weight for _, calibration in self.channels.values())
        signal_mm = np.zeros(len(lags_s))
        for history, today in self.channels.values():
            share = today.weight / total / today.per_mm
            signal_mm += (history.before(time_s, lags_s)[0] - today.offset) * share
        return signal_mm

    def between(self, start_s: float, end_s: float) -> Samples:
        """The signal at the first channel's own times, since any channel's last gap."""
        histories = [history for history, _ in self.channels.values()]
        times_s = histories[0].between(max(start_s, *(each.unbroken_since_s for each in histories)), end_s).times_s
        return Samples(times_s, self.signal_mm(end_s, end_s - times_s)[None])
