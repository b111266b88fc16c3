"""Draw the ways in which a patient on the treatment day differs from the planning CT."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tidaltrack.protocol.geometry import Floats
from tidaltrack.trainer.drr.bends import Bends
from tidaltrack.trainer.drr.camera import Poses
from tidaltrack.trainer.segmenter import hardships
from tidaltrack.trainer.segmenter.area import DEEP_BREATH_MM, SET_UP_MM, Path
from tidaltrack.trainer.segmenter.hardships import Amounts

BREATH_MM = (-5.0, 14.0)  # along the direction of inhalation, from any phase
ORGANS_BREATH = (0.3, 1.5)  # how far the heart and the diaphragm move, over the tumour's move
SHARPNESS = (-1.0, 1.2)  # cut off at 0 and 1
FAR_FROM_VESSELS_MM = 11.0  # now and then the tumour lies this far from its place in the lung
LOOSE_MM = 1.6  # and usually about this far, along each axis
BEND_MM = (0.0, 3.5)  # the root mean square along each axis
TUMOUR_BEND = (-0.5, 1.0)  # the share of its lung's bend that a tumour takes on, cut off at 0


@dataclass(frozen=True)
class Placed:
    poses: Poses
    gains: Floats
    bends: Bends | None = None


@dataclass(frozen=True)
class Tumours:
    parts: tuple[Placed, Placed]  # the tumour, and a smaller copy as a lobe or a cavity, whose gain is mostly 0
    centroids_mm: Floats
    sizes: Floats  # the diameter over the plan's, from the volume
    sharpness: Floats  # how much of the CT's blur is undone


@dataclass(frozen=True)
class Days:
    bone: Placed
    wall: Placed
    organs: Placed
    lung: Placed
    tumours: Tumours

    @property
    def chest(self) -> tuple[Placed, ...]:
        return self.bone, self.wall, self.organs, self.lung


def draw_days(centroid_mm: Floats, path: Path, amounts: Amounts, rng: np.random.Generator, reach: float = 1) -> Days:
    """`reach` scales the set-up error and the breath."""
    count = len(amounts[hardships.BONY])
    bend_mm = rng.uniform(*BEND_MM, count)

    def placed(shift_mm: Floats, strain: float, gains: tuple[float, float], gain: Floats | float = 1) -> Placed:
        poses = Poses(centroid_mm, shift_mm, _strained(strain, count, rng))
        return Placed(poses, gain * rng.uniform(*gains, count), Bends.drawn(bend_mm, np.zeros(count), rng))

    set_up = reach * in_ball(SET_UP_MM, count, rng)
    # The phases already cover their own stroke. A CT of one phase leaves the whole breath to be made up here.
    deepest_mm = max(BREATH_MM[1], DEEP_BREATH_MM - np.ptp(path.phases_mm @ path.inhale))
    breath = reach * path.inhale * rng.uniform(BREATH_MM[0], deepest_mm, (count, 1))
    ribs = set_up + _loose(5, count, rng)
    bone = placed(ribs, 0.025, (0.6, 2.0), amounts[hardships.BONY])
    wall = placed(ribs + _loose(2, count, rng), 0.025, (0.85, 1.15))
    organs = placed(
        set_up + breath * rng.uniform(*ORGANS_BREATH, (count, 1)) + _loose(2.5, count, rng), 0.025, (1, 1), wall.gains
    )
    lung = placed(set_up + breath, 0.04, (0.6, 1.3))
    tumours = draw_tumours(lung.poses, path, amounts, rng)
    assert lung.bends
    waves_mm = lung.bends.waves_mm * rng.uniform(*TUMOUR_BEND, (count, 1, 1, 1)).clip(min=0) * path.give
    main = replace(tumours.parts[0], bends=Bends(waves_mm, tumours.sizes * path.radius_mm))
    return Days(bone, wall, organs, lung, replace(tumours, parts=(main, tumours.parts[1])))


def draw_session(path: Path, rng: np.random.Generator) -> Callable[[Floats], Days]:
    """One ordinary day of a patient who has been set up. It gives an image for each row of the tumour's breath."""
    day, organs_share = draw_days(path.planned_mm, path, hardships.ordinary(1), rng, 0), rng.uniform(*ORGANS_BREATH)

    def breathing(breaths_mm: Floats) -> Days:
        same, tumours = np.zeros(len(breaths_mm), int), day.tumours

        def moved(layer: Placed, share: float = 1) -> Placed:
            poses = Poses(layer.poses.pivot_mm, layer.poses.shift_mm + share * breaths_mm, layer.poses.matrix[same])
            bends = layer.bends and Bends(layer.bends.waves_mm[same], layer.bends.radii_mm[same])
            return Placed(poses, layer.gains[same], bends)

        parts = moved(tumours.parts[0]), moved(tumours.parts[1])
        tumours = Tumours(parts, tumours.centroids_mm + breaths_mm, tumours.sizes[same], tumours.sharpness[same])
        return Days(moved(day.bone, 0), moved(day.wall, 0), moved(day.organs, organs_share), moved(day.lung), tumours)

    return breathing


def draw_tumours(lung: Poses, path: Path, amounts: Amounts, rng: np.random.Generator) -> Tumours:
    """Near their place in the lung, which may have one pose for them all."""
    count, centroid_mm = len(amounts[hardships.LOBE]), lung.pivot_mm
    astray = in_ball(FAR_FROM_VESSELS_MM, count, rng) * (rng.random((count, 1)) < 0.1)
    shifts_mm = lung.shift_mm + _loose(LOOSE_MM, count, rng) + astray
    scale = (amounts[hardships.SHRUNK] * amounts[hardships.SWOLLEN]) ** path.give
    matrix = scale[:, None, None] * _strained(np.hypot(0.03, path.give * amounts[hardships.STRETCHED]), count, rng)
    gains = amounts[hardships.FADED] * rng.uniform(0.7, 1.25, count)
    part, cavity = path.give * amounts[hardships.LOBE], rng.random(count) < 0.4
    direction = in_ball(1, count, rng)
    direction /= np.where(cavity, 1 / (1 - part), np.linalg.norm(direction, axis=1))[:, None]
    offsets_mm, weight = 0.85 * path.radius_mm * scale[:, None] * direction, np.where(cavity, -0.8, 0.8) * (part > 0)
    second = Poses(centroid_mm, shifts_mm + offsets_mm, np.where(part > 0, part, 1)[:, None, None] * matrix)
    added = weight * part**3
    return Tumours(
        parts=(Placed(Poses(centroid_mm, shifts_mm, matrix), gains), Placed(second, gains * weight)),
        centroids_mm=centroid_mm + shifts_mm + offsets_mm * (added / (1 + added))[:, None],
        sizes=np.cbrt(np.linalg.det(matrix) * (1 + added.clip(min=0))),
        sharpness=rng.uniform(*SHARPNESS, count).clip(0, 1),
    )


def _loose(sigma_mm: float, count: int, rng: np.random.Generator) -> Floats:
    """On some days the tissues keep their places against each other, and on others they do not."""
    return np.asarray(rng.uniform(0, 1.5, (count, 1)) * rng.normal(0, sigma_mm, (count, 3)))


def _strained(strain: Floats | float, count: int, rng: np.random.Generator) -> Floats:
    """Small independent terms make a turn, a stretch and a shear together."""
    return np.asarray(np.eye(3) + np.reshape(strain, (-1, 1, 1)) * rng.normal(size=(count, 3, 3)).clip(-2.5, 2.5))


def in_ball(radius_mm: float, count: int, rng: np.random.Generator) -> Floats:
    directions = rng.normal(size=(count, 3))
    lengths = radius_mm * rng.random((count, 1)) ** (1 / 3)
    return np.asarray(directions * lengths / np.linalg.norm(directions, axis=1, keepdims=True))
