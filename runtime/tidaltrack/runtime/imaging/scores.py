"""Read the peaks of a segmenter's scores, each with its probability, its error and a size, and read an outline.

The default recipe's channels are logits for "the centroid is in this cell" and "this cell is in the target".
The first competes in one softmax with "not here", whose logit is 0. Two more hold the logarithms of the error and of
the size; a model of version 1 lacks them. The paper's first two are background and target.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from tidaltrack.protocol.decision import Hold
from tidaltrack.protocol.geometry import Floats
from tidaltrack.protocol.manifest import Recipe, TrainedView
from tidaltrack.runtime.backends import Image

MIN_CONFIDENCE = 0.8  # of a peak that is believed
MIN_PROBABILITY = 0.02  # of one that is worth weighing
MAX_ERROR_CELLS = 0.85  # of an image that is judged alone; with the usual cells, this puts 95% of positions within 2 mm
CANDIDATES = 2  # the most peaks that are read
PEAK_RADIUS = 3  # cells
BROAD_CELLS = 2.3  # the error that the least likely peak has beyond what is foreseen
PEAK_SIGMA_CELLS = 1.0  # of the peak that training asks for; the network widens it by its own uncertainty
MIN_ERROR_CELLS = 0.22  # in version 1, what the width of a sharp peak does not show


class Peak(NamedTuple):
    cell: tuple[float, float]  # (u, v)
    probability: float  # that the centroid lies within PEAK_RADIUS of it
    error_cells: float | None = None  # the standard deviation of u and of v
    size_ratio: float | None = None  # the diameter over the plan's

    def error_mm(self, view: TrainedView) -> float | None:
        """An unlikely peak is mostly a broad one, whose error is larger than the network foresees."""
        error_cells = self.error_cells and math.hypot(self.error_cells, BROAD_CELLS * (1 - self.probability))
        return error_cells and error_cells * view.area.binning * view.geometry.mm_per_px

    def fits(self, view: TrainedView) -> bool:
        """Whether its size is one that training covered."""
        smallest, largest = view.verdict.size_ratios
        return self.size_ratio is None or smallest <= self.size_ratio <= largest


class Reading(NamedTuple):
    peaks: tuple[Peak, ...]  # the likeliest first
    absent: float  # the probability of "not here"
    sure: bool = False  # whether the first peak is likely enough by itself

    @property
    def cell(self) -> tuple[float, float] | None:
        return self.peaks[0].cell if self.sure else None

    @property
    def confidence(self) -> float:
        return self.peaks[0].probability if self.peaks else 0.0

    def fault(self, view: TrainedView) -> Hold | None:
        """Of the image judged alone."""
        if self.confidence > 0.5 and not self.peaks[0].fits(view):
            return Hold.TUMOUR_CHANGED
        if self.confidence > 0.5 and not (self.peaks[0].error_cells or 0) <= MAX_ERROR_CELLS:
            return Hold.POOR_IMAGE
        return None if self.sure else Hold.LOW_CONFIDENCE


def read_scores(scores: Image, recipe: Recipe) -> Reading:
    return _read_peaks(scores) if recipe == "default" else _read_area(_inside(scores, recipe))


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


def _read_peaks(scores: Image) -> Reading:
    logits = scores[0]
    if not math.isfinite(best := float(logits.max())):
        return Reading((), 1.0)
    odds, absent = np.exp(np.maximum(logits - best, -50)), math.exp(min(-best, 50.0))
    unread = float(odds.sum())
    total, peaks = unread + absent, []
    for _ in range(CANDIDATES):
        if unread < MIN_PROBABILITY * total:
            break
        row, column = divmod(int(odds.argmax()), odds.shape[1])
        top, left = max(row - PEAK_RADIUS, 0), max(column - PEAK_RADIUS, 0)
        window = np.s_[..., top : row + PEAK_RADIUS + 1, left : column + PEAK_RADIUS + 1]
        peak, odds[window] = odds[window].copy(), 0
        unread -= (mass := float(peak.sum()))
        if peak.size < (2 * PEAK_RADIUS + 1) ** 2:  # the edge cuts it off, so the tumour is leaving the image
            absent += mass
        elif mass >= MIN_PROBABILITY * total:
            u, v = _centroid(peak)
            if len(scores) > 2:
                measures = np.exp((scores[2:][window] * peak).sum(axis=(1, 2)) / mass).tolist()
            else:
                steps = np.arange(len(peak))
                variance = (peak.sum(axis=0) @ (steps - u) ** 2 + peak.sum(axis=1) @ (steps - v) ** 2) / (2 * mass)
                measures = [math.sqrt(MIN_ERROR_CELLS**2 + max(variance - PEAK_SIGMA_CELLS**2, 0))]
            peaks.append(Peak((left + u, top + v), mass / total, *measures))
    peaks.sort(key=lambda peak: -peak.probability)
    return Reading(tuple(peaks), absent / total, bool(peaks) and peaks[0].probability >= MIN_CONFIDENCE)


def _read_area(logits: Image) -> Reading:
    """As published: the score-weighted centroid of the cells that score above 0.5."""
    score = 0.5 + 0.5 * np.tanh(logits / 2)
    if not (best := float(np.nan_to_num(score.max()))) > 0.5:
        return Reading((), 1.0)
    return Reading((Peak(_centroid(np.where(score > 0.5, score, 0)), best),), 1 - best, sure=True)


def _centroid(weights: Image) -> tuple[float, float]:
    moments = cv2.moments(weights.astype(float))
    return moments["m10"] / moments["m00"], moments["m01"] / moments["m00"]
