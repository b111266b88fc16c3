"""Our recipe: layers that move apart, a varied imager, and a narrow peak that competes with "not here"."""

from dataclasses import replace

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.imaging.prepare import mark_angle, normalise
from tidaltrack.runtime.imaging.scores import PEAK_RADIUS, PEAK_SIGMA_CELLS
from tidaltrack.trainer.drr.camera import Poses
from tidaltrack.trainer.drr.slabs import paint
from tidaltrack.trainer.segmenter.day import Days, draw_days
from tidaltrack.trainer.segmenter.detector import FIXED_IMAGER, GANTRY_IMAGER, expose, to_device
from tidaltrack.trainer.segmenter.layers import Layers
from tidaltrack.trainer.segmenter.muon import Muon
from tidaltrack.trainer.segmenter.network import STRIDE, Segmenter
from tidaltrack.trainer.segmenter.recipe import Batch, Scene

PRIOR_LOGITS = (-8.0, -3.0)
# Shares of the training images.
ABSENT = 0.12
ELSEWHERE = 0.12  # cut from anywhere in the search area
STRANGER = 0.04  # with the anatomy turned about; a nodule in it is not the target
CLUTTERED = 0.15  # with ribs and vessels that the CT does not have
SECOND_NODULE = 0.15
NODULE_DISTANCE_MM = (17.0, 36.0)
NODULE_MAX_RADIUS_MM = 10.0
SHARPNESS = (-1.0, 1.2)  # cut off at 0 and 1
WHOLE_FROM, WHOLE = 0.3, 0.3  # from this progress on, this share of the steps see the whole search area
MAX_CUT_TARGET_CELLS = 28  # more cuts of a large target's middle teach more than a few of all of it


def new_network(scene: Scene) -> Segmenter:
    return Segmenter(PRIOR_LOGITS, scene.view.shape, turns=scene.gantry_deg is not None)


def batch_shape(scene: Scene, progress: float, rng: np.random.Generator) -> tuple[int, int]:
    """Small cuts teach the most for their cost. Later come wider ones, and the whole area with its look-alikes."""
    if progress > WHOLE_FROM and rng.random() < WHOLE:
        return scene.view.shape
    context = rng.integers(32, 48) if progress < 0.8 else rng.integers(48, 72)
    side = STRIDE * round(
        (min(2 * scene.path.radius_mm / scene.view.mm_per_px, MAX_CUT_TARGET_CELLS) + context) / STRIDE
    )
    return min(side, scene.view.shape[0]), min(side, scene.view.shape[1])


def draw(scene: Scene, count: int, shape: tuple[int, int], rng: np.random.Generator) -> Batch:
    view, phase = scene.view, scene.phases[rng.integers(len(scene.phases))]
    days = draw_days(phase.centroid_mm, scene.path.inhale, count, rng)
    cells = view.pixel_from_room(days.centroids_mm)
    size = np.array(shape[::-1])
    near = cells - size * rng.uniform(0.2, 0.8, (count, 2))
    anywhere = rng.uniform(0, 1, (count, 2)) * (view.shape[::-1] - size)
    corners = np.where(rng.random((count, 1)) < (1 if shape == view.shape else ELSEWHERE), anywhere, near)
    stranger = rng.random(count) < STRANGER
    present = (rng.random(count) >= ABSENT) & ~stranger

    integrals, contours = torch.zeros(2, count, *shape, device=scene.device)
    turned = _turned_about(scene, days, rng)
    clutter = rng.uniform(0, 0.6, count) * (rng.random(count) < CLUTTERED)
    for stack, layer in ((phase.bone, days.bone), (phase.soft, days.soft), (phase.lung, days.lung)):
        paint(integrals, view, corners, stack, layer.poses, layer.gains * ~stranger)
        extra = np.where(stranger, 1, 0 if stack is phase.soft else clutter)
        paint(integrals, view, corners, stack, turned, layer.gains * extra)
    # The planned phase's contour is the one that a person drew, so its tumour is lent to half the images.
    owner = scene.phases[0] if rng.random() < 0.5 else phase
    poses = _lent(days.tumour.poses, owner)
    paint(contours, view, corners, owner.contour, poses, present.astype(float))
    # A CT blurs the tumour's edge and an X-ray does not, so part of it is drawn as the sharp solid of its contour.
    gains, sharp = days.tumour.gains * present, rng.uniform(*SHARPNESS, count).clip(0, 1)
    paint(integrals, view, corners, owner.tumour, poses, gains * (1 - sharp))
    integrals.addcmul_(contours, to_device(gains * sharp * owner.contrast_per_mm, scene.device)[:, None, None])
    nodules = rng.uniform(0.6, 1.2, count) * (rng.random(count) < np.where(stranger, 0.5, SECOND_NODULE))
    paint(integrals, view, corners, owner.tumour, _lent(_second_nodules(scene, days, rng), owner), nodules)

    circles = np.column_stack([cells - corners, np.full(count, scene.path.radius_mm / view.mm_per_px)])
    imagers = FIXED_IMAGER if scene.gantry_deg is None else GANTRY_IMAGER
    attenuations = expose(integrals, circles, view.mm_per_px, imagers, rng)
    images = mark_angle(normalise(attenuations, lambda matrix: to_device(matrix, scene.device)), scene.gantry_deg)
    return Batch(images, (contours / 2).clamp(max=1), np.where(present[:, None], cells - corners, np.nan))


def loss(scores: Tensor, batch: Batch) -> Tensor:
    logits, (rows, columns) = scores[:, 0], scores.shape[2:]
    cells = np.nan_to_num(batch.cells, nan=-100)
    across, down = (_bell(cells[:, axis], size, scores.device) for axis, size in enumerate((columns, rows)))
    # What the bell does not put on the image belongs to "not here", whose logit is 0.
    expected = (down[:, None] @ logits @ across[:, :, None]).flatten()
    finding = functional.softplus(logits.flatten(1).logsumexp(dim=1)) - expected
    outline = functional.binary_cross_entropy_with_logits(scores[:, 1], batch.masks)
    return finding.mean() + 0.8 * _misses(logits, cells).sum() / len(logits) + 3 * outline


def optimisers(network: Segmenter) -> list[torch.optim.Optimizer]:
    """Muon for the inner convolutions, where it needs far fewer steps than Adam."""
    inner = [weight for weight in network.parameters() if weight.ndim == 4][1:-1]
    rest = [weight for weight in network.parameters() if all(weight is not other for other in inner)]
    return [Muon(inner, lr=0.025), torch.optim.Adam(rest, lr=0.006, betas=(0.9, 0.98), fused=True)]


def learning_rate(progress: float) -> float:
    return min(0.1 + progress / 0.02, 1, (1 - progress) / 0.8 + 0.005)


def _bell(centres: Floats, size: int, device: torch.device) -> Tensor:
    distance = (np.arange(size) - centres[:, None]) / PEAK_SIGMA_CELLS
    bell = np.exp(-0.5 * distance**2) * (abs(distance) < 5) / (PEAK_SIGMA_CELLS * np.sqrt(2 * np.pi))
    return to_device(bell, device)


def _misses(logits: Tensor, cells: Floats) -> Tensor:
    """How far the position is off, in cells, when read as the runtime reads it."""
    nearest = np.round(cells).astype(int)
    whole = ((nearest >= PEAK_RADIUS) & (nearest < np.array(logits.shape[:0:-1]) - PEAK_RADIUS)).all(axis=1)
    steps = np.indices((2 * PEAK_RADIUS + 1,) * 2).reshape(2, -1).T - PEAK_RADIUS
    window = nearest[whole, None] + steps
    weights = logits[np.flatnonzero(whole)[:, None], window[..., 1], window[..., 0]].softmax(dim=1)
    errors = (weights[..., None] * to_device(window - cells[whole, None], logits.device)).sum(dim=1)
    return (errors.square().sum(dim=1) + 0.0025).sqrt()


def _lent(poses: Poses, owner: Layers) -> Poses:
    """The poses that put another phase's tumour in the same places."""
    return Poses(owner.centroid_mm, poses.pivot_mm + poses.shift_mm - owner.centroid_mm, poses.matrix)


def _about_beam(scene: Scene, angles: Floats) -> Floats:
    beam = scene.path.planned_mm - scene.view.source_mm
    return np.asarray(Rotation.from_rotvec(angles[:, None] * beam / np.linalg.norm(beam)).as_matrix())


def _turned_about(scene: Scene, days: Days, rng: np.random.Generator) -> Poses:
    angles = rng.uniform(0.5, 2 * np.pi - 0.5, len(days.centroids_mm))
    return replace(days.bone.poses, matrix=_about_beam(scene, angles))


def _second_nodules(scene: Scene, days: Days, rng: np.random.Generator) -> Poses:
    """Copies of the tumour, turned and resized, beside its place in the lung."""
    count, lung = len(days.centroids_mm), days.lung.poses
    scale = rng.uniform(0.6, 1.2, (count, 1, 1)) * min(1, NODULE_MAX_RADIUS_MM / scene.path.radius_mm)
    sideways = np.cross(scene.path.planned_mm - scene.view.source_mm, rng.normal(size=(count, 3)))
    sideways *= rng.uniform(*NODULE_DISTANCE_MM, (count, 1)) / np.linalg.norm(sideways, axis=1, keepdims=True)
    return Poses(lung.pivot_mm, lung.shift_mm + sideways, scale * _about_beam(scene, rng.uniform(0, 7, count)))
