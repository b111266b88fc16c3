"""Render images that the network never sees in training, each of another day."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tidaltrack.protocol.geometry import Floats
from tidaltrack.protocol.manifest import Recipe
from tidaltrack.runtime.imaging.prepare import mark_angle, normalise, paper_grey
from tidaltrack.trainer.segmenter.day import draw_days
from tidaltrack.trainer.segmenter.hardships import HARDSHIPS, Amounts, ordinary
from tidaltrack.trainer.segmenter.radiographs import radiographs
from tidaltrack.trainer.segmenter.scene import Scene
from tidaltrack.trainer.threads import in_parallel

SECTORS = 24  # of a gantry
PARTS, ORDINARY, HARD = 10, 24, 4 * len(HARDSHIPS)  # a fixed view has so many times these images
ORDINARY_A_POSE, HARD_A_POSE = 18, 5  # of a gantry
WITHOUT_TUMOUR = 6  # one ordinary image in so many
NO_HARDSHIP = -1


@dataclass(frozen=True)
class Examples:
    images: NDArray[np.float16]  # [n, rows, columns], prepared
    cells: Floats  # [n, (u, v)] of the target's centroid; NaN where there is no target
    sectors: NDArray[np.int_]  # of a gantry's turn
    hardships: NDArray[np.int_]  # each image's one, as an index into HARDSHIPS

    @property
    def ordinary(self) -> NDArray[np.bool_]:
        return np.asarray(self.hardships == NO_HARDSHIP)


def held_out(scenes: Sequence[Scene], recipe: Recipe, rng: np.random.Generator) -> Examples:
    poses = [scenes[0]] * PARTS if scenes[0].gantry_deg is None else scenes
    rngs = rng.spawn(len(poses))
    parts = in_parallel(lambda number: _part(poses[number], number, recipe, rngs[number]), range(len(poses)))
    return Examples(*map(np.concatenate, zip(*parts, strict=True)))


def _part(scene: Scene, number: int, recipe: Recipe, rng: np.random.Generator) -> list[NDArray[Any]]:
    usual, hard = (ORDINARY, HARD) if scene.gantry_deg is None else (ORDINARY_A_POSE, HARD_A_POSE)
    kinds = np.r_[np.full(usual, NO_HARDSHIP), (number * hard + np.arange(hard)) % len(HARDSHIPS)]
    present = (kinds != NO_HARDSHIP) | (np.arange(len(kinds)) % WITHOUT_TUMOUR > 0)
    amounts = _amounts(kinds, rng)
    days = draw_days(scene.path.planned_mm, scene.path, amounts, rng)
    images = prepared(radiographs(scene, days, amounts, present, rng).cpu().numpy(), scene.gantry_deg, recipe)
    cells = np.where(present[:, None], scene.view.pixel_from_room(days.tumours.centroids_mm), np.nan)
    kept = ~present | np.array([scene.view.shows(each) for each in days.tumours.centroids_mm])
    sectors = np.full(len(kinds), int((scene.gantry_deg or 0) * SECTORS // 360))
    return [each[kept] for each in (images.astype(np.float16), cells, sectors, kinds)]


def prepared(attenuations: NDArray[np.float32], gantry_deg: float | None, recipe: Recipe) -> NDArray[np.float32]:
    if recipe == "default":
        return mark_angle(normalise(attenuations), gantry_deg)
    return np.array([paper_grey(each) for each in attenuations])


def _amounts(kinds: NDArray[np.int_], rng: np.random.Generator) -> Amounts:
    return {
        hardship: np.where(kinds == number, hardship.amounts(len(kinds), rng), usual)
        for number, (hardship, usual) in enumerate(ordinary(len(kinds)).items())
    }
