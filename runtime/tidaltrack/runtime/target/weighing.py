"""Weigh each image's peaks against the expected position and the other views' peaks, and keep a score for each view.

This is probabilistic data association with a track score. Successive images share their errors, so the score is a
running mean of their log-likelihood ratios, and not a sum.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np

from tidaltrack.protocol.decision import Sighting
from tidaltrack.protocol.geometry import Floats, View
from tidaltrack.protocol.holds import Hold
from tidaltrack.runtime.imaging.evidence import Evidence
from tidaltrack.runtime.imaging.scores import MIN_CONFIDENCE
from tidaltrack.runtime.target.association import GATE_SIGMAS, LONE_REACH_MM
from tidaltrack.runtime.target.estimator import Prediction
from tidaltrack.runtime.target.filter_bank import eye
from tidaltrack.runtime.target.rays import Ray

SEARCHED_MM2 = 1500.0  # about where training puts the tumour, and so where a network's odds are spread
MIN_ERROR_CHANCE = 0.005  # no network is trusted further, and an image that is surer than this needs no weighing
CONTINUITY = 2.5  # the odds that what was the tumour a moment ago still is, before this image is seen
MEMORY_S, MAX_LOG_RATIO = 0.25, 2.5  # so that a tumour that has gone is noticed within 0.3 s


class Weighing:
    def __init__(self) -> None:
        self._scores: dict[str, tuple[float, float]] = {}  # each view's latest time, and its score then

    def weigh(
        self, prediction: Prediction, views: Mapping[str, View], seen: Mapping[str, Sighting]
    ) -> dict[str, Sighting]:
        """For each view: the peak that is the tumour, or a fault, or neither if the image is too weak to say."""
        time_s = prediction.time_s
        evidence = {name: Evidence.in_sighting(sighting) for name, sighting in seen.items()}
        shares = _associated(prediction, [(views[name], each) for name, each in evidence.items()])
        for (name, each), own in zip(evidence.items(), shares, strict=True):
            if each.peaks or each.absent:
                last_s, score = self._scores.get(name, (-math.inf, 0.0))
                kept = math.exp(min(last_s - time_s, 0) / MEMORY_S)
                self._scores[name] = time_s, kept * score + (1 - kept) * min(_log_ratio(each, own), MAX_LOG_RATIO)
        total = sum(score * math.exp(-abs(time_s - at_s) / MEMORY_S) for at_s, score in self._scores.values())
        return {
            name: _verdict(each, own, self._scores.get(name, (0, 0))[1], total)
            for (name, each), own in zip(evidence.items(), shares, strict=True)
        }


def _verdict(evidence: Evidence, shares: Sequence[float], score: float, total: float) -> Sighting:
    """A view whose score is not positive is judged alone, so that its ray is tested against the others."""
    if _certain(evidence) or (evidence.pixel and not score > 0):
        return evidence.alone
    if not total > 0:
        return evidence.alone if evidence.pixel else Sighting(confidence=evidence.confidence, fault=Hold.LOW_CONFIDENCE)
    chosen = (peak for peak, share in zip(evidence.peaks, shares, strict=True) if share >= MIN_CONFIDENCE and score > 0)
    return next(chosen, Sighting(confidence=evidence.confidence))


def _certain(evidence: Evidence) -> bool:
    """Of one place, or that the tumour is not there. So is an image that was refused."""
    return max(evidence.absent, evidence.peaks[0].confidence if evidence.peaks else 0) > 1 - MIN_ERROR_CHANCE or not (
        evidence.peaks or evidence.absent
    )


def _log_ratio(evidence: Evidence, shares: Sequence[float]) -> float:
    """That the tumour is where the track has it, against that it is elsewhere or absent."""
    here = sum(peak.confidence * share for peak, share in zip(evidence.peaks, shares, strict=True))
    anywhere = max(0.0, 1 - evidence.absent - sum(peak.confidence for peak in evidence.peaks))
    return math.log(CONTINUITY * (here + anywhere + MIN_ERROR_CHANCE) / (max(0.0, 1 - here) + MIN_ERROR_CHANCE))


def _associated(prediction: Prediction, views: Sequence[tuple[View, Evidence]]) -> list[list[float]]:
    """For each peak of each view, the probability that it is the tumour, over all choices of a peak or none in each."""
    if all(_certain(each) or not each.peaks for _, each in views):
        return [[float(not place) for place in range(len(each.peaks))] for _, each in views]
    mean_mm, covariance_mm2 = prediction.bank.position
    options = [_options(view, each, mean_mm) for view, each in views]
    choices = np.array(list(product(*(range(len(each)) for each in options)))).T
    summed = np.sum([each[chosen] for each, chosen in zip(options, choices, strict=True)], axis=0)
    prior = np.linalg.inv(covariance_mm2 + (LONE_REACH_MM / GATE_SIGMAS) ** 2 * eye(3))
    information, vector = prior + summed[:, :3, :3], summed[:, :3, 3:]  # the Gaussian's information form
    explained = (vector.mT @ np.linalg.solve(information, vector))[:, 0, 0]
    fit = explained - summed[:, 3, 3] - np.linalg.slogdet(information)[1]
    weights = np.exp((fit - fit.max()) / 2)
    return [(np.bincount(chosen, weights) / weights.sum())[:-1].tolist() for chosen in choices]


def _options(view: View, evidence: Evidence, mean_mm: Floats) -> Floats:
    """For each peak, and then for none: -2 × the log-likelihood, a quadratic form in (the move from the mean, -1)."""
    forms = np.zeros((len(evidence.peaks) + 1, 4, 4))
    for form, peak in zip(forms, evidence.peaks, strict=False):
        assert peak.pixel
        ray = Ray.through(peak.pixel, view, peak.error_mm)
        rows = np.column_stack([ray.across, ray.across @ (ray.source_mm - mean_mm)]) / ray.error_mm
        form[:] = rows.T @ rows
        form[3, 3] -= 2 * math.log(peak.confidence / (2 * math.pi * ray.error_mm**2))
    unplaced = max(MIN_ERROR_CHANCE, 1 - sum(peak.confidence for peak in evidence.peaks))
    forms[-1, 3, 3] = -2 * math.log(unplaced / SEARCHED_MM2)
    return forms
