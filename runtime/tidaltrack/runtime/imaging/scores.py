"""Read a position, its error, a size and an outline from a segmenter's scores, and say whether to believe them.

The default recipe's channels are logits for "the centroid is in this cell" and "this cell is in the target".
The first competes in one softmax with "not here", whose logit is 0. Two more hold the logarithms of the error and of
the size; a model of version 1 lacks them. The paper's first two are background and target.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from tidaltrack.protocol.decision import Hold
from tidaltrack.protocol.geometry import Floats
from tidaltrack.protocol.manifest import Recipe, TrainedView
from tidaltrack.runtime.backends import Image

MIN_CONFIDENCE = 0.8
MIN_GLIMPSE = 0.55  # a peak that is more likely the tumour than not
MAX_ERROR_CELLS = 0.85  # with the usual cells, this puts 95% of positions within 2 mm
CANDIDATES = 3  # the most peaks that are read
PEAK_RADIUS = 3  # cells
PEAK_SIGMA_CELLS = 1.0  # of the peak that training asks for; the network widens it by its own doubt
MIN_ERROR_CELLS = 0.22  # in version 1, what the width of a sharp peak does not show


@dataclass(frozen=True)
class Reading:
    cell: tuple[float, float] | None  # (u, v); None when the target was not found
    confidence: float
    error_cells: float | None = None  # the standard deviation of u and of v
    size_ratio: float | None = None  # the diameter over the plan's
    glimpse: tuple[float, float] | None = None  # the peak that those two are of, even if it is no position

    def error_mm(self, view: TrainedView) -> float | None:
        return self.error_cells and self.error_cells * view.area.binning * view.geometry.mm_per_px

    def fault(self, view: TrainedView) -> Hold | None:
        smallest, largest = view.verdict.size_ratios
        if self.size_ratio is not None and not smallest <= self.size_ratio <= largest:
            return Hold.TUMOUR_CHANGED
        if not (self.error_cells or 0) <= MAX_ERROR_CELLS:
            return Hold.POOR_IMAGE
        return None if self.cell else Hold.LOW_CONFIDENCE


def read_scores(scores: Image, recipe: Recipe) -> Reading:
    return _read_peak(scores) if recipe == "default" else _read_area(_inside(scores, recipe))


def outline_cells(scores: Image, recipe: Recipe, cell: tuple[float, float]) -> Floats:
    """The (u, v) corners of the piece of target that is nearest to `cell`."""
    logits = _inside(scores, recipe)
    left, top, width, height = cv2.boundingRect((logits > 0).view(np.uint8))
    corner = max(left - 1, 0), max(top - 1, 0)
    doubled = cv2.resize(logits[corner[1] : top + height + 1, corner[0] : left + width + 1], None, fx=2, fy=2)
    inside, offset = (doubled > 0).view(np.uint8), (2 * corner[0], 2 * corner[1])
    pieces, _ = cv2.findContours(inside, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE, offset=offset)
    if not pieces:
        return np.empty((0, 2))
    centre = (2 * cell[0] + 0.5, 2 * cell[1] + 0.5)
    nearest = max(pieces, key=lambda piece: cv2.pointPolygonTest(piece, centre, True))
    return np.asarray(cv2.approxPolyDP(nearest, 0.9, True)[:, 0] / 2 - 0.25, float)


def _inside(scores: Image, recipe: Recipe) -> Image:
    """The logit of each cell being in the target."""
    return np.asarray(scores[1] if recipe == "default" else scores[1] - scores[0])


def _read_peak(scores: Image) -> Reading:
    """The confidence is the probability that the centroid lies within PEAK_RADIUS of the best cell."""
    logits = scores[0]
    row, column = divmod(int(logits.argmax()), logits.shape[1])
    best = float(logits[row, column])
    if not math.isfinite(best):
        return Reading(None, 0.0)
    odds = np.exp(np.maximum(logits - best, -50))
    top, left = max(row - PEAK_RADIUS, 0), max(column - PEAK_RADIUS, 0)
    window = np.s_[..., top : row + PEAK_RADIUS + 1, left : column + PEAK_RADIUS + 1]
    peak = odds[window]
    total = float(peak.sum())
    confidence = total / (float(odds.sum()) + math.exp(min(-best, 50.0)))
    # A peak that the edge cuts off would give a position pulled inwards.
    if peak.size < (2 * PEAK_RADIUS + 1) ** 2 or not confidence >= MIN_GLIMPSE:
        return Reading(None, confidence)
    u, v = _centroid(peak)
    cell = (left + u, top + v) if confidence >= MIN_CONFIDENCE else None
    if len(scores) > 2:
        error_cells, size_ratio = np.exp((scores[2:][window] * peak).sum(axis=(1, 2)) / total).tolist()
        return Reading(cell, confidence, error_cells, size_ratio, (left + u, top + v))
    steps = np.arange(len(peak))
    variance = (peak.sum(axis=0) @ (steps - u) ** 2 + peak.sum(axis=1) @ (steps - v) ** 2) / (2 * total)
    return Reading(cell, confidence, math.sqrt(MIN_ERROR_CELLS**2 + max(variance - PEAK_SIGMA_CELLS**2, 0)))


def _read_area(logits: Image) -> Reading:
    """As published: the score-weighted centroid of the cells that score above 0.5."""
    score = 0.5 + 0.5 * np.tanh(logits / 2)
    confidence = float(np.nan_to_num(score.max()))
    return Reading(_centroid(np.where(score > 0.5, score, 0)) if confidence > 0.5 else None, confidence)


def _centroid(weights: Image) -> tuple[float, float]:
    moments = cv2.moments(weights.astype(float))
    return moments["m10"] / moments["m00"], moments["m01"] / moments["m00"]
