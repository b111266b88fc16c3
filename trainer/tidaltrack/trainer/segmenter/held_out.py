"""Render images that the network never sees in training, with the plain ray caster."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from tidaltrack.protocol.geometry import AS_DESCRIBED, Floats, Pose, View
from tidaltrack.protocol.manifest import Recipe, TrainedView
from tidaltrack.runtime.imaging.prepare import mark_angle, normalise, paper_grey
from tidaltrack.trainer.drr.camera import Poses, cast_moved
from tidaltrack.trainer.drr.tissues import Tissues
from tidaltrack.trainer.planning.patient import Patient, Volume
from tidaltrack.trainer.segmenter.area import Path, cell_view
from tidaltrack.trainer.segmenter.bodies import add_bodies
from tidaltrack.trainer.segmenter.day import Placed, draw_days, draw_tumours
from tidaltrack.trainer.segmenter.detector import expose
from tidaltrack.trainer.segmenter.hardships import BONY, HARDSHIPS, Amounts, ordinary
from tidaltrack.trainer.segmenter.layers import sharpening

DAYS = 40
ORDINARY_A_DAY = 6  # images, of which the first has no tumour
SECTORS, DAYS_A_SECTOR = 24, 10  # of a gantry
HARD_A_GANTRY_DAY = 2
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


class DayCaster:
    def __init__(self, patient: Patient, tissues: Tissues, path: Path) -> None:
        target = patient.phases[patient.planned_phase].target
        assert target
        self.path, self._patient, self._tissues = path, patient, tissues
        _, self._replaced, self._edge = sharpening(target, tissues.tumour)

    def images(
        self, view: View, amounts: Amounts, present: NDArray[np.bool_], rng: np.random.Generator
    ) -> tuple[NDArray[np.float32], Floats]:
        """The attenuation in some images of one pose of the patient, and where the tumour is in each."""
        tissues, path = self._tissues, self.path
        day = draw_days(path.planned_mm, path, ordinary(1), rng)
        tumours = draw_tumours(day.lung.poses, path, amounts, rng)
        total = self._cast(view, tissues.bone, day.bone) * amounts[BONY][:, None, None]
        total += self._cast(view, tissues.soft, day.soft) + self._cast(view, tissues.lung, day.lung)
        for part in tumours.parts:
            total += self._cast(view, tissues.tumour, part, present * (1 - tumours.sharpness * self._replaced))
            total += self._cast(view, self._edge, part, present * tumours.sharpness)
        integrals = torch.from_numpy(total).float()
        radii = tumours.sizes * path.radius_mm / view.mm_per_px
        add_bodies(integrals, np.c_[view.pixel_from_room(tumours.centroids_mm), radii], view.mm_per_px, amounts, rng)
        return expose(integrals, None, view.mm_per_px, amounts, rng).numpy(), tumours.centroids_mm

    def _cast(self, view: View, mu: Volume, layer: Placed, shares: Floats | float = 1) -> Floats:
        gains = layer.gains * shares
        images, shown = np.zeros((len(gains), *view.shape)), gains != 0
        if shown.any():
            poses = Poses(layer.poses.pivot_mm, layer.poses.shift_mm[shown], layer.poses.matrix[shown])
            images[shown] = cast_moved(self._patient, mu, view, poses) * gains[shown, None, None]
        return images


def held_out(caster: DayCaster, view: TrainedView, recipe: Recipe, rng: np.random.Generator) -> Examples:
    """A gantry is judged at other angles than it learned, and not where the target is off its panel."""
    poses, hard_a_day = [AS_DESCRIBED] * DAYS, len(HARDSHIPS)
    if view.geometry.on_gantry:
        count, hard_a_day = SECTORS * DAYS_A_SECTOR, HARD_A_GANTRY_DAY
        poses = [Pose(360 * (day + 0.5) / count) for day in range(count)]
    examples = []
    for number, pose in enumerate(poses):
        if (grid := cell_view(view, pose)).shows(caster.path.planned_mm):
            hard = (number * hard_a_day + np.arange(hard_a_day)) % len(HARDSHIPS)
            kinds = [NO_HARDSHIP] * ORDINARY_A_DAY + hard.tolist()
            present = np.arange(len(kinds)) > 0
            attenuations, centroids_mm = caster.images(grid, _amounts(kinds, rng), present, rng)
            prepared = mark_angle(normalise(attenuations), pose.gantry_deg)
            for index, centroid_mm in enumerate(centroids_mm):
                if grid.shows(centroid_mm) or not present[index]:
                    image = prepared[index] if recipe == "default" else paper_grey(attenuations[index])
                    cell = np.where(present[index], grid.pixel_from_room(centroid_mm), np.nan)
                    examples.append((image.astype(np.float16), cell, number * SECTORS // len(poses), kinds[index]))
    return Examples(*map(np.array, zip(*examples, strict=True)))


def _amounts(kinds: Sequence[int], rng: np.random.Generator) -> Amounts:
    amounts = ordinary(len(kinds))
    for image, kind in enumerate(kinds):
        if kind != NO_HARDSHIP:
            amounts[HARDSHIPS[kind]][image] = HARDSHIPS[kind].amounts(1, rng)[0]
    return amounts
