"""What our recipe asks for: a narrow peak that competes with "not here", a place and its error, a size, an outline."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from tidaltrack.runtime.imaging.scores import PEAK_RADIUS, PEAK_SIGMA_CELLS
from tidaltrack.trainer.segmenter.finder import COARSE, Heads
from tidaltrack.trainer.segmenter.network import Segmenter
from tidaltrack.trainer.segmenter.recipe import Batch
from tidaltrack.trainer.segmenter.refiner import Guess

MISS_PER_ERROR = math.sqrt(math.pi / 2)  # the mean distance in a plane, over the standard deviation along one axis
USUAL_MISS_CELLS, LEAST_MISS_CELLS = 0.5, 0.15
REFINED_CELLS = 5.0  # a peak this near is of the tumour, so the error that is foreseen must cover it
FINDER_PLACING = 0.2  # the refiner makes up for a rough position, but not for a tumour that was missed


def loss(network: Segmenter, batch: Batch) -> Tensor:
    cells, log_sizes = batch.labels[:, :2].nan_to_num(-100), batch.labels[:, 2].log()
    heads, guess, answer, _ = network.stages(batch.images[:, None], near=cells)
    rows, columns = heads.outline.shape[2:]
    masks = batch.masks.view(-1, rows, COARSE, columns, COARSE).permute(0, 2, 4, 1, 3).flatten(1, 2)
    outline = functional.binary_cross_entropy_with_logits(heads.outline, masks)
    each = _finding(heads.peak[:, 0], cells) + _measuring(heads, cells, log_sizes)
    return (each + _refining(guess, answer, cells, log_sizes)).mean() + 3 * outline


def _finding(logits: Tensor, cells: Tensor) -> Tensor:
    """What the Gaussian does not put on the image belongs to "not here", whose logit is 0."""
    rows, columns = logits.shape[1:]
    distance = (torch.arange(max(rows, columns), device=cells.device) - cells[:, :, None]) / PEAK_SIGMA_CELLS
    gaussian = (
        (-0.5 * distance.clamp(-5, 5) ** 2).exp() * (distance.abs() < 5) / (PEAK_SIGMA_CELLS * math.sqrt(math.tau))
    )
    expected = (gaussian[:, 1:, :rows] @ logits @ gaussian[:, 0, :columns, None]).flatten()
    return functional.softplus(logits.flatten(1).logsumexp(dim=1)) - expected


def _measuring(heads: Heads, cells: Tensor, log_sizes: Tensor) -> Tensor:
    """The finder's position, its error and the size, in each image that has a whole peak."""
    nearest, (rows, columns) = cells.round(), heads.peak.shape[2:]
    u, v = nearest.unbind(dim=1)
    whole = (nearest.amin(dim=1) >= PEAK_RADIUS) & (u < columns - PEAK_RADIUS) & (v < rows - PEAK_RADIUS)
    centroids, measures, _ = (each[:, 0] for each in heads.around(nearest.long()[:, None]))
    return _placing(centroids - cells, measures[:, 0], measures[:, 1] - log_sizes, FINDER_PLACING) * whole


def _refining(guess: Guess, answer: Guess, cells: Tensor, log_sizes: Tensor) -> Tensor:
    """Wherever the finder points, if that is the tumour, so that the error is that of the answers that it gives."""
    right: Tensor = (guess.cells - cells).norm(dim=1) <= REFINED_CELLS
    return right * _placing(answer.cells - cells, answer.log_errors, answer.log_sizes - log_sizes)


def _placing(off_cells: Tensor, log_errors: Tensor, off_log_sizes: Tensor, weight: float = 1) -> Tensor:
    misses = (off_cells.square().sum(dim=1) + 0.0025).sqrt()
    foreseen = MISS_PER_ERROR * log_errors.exp()
    # An image that is foreseen to be hard counts for less, so that hard days do not cost the others their precision.
    placing = weight * misses * USUAL_MISS_CELLS / foreseen.detach().clamp(min=LEAST_MISS_CELLS)
    foreseeing = misses.detach() / foreseen + log_errors  # least where the mean miss is the one foreseen
    return torch.add(placing + 2 * off_log_sizes.abs(), foreseeing, alpha=0.3)
