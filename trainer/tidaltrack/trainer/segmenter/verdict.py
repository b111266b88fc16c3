"""Judge a view on the held-out images."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from msgspec.structs import replace
from numpy.typing import NDArray

from tidaltrack.protocol.geometry import Floats, Pixel
from tidaltrack.protocol.manifest import Recipe, TrainedView
from tidaltrack.protocol.verdict import HardDay, Verdict
from tidaltrack.runtime.imaging.scores import outline_cells, read_scores
from tidaltrack.trainer.segmenter.finder import Finder
from tidaltrack.trainer.segmenter.hardships import HARDSHIPS
from tidaltrack.trainer.segmenter.held_out import SECTORS, Examples
from tidaltrack.trainer.threads import in_parallel

MAX_FALSE_SIGHTINGS = 0.05
MIN_TRACKABLE_SECTORS = SECTORS // 4  # a quarter of a turn shows what was depth
WRONG_MM = 2.0
CIRCLE_95 = 2.448  # the radius that holds 95% of a round normal spread, in standard deviations
AT_ONCE = {"cpu": 16, "cuda": 128}  # images
IMAGES_A_THREAD = 128
NOWHERE = (np.nan, np.nan)


@dataclass(frozen=True)
class Answers:
    peaks: Floats  # [n, (u, v)]; NaN for "not here"
    cells: Floats  # those of them that the runtime would believe
    errors_mm: Floats  # that the network foresaw
    outlines: list[Floats]


def scores_of(network: Finder, images: NDArray[np.floating]) -> Iterator[NDArray[np.float32]]:
    device = next(network.parameters()).device
    for part in torch.from_numpy(images).split(AT_ONCE[device.type]):
        with torch.no_grad():
            batch = network.eval()(part.to(device).float()[:, None]).cpu().numpy()
        yield from batch


def answer(network: Finder, images: NDArray[np.float16], view: TrainedView, recipe: Recipe) -> Answers:
    def read(scores: NDArray[np.float32]) -> tuple[Pixel, Pixel, float, Floats]:
        reading = read_scores(scores, recipe)
        peak, error_mm = reading.cell or NOWHERE, (reading.peaks and reading.peaks[0].error_mm(view)) or np.nan
        outline = outline_cells(scores, recipe, reading.cell) if reading.cell else np.empty((0, 2))
        return peak, NOWHERE if reading.fault(view) else peak, error_mm, outline

    parts = np.split(images, range(IMAGES_A_THREAD, len(images), IMAGES_A_THREAD))
    found = chain(*in_parallel(lambda part: [read(scores) for scores in scores_of(network, part)], parts))
    peaks, cells, errors_mm, outlines = zip(*found, strict=True)
    return Answers(np.array(peaks), np.array(cells), np.array(errors_mm), list(outlines))


def judge(true_cells: Floats, found_cells: Floats, foreseen_mm: Floats, cell_mm: float) -> Verdict:
    present, found = np.isfinite(true_cells[:, 0]), np.isfinite(found_cells[:, 0])
    errors_mm = cell_mm * np.linalg.norm(found_cells - true_cells, axis=1)[present & found]
    held, false_sightings = float(1 - found[present].mean()), float(found[~present].mean())
    shares = errors_mm / foreseen_mm[present & found]
    verdict = Verdict(
        trackable=false_sightings <= MAX_FALSE_SIGHTINGS,
        within_1mm=float((errors_mm < 1).sum() / present.sum()),
        mean_error_mm=float(errors_mm.mean()) if len(errors_mm) else None,
        p95_error_mm=float(np.percentile(errors_mm, 95)) if len(errors_mm) else None,
        false_sightings=false_sightings,
        held=held,
        within_error=float(np.mean(shares <= CIRCLE_95)) if len(shares) and np.isfinite(shares).all() else None,
    )
    return replace(verdict, trackable=False) if verdict.misleading or verdict.blind else verdict


def judged(view: TrainedView, examples: Examples, answers: Answers, short: bool) -> TrainedView:
    """`short` says that training had too few steps for a failure to mean much."""
    cell_mm = view.geometry.mm_per_px * view.area.binning

    def judge_those(chosen: NDArray[np.bool_]) -> Verdict | None:
        chosen = chosen & examples.ordinary
        if not np.isfinite(examples.cells[chosen]).any():
            return None
        return judge(examples.cells[chosen], answers.cells[chosen], answers.errors_mm[chosen], cell_mm)

    count = SECTORS if view.geometry.on_gantry else 0
    sectors = tuple(judge_those(examples.sectors == number) for number in range(count))
    seeing = [number for number, verdict in enumerate(sectors) if verdict and not verdict.blind]
    seen = np.isin(examples.sectors, seeing or range(SECTORS))
    verdict = judge_those(seen) or view.verdict
    if sectors:
        enough = sum(bool(each and each.trackable) for each in sectors) >= MIN_TRACKABLE_SECTORS
        verdict = replace(verdict, trackable=enough and not verdict.misleading)
    misses_mm = cell_mm * np.linalg.norm(answers.cells - examples.cells, axis=1)[seen]
    verdict = replace(
        verdict,
        inconclusive=short and not verdict.trackable,
        hard_days=_hard_days(misses_mm, examples.hardships[seen]),
        size_ratios=view.verdict.size_ratios,
    )
    return replace(view, verdict=verdict, sectors=sectors)


def _hard_days(misses_mm: Floats, hardships: NDArray[np.int_]) -> tuple[HardDay, ...]:
    days = [
        HardDay(hardship.words, *(float(share.mean()) for share in (own < 1, np.isnan(own), own > WRONG_MM)))
        for number, hardship in enumerate(HARDSHIPS)
        if len(own := misses_mm[hardships == number])
    ]
    return tuple(sorted(days, key=lambda day: day.within_1mm))
