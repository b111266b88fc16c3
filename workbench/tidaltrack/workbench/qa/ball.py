"""Find a ball bearing in one X-ray image."""

from dataclasses import dataclass

import cv2
import numpy as np

from tidaltrack.protocol.geometry import Floats, View
from tidaltrack.runtime.backends import Image
from tidaltrack.runtime.imaging.prepare import attenuation_from_cells
from tidaltrack.runtime.inputs.events import Pixels

SEARCH_MM = 30.0  # from where the ball should be, at the isocentre's scale
DIAMETERS_MM = (1.5, 12.0)
_MIN_CONTRAST = 8.0  # times the roughness of the ball's surroundings
_MIN_ROUNDNESS = 0.8
_CANDIDATES = 200  # the corners of a holder or a collimator can all stand out more than the ball


@dataclass(frozen=True)
class Ball:
    pixel: Floats
    diameter_mm: float
    contrast: float


def attenuation_image(pixels: Pixels, view: View) -> Image:
    """The median removes dead pixels. A ball can stop the whole beam, so darkness alone cannot mark them."""
    return attenuation_from_cells(cv2.medianBlur(np.asarray(pixels, np.uint16), 3).astype(np.float32), view)


def find_balls(attenuation: Image, near_px: Floats, mm_per_px: float, search_mm: float = SEARCH_MM) -> list[Ball]:
    """Every dense, round thing of a ball's size within `search_mm` of a pixel, the plainest first."""
    reach_px = (search_mm + 1.5 * DIAMETERS_MM[1]) / mm_per_px
    area, corner = _window(attenuation, near_px, reach_px)
    balls: list[Ball] = []
    for centre, radius_px in _blobs(area, mm_per_px) if area.size else []:
        rough = _measure(attenuation, corner + centre, radius_px, mm_per_px)
        ball = rough and _measure(attenuation, rough.pixel, rough.diameter_mm / 2 / mm_per_px, mm_per_px)
        if (
            ball
            and DIAMETERS_MM[0] * 0.8 <= ball.diameter_mm <= DIAMETERS_MM[1] * 1.1
            and np.linalg.norm(ball.pixel - near_px) * mm_per_px <= search_mm
        ):
            balls.append(ball)
    balls.sort(key=lambda ball: -ball.contrast)
    return [
        ball
        for index, ball in enumerate(balls)
        if all(np.linalg.norm(ball.pixel - b.pixel) * mm_per_px > b.diameter_mm / 2 for b in balls[:index])
    ]


def _window(image: Image, centre_px: Floats, reach_px: float) -> tuple[Image, Floats]:
    """The part of an image around a point, and the (u, v) of its first pixel."""
    left, top = np.maximum(np.floor(centre_px - reach_px), 0).astype(int)
    right, bottom = np.maximum(np.ceil(centre_px + reach_px) + 1, 0).astype(int)
    return image[top:bottom, left:right], np.array([left, top], float)


def _blobs(area: Image, mm_per_px: float) -> list[tuple[Floats, float]]:
    """Centres and radii of what stands out. The Hessian's determinant is small along rods and edges."""
    radii_px = np.geomspace(*DIAMETERS_MM, 8) / 2 / mm_per_px
    responses = []
    for radius_px in radii_px:
        width_px = radius_px / np.sqrt(2)
        smooth = cv2.GaussianBlur(area, (0, 0), width_px)
        uu, vv, uv = (cv2.Sobel(smooth, cv2.CV_32F, *order) for order in ((2, 0), (0, 2), (1, 1)))
        responses.append(width_px**4 * (uu * vv - uv**2) * (uu + vv < 0))
    best, scale = np.max(responses, axis=0), np.argmax(responses, axis=0)
    rows, columns = np.nonzero((best == cv2.dilate(best, np.ones((5, 5), np.uint8))) & (best > 0))
    strongest = np.argsort(-best[rows, columns])[:_CANDIDATES]
    return [(np.array([columns[i], rows[i]], float), radii_px[scale[rows[i], columns[i]]]) for i in strongest]


def _measure(attenuation: Image, centre_px: Floats, radius_px: float, mm_per_px: float) -> Ball | None:
    """Fit a circle to the shadow's edge. The edge, unlike a centroid, is not pulled by a holder or a gradient."""
    part, corner = _window(attenuation, centre_px, 2 * radius_px + 4)
    spokes, reach_px, step_px = 72, 1.7 * radius_px + 2, 0.25
    angles, distances = np.linspace(0, 2 * np.pi, spokes, endpoint=False), np.arange(0, reach_px, step_px)
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    grid = (centre_px - corner + directions[:, None] * distances[:, None]).astype(np.float32)
    smooth = cv2.GaussianBlur(part, (0, 0), max(0.7, radius_px / 15))
    profiles = cv2.remap(smooth, grid[..., 0], grid[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    inside = float(np.median(profiles[:, distances <= 0.5 * radius_px]))
    outside = np.median(profiles[:, distances >= 0.85 * reach_px], axis=1)
    contrast = inside - float(np.median(outside))
    roughness = float(np.median(np.abs(outside - np.roll(outside, spokes // 12))))
    if not contrast > _MIN_CONTRAST * roughness:
        return None
    # Along each spoke, the share of the ball's contrast adds up to the distance to its edge.
    shares = (profiles - outside[:, None]) / np.maximum(inside - outside, 0.1 * contrast)[:, None]
    edges_px = step_px * np.clip((shares - 0.25) / 0.3, 0, 1).sum(axis=1)
    terms, on_circle = np.column_stack([directions, np.ones(spokes)]), np.ones(spokes, bool)
    for _ in range(4):
        fit = np.linalg.lstsq(terms[on_circle], edges_px[on_circle])[0]
        misses_px = np.abs(edges_px - terms @ fit)
        on_circle = misses_px <= np.quantile(misses_px, _MIN_ROUNDNESS)
    if not misses_px[on_circle].max() <= max(0.045 * fit[2], 0.25):
        return None
    return Ball(centre_px + fit[:2], 2 * float(fit[2]) * mm_per_px, contrast)
