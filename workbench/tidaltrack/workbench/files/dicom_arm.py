"""Where an RT Image says that the imager was."""

import math
from typing import Any

import numpy as np
import pydicom

from tidaltrack.protocol.geometry import Floats


def arm_rows(header: pydicom.Dataset, count: int) -> Floats:
    """For each frame: the angle, the isocentre's u and v, and a pixel's size, as in `Arm`."""
    angles = _angles(header, count)
    rows = np.column_stack([angles, np.tile(_panel(header), (len(angles), 1))])
    return np.broadcast_to(rows, (count, 4))


def _numbers(dataset: pydicom.Dataset, keyword: str, count: int, default: Any = math.nan) -> Floats:
    """A damaged value is not known. It is no reason to refuse the frames of a fixed view, which need none of these."""
    try:
        value = dataset.get(keyword)
        return np.full(count, default, float) if value in (None, "") else np.array(value, float).reshape(count)
    except (ValueError, TypeError):
        return np.full(count, math.nan)


def _angles(header: pydicom.Dataset, count: int) -> Floats:
    """One for all the frames, or one for each."""
    exposures = [each for each in header.get("ExposureSequence") or [] if "GantryAngle" in each]
    if not exposures:
        return _numbers(header, "GantryAngle", 1)
    angles = np.full(count, math.nan)
    for index, exposure in enumerate(exposures, 1):
        (frame,) = _numbers(exposure, "ReferencedFrameNumber", 1, index if len(exposures) == count else math.nan)
        if 1 <= frame <= count:
            angles[int(frame) - 1] = _numbers(exposure, "GantryAngle", 1)[0]
    return angles


@np.errstate(all="ignore")
def _panel(header: pydicom.Dataset) -> Floats:
    spacing_mm = _numbers(header, "ImagePlanePixelSpacing", 2)[::-1]
    scale = _numbers(header, "RadiationMachineSAD", 1) / _numbers(header, "RTImageSID", 1)
    x, y = -_numbers(header, "XRayImageReceptorTranslation", 3)[:2]
    (turn,) = np.radians(_numbers(header, "XRayImageReceptorAngle", 1, 0))
    on_receptor_mm = np.array([x * np.cos(turn) + y * np.sin(turn), y * np.cos(turn) - x * np.sin(turn)])
    axes = _numbers(header, "RTImageOrientation", 6, [1, 0, 0, 0, -1, 0]).reshape(2, 3)[:, :2]
    half_mm = spacing_mm * (np.array([header.Columns, header.Rows]) - 1) / 2
    first_mm = _numbers(header, "RTImagePosition", 2, -half_mm @ axes)
    return np.asarray(np.append(axes @ (on_receptor_mm - first_mm) - half_mm, spacing_mm.mean()) * scale)
