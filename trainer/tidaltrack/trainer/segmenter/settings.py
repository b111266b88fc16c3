"""What a user can choose about a training run. Importing this needs no torch."""

from dataclasses import dataclass
from typing import Literal

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.manifest import Recipe

Device = Literal["auto", "cpu", "cuda"]

STEPS_A_MINUTE = 1400  # two recent server cores just manage this; on slower ones the clock ends training
MINUTES = (0.5, 24 * 60)
FIXED_MINUTES, GANTRY_MINUTES = 10.0, 20.0  # the defaults; a gantry has every angle to learn


@dataclass(frozen=True)
class Training:
    minutes: float = FIXED_MINUTES
    recipe: Recipe = "default"
    seed: int = 0
    device: Device = "auto"
    steps: int | None = None  # by default, in proportion to the minutes

    def __post_init__(self) -> None:
        if not MINUTES[0] <= self.minutes <= MINUTES[1]:
            raise InputError(f"--minutes is {self.minutes:g}. Give between {MINUTES[0]} and {MINUTES[1]}.")
        if self.seed < 0 or (self.steps is not None and self.steps < 1):
            raise InputError("--seed cannot be negative, and --steps must be at least 1.")

    @property
    def planned_steps(self) -> int:
        return self.steps or round(STEPS_A_MINUTE * self.minutes)
