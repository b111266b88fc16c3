"""What our recipe asks for: a narrow peak that competes with "not here", a place and its error, a size, an outline."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.imaging.scores import PEAK_RADIUS, PEAK_SIGMA_CELLS
from tidaltrack.trainer.segmenter.detector import to_device
from tidaltrack.trainer.segmenter.finder import COARSE, Heads
from tidaltrack.trainer.segmenter.network import Segmenter
from tidaltrack.trainer.segmenter.recipe import Batch
from tidaltrack.trainer.segmenter.refiner import Guess

MISS_PER_ERROR = math.sqrt(math.pi / 2)  # the mean distance in a plane, over the standard deviation along one axis
USUAL_MISS_CELLS, LEAST_MISS_CELLS = 0.5, 0.15
FINDER_PLACING = 0.2  # the refiner makes up for a rough position, but not for a tumour that was missed


def loss(network: Segmenter, batch: Batch) -> Tensor:
    heads, guess, answer = network.stages(batch.images[:, None])
    cells, (rows, columns) = np.nan_to_num(batch.cells, nan=-100), heads.outline.shape[2:]
    masks = batch.masks.view(-1, rows, COARSE, columns, COARSE).permute(0, 2, 4, 1, 3).flatten(1, 2)
    outline = functional.binary_cross_entropy_with_logits(heads.outline, masks)
    each = _finding(heads.peak[:, 0], cells) + _measuring(heads, cells, batch.sizes)
    return (each + _refining(guess, answer, cells, batch.sizes)).mean() + 3 * outline


def _finding(logits: Tensor, cells: Floats) -> Tensor:
    """What the bell does not put on the image belongs to "not here", whose logit is 0."""
    across, down = (_bell(cells[:, axis], size, logits.device) for axis, size in enumerate(logits.shape[:0:-1]))
    expected = (down[:, None] @ logits @ across[:, :, None]).flatten()
    return functional.softplus(logits.flatten(1).logsumexp(dim=1)) - expected


def _bell(centres: Floats, size: int, device: torch.device) -> Tensor:
    distance = (np.arange(size) - centres[:, None]) / PEAK_SIGMA_CELLS
    bell = np.exp(-0.5 * distance**2) * (abs(distance) < 5) / (PEAK_SIGMA_CELLS * np.sqrt(2 * np.pi))
    return to_device(bell, device)


def _measuring(heads: Heads, cells: Floats, sizes: Floats) -> Tensor:
    """The finder's position, its error and the size, in each image that has a whole peak."""
    nearest, device = np.round(cells), heads.peak.device
    whole = ((nearest >= PEAK_RADIUS) & (nearest < np.array(heads.peak.shape[:1:-1]) - PEAK_RADIUS)).all(axis=1)
    centroids, measures, _ = heads.around(to_device(nearest, device).long())
    return _placing(centroids, measures[:, 0], measures[:, 1], cells, sizes, FINDER_PLACING) * to_device(whole, device)


def _refining(guess: Guess, answer: Guess, cells: Floats, sizes: Floats) -> Tensor:
    """Wherever the finder points, if that is the tumour, so that the error is that of the answers that it gives."""
    right: Tensor = ((guess.cells - to_device(cells, guess.cells.device)).norm(dim=1) <= PEAK_RADIUS).float()
    return right * _placing(answer.cells, answer.log_errors, answer.log_sizes, cells, sizes)


def _placing(
    found: Tensor, log_errors: Tensor, log_sizes: Tensor, cells: Floats, sizes: Floats, weight: float = 1
) -> Tensor:
    misses = ((found - to_device(cells, found.device)).square().sum(dim=1) + 0.0025).sqrt()
    foreseen = MISS_PER_ERROR * log_errors.exp()
    # An image that is foreseen to be hard counts for less, so that hard days do not cost the others their precision.
    placing = weight * misses * USUAL_MISS_CELLS / foreseen.detach().clamp(min=LEAST_MISS_CELLS)
    foreseeing = misses.detach() / foreseen + log_errors  # least where the mean miss is the one foreseen
    sizing = (log_sizes - to_device(np.log(sizes), found.device)).abs()
    return torch.add(placing + 2 * sizing, foreseeing, alpha=0.3)
