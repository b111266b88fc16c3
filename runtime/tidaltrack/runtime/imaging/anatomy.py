"""Check that an image shows this patient, from this view, the right way round.

A mirrored tumour still looks like a tumour, and a mirror along the line between the views still triangulates.
Only the anatomy around it can tell.
"""

from collections.abc import Callable, Mapping

import cv2
import numpy as np

from tidaltrack.protocol.manifest import TrainedView
from tidaltrack.runtime.backends import Image
from tidaltrack.runtime.imaging.prepare import normalise

COARSE = 4  # cells to a pixel of the compared images
REACH_CELLS = 28  # about 25 mm of set-up error
MIN_MATCH = 0.35
RIVAL_LEAD = 0.05  # by which another reading of the image must match better to be preferred
SAME_IMAGE = 0.8  # an image that correlates this well with one that passed needs no new check

TURNS: dict[str, Callable[[Image], Image]] = {
    "": lambda image: image,
    "flipped left to right": np.fliplr,
    "flipped top to bottom": np.flipud,
    "turned by 180°": np.flip,
    "transposed": np.transpose,
    "turned by 90° anticlockwise": np.rot90,
    "turned by 90° clockwise": lambda image: np.rot90(image, -1),
    "transposed and turned by 180°": lambda image: np.flip(image).T,
}


class AnatomyCheck:
    def __init__(self, name: str, view: TrainedView, panels: Mapping[str, Image]) -> None:
        """`panels` has, for each view, the planning CT's attenuation over its whole panel."""
        self._name = name
        self._expected = {
            (other, turn): _around_area(turned(panel), view)
            for other, panel in panels.items()
            for turn, turned in TURNS.items()
        }
        self._passed: Image | None = None

    def complaint(self, image: Image) -> str:
        """What is wrong with a normalised image, or nothing."""
        coarse = _coarse(image)
        if self._passed is not None and _matches(self._passed, coarse)[0] >= SAME_IMAGE:
            return ""
        scores = self.scores(coarse)
        as_given, best = scores[self._name, "", False], max(scores, key=lambda reading: scores[reading])
        if as_given >= MIN_MATCH and scores[best] - as_given <= RIVAL_LEAD:
            self._passed = coarse
            return ""
        self._passed = None
        if not scores[best] >= MIN_MATCH + 0.2:
            return "does not match the planning CT: check the patient, the set-up and room.toml"
        view, turn, inverted = best
        parts = [f"like view {view}" if view != self._name else "", turn, "inverted" if inverted else ""]
        return f"looks {', '.join(filter(None, parts))}: check the imager's output against room.toml"

    def scores(self, coarse: Image) -> dict[tuple[str, str, bool], float]:
        """The best correlation for each reading of the image: which view, how it is turned, and if inverted."""
        scores = {}
        for (view, turn), expected in self._expected.items():
            scores[view, turn, False], scores[view, turn, True] = _matches(expected, coarse)
        return scores


def _matches(expected: Image, seen: Image) -> tuple[float, float]:
    """The best correlation over all shifts, as seen and with the grey levels inverted."""
    lowest, highest, _, _ = cv2.minMaxLoc(cv2.matchTemplate(expected, seen, cv2.TM_CCOEFF_NORMED))
    return highest, -lowest


def _around_area(panel: Image, view: TrainedView) -> Image:
    area = view.area
    rows, columns = (pixels // area.binning for pixels in view.geometry.shape)
    cells = cv2.resize(np.ascontiguousarray(panel), (columns, rows))
    top, left = area.top_px // area.binning, area.left_px // area.binning
    padded = np.pad(cells, REACH_CELLS, mode="edge")
    around = padded[top : top + area.shape[0] + 2 * REACH_CELLS, left : left + area.shape[1] + 2 * REACH_CELLS]
    return _coarse(normalise(np.asarray(around, np.float32)))


def _coarse(image: Image) -> Image:
    return np.asarray(cv2.resize(image, None, fx=1 / COARSE, fy=1 / COARSE, interpolation=cv2.INTER_AREA), np.float32)
