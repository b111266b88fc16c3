"""What our recipe asks for: a narrow peak that competes with "not here", its error, a size and an outline."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.imaging.scores import PEAK_RADIUS, PEAK_SIGMA_CELLS
from tidaltrack.trainer.segmenter.detector import to_device
from tidaltrack.trainer.segmenter.network import COARSE, Heads
from tidaltrack.trainer.segmenter.recipe import Batch

MISS_PER_ERROR = math.sqrt(math.pi / 2)  # the mean distance in a plane, over the standard deviation along one axis
USUAL_MISS_CELLS, LEAST_MISS_CELLS = 0.5, 0.15


def loss(heads: Heads, batch: Batch) -> Tensor:
    logits, (rows, columns) = heads.peak[:, 0], heads.peak.shape[2:]
    cells = np.nan_to_num(batch.cells, nan=-100)
    across, down = (_bell(cells[:, axis], size, logits.device) for axis, size in enumerate((columns, rows)))
    # What the bell does not put on the image belongs to "not here", whose logit is 0.
    expected = (down[:, None] @ logits @ across[:, :, None]).flatten()
    finding = functional.softplus(logits.flatten(1).logsumexp(dim=1)) - expected
    masks = functional.pixel_unshuffle(batch.masks[:, None], COARSE)
    outline = functional.binary_cross_entropy_with_logits(heads.outline, masks)
    return finding.mean() + _measuring(heads, cells, batch.sizes).sum() / len(logits) + 3 * outline


def _bell(centres: Floats, size: int, device: torch.device) -> Tensor:
    distance = (np.arange(size) - centres[:, None]) / PEAK_SIGMA_CELLS
    bell = np.exp(-0.5 * distance**2) * (abs(distance) < 5) / (PEAK_SIGMA_CELLS * np.sqrt(2 * np.pi))
    return to_device(bell, device)


def _measuring(heads: Heads, cells: Floats, sizes: Floats) -> Tensor:
    """For each image with a whole peak: the position, its error and the size, read as the runtime reads them."""
    nearest, device = np.round(cells).astype(int), heads.peak.device
    whole = ((nearest >= PEAK_RADIUS) & (nearest < np.array(heads.peak.shape[:1:-1]) - PEAK_RADIUS)).all(axis=1)
    steps = np.indices((2 * PEAK_RADIUS + 1,) * 2).reshape(2, -1).T - PEAK_RADIUS
    images, window = np.flatnonzero(whole)[:, None], nearest[whole, None] + steps
    weights = heads.peak[images, 0, window[..., 1], window[..., 0]].softmax(dim=1)[..., None]
    offsets = (weights * to_device(window - cells[whole, None], device)).sum(dim=1)
    measures = heads.measures[images, :, window[..., 1] // COARSE, window[..., 0] // COARSE]
    log_error, log_size = (weights.detach() * measures).sum(dim=1).T
    misses, foreseen = (offsets.square().sum(dim=1) + 0.0025).sqrt(), MISS_PER_ERROR * log_error.exp()
    # An image that is foreseen to be hard counts for less, so that hard days do not cost the others their precision.
    placing = misses * USUAL_MISS_CELLS / foreseen.detach().clamp(min=LEAST_MISS_CELLS)
    foreseeing = misses.detach() / foreseen + log_error  # least where the mean miss is the one foreseen
    sizing: Tensor = (log_size - to_device(np.log(sizes[whole]), device)).abs()
    return torch.add(placing + 2 * sizing, foreseeing, alpha=0.3)
