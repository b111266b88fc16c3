"""Judge a view on images that the plain ray caster rendered and the network never saw."""

from dataclasses import dataclass

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray

from tidaltrack.protocol.geometry import Floats
from tidaltrack.protocol.manifest import Recipe, Verdict
from tidaltrack.runtime.imaging.prepare import normalise, paper_grey
from tidaltrack.runtime.imaging.scores import read_scores
from tidaltrack.trainer.drr.camera import Poses, cast_moved
from tidaltrack.trainer.drr.tissues import Tissues
from tidaltrack.trainer.planning.patient import Patient
from tidaltrack.trainer.segmenter.day import Placed, draw_days
from tidaltrack.trainer.segmenter.detector import USUAL_IMAGER, expose
from tidaltrack.trainer.segmenter.network import Segmenter
from tidaltrack.trainer.segmenter.recipe import Scene

DAYS = 20
IMAGES_A_DAY = 12  # the last two of them without the tumour
SPREAD = 0.5  # training overdoes the variation on purpose; the verdict is for an ordinary day
TUMOUR_JITTER_MM = 1.0
MIN_WITHIN_1MM = 0.9
MAX_FALSE_SIGHTINGS = 0.05


@dataclass(frozen=True)
class Examples:
    images: NDArray[np.float16]  # [n, rows, columns], prepared
    cells: Floats  # [n, (u, v)] of the target's centroid; NaN where there is no target


@dataclass(frozen=True)
class Answers:
    scores: NDArray[np.float32]
    cells: Floats  # NaN for "not here"


def held_out(patient: Patient, tissues: Tissues, scene: Scene, recipe: Recipe, rng: np.random.Generator) -> Examples:
    def rendered(name: str, layer: Placed) -> NDArray[np.float32]:
        images = cast_moved(patient, getattr(tissues, name), scene.view, layer.poses)
        return np.asarray(images * layer.gains[:, None, None], np.float32)

    days = draw_days(scene.path.planned_mm, scene.path.inhale, DAYS, rng, SPREAD)
    backgrounds = rendered("bone", days.bone) + rendered("soft", days.soft) + rendered("lung", days.lung)
    day = np.tile(np.arange(DAYS), IMAGES_A_DAY)
    present = np.arange(len(day)) < len(day) - 2 * DAYS
    shifts_mm = days.lung.poses.shift_mm[day] + rng.normal(0, TUMOUR_JITTER_MM, (len(day), 3))
    poses = Poses(scene.path.planned_mm, shifts_mm, days.tumour.poses.matrix[day])
    integrals = backgrounds[day] + rendered("tumour", Placed(poses, days.tumour.gains[day] * present))

    cells = scene.view.pixel_from_room(scene.path.planned_mm + shifts_mm)
    attenuations = expose(torch.from_numpy(integrals), None, scene.view.mm_per_px, USUAL_IMAGER, rng).numpy()
    images = normalise(attenuations) if recipe == "default" else [paper_grey(image) for image in attenuations]
    return Examples(np.array(images, np.float16), np.where(present[:, None], cells, np.nan))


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
