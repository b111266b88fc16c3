"""One view's image, with what the tracker found in that very image. Points are (u, v) in its cells."""

from itertools import product

import cv2
import msgspec
import numpy as np

from tidaltrack.protocol.connection import Preview
from tidaltrack.protocol.decision import Hold, Sighting
from tidaltrack.protocol.geometry import Floats, Pixel, Point, View
from tidaltrack.protocol.manifest import SearchArea, TrainedView
from tidaltrack.protocol.messages import Loaded
from tidaltrack.protocol.verdict import Grade
from tidaltrack.protocol.window import Window
from tidaltrack.runtime.imaging.prepare import cells_from_pixels, normalise
from tidaltrack.workbench.evaluate.reasons import ROUTINE

IN_PLANE = 0.4  # a room axis is drawn if the image shows this much of its length


class ViewSetup(msgspec.Struct, frozen=True):
    """What stays the same through a session."""

    shape: tuple[int, int]
    cell_mm: float
    trackable: bool
    sectors: list[str]  # the name of each one's Grade, for equal shares of the gantry's turn from 0°


class Guides(msgspec.Struct, frozen=True):
    """The room, as one image shows it."""

    window: list[Pixel]
    axes: dict[str, Pixel]  # where a step along each room axis goes, in units of its length


class Picture(msgspec.Struct, frozen=True):
    time_s: float
    grey: bytes  # one for each cell
    gantry_deg: float | None
    guides: Guides | None  # None where the direction of the image is in doubt
    position: Pixel | None
    outline: list[Pixel]
    words: str
    fault: bool = False


def view_setup(view: TrainedView) -> ViewSetup:
    return ViewSetup(
        view.area.shape,
        view.geometry.mm_per_px * view.area.binning,
        view.verdict.trackable,
        [Grade.of(verdict).name.lower() for verdict in view.sectors],
    )


def guides(view: View, area: SearchArea, planned_mm: Point, window: Window) -> Guides:
    centre_mm, window_mm = np.add(planned_mm, window.offset_mm), window.size_mm

    def cells(offsets_mm: Floats) -> Floats:
        return area.cell_from_pixel(view.pixel_from_room(centre_mm + offsets_mm))

    if isinstance(window_mm, tuple):
        corners = cells(np.array(list(product((-1, 1), repeat=3))) * window_mm)
        outline = np.asarray(cv2.convexHull(corners.astype(np.float32)), float)[:, 0]
    else:
        across = np.linalg.svd(np.subtract(centre_mm, view.source_mm)[None]).Vh[1:]
        angles = np.linspace(0, 2 * np.pi, 36, endpoint=False)
        outline = cells(window_mm * np.column_stack([np.cos(angles), np.sin(angles)]) @ across)
    steps = _points((cells(np.eye(3)) - cells(np.zeros(3))) * view.mm_per_px * area.binning)
    axes = {name: step for name, step in zip("xyz", steps, strict=True) if np.hypot(*step) > IN_PLANE}
    return Guides(_points(outline), axes)


def picture(loaded: Loaded, preview: Preview, sighting: Sighting | None) -> Picture:
    header, view = preview.header, loaded.views[preview.header.view]
    area = msgspec.structs.replace(view.area, left_px=header.left_px, top_px=header.top_px)
    cells = cells_from_pixels(preview.pixels, area.binning)
    shown = np.log1p(cells) if view.geometry.scale == "raw" else cells
    low, high = np.percentile(shown, (0.5, 99.5))
    # Half the grey scale for the anatomy, and the rest for local detail, in which a tumour behind the heart shows.
    levels = 64 + 128 * (shown - low) / max(high - low, 1e-6) + 28 * normalise(shown)
    grey = levels.clip(0, 255).astype(np.uint8).tobytes()

    doubted = header.gantry_deg is None or (sighting is not None and sighting.fault is Hold.WRONG_ANGLE)
    drawn = None
    if not (view.geometry.on_gantry and doubted):
        drawn = guides(view.geometry.posed(header.pose), area, loaded.planned_mm, loaded.window)
    image = header.time_ns / 1e9, grey, None if header.gantry_deg is None else header.gantry_deg % 360, drawn
    if sighting is None or sighting.pixel is None:
        fault = bool(sighting and sighting.fault and sighting.fault not in ROUTINE)
        return Picture(*image, None, [], _why_no_position(sighting), fault)
    position, *outline = _points(area.cell_from_pixel([sighting.pixel, *sighting.outline_px]))
    return Picture(*image, position, outline, f"Tumour found, confidence {sighting.confidence:.2f}")


def _why_no_position(sighting: Sighting | None) -> str:
    if sighting is None:
        return "No result came for this image"
    if sighting.fault is None:
        return "Too faint to place the tumour. This is no fault"
    return f"{sighting.fault.words}. {hint[0].upper()}{hint[1:]}" if (hint := sighting.hint) else sighting.fault.words


def _points(cells: Floats) -> list[Pixel]:
    return [(u, v) for u, v in np.atleast_2d(cells).round(3).tolist()]
