"""Pair each measured position with the markers' last samples one lead earlier."""

from dataclasses import dataclass

import numpy as np

from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.forecast.history import SAME_TIME_S
from tidaltrack.runtime.forecast.rehearsal import Recording
from tidaltrack.runtime.inputs.chest import MAX_GAP_S

RATE_HZ = 25  # of the samples that the predictors read, whatever the markers' own rate
WINDOW, LONGEST_WINDOW = 15, 20


@dataclass(frozen=True)
class Examples:
    time_s: Floats  # when each forecast is made
    windows: Floats  # [n, channel, LONGEST_WINDOW], oldest first, from no sample later than `time_s`
    later_mm: Floats  # [n, 3]

    def between(self, start_s: float, end_s: float) -> "Examples":
        kept = (self.time_s >= start_s) & (self.time_s < end_s)
        return Examples(self.time_s[kept], self.windows[kept], self.later_mm[kept])


def pair_up(recording: Recording, lead_s: float) -> Examples:
    """A position is left out where a channel has a gap in its window."""
    time_s = recording.positions[:, 0] - lead_s
    lags_s = np.arange(LONGEST_WINDOW)[::-1] / RATE_HZ
    windows = np.full((len(time_s), len(recording.channels), LONGEST_WINDOW), np.nan)
    for channel, values in enumerate(recording.markers[:, 1:].T):
        known = np.isfinite(values)
        if not known.any():
            continue
        known_s = recording.markers[known, 0]
        first, last = (np.searchsorted(known_s, ends_s + SAME_TIME_S) - 1 for ends_s in (time_s - lags_s[0], time_s))
        gaps_so_far = np.cumsum(np.diff(known_s, prepend=known_s[0]) > MAX_GAP_S)
        whole = (first >= 0) & (gaps_so_far[first] == gaps_so_far[last]) & (time_s - known_s[last] <= MAX_GAP_S)
        read_s = np.minimum(time_s[whole, None] - lags_s, known_s[last[whole], None])
        windows[whole, channel] = np.interp(read_s, known_s, values[known])
    whole = np.isfinite(windows).all(axis=(1, 2))
    return Examples(time_s[whole], windows[whole], recording.positions[whole, 1:])
