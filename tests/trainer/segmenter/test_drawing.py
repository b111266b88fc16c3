import csv
from dataclasses import replace

import numpy as np
import pytest
import tifffile
import torch
from scipy import ndimage

from tidaltrack.trainer.drr.camera import Poses
from tidaltrack.trainer.drr.slabs import paint
from tidaltrack.trainer.drr.tissues import split
from tidaltrack.trainer.segmenter import hardships, paper_recipe
from tidaltrack.trainer.segmenter.day import draw_days, draw_tumours
from tidaltrack.trainer.segmenter.drr_set import write_drr_set
from tidaltrack.trainer.segmenter.layers import cast_layers, sharpening
from tidaltrack.trainer.segmenter.radiographs import paint_contours
from tidaltrack.workbench.simulate.demo_room import DEMO_ROOM


def test_a_lobe_or_a_cavity_moves_the_label_with_the_shadow(scene):
    phase, count, rng = scene.phases[0], 12, np.random.default_rng(0)
    amounts = hardships.ordinary(count) | {hardships.LOBE: np.full(count, 0.65), hardships.SWOLLEN: np.full(count, 1.3)}
    tumours = draw_tumours(Poses(phase.centroid_mm, np.zeros((1, 3)), np.eye(3)[None]), scene.path, amounts, rng)
    shadows = torch.zeros(count, *scene.view.shape)
    for part in tumours.parts:
        paint(shadows, scene.view, np.zeros((count, 2)), phase.contour, part.poses, part.gains)
    centres = np.array([ndimage.center_of_mass(shadow)[::-1] for shadow in shadows.numpy()])
    assert centres == pytest.approx(scene.view.pixel_from_room(tumours.centroids_mm), abs=0.15)


def test_a_bend_changes_a_tumours_shape_and_leaves_its_centroid_on_the_label(scene):
    count, phase, corners = 40, scene.phases[0], np.zeros((40, 2))
    bent = draw_days(phase.centroid_mm, scene.path, hardships.ordinary(count), np.random.default_rng(0), 0.3).tumours
    straight = replace(bent, parts=tuple(replace(part, bends=None) for part in bent.parts))
    shadows = torch.zeros(2, count, *scene.view.shape)
    for shadow, tumours in zip(shadows, (bent, straight), strict=True):
        paint_contours(shadow, scene.view, corners, phase, tumours, np.ones(count, bool))
    centres = np.array([ndimage.center_of_mass(shadow)[::-1] for shadow in shadows[0].numpy()])
    assert centres == pytest.approx(scene.view.pixel_from_room(bent.centroids_mm), abs=0.15)
    assert ((shadows[0] - shadows[1]).abs().sum(dim=(1, 2)) / shadows[1].sum(dim=(1, 2))).max() > 0.1


def test_a_tumour_without_contrast_keeps_its_outline(chest, scene):
    target = chest.phases[0].target
    tissues = split(chest.phases[0].hu, target)
    tissues = replace(tissues, tumour=replace(tissues.tumour, values=0 * tissues.tumour.values))
    layers = cast_layers(chest, tissues, sharpening(target, tissues.tumour), scene.view, scene.device)
    assert not layers.edge.slabs.any()
    assert float(layers.contour.slabs.max()) == pytest.approx(15, abs=1.5)


def test_the_paper_recipe_labels_the_projected_tumour(scene):
    batch = paper_recipe.draw(scene, 4, scene.view.shape, np.random.default_rng(0))
    for mask, cell in zip(batch.masks.numpy(), batch.labels[:, :2].numpy(), strict=True):
        assert np.argwhere(mask)[:, ::-1].mean(axis=0) == pytest.approx(cell, abs=0.3)


def test_a_drr_set_shows_the_same_moment_in_each_view(chest, tmp_path):
    write_drr_set(chest, DEMO_ROOM, tmp_path / "set", 3, 0, lambda share: None)
    labels = {name: list(csv.DictReader((tmp_path / "set" / name / "labels.csv").read_text().split())) for name in "ab"}
    assert [row["y_mm"] for row in labels["a"]] == [row["y_mm"] for row in labels["b"]]
    images, masks = (tifffile.imread(tmp_path / "set/a" / name) for name in ("images.tif", "masks.tif"))
    assert images.shape == masks.shape
    for mask, row in zip(masks, labels["a"], strict=True):
        assert np.argwhere(mask).mean(axis=0) == pytest.approx([float(row["v_px"]), float(row["u_px"])], abs=0.3)
