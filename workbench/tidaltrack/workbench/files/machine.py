"""What a frame's file says of the couch, the treatment beam and the dose, and the events that follow from it."""

import math
from functools import partial
from typing import NamedTuple

from tidaltrack.protocol.dose import Basis, Dose
from tidaltrack.protocol.geometry import MAX_ANGLE_DEG, Point, View, turn_deg
from tidaltrack.protocol.messages import Beam
from tidaltrack.runtime.inputs.events import CouchMoved

MOVED_MM, MOVED_DEG = 0.25, 0.15  # more than a readout's last digit
BEAM_GAP_NS = 400_000_000  # a beam could pause unseen between frames that are further apart
_UNKNOWN = (math.nan,) * 3


class Tube(NamedTuple):
    """One exposure's output, with NaN for what the file does not say."""

    kerma_mgy: float = math.nan
    kv: float = math.nan
    mas: float = math.nan

    def dose(self, view: View | None) -> Dose:
        stated = Dose.of(self.kerma_mgy, Basis.STATED)
        if stated.mgy or view is None or not self.kv > 0:
            return stated
        return Dose.of_technique(self.kv, self.mas, math.hypot(*view.source_mm))


class Machine(NamedTuple):
    """At one exposure, with NaN or None for what the file does not say."""

    couch_mm: Point = _UNKNOWN  # on the vendor's own axes, so only a change means anything
    couch_angles_deg: Point = _UNKNOWN  # the rotation by IEC 61217, the pitch and the roll
    beam_on: bool | None = None
    tube: Tube = Tube()

    @property
    def couch_deg(self) -> float | None:
        return turn_deg(0, angle_deg) if abs(angle_deg := self.couch_angles_deg[0]) <= MAX_ANGLE_DEG else None


UNSTATED = Machine()


class CouchMoves:
    """Compares each frame with where the couch last was, so that a slow move adds up."""

    def __init__(self) -> None:
        self._rested: dict[str, list[float]] = {}  # by view, because two imagers may count from different zeros

    def before(self, view: str, time_ns: int, machine: Machine) -> list[CouchMoved]:
        """Each step is a whole move. One that was left open would hold the beam for good if the frames stopped."""
        now = [*machine.couch_mm, *machine.couch_angles_deg]
        then = [old if math.isfinite(old) else new for old, new in zip(self._rested.get(view, now), now, strict=True)]
        steps = [new - old if math.isfinite(new - old) else 0.0 for old, new in zip(then, now, strict=True)]
        if math.hypot(*steps[:3]) <= MOVED_MM and all(abs(turn_deg(0, step)) <= MOVED_DEG for step in steps[3:]):
            self._rested[view] = then
            return []
        self._rested = {view: now}
        return [CouchMoved(time_ns, False, machine.couch_deg)]


class BeamSwitches:
    """The beam counts as on from the first frame that says so to the last, so sampling never makes it seem late."""

    def __init__(self, following: bool = False) -> None:
        self._switch = partial(Beam, following=following)
        self._last_on_ns: int | None = None
        self._stated = False

    def before(self, time_ns: int, machine: Machine) -> list[Beam]:
        switches = self.lapsed(time_ns)
        if machine.beam_on:
            switches += [self._switch(time_ns=time_ns, on=True)] if self._last_on_ns is None else []
            self._last_on_ns = max(time_ns, self._last_on_ns or time_ns)
        elif machine.beam_on is not None:
            switches += self.end() if self._stated else [self._switch(time_ns=time_ns, on=False)]
        self._stated |= machine.beam_on is not None
        return switches

    def lapsed(self, now_ns: int) -> list[Beam]:
        return self.end() if self._last_on_ns is not None and now_ns - self._last_on_ns > BEAM_GAP_NS else []

    def end(self) -> list[Beam]:
        last_ns, self._last_on_ns = self._last_on_ns, None
        return [] if last_ns is None else [self._switch(time_ns=last_ns, on=False)]
