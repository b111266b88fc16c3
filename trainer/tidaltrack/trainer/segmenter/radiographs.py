"""Paint a patient's layers as they lie on some days. Training, the verdict and DRR sets all draw with this."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tidaltrack.protocol.geometry import Floats, View
from tidaltrack.trainer.drr.camera import Poses
from tidaltrack.trainer.drr.slabs import paint
from tidaltrack.trainer.segmenter.bodies import add_bodies
from tidaltrack.trainer.segmenter.day import Days, Tumours
from tidaltrack.trainer.segmenter.detector import expose
from tidaltrack.trainer.segmenter.hardships import Amounts
from tidaltrack.trainer.segmenter.layers import Layers
from tidaltrack.trainer.segmenter.scene import Scene

Shown = NDArray[np.bool_]  # for each image


def radiographs(
    scene: Scene, days: Days, amounts: Amounts, present: Shown, rng: np.random.Generator, one_imager: bool = False
) -> Tensor:
    """The attenuation in the whole search area, from the planned phase. The tumour is only where it is `present`."""
    view, phase, count = scene.view, scene.phases[0], len(present)
    integrals, corners = torch.zeros(count, *view.shape, device=scene.device), np.zeros((count, 2))
    paint_chest(integrals, view, corners, phase, days, np.ones(count, bool))
    paint_tumours(integrals, view, corners, phase, days.tumours, present)
    add_bodies(integrals, circles(scene, days.tumours, corners), view.mm_per_px, amounts, rng)
    return expose(integrals, None, view.mm_per_px, amounts, rng, one_imager)


def paint_chest(integrals: Tensor, view: View, corners: Floats, phase: Layers, days: Days, shown: Shown) -> None:
    for stack, layer in zip(phase.chest, days.chest, strict=True):
        paint(integrals, view, corners, stack, layer.poses, layer.gains * shown, layer.bends)


def paint_tumours(integrals: Tensor, view: View, corners: Floats, owner: Layers, drawn: Tumours, shown: Shown) -> None:
    for part in drawn.parts:
        poses, gains = poses_for_phase(part.poses, owner), shown * part.gains
        paint(integrals, view, corners, owner.tumour, poses, gains * (1 - drawn.sharpness * owner.replaced), part.bends)
        paint(integrals, view, corners, owner.edge, poses, gains * drawn.sharpness, part.bends)


def paint_contours(thickness: Tensor, view: View, corners: Floats, owner: Layers, drawn: Tumours, shown: Shown) -> None:
    for part in drawn.parts:
        gains = shown * part.gains / drawn.parts[0].gains
        paint(thickness, view, corners, owner.contour, poses_for_phase(part.poses, owner), gains, part.bends)


def circles(scene: Scene, drawn: Tumours, corners: Floats) -> Floats:
    """[n, (u, v, radius)] in cells."""
    radii = drawn.sizes * scene.path.radius_mm / scene.view.mm_per_px
    return np.column_stack([scene.view.pixel_from_room(drawn.centroids_mm) - corners, radii])


def poses_for_phase(poses: Poses, owner: Layers) -> Poses:
    """The poses that put another phase's tumour in the same places."""
    return Poses(owner.centroid_mm, poses.pivot_mm + poses.shift_mm - owner.centroid_mm, poses.matrix)
