"""Find images that cannot be evidence, whatever a network makes of them."""

from collections import deque

import numpy as np

from tidaltrack.protocol.decision import Hold
from tidaltrack.protocol.manifest import SearchArea
from tidaltrack.runtime.backends import Image
from tidaltrack.runtime.inputs.events import Pixels

MAX_CLIPPED = 0.4  # of the search area; air beside the patient may clip in a good image
MAX_CLIPPED_AT_TARGET = 0.1
TARGET_CELLS = 8
MIN_STRUCTURE = 0.3
REMEMBERED_IMAGES = 512  # an imager may loop a short buffer as well as repeat its last image
TILE_ROW_STEP = 4


def exposure_fault(cells: Image, attenuation: Image, normalised: Image) -> Hold | None:
    clipped = np.count_nonzero(attenuation == attenuation.min()) / attenuation.size
    if clipped == 1:
        level = int(cells[0, 0])
        at_full_scale = level >= 255 and level & (level + 1) == 0
        return Hold.SATURATED_IMAGE if at_full_scale else Hold.BLANK_IMAGE
    if clipped > MAX_CLIPPED:
        return Hold.SATURATED_IMAGE
    if structure(normalised) >= MIN_STRUCTURE:
        return None
    # The treatment beam's bright rows can hide it.
    return None if structure(normalised - normalised.mean(axis=1, keepdims=True)) >= MIN_STRUCTURE else Hold.BLANK_IMAGE


def clipped_at(cell: tuple[float, float], attenuation: Image) -> bool:
    left, top = (max(round(index) - TARGET_CELLS, 0) for index in cell)
    around = attenuation[top : top + 2 * TARGET_CELLS + 1, left : left + 2 * TARGET_CELLS + 1]
    return bool(np.count_nonzero(around == attenuation.min()) > MAX_CLIPPED_AT_TARGET * around.size)


def structure(normalised: Image) -> float:
    """The share of an image's detail that is not noise: its correlation with itself two rows on."""
    return float(np.vdot(normalised[2:], normalised[:-2]) / (np.vdot(normalised, normalised) + 1e-9))


class Repeats:
    """Photon noise makes every real exposure unique, however still the patient is."""

    def __init__(self, area_moves: bool) -> None:
        self._steps = (0, -1, 1) if area_moves else (0,)
        self._checksums: deque[int] = deque(maxlen=len(self._steps) ** 2 * REMEMBERED_IMAGES)

    def seen_before(self, pixels: Pixels, area: SearchArea) -> bool:
        """A search area follows the gantry, so this compares tiles that keep their places on the panel."""
        side = min(pixels.shape) // 4
        top, left = (
            (first + size // 2) // side * side - first
            for first, size in zip((area.top_px, area.left_px), pixels.shape, strict=True)
        )
        tiles = (
            pixels[v : v + side : TILE_ROW_STEP, u : u + side]
            for v in (top + step * side for step in self._steps)
            for u in (left + step * side for step in self._steps)
        )
        middle, *around = (hash(tile.tobytes()) for tile in tiles)
        if middle in self._checksums:
            return True
        self._checksums.extend([middle, *around])
        return False
