"""How the gantry turns during a simulated session, and the angle that the imaging system reports."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Floats, View
from tidaltrack.workbench.simulate.faults import Fault, Kind, during, last_live

SET_UP_DEG, SET_UP_DEG_PER_S = 200.0, 6.0
SET_UP_S = 35.0  # that arc, and a moment at rest
TREATMENT_DEG_PER_S = 2.0
MAX_DEG_PER_S = 30.0  # a ring gantry reaches 24
JUMP_DEG = 30.0


@dataclass(frozen=True)
class GantryPath:
    """The gantry turns evenly from each point to the next, and stands before the first and after the last.

    The angles do not wrap: from 350 to 370 is through 0, and from 350 to 10 is the long way back.
    """

    time_s: tuple[float, ...]
    angle_deg: tuple[float, ...]

    def __post_init__(self) -> None:
        if not (np.isfinite([self.time_s, self.angle_deg]).all() and np.all(np.diff(self.time_s) > 0)):
            raise InputError("The times of --gantry must rise, and its angles must be numbers.")
        if (speed := np.abs(np.diff(self.angle_deg) / np.diff(self.time_s)).max(initial=0)) > MAX_DEG_PER_S:
            raise InputError(
                f"--gantry turns at {speed:.0f}° a second, and the limit is {MAX_DEG_PER_S:g}. "
                "To turn through 0°, count on, as in 0:350,5:370, or start below zero, as in 0:-10,5:10."
            )

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            points = [(float(time), float(angle)) for time, angle in (each.split(":") for each in text.split(","))]
        except ValueError:
            raise InputError(f'--gantry "{text}" is not a list of SECONDS:DEGREES, such as 0:-90,30:90.') from None
        return cls(*zip(*points, strict=True))

    @classmethod
    def usual(cls, seconds: float) -> Self:
        """A set-up arc from under the couch, and then treatment arcs to and fro that never pass 180°."""
        time_s = [0.0, SET_UP_DEG / SET_UP_DEG_PER_S, SET_UP_S]
        angle_deg = [-180.0, SET_UP_DEG - 180, SET_UP_DEG - 180]
        while time_s[-1] < seconds:
            end_deg = -180.0 if angle_deg[-1] == 180 else 180.0
            time_s.append(time_s[-1] + abs(end_deg - angle_deg[-1]) / TREATMENT_DEG_PER_S)
            angle_deg.append(end_deg)
        return cls(tuple(time_s), tuple(angle_deg))

    def at(self, time_s: ArrayLike) -> Floats:
        """From 0 to 360, with the digits that a file keeps, so that the images are made at exactly its angles."""
        return np.asarray((np.interp(np.asarray(time_s, float), self.time_s, self.angle_deg) % 360).round(4) % 360)


def reported_deg(true_deg: Floats, time_s: Floats, faults: tuple[Fault, ...], room: Mapping[str, View]) -> Floats:
    """NaN where no angle is reported."""
    source_deg = next(view.source_deg for view in room.values() if view.on_gantry)
    angle_deg = true_deg[last_live(faults, Kind.ANGLE_STUCK, time_s)]
    for kind, sign, offset_deg in (
        (Kind.ANGLE_JUMP, 1, JUMP_DEG),
        (Kind.ANGLE_OF_SOURCE, 1, source_deg),
        (Kind.ANGLE_VARIAN, -1, 180),
        (Kind.ANGLE_REVERSED, -1, 0),
        (Kind.ANGLE_MISSING, 1, math.nan),
    ):
        angle_deg = np.where(during(faults, kind, time_s), (sign * angle_deg + offset_deg) % 360, angle_deg)
    return angle_deg
