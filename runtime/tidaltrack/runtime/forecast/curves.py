"""A forecast is a curve through the TCN's horizons, which is read at any time ahead."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.forecast.tcn import HORIZONS_S

_PLACES = np.arange(len(HORIZONS_S))


@dataclass(frozen=True)
class Curve:
    time_s: float
    points_mm: Floats  # [horizon, 3]
    bounds95_mm: Floats
    uses_markers: bool


@lru_cache(64)  # exposures keep asking for the same
def shares(ahead_s: float) -> Floats:
    """The weight of each horizon, to read a curve this far ahead."""
    return np.asarray(np.maximum(0, 1 - np.abs(np.interp(ahead_s, HORIZONS_S, _PLACES) - _PLACES)))
