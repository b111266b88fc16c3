"""What imaging hands on about one image. It is never published."""

import math
from collections.abc import Sequence
from typing import Any, Self

from msgspec.structs import replace

from tidaltrack.protocol.decision import Sighting
from tidaltrack.protocol.geometry import Pose
from tidaltrack.protocol.holds import Hold
from tidaltrack.protocol.manifest import TrainedView
from tidaltrack.runtime.backends import Image
from tidaltrack.runtime.imaging.scores import Reading


class Evidence(Sighting, frozen=True, kw_only=True):
    """As a Sighting, it is the image judged alone. An image that was refused has no peaks and no `absent`."""

    peaks: tuple[Sighting, ...] = ()  # the likeliest first; a confidence is the probability that it is the tumour
    absent: float = 0.0  # the probability that the tumour is not in the image. What is left over is spread thinly
    image: Image | None = None  # the search area's attenuation

    @classmethod
    def of(cls, alone: Sighting, peaks: tuple[Sighting, ...], absent: float, image: Image | None = None) -> Self:
        return cls(**_fields(alone), peaks=peaks, absent=absent, image=image)

    @classmethod
    def in_sighting(cls, sighting: Sighting) -> "Evidence":
        """A plain one is taken as certain."""
        if isinstance(sighting, Evidence):
            return sighting
        return cls.of(sighting, (replace(sighting, confidence=1.0),) if sighting.pixel else (), 0.0)

    @property
    def alone(self) -> Sighting:
        return Sighting(**_fields(self))


def evidence_of(
    reading: Reading,
    view: TrainedView,
    pose: Pose,
    outline_cells: Sequence[Sequence[float]] = (),
    image: Image | None = None,
) -> Sighting:
    """The outline is that of the likeliest peak."""
    area, fault, peaks = view.area_at(pose), reading.fault(view), []
    if fault is Hold.TUMOUR_CHANGED:
        return Sighting(confidence=reading.confidence, size_ratio=reading.peaks[0].size_ratio, fault=fault)
    if not all(math.isfinite((peak.error_cells or 0) + (peak.size_ratio or 0)) for peak in reading.peaks):
        return Sighting(fault=Hold.NOT_A_NUMBER)
    for peak in reading.peaks:
        cells = [peak.cell, *(outline_cells if peak is reading.peaks[0] else ())]
        pixel, *outline = map(tuple, area.pixel_from_cell(cells).tolist())
        if peak.fits(view):
            placed = Sighting(pixel=pixel, confidence=peak.probability, error_mm=peak.error_mm(view))
            peaks.append(replace(placed, size_ratio=peak.size_ratio, outline_px=tuple(outline)))
    alone = Sighting(confidence=reading.confidence, fault=fault) if fault else peaks[0]
    return Evidence.of(alone, peaks=tuple(peaks), absent=max(reading.absent, math.ulp(0)), image=image)


def _fields(sighting: Sighting) -> dict[str, Any]:
    return {name: getattr(sighting, name) for name in Sighting.__struct_fields__}
