"""Our recipe: layers that move apart and bend, a varied imager, and the hardships of a course."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.imaging.prepare import mark_angle, normalise
from tidaltrack.trainer.device import to_device
from tidaltrack.trainer.drr.camera import Poses
from tidaltrack.trainer.drr.slabs import paint
from tidaltrack.trainer.segmenter import hardships
from tidaltrack.trainer.segmenter.bodies import add_bodies
from tidaltrack.trainer.segmenter.day import Days, draw_days
from tidaltrack.trainer.segmenter.detector import expose
from tidaltrack.trainer.segmenter.finder import STRIDE, Finder
from tidaltrack.trainer.segmenter.loss import loss as loss
from tidaltrack.trainer.segmenter.muon import Muon
from tidaltrack.trainer.segmenter.network import Segmenter
from tidaltrack.trainer.segmenter.radiographs import (
    circles,
    paint_chest,
    paint_contours,
    paint_tumours,
    poses_for_phase,
)
from tidaltrack.trainer.segmenter.recipe import Batch
from tidaltrack.trainer.segmenter.scene import Scene
from tidaltrack.trainer.segmenter.weights import pretrained

# Shares of the training images.
ABSENT = 0.12
ELSEWHERE = 0.12  # cut from anywhere in the search area
OTHER_ANATOMY = 0.04  # with the anatomy turned about; a nodule in it is not the target
CLUTTERED = 0.15  # with ribs and vessels that the CT does not have
SECOND_NODULE = 0.15
FAR_SIZE, FAR_SIZES = 0.05, (0.35, 2.3)  # past what is tracked, so that it can tell when a tumour is
NEAR = (0.36, 0.64)  # where in a cut the target lies
NODULE_DISTANCE_MM = (17.0, 36.0)
NODULE_MAX_RADIUS_MM = 10.0
EARLY_CONTEXT, LATE_CONTEXT = (24, 36), (40, 60)  # cells of a cut's side, beyond the target's own
OUTER_LAYERS = ("first.convolution", "by_guess", "head")
CUTS, WHOLE_FROM = 4, 0.5  # from this progress on, a batch of the whole search area comes with so many of cuts


def new_network(scenes: Sequence[Scene]) -> Segmenter:
    return pretrained(Segmenter(scenes))


def batch_shapes(scene: Scene, progress: float, rng: np.random.Generator) -> list[tuple[int, int]]:
    """Small cuts train the most for their cost. Later come wider ones, and the whole area with its look-alikes."""
    target = 2 * scene.path.radius_mm / scene.view.mm_per_px
    contexts = rng.integers(*(EARLY_CONTEXT if progress < 0.8 else LATE_CONTEXT), CUTS)
    sides = [STRIDE * round((target + context) / STRIDE) for context in contexts.tolist()]
    rows, columns = scene.view.shape
    return [(min(side, rows), min(side, columns)) for side in sides] + [(rows, columns)] * (progress > WHOLE_FROM)


def draw(scene: Scene, count: int, shape: tuple[int, int], rng: np.random.Generator) -> Batch:
    view, phase = scene.view, scene.phases[rng.integers(len(scene.phases))]
    amounts = hardships.mixed(count, rng)
    far = rng.random(count) < FAR_SIZE
    amounts[hardships.SHRUNK][far], amounts[hardships.SWOLLEN][far] = (
        1,
        hardships.log_uniform(FAR_SIZES, far.sum(), rng),
    )
    days = draw_days(phase.centroid_mm, scene.path, amounts, rng)
    cells = view.pixel_from_room(days.tumours.centroids_mm)
    size = np.array(shape[::-1])
    near = cells - size * rng.uniform(*NEAR, (count, 2))
    anywhere = rng.uniform(0, 1, (count, 2)) * (view.shape[::-1] - size)
    corners = np.where(rng.random((count, 1)) < (1 if shape == view.shape else ELSEWHERE), anywhere, near)
    other_anatomy = rng.random(count) < OTHER_ANATOMY
    present = (rng.random(count) >= ABSENT) & ~other_anatomy

    integrals, contours = torch.zeros(2, count, *shape, device=scene.device)
    paint_chest(integrals, view, corners, phase, days, ~other_anatomy)
    turned = _turned_about(scene, days, rng)
    clutter = rng.uniform(0, 0.6, count) * (rng.random(count) < CLUTTERED)
    for stack, layer in zip(phase.chest, days.chest, strict=True):
        extra = np.where(other_anatomy, 1, clutter if stack is phase.bone or stack is phase.lung else 0)
        paint(integrals, view, corners, stack, turned, layer.gains * extra)
    # The planned phase's contour is the one that a person drew, so its tumour is used in half the images.
    owner = scene.phases[0] if rng.random() < 0.5 else phase
    paint_tumours(integrals, view, corners, owner, days.tumours, present)
    paint_contours(contours, view, corners, owner, days.tumours, present)
    nodules = rng.uniform(0.6, 1.2, count) * (rng.random(count) < np.where(other_anatomy, 0.5, SECOND_NODULE))
    paint(integrals, view, corners, owner.tumour, poses_for_phase(_second_nodules(scene, days, rng), owner), nodules)

    tumours = circles(scene, days.tumours, corners)
    add_bodies(integrals, tumours, view.mm_per_px, amounts, rng)
    attenuations = expose(integrals, tumours, view.mm_per_px, amounts, rng)
    images = mark_angle(normalise(attenuations, lambda matrix: to_device(scene.device, matrix)[0]), scene.gantry_deg)
    labels = np.column_stack([np.where(present[:, None], cells - corners, np.nan), days.tumours.sizes])
    return Batch(images, (contours / 2).clamp(0, 1), *to_device(scene.device, labels))


def optimisers(network: Finder) -> list[torch.optim.Optimizer]:
    """Muon for the inner layers, where it needs far fewer steps than Adam."""
    inner = [
        layer.weight
        for name, layer in network.named_modules()
        if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear) and not name.endswith(OUTER_LAYERS)
    ]
    rest = [weight for weight in network.parameters() if all(weight is not other for other in inner)]
    return [Muon(inner, lr=0.025), torch.optim.Adam(rest, lr=0.006, betas=(0.9, 0.98), fused=True)]


def learning_rate(progress: float) -> float:
    return min(0.1 + progress / 0.02, 1, (1 - progress) / 0.8 + 0.005)


def _about_beam(scene: Scene, angles: Floats) -> Floats:
    beam = scene.path.planned_mm - scene.view.source_mm
    return np.asarray(Rotation.from_rotvec(angles[:, None] * beam / np.linalg.norm(beam)).as_matrix())


def _turned_about(scene: Scene, days: Days, rng: np.random.Generator) -> Poses:
    angles = rng.uniform(0.5, 2 * np.pi - 0.5, len(days.tumours.centroids_mm))
    return replace(days.bone.poses, matrix=_about_beam(scene, angles))


def _second_nodules(scene: Scene, days: Days, rng: np.random.Generator) -> Poses:
    """Copies of the tumour, turned and resized, beside its place in the lung."""
    count, lung = len(days.tumours.centroids_mm), days.lung.poses
    scale = rng.uniform(0.6, 1.2, (count, 1, 1)) * min(1, NODULE_MAX_RADIUS_MM / scene.path.radius_mm)
    sideways = np.cross(scene.path.planned_mm - scene.view.source_mm, rng.normal(size=(count, 3)))
    sideways *= rng.uniform(*NODULE_DISTANCE_MM, (count, 1)) / np.linalg.norm(sideways, axis=1, keepdims=True)
    return Poses(lung.pivot_mm, lung.shift_mm + sideways, scale * _about_beam(scene, rng.uniform(0, 7, count)))
