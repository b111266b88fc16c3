"""What imaging hands on about one image. It is never published."""

import math
from typing import Any

import numpy as np
from msgspec.structs import replace

from tidaltrack.protocol.decision import Sighting
from tidaltrack.protocol.geometry import Floats, Pose
from tidaltrack.protocol.holds import Hold
from tidaltrack.protocol.manifest import TrainedView
from tidaltrack.runtime.imaging.scores import Reading


class Evidence(Sighting, frozen=True, kw_only=True):
    """As a Sighting, it is the image judged alone. An image that was refused has no peaks and no `absent`."""

    peaks: tuple[Sighting, ...] = ()  # the likeliest first; a confidence is the probability that it is the tumour
    absent: float = 0.0  # the probability that the tumour is not in the image. What is left over is spread thinly

    @classmethod
    def of(cls, sighting: Sighting, **more: Any) -> "Evidence":
        """A plain sighting is taken as certain."""
        if isinstance(sighting, Evidence):
            return sighting
        peaks = (replace(sighting, confidence=1.0),) if sighting.pixel else ()
        return cls(**_fields(sighting) | {"peaks": peaks} | more)

    @property
    def alone(self) -> Sighting:
        return Sighting(**_fields(self))


def evidence_of(reading: Reading, view: TrainedView, pose: Pose, outline_cells: Floats | None = None) -> Sighting:
    """The outline is that of the likeliest peak."""
    area, fault, peaks = view.area_at(pose), reading.fault(view), []
    if fault is Hold.TUMOUR_CHANGED:
        return Sighting(confidence=reading.confidence, size_ratio=reading.peaks[0].size_ratio, fault=fault)
    for peak in reading.peaks:
        own = outline_cells is not None and peak is reading.peaks[0]
        cells = np.vstack([peak.cell, outline_cells]) if own else [peak.cell]  # type: ignore[list-item]
        pixel, *outline = map(tuple, area.pixel_from_cell(cells).tolist())
        measures: dict[str, Any] = {"error_mm": peak.error_mm(view), "size_ratio": peak.size_ratio}
        if peak.fits(view) and math.isfinite(peak.error_cells or 0):
            peaks.append(Sighting(pixel=pixel, confidence=peak.probability, outline_px=tuple(outline), **measures))
    alone = Sighting(confidence=reading.confidence, fault=fault) if fault else peaks[0]
    return Evidence.of(alone, peaks=tuple(peaks), absent=max(reading.absent, 1e-9))


def _fields(sighting: Sighting) -> dict[str, Any]:
    return {name: getattr(sighting, name) for name in Sighting.__struct_fields__}
