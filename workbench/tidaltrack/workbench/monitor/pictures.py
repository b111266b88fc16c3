"""One view's image, with what the tracker found in that very image. Points are (u, v) in its cells."""

from itertools import product

import cv2
import msgspec
import numpy as np

from tidaltrack.protocol.connection import Preview
from tidaltrack.protocol.decision import Sighting
from tidaltrack.protocol.geometry import Floats, Pixel, Point
from tidaltrack.protocol.manifest import TrainedView
from tidaltrack.runtime.imaging.prepare import cells_from_pixels, normalise

IN_PLANE = 0.4  # a room axis is drawn if the image shows this much of its length


class Backdrop(msgspec.Struct, frozen=True):
    """What stays the same through a session."""

    shape: tuple[int, int]
    cell_mm: float
    window: list[Pixel]
    axes: dict[str, Pixel]  # where a step along each room axis goes, in units of its length
    trackable: bool


class Picture(msgspec.Struct, frozen=True):
    time_s: float
    grey: bytes  # one for each cell
    position: Pixel | None
    outline: list[Pixel]
    words: str


def backdrop(view: TrainedView, planned_mm: Point, window_mm: float | Point) -> Backdrop:
    def cells(offsets_mm: Floats) -> Floats:
        return view.area.cell_from_pixel(view.geometry.pixel_from_room(planned_mm + offsets_mm))

    cell_mm, planned = view.geometry.mm_per_px * view.area.binning, cells(np.zeros(3))
    if isinstance(window_mm, tuple):
        corners = cells(np.array(list(product((-1, 1), repeat=3))) * window_mm)
        window = np.asarray(cv2.convexHull(corners.astype(np.float32)), float)[:, 0]
    else:
        ray = np.subtract(planned_mm, view.geometry.source_mm)
        across = np.linalg.svd(ray[None]).Vh[1:]
        angles = np.linspace(0, 2 * np.pi, 36, endpoint=False)
        window = cells(window_mm * np.column_stack([np.cos(angles), np.sin(angles)]) @ across)
    steps = _points((cells(np.eye(3)) - planned) * cell_mm)
    axes = {name: step for name, step in zip("xyz", steps, strict=True) if np.hypot(*step) > IN_PLANE}
    return Backdrop(view.area.shape, cell_mm, _points(window), axes, view.verdict.trackable)


def picture(view: TrainedView, preview: Preview, sighting: Sighting | None) -> Picture:
    cells = cells_from_pixels(preview.pixels, view.area.binning)
    shown = np.log1p(cells) if view.geometry.scale == "raw" else cells
    low, high = np.percentile(shown, (0.5, 99.5))
    # Half the grey scale for the anatomy, and the rest for local detail, in which a tumour behind the heart shows.
    levels = 64 + 128 * (shown - low) / max(high - low, 1e-6) + 28 * normalise(shown)
    grey = levels.clip(0, 255).astype(np.uint8).tobytes()
    time_s = preview.header.time_ns / 1e9
    if sighting is None or sighting.pixel is None:
        return Picture(time_s, grey, None, [], _why_not(sighting))
    position, *outline = _points(view.area.cell_from_pixel([sighting.pixel, *sighting.outline_px]))
    return Picture(time_s, grey, position, outline, f"Tumour found, confidence {sighting.confidence:.2f}")


def _why_not(sighting: Sighting | None) -> str:
    if sighting is None or sighting.fault is None:
        return "No result came for this image"
    return f"{sighting.fault.words}: {sighting.hint}" if sighting.hint else sighting.fault.words


def _points(cells: Floats) -> list[Pixel]:
    return [(u, v) for u, v in np.atleast_2d(cells).round(3).tolist()]
