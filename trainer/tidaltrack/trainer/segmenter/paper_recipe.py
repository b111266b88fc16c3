"""The recipe of Takahashi et al.: rigid offsets on a grid, gamma, noise, and softmax cross-entropy."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from tidaltrack.trainer.device import to_device
from tidaltrack.trainer.drr.camera import Poses
from tidaltrack.trainer.drr.slabs import paint
from tidaltrack.trainer.segmenter.detector import standard_noise
from tidaltrack.trainer.segmenter.finder import Finder
from tidaltrack.trainer.segmenter.hardships import log_uniform
from tidaltrack.trainer.segmenter.recipe import Batch
from tidaltrack.trainer.segmenter.scene import Scene

PRIOR_LOGITS = (0.0, -3.0)
SHIFTS_MM = (-6, -3, 0, 3, 6)
TURNS_DEG = (-2, -1, 0, 1, 2)
GAMMA = (0.4, 2.5)
NOISE = 25 / 255  # the paper gives 25 and no scale


def new_network(scenes: Sequence[Scene]) -> Finder:
    return Finder(PRIOR_LOGITS)


def batch_shapes(scene: Scene, progress: float, rng: np.random.Generator) -> list[tuple[int, int]]:
    return [scene.view.shape]


def draw(scene: Scene, count: int, shape: tuple[int, int], rng: np.random.Generator) -> Batch:
    integrals, contours = torch.zeros(2, count, *shape, device=scene.device)
    shifts_mm = rng.choice(SHIFTS_MM, (count, 3)).astype(float)
    turns = Rotation.from_euler("xyz", rng.choice(TURNS_DEG, (count, 3)), degrees=True).as_matrix()
    phase, corners, gains = scene.phases[rng.integers(len(scene.phases))], np.zeros((count, 2)), np.ones(count)
    # The patient turns about the isocentre, which is this same turn about the tumour and a further shift.
    centroids_mm = turns @ phase.centroid_mm + shifts_mm
    poses = Poses(phase.centroid_mm, centroids_mm - phase.centroid_mm, turns)
    for stack in (*phase.chest, phase.tumour):
        paint(integrals, scene.view, corners, stack, poses, gains)
    paint(contours, scene.view, corners, phase.contour, poses, gains)

    low, high = (end[:, None, None] for end in integrals.flatten(1).aminmax(dim=1))
    labels = np.column_stack([scene.view.pixel_from_room(centroids_mm), np.ones(count)])
    gammas, labels_ = to_device(scene.device, log_uniform(GAMMA, count, rng)[:, None, None], labels)
    grey = ((integrals - low) / (high - low + 1e-9)) ** gammas
    images = (grey + NOISE * standard_noise(grey, rng)).clamp(0, 1)
    return Batch(images, (contours > 1).float(), labels_)


def loss(network: Finder, batch: Batch) -> Tensor:
    return torch.nn.functional.cross_entropy(network(batch.images[:, None])[:, :2], batch.masks.long())


def optimisers(network: Finder) -> list[torch.optim.Optimizer]:
    return [torch.optim.Adam(network.parameters(), fused=True)]


def learning_rate(progress: float) -> float:
    return 1.0
