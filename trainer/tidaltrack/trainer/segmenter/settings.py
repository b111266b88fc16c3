"""What a user can choose about a training run. Importing this needs no torch."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import View
from tidaltrack.protocol.manifest import Recipe

Device = Literal["auto", "cpu", "cuda"]

STEPS_A_MINUTE = 1400  # two recent server cores just manage this; on slower ones the clock ends training
MOST_MINUTES = 24 * 60
FIXED_MINUTES, GANTRY_MINUTES = 10.0, 20.0  # the defaults; a gantry has every angle to learn
LEAST_MINUTES = {False: 1.0, True: 3.0}  # by whether a view is on a gantry. Preparing and judging take most of them


def default_minutes(views: Iterable[View]) -> float:
    return GANTRY_MINUTES if any(view.on_gantry for view in views) else FIXED_MINUTES


@dataclass(frozen=True)
class Training:
    minutes: float = FIXED_MINUTES
    recipe: Recipe = "default"
    seed: int = 0
    device: Device = "auto"
    steps: int | None = None  # by default, in proportion to the minutes

    def __post_init__(self) -> None:
        if not 0 < self.minutes <= MOST_MINUTES:
            raise InputError(f"--minutes is {self.minutes:g}. Give between 1 and {MOST_MINUTES}.")
        if self.seed < 0 or (self.steps is not None and self.steps < 1):
            raise InputError("--seed cannot be negative, and --steps must be at least 1.")

    def check_minutes(self, views: Iterable[View]) -> None:
        if self.minutes < (least := LEAST_MINUTES[any(view.on_gantry for view in views)]):
            raise InputError(f"--minutes {self.minutes:g} leaves no time to learn. Give at least {least:g}.")

    @property
    def planned_steps(self) -> int:
        return self.steps or round(STEPS_A_MINUTE * self.minutes)
