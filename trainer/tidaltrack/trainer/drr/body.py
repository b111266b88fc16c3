"""Keep the patient, and drop the scanner's couch and whatever else will not be there on the day."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Floats
from tidaltrack.trainer.planning.patient import Volume

SKIN_HU = -400
THIN_MM = 7.0  # couch shells, cables and masks are thinner than this
WALL_HU = -650  # a CT blurs a thin wall to well below its own density


def body_only(hu: Volume, target_mm: Floats) -> Volume:
    """The CT cut down to the body's bounding box, with air around it. A wall that encloses the target is body."""
    body = _body_mask(hu) | _enclosure(hu, target_mm)
    if not body.any():
        raise InputError(f"The CT shows no body above {SKIN_HU} HU. Export it again, with its own rescale to HU.")
    return cropped(replace(hu, values=np.where(body, hu.values, np.float32(-1000))), body, margin_mm=3)


def cropped(volume: Volume, keep: NDArray[np.bool_], margin_mm: float) -> Volume:
    box = bounding_box(keep, np.ceil(margin_mm / volume.spacing_mm[::-1]).astype(int))
    first = np.array([axis.start for axis in box[::-1]])
    return Volume(volume.values[box].copy(), volume.origin_mm + first * volume.spacing_mm, volume.spacing_mm)


def bounding_box(keep: NDArray[np.bool_], margins: NDArray[np.int_]) -> tuple[slice, ...]:
    used = [np.flatnonzero(keep.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
    return tuple(slice(max(u[0] - margin, 0), u[-1] + 1 + margin) for u, margin in zip(used, margins, strict=True))


def round_brush(width_mm: float, volume: Volume) -> NDArray[np.uint8]:
    width, height = (2 * round(width_mm / 2 / mm) + 1 for mm in volume.spacing_mm[:2])
    return np.asarray(cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (width, height)), np.uint8)


def _enclosure(hu: Volume, target_mm: Floats) -> NDArray[np.bool_]:
    """A hollow phantom: in each slice, the cavity that lies in line with the target, and its wall."""
    column, row = ((target_mm - hu.origin_mm) / hu.spacing_mm)[:2].tolist()
    brush, inside = round_brush(THIN_MM, hu), np.zeros(hu.values.shape, np.uint8)
    for layer, values in zip(inside, hu.values, strict=True):
        walls = cv2.morphologyEx((values > WALL_HU).view(np.uint8), cv2.MORPH_CLOSE, brush)
        outlines, links = cv2.findContours(walls, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
        for outline, (*_, parent) in zip(outlines, links[0] if outlines else [], strict=True):
            hull = cv2.convexHull(outline)  # a post that holds the target juts into the cavity
            if parent >= 0 and cv2.pointPolygonTest(hull, (column, row), False) >= 0:
                cv2.fillConvexPoly(layer, hull, (1,))
        layer[:] = cv2.dilate(layer, brush, iterations=2)
    # A shelf or a lid lies along the slices, which then show no cavity.
    between = np.maximum.accumulate(inside) & np.maximum.accumulate(inside[::-1])[::-1]
    reach = 2 * round(THIN_MM / hu.spacing_mm[2]) + 1
    return np.asarray(ndimage.maximum_filter1d(between, reach, axis=0), np.uint8).view(np.bool_)


def _body_mask(hu: Volume) -> NDArray[np.bool_]:
    brush = round_brush(THIN_MM, hu)
    solid = np.array([cv2.morphologyEx((s > SKIN_HU).view(np.uint8), cv2.MORPH_OPEN, brush) for s in hu.values])
    labels, count = ndimage.label(solid)
    sizes = sum(np.bincount(layer.ravel(), minlength=count + 1) for layer in labels)
    sizes = np.where(np.arange(count + 1) > 0, sizes, 0)
    large = sizes > 0.05 * sizes.max()  # arms stay, even where the scan does not join them to the trunk
    for layer, numbers in zip(solid, labels, strict=True):
        layer[:] = large[numbers]
        # Bridge any thin stretch of chest wall that the opening broke, so that the lungs are filled.
        closed = cv2.morphologyEx(layer, cv2.MORPH_CLOSE, brush, iterations=2)
        outlines, _ = cv2.findContours(closed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(layer, outlines, -1, (1,), cv2.FILLED)
        if outlines:
            # Where the scanner's field of view cuts the chest wall, a lung is not enclosed.
            hull = cv2.fillConvexPoly(np.zeros_like(layer), cv2.convexHull(np.vstack(outlines)), (1,))
            layer |= cv2.erode(hull, brush)
        layer[:] = cv2.dilate(layer, np.ones((3, 3), np.uint8))
    return solid.view(np.bool_)
