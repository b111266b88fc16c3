"""A planning set, once it is read: CT phases, the target and the isocentre, in DICOM patient millimetres."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Floats
from tidaltrack.protocol.manifest import Breath, Identity
from tidaltrack.protocol.room import Room, same_machine

AIR_HU = -1000

# `room_axes` for each DICOM patient position, with the couch at 0°.
ROOM_AXES = {
    "HFS": np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]]),
    "HFP": np.array([[-1.0, 0, 0], [0, 0, 1], [0, 1, 0]]),
    "FFS": np.array([[-1.0, 0, 0], [0, 0, -1], [0, -1, 0]]),
    "FFP": np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]]),
}


@dataclass(frozen=True)
class Volume:
    """An even grid whose indices [z, y, x] grow along the patient axes, whichever way the scan ran."""

    values: NDArray[np.float32]
    origin_mm: Floats  # x, y, z of the first voxel's centre
    spacing_mm: Floats  # x, y, z

    def centroid_mm(self) -> Floats:
        profiles = [self.values.sum(axis=others, dtype=float) for others in ((0, 1), (0, 2), (1, 2))]
        index = [profile @ np.arange(len(profile)) / profile.sum() for profile in profiles]
        return np.asarray(self.origin_mm + self.spacing_mm * np.array(index))


@dataclass(frozen=True)
class Phase:
    percent: float | None  # None for a CT that is not part of a 4D set
    hu: Volume  # air and padding are -1000
    target: Volume | None  # the share of each voxel inside the contour, on a part of the CT's grid; None if not drawn


@dataclass(frozen=True)
class Segment:
    """Of a beam, from one control point to the next. A figure that the plan does not give is NaN."""

    monitor_units: float
    mu_per_min: float
    gantry_deg: float  # at its start
    turn_deg: float  # clockwise


@dataclass(frozen=True)
class BeamDose:
    """One beam in one fraction. It has no segments unless the plan gives its monitor units."""

    name: str
    segments: tuple[Segment, ...] = ()


@dataclass(frozen=True)
class Patient:
    identity: Identity
    phases: list[Phase]  # in breathing order
    planned_phase: int  # the index of the phase that the gate is centred on; it has a target
    isocentre_mm: Floats
    room_axes: Floats  # 3×3: room_axes @ (a direction in the patient) is that direction in the room
    notes: tuple[str, ...] = ()  # what was read and chosen, a sentence each, for a command to print
    planned_breath: Breath = "exhalation"
    beams: tuple[BeamDose, ...] = ()  # those at this isocentre and couch angle
    machines: tuple[str, ...] = ()  # that those beams name
    ct_uids: tuple[str, ...] = ()  # the CT's frame of reference, and the structure sets in it

    def machine_in(self, room: Room) -> str:
        """The room's name for it, or else the plan's. A plan for another is refused."""
        if others := [name for name in self.machines if not same_machine(name, room.machine)]:
            raise InputError(
                f'The plan is for the machine "{others[0]}", but the room file is that of "{room.machine}". '
                "Give that machine's room file, or a plan for this one."
            )
        return room.machine or " + ".join(self.machines)

    def room_from_patient(self, point_mm: ArrayLike) -> Floats:
        return np.asarray((np.asarray(point_mm, float) - self.isocentre_mm) @ self.room_axes.T)

    def patient_from_room(self, point_mm: ArrayLike) -> Floats:
        return np.asarray(np.asarray(point_mm, float) @ self.room_axes + self.isocentre_mm)
