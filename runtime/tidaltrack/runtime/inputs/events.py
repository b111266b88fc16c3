"""Everything that the tracker can be told. Times are Unix nanoseconds."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tidaltrack.protocol.decision import Hold
from tidaltrack.protocol.dose import NO_DOSE_KNOWN, Dose
from tidaltrack.protocol.geometry import AS_DESCRIBED, Pose
from tidaltrack.protocol.messages import Beam

Pixels = NDArray[np.uint16]


@dataclass(frozen=True)
class Frame:
    time_ns: int  # the middle of the exposure
    view: str
    pixels: Pixels  # only the view's search area: frame[view.area_at(pose).window]
    pose: Pose = AS_DESCRIBED
    couch_deg: float | None = None
    late_ns: int = 0  # how long after its exposure a live daemon came to it
    dose: Dose = NO_DOSE_KNOWN


@dataclass(frozen=True)
class DroppedFrame:
    """A frame that reached the daemon but not the tracker. It is only recorded: the patient was still exposed."""

    time_ns: int  # as it was stamped, even if that was why it was refused
    view: str
    dose: Dose = NO_DOSE_KNOWN
    overload: bool = False  # whether a newer frame displaced it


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
    moving: bool | None = None  # True as a move begins and False as it ends; None does not say which
    couch_deg: float | None = None


@dataclass(frozen=True)
class ClockOff:
    """A message was refused because its timestamp was far from the present."""

    time_ns: int  # of its arrival
    message: str = ""  # its type on the wire
    beam_on: bool | None = None  # what it said, if it was a `beam`, like the next
    following: bool = False


@dataclass(frozen=True)
class Unusable:
    """A message was refused for its content. It may have been the one that would have held the beam."""

    time_ns: int  # of its arrival
    reason: Hold


Notice = Tick | CouchMoved | ClockOff | Unusable
Event = Frame | MarkerSample | Beam | Notice
Arrival = Event | DroppedFrame
