"""Check that an image shows this patient, from this view, the right way round.

A mirrored tumour still looks like a tumour, and a mirror along the line between the views still triangulates.
Only the anatomy around it can tell.
"""

from collections.abc import Callable, Mapping

import cv2
import numpy as np

from tidaltrack.protocol.manifest import TrainedView
from tidaltrack.runtime.backends import Image

SHRINK = 2  # cells to a pixel of the compared images
DETAIL_PX = 2.0  # ribs and vessels are finer than this, and they tell one place from another
PATCHES = 3  # along each side; ribs, lung and diaphragm slide past each other, so each patch finds its own shift
PATCH_PLAY = np.ones((5, 5), np.uint8)
EDGE_STEPS, EDGE_WIDTH = 8, np.ones((7, 7), np.uint8)  # an edge is this many times the median step
REACH_CELLS = 28  # about 25 mm of set-up error
MIN_LEAD = 0.04  # by which the image as given must match better than every other reading of it
CLEAR_LEAD = 0.07
SAME_IMAGE = 0.8  # an image that correlates this well with one that passed clearly needs no new check

Reading = tuple[str, str, bool]  # which view, how it is turned, and whether it is inverted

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
    """The wrong readings of an image show how well it matches by chance, whatever its noise and contrast."""

    def __init__(self, name: str, view: TrainedView, panels: Mapping[str, Image]) -> None:
        """`panels` has, for each view, the planning CT's attenuation over its whole panel."""
        self._name = name
        self._expected = {
            (other, turn): _detail(_shrunk(_around_area(turned(panel), view), SHRINK))
            for other, panel in panels.items()
            for turn, turned in TURNS.items()
        }
        self._passed: Image | None = None

    def complaint(self, attenuation: Image, normalised: Image) -> str:
        """What is wrong with an image, or nothing."""
        likeness = _likeness(normalised)
        if self._passed is not None and np.vdot(self._passed, likeness) >= SAME_IMAGE:
            self._passed = likeness
            return ""
        scores = self.scores(attenuation)
        as_given = scores.pop((self._name, "", False))
        second, best = sorted(scores, key=lambda reading: scores[reading])[-2:]
        if as_given - scores[best] >= CLEAR_LEAD:
            self._passed = likeness
        if as_given - scores[best] >= MIN_LEAD:
            return ""
        if not scores[best] - max(scores[second], as_given) >= MIN_LEAD:
            return "does not match the planning CT: check the patient, the set-up and room.toml"
        view, turn, inverted = best
        parts = [f"like view {view}" if view != self._name else "", turn, "inverted" if inverted else ""]
        return f"looks {', '.join(filter(None, parts))}: check the imager's output against room.toml"

    def scores(self, attenuation: Image) -> dict[Reading, float]:
        small = _shrunk(attenuation, SHRINK)
        seen, scores = _detail(small, _clear_of_edges(small)), {}
        for (view, turn), expected in self._expected.items():
            scores[view, turn, False], scores[view, turn, True] = _matches(expected, seen)
        return scores


def _matches(expected: Image, seen: Image) -> tuple[float, float]:
    """The patches' mean correlation at the best common shift, as seen and with the grey levels inverted."""
    height, width = (size // PATCHES for size in seen.shape)
    reach = 2 * REACH_CELLS // SHRINK
    maps = [
        cv2.matchTemplate(
            expected[top : top + height + reach, left : left + width + reach],
            seen[top : top + height, left : left + width],
            cv2.TM_CCOEFF_NORMED,
        )
        for top in range(0, PATCHES * height, height)
        for left in range(0, PATCHES * width, width)
    ]
    highest = np.mean([cv2.dilate(each, PATCH_PLAY) for each in maps], axis=0).max()
    lowest = np.mean([cv2.erode(each, PATCH_PLAY) for each in maps], axis=0).min()
    return float(highest), -float(lowest)


def _around_area(panel: Image, view: TrainedView) -> Image:
    area = view.area
    rows, columns = (pixels // area.binning for pixels in view.geometry.shape)
    cells = cv2.resize(np.ascontiguousarray(panel), (columns, rows))
    top, left = area.top_px // area.binning, area.left_px // area.binning
    padded = np.pad(np.asarray(cells, np.float32), REACH_CELLS, mode="edge")
    return padded[top : top + area.shape[0] + 2 * REACH_CELLS, left : left + area.shape[1] + 2 * REACH_CELLS]


def _clear_of_edges(small: Image) -> Image:
    """0 near a collimator's edge, which is far steeper than anatomy and would drown it."""
    steps = np.asarray(cv2.morphologyEx(small, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)), np.float32)
    edges = (steps > EDGE_STEPS * np.sort(steps, axis=None)[steps.size // 2]).view(np.uint8)
    return np.asarray(cv2.dilate(edges, EDGE_WIDTH) == 0, np.float32)


def _detail(small: Image, weights: Image | float = 1.0) -> Image:
    detail = weights * (small - cv2.GaussianBlur(small, (0, 0), DETAIL_PX))
    local = np.asarray(cv2.GaussianBlur(abs(detail), (0, 0), 2 * DETAIL_PX), np.float32)
    return np.asarray(detail / (local + 0.3 * local.mean() + 1e-9), np.float32)


def _likeness(normalised: Image) -> Image:
    """A thumbnail of unit length, so that a dot product is a correlation."""
    small = _shrunk(normalised, 2 * SHRINK)
    return np.asarray(small / (np.linalg.norm(small) + 1e-9), np.float32)


def _shrunk(image: Image, factor: int) -> Image:
    return np.asarray(cv2.resize(image, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA), np.float32)
