"""Judge a view on images that the plain ray caster rendered and the network never saw."""

from dataclasses import dataclass

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray

from tidaltrack.protocol.geometry import AS_DESCRIBED, Floats, Pose, View
from tidaltrack.protocol.manifest import Recipe, TrainedView
from tidaltrack.protocol.verdict import Verdict
from tidaltrack.runtime.imaging.prepare import mark_angle, normalise, paper_grey
from tidaltrack.runtime.imaging.scores import read_scores
from tidaltrack.trainer.drr.camera import Poses, cast_moved
from tidaltrack.trainer.drr.tissues import Tissues
from tidaltrack.trainer.planning.patient import Patient
from tidaltrack.trainer.segmenter.area import Path, cell_view
from tidaltrack.trainer.segmenter.day import draw_days
from tidaltrack.trainer.segmenter.detector import USUAL_IMAGER, expose
from tidaltrack.trainer.segmenter.network import Segmenter

DAYS = 20
IMAGES_A_DAY = 12
WITHOUT_EVERY = 6  # one image in this many has no tumour
SECTORS, DAYS_A_SECTOR = 24, 10  # of a gantry
SPREAD = 0.5  # training overdoes the variation on purpose; the verdict is for an ordinary day
TUMOUR_JITTER_MM = 1.0
MIN_WITHIN_1MM = 0.9
MAX_FALSE_SIGHTINGS = 0.05
MIN_TRACKABLE_SECTORS = SECTORS // 4  # a quarter of a turn shows what was depth


@dataclass(frozen=True)
class Examples:
    images: NDArray[np.float16]  # [n, rows, columns], prepared
    cells: Floats  # [n, (u, v)] of the target's centroid; NaN where there is no target
    sectors: NDArray[np.int_]  # of a gantry's turn


@dataclass(frozen=True)
class Answers:
    scores: NDArray[np.float32]
    cells: Floats  # NaN for "not here"


def held_out(
    patient: Patient, tissues: Tissues, view: TrainedView, path: Path, recipe: Recipe, rng: np.random.Generator
) -> Examples:
    """A gantry is judged at other angles than it learned, and not where the target is off its panel."""
    poses, images_a_day = [AS_DESCRIBED] * DAYS, IMAGES_A_DAY
    if view.geometry.on_gantry:
        count, images_a_day = SECTORS * DAYS_A_SECTOR, IMAGES_A_DAY // 2
        poses = [Pose(360 * (day + 0.5) / count) for day in range(count)]
    images, cells, sectors = [], [], []
    for number, pose in enumerate(poses):
        if (grid := cell_view(view, pose)).shows(path.planned_mm):
            attenuations, true_cells = _day(patient, tissues, grid, path, images_a_day, rng)
            prepared = mark_angle(normalise(attenuations), pose.gantry_deg)
            images += list(prepared) if recipe == "default" else [paper_grey(each) for each in attenuations]
            cells += true_cells
            sectors += [number * SECTORS // len(poses)] * len(true_cells)
    return Examples(np.array(images, np.float16), np.array(cells), np.array(sectors))


def _day(
    patient: Patient, tissues: Tissues, view: View, path: Path, count: int, rng: np.random.Generator
) -> tuple[NDArray[np.float32], list[Floats]]:
    def rendered(name: str, poses: Poses, gains: Floats) -> NDArray[np.float32]:
        return np.asarray(cast_moved(patient, getattr(tissues, name), view, poses) * gains[:, None, None], np.float32)

    day = draw_days(path.planned_mm, path.inhale, 1, rng, SPREAD)
    layers = {"bone": day.bone, "soft": day.soft, "lung": day.lung}
    background = sum(rendered(name, layer.poses, layer.gains) for name, layer in layers.items())
    shifts_mm = day.lung.poses.shift_mm + rng.normal(0, TUMOUR_JITTER_MM, (count, 3))
    present = np.arange(count) % WITHOUT_EVERY > 0
    poses = Poses(path.planned_mm, shifts_mm, day.tumour.poses.matrix.repeat(count, axis=0))
    integrals = torch.from_numpy(background + rendered("tumour", poses, day.tumour.gains * present))
    cells = np.where(present[:, None], view.pixel_from_room(path.planned_mm + shifts_mm), np.nan)
    fair = ~present | [view.shows(point_mm) for point_mm in path.planned_mm + shifts_mm]
    return expose(integrals, None, view.mm_per_px, USUAL_IMAGER, rng).numpy()[fair], list(cells[fair])


def answer(network: Segmenter, images: NDArray[np.float16], recipe: Recipe) -> Answers:
    with torch.no_grad():
        parts = torch.from_numpy(images).float()[:, None].split(16)
        scores = torch.cat([network.eval()(part) for part in parts]).numpy()
    return Answers(scores, np.array([read_scores(score, recipe).cell or (np.nan, np.nan) for score in scores]))


def judge(true_cells: Floats, found_cells: Floats, cell_mm: float) -> Verdict:
    present, found = np.isfinite(true_cells[:, 0]), np.isfinite(found_cells[:, 0])
    errors_mm = cell_mm * np.linalg.norm(found_cells - true_cells, axis=1)[present & found]
    within_1mm, false_sightings = float((errors_mm < 1).sum() / present.sum()), float(found[~present].mean())
    verdict = Verdict(
        trackable=within_1mm >= MIN_WITHIN_1MM and false_sightings <= MAX_FALSE_SIGHTINGS,
        within_1mm=within_1mm,
        mean_error_mm=float(errors_mm.mean()) if len(errors_mm) else None,
        p95_error_mm=float(np.percentile(errors_mm, 95)) if len(errors_mm) else None,
        false_sightings=false_sightings,
    )
    return msgspec.structs.replace(verdict, trackable=False) if verdict.misleading else verdict


def judged(view: TrainedView, examples: Examples, answers: Answers) -> TrainedView:
    def judge_those(chosen: NDArray[np.bool_]) -> Verdict | None:
        if not np.isfinite(examples.cells[chosen]).any():
            return None
        return judge(examples.cells[chosen], answers.cells[chosen], view.geometry.mm_per_px * view.area.binning)

    count = SECTORS if view.geometry.on_gantry else 0
    sectors = tuple(judge_those(examples.sectors == number) for number in range(count))
    seeing = [number for number, verdict in enumerate(sectors) if verdict and not verdict.blind]
    verdict = judge_those(np.isin(examples.sectors, seeing or range(SECTORS))) or view.verdict
    if sectors:
        enough = sum(bool(each and each.trackable) for each in sectors) >= MIN_TRACKABLE_SECTORS
        verdict = msgspec.structs.replace(verdict, trackable=enough and not verdict.misleading)
    return msgspec.structs.replace(view, verdict=verdict, sectors=sectors)
