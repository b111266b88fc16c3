"""What a user can choose about a simulated treatment day."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Floats, Point, View
from tidaltrack.workbench.simulate.faults import Fault, Kind, during, parse_fault
from tidaltrack.workbench.simulate.gantry import SET_UP_S, GantryPath


@dataclass(frozen=True)
class Posture:
    """How the body lies around a tumour that has been set up on its planned position. Never quite as in the CT."""

    skeleton_mm: Point = (1.5, -2.0, 1.0)
    turn_deg: Point = (0.8, -1.0, 0.5)  # about the room's x, y and z, through the tumour
    size_ratio: float = 1.0  # the tumour's diameter over that on the CT

    def __post_init__(self) -> None:
        if not (np.linalg.norm(self.skeleton_mm) <= 30 and np.linalg.norm(self.turn_deg) <= 15):
            raise InputError("That is too far from the CT. Keep --bone-shift within 30 mm and --turn within 15°.")
        if not 0.3 <= self.size_ratio <= 2:
            raise InputError(f"--tumour-size is {self.size_ratio:g}. Give from 0.3 to 2 times the diameter on the CT.")


@dataclass(frozen=True)
class Conditions:
    seconds: float = 30.0
    frame_rate: float = 15.0
    dose: float = 1.0
    shift_mm: Point = (0.0, 0.0, 0.0)  # the set-up error: of the whole patient, in the room
    faults: tuple[Fault, ...] = ()
    seed: int = 0
    gantry: GantryPath | None = None
    beam_from_s: float = math.inf  # from then on, the treatment beam scatters onto the panels
    beam_scatter: float = 0.3  # against the signal behind the target

    def __post_init__(self) -> None:
        for option, value, low, high in (
            ("--seconds", self.seconds, 1, 1800),
            ("--frame-rate", self.frame_rate, 0.5, 60),
            ("--dose", self.dose, 0.01, 100),
            ("--shift", math.hypot(*self.shift_mm), 0, 100),
            ("--seed", self.seed, 0, 2**32),
            ("--beam-from", self.beam_from_s, 0, math.inf),
            ("--beam-scatter", self.beam_scatter, 0, 5),
        ):
            if not low <= value <= high:
                raise InputError(f"{option} is {value:g}. Give from {low:g} to {high:g}.")
        for fault in self.faults:
            if fault.start_s >= self.seconds:
                raise InputError(f"The {fault.kind} fault starts after the session ends. Raise --seconds.")
        if len(self.frame_times_s) < 2:
            raise InputError("The session would have fewer than two images. Raise --seconds, or shorten the faults.")
        if during(self.faults, Kind.MARKERS_LOST, self.frame_times_s).all():
            raise InputError("The session would have no markers. To try that, leave --markers out of `track`.")

    @property
    def frame_times_s(self) -> Floats:
        time_s = sample_times(self.frame_rate, 0, self.seconds)
        return time_s[~during(self.faults, Kind.NO_IMAGES, time_s)]

    def on_usual_arcs(self) -> "Conditions":
        """With a set-up arc, and the treatment beam from its end unless another time was chosen."""
        beam_from_s = SET_UP_S if self.beam_from_s == math.inf else self.beam_from_s
        return replace(self, gantry=GantryPath.usual(self.seconds), beam_from_s=beam_from_s)

    def check_views(self, views: Mapping[str, View]) -> None:
        for fault in self.faults:
            if fault.view not in (None, *views):
                raise InputError(f'The room has no view "{fault.view}". Give a fault one of: {", ".join(views)}.')
        if not turns(views) and (self.gantry or any(fault.kind.needs_gantry for fault in self.faults)):
            raise InputError("No view of the room has `on_gantry = true`. Leave out --gantry and faults of the angle.")
        if turns(views) and not self.gantry:
            raise InputError("The room has a view on the gantry. Give the gantry's path.")


def chosen_conditions(
    views: Mapping[str, View], seconds: float | None, gantry: str | None, faults: Sequence[str], **rest: Any
) -> Conditions:
    """From the gantry's path and the faults as users type them. By default a gantry makes a set-up arc first."""
    path = None if gantry is None else GantryPath.parse(gantry)
    if seconds is None:
        seconds = max(path.time_s[-1], Conditions.seconds) if path else Conditions.seconds + SET_UP_S * turns(views)
    conditions = Conditions(seconds, faults=tuple(map(parse_fault, faults)), gantry=path, **rest)
    if turns(views) and not path:
        conditions = conditions.on_usual_arcs()
    conditions.check_views(views)
    return conditions


def turns(room: Mapping[str, View]) -> bool:
    return any(view.on_gantry for view in room.values())


def sample_times(hz: float, start_s: float, end_s: float) -> Floats:
    return np.asarray((start_s + np.arange(math.ceil((end_s - start_s) * hz - 1e-6)) / hz).round(4))
