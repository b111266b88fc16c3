"""Draw the ways in which a patient on the treatment day differs from the planning CT."""

from dataclasses import dataclass

import numpy as np

from tidaltrack.protocol.geometry import Floats
from tidaltrack.trainer.drr.camera import Poses
from tidaltrack.trainer.segmenter.area import SET_UP_MM

BREATH_MM = (-5.0, 18.0)  # along the direction of inhalation, from any phase
FAR_FROM_VESSELS_MM = 11.0  # now and then the tumour lies this far from its place in the lung


@dataclass(frozen=True)
class Placed:
    poses: Poses
    gains: Floats


@dataclass(frozen=True)
class Days:
    bone: Placed
    soft: Placed
    lung: Placed
    tumour: Placed

    @property
    def centroids_mm(self) -> Floats:
        return np.asarray(self.tumour.poses.pivot_mm + self.tumour.poses.shift_mm)


def draw_days(centroid_mm: Floats, inhale: Floats, count: int, rng: np.random.Generator, spread: float = 1) -> Days:
    """`spread` scales how far the tissues part and change. The set-up error and the breath keep their range."""

    def jitter(sigma_mm: float) -> Floats:
        return np.asarray(looseness * rng.normal(0, sigma_mm, (count, 3)))

    def placed(shift_mm: Floats, strain: float, gains: tuple[float, float]) -> Placed:
        # Small independent terms make a turn, a stretch and a shear together.
        matrix = np.eye(3) + rng.normal(0, spread * strain, (count, 3, 3))
        middle = sum(gains) / 2
        return Placed(Poses(centroid_mm, shift_mm, matrix), middle + spread * (rng.uniform(*gains, count) - middle))

    # On some days the tissues keep their places against each other, and on others they do not.
    looseness = spread * rng.uniform(0, 1.5, (count, 1))
    set_up = in_ball(SET_UP_MM, count, rng)
    breath = inhale * rng.uniform(*BREATH_MM, (count, 1)) * rng.uniform(0, 1, (count, 1)) ** 0.5
    astray = in_ball(FAR_FROM_VESSELS_MM, count, rng) * (rng.random((count, 1)) < 0.1)
    return Days(
        bone=placed(set_up + rng.normal(0, spread * 5, (count, 3)), 0.025, (0.6, 3.5)),
        soft=placed(set_up + breath * rng.uniform(0.2, 1.2, (count, 1)) + jitter(3), 0.025, (0.85, 1.15)),
        lung=placed(set_up + breath, 0.04, (0.6, 1.3)),
        tumour=placed(set_up + breath + jitter(1.6) + astray, 0.03, (0.7, 1.25)),
    )


def in_ball(radius_mm: float, count: int, rng: np.random.Generator) -> Floats:
    directions = rng.normal(size=(count, 3))
    lengths = radius_mm * rng.random((count, 1)) ** (1 / 3)
    return np.asarray(directions * lengths / np.linalg.norm(directions, axis=1, keepdims=True))
