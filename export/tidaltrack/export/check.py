"""Does an exported segmenter still find what the trained one found, on images that neither has seen?"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tidaltrack.protocol.geometry import Floats
from tidaltrack.protocol.manifest import HELD_OUT_IMAGES, HELD_OUT_PIXELS, SEGMENTER, Tracking, view_folder
from tidaltrack.runtime.backends import Backend, Image
from tidaltrack.runtime.backends.cpu import cpu_session, segment
from tidaltrack.runtime.imaging.scores import MIN_CONFIDENCE, read_scores

MEAN_LIMIT_MM = 0.1
P99_LIMIT_MM = 0.3
# Any rounding at all can carry a confidence that is this close to the threshold across it.
BORDERLINE = 0.05


@dataclass(frozen=True)
class Agreement:
    """How one view's exported segmenter compares with the trained one."""

    images: int
    shifts_mm: Floats  # at the isocentre, for each image in which both found the tumour
    lost: int  # found by the trained segmenter only
    invented: int  # found by the exported one only
    borderline: int  # found by one only, with both confidences at the threshold

    @property
    def mean_mm(self) -> float | None:
        return float(self.shifts_mm.mean()) if self.shifts_mm.size else None

    @property
    def p99_mm(self) -> float | None:
        return float(np.percentile(self.shifts_mm, 99)) if self.shifts_mm.size else None

    @property
    def faults(self) -> list[str]:
        faults = []
        if self.mean_mm is not None and not self.mean_mm <= MEAN_LIMIT_MM:
            faults.append(f"positions move by {self.mean_mm:.3f} mm on average (limit {MEAN_LIMIT_MM})")
        if self.p99_mm is not None and not self.p99_mm <= P99_LIMIT_MM:
            faults.append(f"positions move by {self.p99_mm:.3f} mm at the 99th percentile (limit {P99_LIMIT_MM})")
        if self.lost:
            faults.append(f"the tumour is lost in {self.lost} of {self.images} images")
        if self.invented:
            faults.append(f"a tumour is found in {self.invented} of {self.images} images where training found none")
        return faults


def load_images(path: Path) -> Image:
    images: Image = np.load(path).astype(np.float32)
    return images


def compare(model: Path, tracking: Tracking, view: str, backend: Backend) -> Agreement:
    """Run the backend on the MODEL's held-out images of one view."""
    folder, trained = view_folder(model, view), tracking.views[view]
    images, expected_px = load_images(folder / HELD_OUT_IMAGES), np.load(folder / HELD_OUT_PIXELS)
    original = cpu_session(folder / SEGMENTER)  # for the trained confidence, which the MODEL does not store
    shifts_mm, lost, invented, borderline = [], 0, 0, 0
    for image, pixel in zip(images, expected_px, strict=True):
        reading = read_scores(backend.run({view: image})[view], tracking.recipe)
        was_found = bool(np.isfinite(pixel).all())
        if was_found and reading.cell is not None:
            shift_px = np.linalg.norm(trained.area.pixel_from_cell(reading.cell) - pixel)
            shifts_mm.append(shift_px * trained.geometry.mm_per_px)
        elif was_found or reading.cell is not None:
            before = read_scores(segment(original, image), tracking.recipe)
            if all(abs(each.confidence - MIN_CONFIDENCE) <= BORDERLINE for each in (before, reading)):
                borderline += 1
            elif was_found:
                lost += 1
            else:
                invented += 1
    return Agreement(len(images), np.array(shifts_mm, float), lost, invented, borderline)


def faults_by_view(agreements: dict[str, Agreement]) -> list[str]:
    return [f"in view {view}, {fault}" for view, agreement in agreements.items() for fault in agreement.faults]
