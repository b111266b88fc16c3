"""Things that can be made to go wrong in a simulated session."""

import re
from enum import StrEnum

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Floats


class Kind(StrEnum):
    BLOCKED = "blocked"
    FROZEN = "frozen"
    SATURATED = "saturated"
    NO_TUMOUR = "no-tumour"
    NO_IMAGES = "no-images"
    MARKERS_LOST = "markers-lost"
    MARKERS_FROZEN = "markers-frozen"
    COUGH = "cough"
    ANGLE_MISSING = "angle-missing"
    ANGLE_STUCK = "angle-stuck"
    ANGLE_JUMP = "angle-jump"
    ANGLE_VARIAN = "angle-varian"
    ANGLE_OF_SOURCE = "angle-of-source"
    ANGLE_REVERSED = "angle-reversed"

    @property
    def needs_gantry(self) -> bool:
        return self.startswith("angle-")


_OF_ONE_VIEW = (Kind.BLOCKED, Kind.FROZEN, Kind.SATURATED, Kind.NO_TUMOUR)
_COUGH_MM, _COUGH_HZ = 8.0, 2.0


class Fault(msgspec.Struct, frozen=True):
    kind: Kind
    start_s: float
    end_s: float
    view: str | None = None  # None for every view


def parse_fault(text: str) -> Fault:
    match = re.fullmatch(r"([\w-]+):(\d+\.?\d*)-(\d+\.?\d*)(?::(.+))?", text.strip())
    if not match or match[1].lower() not in set(Kind):
        raise InputError(
            f'The fault "{text}" is not KIND:START-END or KIND:START-END:VIEW, such as blocked:10-14:a. '
            f"The times are seconds, and the kinds are {', '.join(Kind)}."
        )
    fault = Fault(Kind(match[1].lower()), float(match[2]), float(match[3]), match[4])
    if fault.end_s <= fault.start_s:
        raise InputError(f'The fault "{text}" does not end after it starts. Give START-END in seconds.')
    if fault.view is not None and fault.kind not in _OF_ONE_VIEW:
        raise InputError(f'The fault "{text}" cannot be of one view: only {", ".join(_OF_ONE_VIEW)} can.')
    return fault


def during(faults: tuple[Fault, ...], kind: Kind, time_s: ArrayLike, view: str | None = None) -> NDArray[np.bool_]:
    """Whether a fault of this kind is present at each time."""
    times = np.asarray(time_s, float)
    present = np.zeros(times.shape, bool)
    for fault in faults:
        if fault.kind is kind and fault.view in (None, view):
            present |= (fault.start_s <= times) & (times < fault.end_s)
    return present


def last_live(faults: tuple[Fault, ...], kind: Kind, time_s: Floats) -> NDArray[np.int64]:
    """For each sample, the number of the one that a signal still shows if this kind of fault freezes it."""
    return np.maximum.accumulate(np.arange(len(time_s)) * ~during(faults, kind, time_s))


def cough_mm(faults: tuple[Fault, ...], time_s: Floats) -> Floats:
    """How far coughing jerks the tumour towards the head. A whole number of jerks fills each fault."""
    jerk_mm = np.zeros(len(time_s))
    for fault in faults:
        if fault.kind is Kind.COUGH:
            length_s = fault.end_s - fault.start_s
            jerks = max(1, round(_COUGH_HZ * length_s)) * np.clip((time_s - fault.start_s) / length_s, 0, 1)
            jerk_mm += _COUGH_MM * np.sin(np.pi * jerks) ** 2
    return jerk_mm
