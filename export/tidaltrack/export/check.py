"""Does an exported segmenter still find what the trained one found, on images that neither has seen?"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tidaltrack.export.turning import run_as_trained
from tidaltrack.protocol.geometry import Floats
from tidaltrack.protocol.manifest import HELD_OUT_IMAGES, HELD_OUT_PIXELS, Tracking, view_folder
from tidaltrack.runtime.backends import Backend, Image
from tidaltrack.runtime.imaging.scores import read_scores

MEAN_LIMIT_MM = 0.1
P99_LIMIT_MM = 0.3
# Any rounding at all carries a confidence at the threshold across it, so a few answers may change.
CHANGED_LIMIT = 0.03
# Rounding does not explain a new sighting that is as sure as this.
SURE = 0.95


@dataclass(frozen=True)
class Agreement:
    """How one view's exported segmenter compares with the trained one."""

    images: int
    shifts_mm: Floats  # at the isocentre, for each image in which both found the tumour
    changed: int  # images in which only one of them found it
    invented: int  # of those, the ones in which the exported segmenter is sure of it

    @property
    def mean_mm(self) -> float:
        return float(self.shifts_mm.mean()) if self.shifts_mm.size else 0.0

    @property
    def p99_mm(self) -> float:
        return float(np.percentile(self.shifts_mm, 99)) if self.shifts_mm.size else 0.0

    @property
    def changed_limit(self) -> int:
        return math.ceil(CHANGED_LIMIT * self.images)

    @property
    def faults(self) -> list[str]:
        faults = []
        if not self.mean_mm <= MEAN_LIMIT_MM:
            faults.append(f"positions move by {self.mean_mm:.3f} mm on average (limit {MEAN_LIMIT_MM})")
        if not self.p99_mm <= P99_LIMIT_MM:
            faults.append(f"positions move by {self.p99_mm:.3f} mm at the 99th percentile (limit {P99_LIMIT_MM})")
        if self.invented:
            faults.append(f"it is sure of a tumour in {self.invented} images where the trained model found none")
        elif self.changed > self.changed_limit:
            faults.append(
                f"only one of them finds the tumour in {self.changed} of {self.images} images "
                f"(limit {self.changed_limit})"
            )
        return faults


def load_images(path: Path) -> Image:
    images: Image = np.load(path).astype(np.float32)
    return images


def compare(model: Path, tracking: Tracking, backend: Backend, turns: Mapping[str, str]) -> dict[str, Agreement]:
    """Run the backend on the MODEL's held-out images, by view, each turned as its imager now sends them."""
    return {view: _compare_view(model, tracking, view, backend, turns.get(view, "")) for view in tracking.views}


def faults_by_view(agreements: dict[str, Agreement]) -> list[str]:
    return [f"in view {view}, {fault}" for view, agreement in agreements.items() for fault in agreement.faults]


def _compare_view(model: Path, tracking: Tracking, view: str, backend: Backend, turn: str) -> Agreement:
    folder, trained = view_folder(model, view), tracking.views[view]
    images, expected_px = load_images(folder / HELD_OUT_IMAGES), np.load(folder / HELD_OUT_PIXELS)
    shifts_mm, changed, invented = [], 0, 0
    for image, pixel in zip(images, expected_px, strict=True):
        reading = read_scores(run_as_trained(backend, view, image, turn), tracking.recipe)
        was_found = bool(np.isfinite(pixel).all())
        if was_found and reading.cell is not None:
            shift_px = np.linalg.norm(trained.area.pixel_from_cell(reading.cell) - pixel)
            shifts_mm.append(shift_px * trained.geometry.mm_per_px)
        elif was_found or reading.cell is not None:
            changed += 1
            invented += not was_found and reading.confidence >= SURE
    return Agreement(len(images), np.array(shifts_mm, float), changed, invented)
