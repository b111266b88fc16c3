"""Turn a search area's pixels into the image that a segmenter reads. Training goes through the same steps."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import cv2
import numpy as np

from tidaltrack.protocol.geometry import Floats, View, turn_deg
from tidaltrack.runtime.backends import Image
from tidaltrack.runtime.inputs.events import Pixels

BACKGROUND_CELLS = 10.0  # scatter, heel effect and dose vary more slowly than this
WEAKEST_PATTERN = 5e-5  # a blur leaves so little of all but a few patterns that it need not work them out
LIMIT = 6.0
PAPER_BLUR_CELLS = 1.0

Images = TypeVar("Images", bound=Any)  # numpy or torch, [..., rows, columns]


def cells_from_pixels(pixels: Pixels, binning: float) -> Image:
    """Mend dead and hot pixels, then average each square of pixels into a cell."""
    mended = np.asarray(cv2.medianBlur(pixels := np.asarray(pixels, np.uint16), 3), np.uint16)
    cv2.copyTo(pixels, cv2.compare(cv2.absdiff(pixels, mended), mended >> 1, cv2.CMP_LE), mended)
    size = (round(pixels.shape[1] / binning), round(pixels.shape[0] / binning))
    return np.asarray(cv2.resize(mended.astype(np.float32), size, interpolation=cv2.INTER_AREA), np.float32)


def attenuation_from_cells(cells: Image, view: View) -> Image:
    """Larger where the patient is denser, and linear in thickness up to a gain and an offset."""
    if view.scale == "log":
        return cells if view.bright == "dense" else -cells
    if view.bright == "dense":
        # Behind a chest an inverted image lies near its full scale, which reveals the number of bits.
        cells = (2 ** int(cells.max()).bit_length() - 1) - cells
    return np.asarray(-np.log(np.maximum(cells, 1)), np.float32)


def normalise(attenuation: Images, convert: Callable[[Image], Any] = np.asarray) -> Images:
    """Local detail at unit contrast. `convert` takes a numpy matrix to the kind of array that came in."""
    (shrink_down, spread_down), (shrink_across, spread_across) = (
        map(convert, _blur_factors(size)) for size in attenuation.shape[-2:]
    )

    def blurred(image: Images) -> Any:
        return spread_down @ (shrink_down @ image @ shrink_across.T) @ spread_across.T

    detail = attenuation - attenuation[..., :1, :1]
    detail -= blurred(detail)
    local = blurred(abs(detail))
    local += local.sum((-2, -1))[..., None, None] * (0.5 / math.prod(local.shape[-2:])) + 1e-9
    detail /= local
    normalised: Images = detail.clip(-LIMIT, LIMIT)
    return normalised


def mark_angle(normalised: Images, gantry_deg: float | None) -> Images:
    """A gantry's angle goes into the first cell, in radians, so that every graph has the same one input."""
    if gantry_deg is not None:
        normalised[..., 0, 0] = math.radians(turn_deg(0, gantry_deg))
    return normalised


def paper_grey(attenuation: Image) -> Image:
    """The published recipe's live image: blurred to a DRR's sharpness, with grey levels from 0 to 1."""
    return full_range(np.asarray(cv2.GaussianBlur(attenuation, (0, 0), PAPER_BLUR_CELLS), np.float32))


def full_range(image: Image) -> Image:
    return np.asarray((image - image.min()) / max(float(np.ptp(image)), 1e-9), np.float32)


def blur_matrix(size: int, sigma: float) -> Floats:
    """A Gaussian blur along one axis, which leaves an even grey as it is up to the edges."""
    distance = np.subtract.outer(np.arange(size), np.arange(size)) / sigma
    weights = np.where(abs(distance) < 4, np.exp(-0.5 * distance**2), 0)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


@cache
def _blur_factors(size: int) -> tuple[Image, Image]:
    """A Gaussian blur as two thin matrices: at this size the fastest way, and the same code for numpy and torch."""
    spread, strengths, shrink = np.linalg.svd(blur_matrix(size, BACKGROUND_CELLS))
    kept = strengths > WEAKEST_PATTERN
    return shrink[kept].astype(np.float32), (spread * strengths)[:, kept].astype(np.float32)
