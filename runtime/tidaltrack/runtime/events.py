"""Everything that the tracker can be told. Times are Unix nanoseconds."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tidaltrack.protocol.geometry import AS_DESCRIBED, Pose

Pixels = NDArray[np.uint16]


@dataclass(frozen=True)
class Frame:
    time_ns: int  # the middle of the exposure
    view: str
    pixels: Pixels  # only the view's search area: frame[view.area_at(pose).window]
    pose: Pose = AS_DESCRIBED


@dataclass(frozen=True)
class MarkerSample:
    time_ns: int
    values: dict[str, float]  # by channel name


@dataclass(frozen=True)
class Tick:
    """Time has passed. This is no evidence of anything else."""

    time_ns: int


@dataclass(frozen=True)
class CouchMoved:
    time_ns: int


@dataclass(frozen=True)
class ClockOff:
    """A message was refused because its timestamp was far from the present."""

    time_ns: int


Event = Frame | MarkerSample | Tick | CouchMoved | ClockOff
