"""Read an RT Structure Set, and find the scan that each structure was drawn on."""

import hashlib
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from pydicom import Dataset

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Floats
from tidaltrack.trainer.planning.choices import Document
from tidaltrack.trainer.planning.contours import Solid, solid_from
from tidaltrack.trainer.planning.files import items, number, require, text
from tidaltrack.trainer.planning.scans import SAME_PLANE_MM, Scan

_ENVELOPE = re.compile(r"itv|ptv|(?<![a-z])(i[_-]?[gc]tv|(mip|avg|ave|average|union|sum|all|4d)(?![a-z]))", re.I)
_TUMOUR = re.compile(r"gtv|tumou?r|lesion", re.I)


@dataclass(frozen=True, eq=False)
class Structure:
    name: str
    kind: str  # as the planning system interprets it: GTV, ORGAN...
    document: Document
    frame: str
    image_uids: frozenset[str]  # the images that its own contours name
    set_image_uids: frozenset[str]  # those that its structure set names
    series_uids: frozenset[str]
    contours: list[tuple[str, Floats]]  # the geometric type, and n×3 points
    damage: str  # why it cannot be used, which harms no other structure

    @property
    def is_drawn(self) -> bool:
        return bool(self.contours or self.damage)

    @property
    def is_envelope(self) -> bool:
        """Whether it covers the tumour's whole path, as an ITV or a PTV does."""
        return self.kind in ("ITV", "PTV") or bool(_ENVELOPE.search(self.name))

    @property
    def looks_like_a_tumour(self) -> bool:
        return (self.kind == "GTV" or bool(_TUMOUR.search(self.name))) and not self.is_envelope

    @cached_property
    def digest(self) -> bytes:
        """The same for copies of one drawing."""
        return hashlib.sha256(b"".join(sorted(points.round(2).tobytes() for _, points in self.contours))).digest()

    def drawn_on(self, scans: list[Scan]) -> Scan | None:
        """None if that scan is not here, or the references fit several."""
        scans = [scan for scan in scans if scan.series.frame == self.frame]
        in_series = [scan for scan in scans if scan.series.uid in self.series_uids]
        for uids in (self.image_uids, self.set_image_uids):
            if named := [scan for scan in scans if uids & scan.image_uids]:
                named = [scan for scan in named if scan in in_series] or named
                return named[0] if len(named) == 1 else None
        if self.series_uids or self.image_uids or self.set_image_uids:
            scans = in_series
        return scans[0] if len(scans) == 1 else None

    def solid(self, scan: Scan | None) -> Solid | None:
        """None for points, lines and empty structures."""
        if self.damage:
            raise InputError(f'"{self.name}" in {self.document} is damaged: {self.damage}. Export it again.')
        closed = [(kind, ring) for kind, ring in self.contours if kind.startswith("CLOSED") and len(ring) >= 3]
        if any(np.ptp(ring[:, 2]) > 2 * SAME_PLANE_MM for _, ring in closed):
            raise InputError(
                f'The contours of "{self.name}" do not lie in transverse planes, as with a tilted gantry or a copy '
                "from a registered scan. Resample the structure onto the planning CT's slices, and export it again."
            )
        exclusive = any(kind.endswith("XOR") for kind, _ in closed)
        return solid_from([ring for _, ring in closed], scan.levels_mm if scan else None, exclusive=exclusive)


def read_structures(path: Path, dataset: Dataset) -> list[Structure]:
    require(dataset, "StructureSetROISequence")
    document = Document(text(dataset, "StructureSetLabel"), path, text(dataset, "SOPInstanceUID"))
    frames = items(dataset, "ReferencedFrameOfReferenceSequence")
    own_frame = text(frames[0] if len(frames) == 1 else dataset, "FrameOfReferenceUID")
    series = items(
        dataset, "ReferencedFrameOfReferenceSequence", "RTReferencedStudySequence", "RTReferencedSeriesSequence"
    )
    series_uids = frozenset(text(item, "SeriesInstanceUID") for item in series) - {""}
    set_image_uids = _image_uids(series)
    kinds = {
        number(item, "ReferencedROINumber"): text(item, "RTROIInterpretedType").upper()
        for item in items(dataset, "RTROIObservationsSequence")
    }
    drawings = [(number(item, "ReferencedROINumber"), item) for item in items(dataset, "ROIContourSequence")]
    keys = [number(roi, "ROINumber") for roi in dataset.StructureSetROISequence]
    structures = []
    for key, roi in zip(keys, dataset.StructureSetROISequence, strict=True):
        drawn = [contour for owner, item in drawings if owner == key for contour in items(item, "ContourSequence")]
        contours, damage = [], "another structure has its number" if keys.count(key) > 1 else ""
        for place, contour in enumerate(drawn, 1):
            try:
                if len(points := _points_mm(contour)):
                    contours.append((text(contour, "ContourGeometricType").upper() or "CLOSED_PLANAR", points))
            except (ValueError, TypeError):
                damage = f"its contour {place} has impossible or missing points"
        structures.append(
            Structure(
                name=text(roi, "ROIName"),
                kind=kinds.get(key, ""),
                document=document,
                frame=text(roi, "ReferencedFrameOfReferenceUID") or own_frame,
                image_uids=_image_uids(drawn),
                set_image_uids=set_image_uids,
                series_uids=series_uids,
                contours=contours,
                damage=damage,
            )
        )
    return structures


def _image_uids(holders: list[Dataset]) -> frozenset[str]:
    images = [image for holder in holders for image in items(holder, "ContourImageSequence")]
    return frozenset(text(image, "ReferencedSOPInstanceUID") for image in images) - {""}


def _points_mm(contour: Dataset) -> Floats:
    # From the raw bytes: pydicom would make an object of each of a body outline's million numbers.
    raw = contour.get_item("ContourData").value if "ContourData" in contour else None
    points = np.array(raw.strip(b" \0").split(b"\\") if raw else [], float).reshape(-1, 3)
    if not (np.abs(points) < 1e5).all() or len(points) < (number(contour, "NumberOfContourPoints") or 0) - 1:
        raise ValueError("impossible or missing points")
    return points
