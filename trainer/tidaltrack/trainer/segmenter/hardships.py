"""What a course of treatment brings that the planning CT did not show. Training and the verdict draw from this list."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tidaltrack.protocol.geometry import Floats

ORDINARY = 0.4  # the share of training images that have none of them


@dataclass(frozen=True)
class Hardship:
    words: str
    share: float  # of the other training images
    limits: tuple[float, float]  # of its amount
    usual: float = 0.0  # the amount on an ordinary day

    def amounts(self, count: int, rng: np.random.Generator) -> Floats:
        return log_uniform(self.limits, count, rng)


# The tumour's diameter and contrast, over the plan's.
SHRUNK = Hardship("a smaller tumour", 0.35, (0.55, 0.95), usual=1)
SWOLLEN = Hardship("a larger tumour", 0.35, (1.05, 1.6), usual=1)
FADED = Hardship("a fainter tumour", 0.15, (0.35, 0.9), usual=1)
STRETCHED = Hardship("a tumour that shrank unevenly", 0.2, (0.04, 0.14))  # the spread of its strain
LOBE = Hardship("a new lobe or a cavity", 0.08, (0.3, 0.65))  # its diameter over the tumour's
BONY = Hardship("bones that stand out, as at a low voltage", 0.3, (1.2, 2.0), usual=1)
# Attenuation per millimetre.
COLLAPSE = Hardship("collapsed lung or fluid beside the tumour", 0.1, (0.004, 0.018))
ARM = Hardship("an arm in the field", 0.04, (0.018, 0.022))
WIRE = Hardship("a wire", 0.18, (0.08, 0.7))
CLIP = Hardship("a clip or an electrode", 0.22, (0.05, 0.6))
PORT = Hardship("a port", 0.04, (0.04, 0.2))
# The imager.
STARVED = Hardship("a low dose", 0.15, (30.0, 900.0))  # photons that get through, in a square millimetre
BEAM_SCATTER = Hardship("the treatment beam's scatter", 0.35, (0.05, 2.5))  # against the usual signal behind a chest
FLARE = Hardship("flare from the bare panel", 0.2, (0.1, 4.0))  # likewise, at the middle of the image
STRIPES = Hardship("stripes", 0.25, (0.003, 0.05))  # the spread of the gain from one line to the next
GRID = Hardship("grid lines", 0.12, (0.005, 0.06))  # their depth
DEAD_LINE = Hardship("a dead line", 0.08, (0.05, 0.7))  # the share of a line's signal that is lost
LAG = Hardship("lag, or a heartbeat's blur", 0.08, (0.03, 0.25))  # the share of the image that is of another moment

HARDSHIPS = tuple(each for each in list(vars().values()) if isinstance(each, Hardship))

Amounts = Mapping[Hardship, Floats]  # for each image


def ordinary(count: int) -> dict[Hardship, Floats]:
    return {each: np.full(count, float(each.usual)) for each in HARDSHIPS}


def mixed(count: int, rng: np.random.Generator) -> dict[Hardship, Floats]:
    hard = rng.random(count) >= ORDINARY
    return {
        each: np.where(hard & (rng.random(count) < each.share), each.amounts(count, rng), each.usual)
        for each in HARDSHIPS
    }


def log_uniform(limits: tuple[float, float], count: int, rng: np.random.Generator) -> Floats:
    return np.asarray(limits[0] * (limits[1] / limits[0]) ** rng.random(count))
