"""Sort CT images into scans, each one volume of one phase, and the scans into 4D sets."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from pydicom import Dataset

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Floats
from tidaltrack.protocol.manifest import Breath
from tidaltrack.trainer.planning.breath_names import BREATH_TAGS, breath_of_ct
from tidaltrack.trainer.planning.files import number, require, tags, text
from tidaltrack.trainer.planning.phase_sets import Member, check_phases, read_together
from tidaltrack.trainer.planning.phases import PHASE_TAGS, Bin, Blend, Numbered, breathing_of

MAX_PHASES = 40
SAME_PLANE_MM = 0.05

_OWN_TAGS = tags(
    "SOPInstanceUID",
    "StudyInstanceUID",
    "SeriesInstanceUID",
    "SeriesNumber",
    "FrameOfReferenceUID",
    "PatientPosition",
    "ImagePositionPatient",
    "ImageOrientationPatient",
    "PixelSpacing",
    "Rows",
    "Columns",
    "SliceThickness",
    "GantryDetectorTilt",
)
IMAGE_TAGS = PHASE_TAGS + BREATH_TAGS + _OWN_TAGS


@dataclass(frozen=True)
class Series:
    """What the images of one scan have in common."""

    uid: str
    frame: str  # the frame of reference
    breathing: Bin | Blend | Numbered | None  # a scan's is never Numbered


@dataclass(frozen=True, eq=False)
class Image:
    path: Path
    uid: str
    series: Series
    study: str
    series_number: str
    description: str
    breath: Breath | None  # as its description says in words
    patient_position: str
    corner_mm: Floats  # the centre of the first pixel
    steps_mm: Floats  # 2×3: from one column to the next, and from one row to the next
    shape: tuple[int, int]  # rows, columns
    thickness_mm: float
    tilt_deg: float

    @property
    def is_transverse(self) -> bool:
        return bool(np.abs(np.cross(*self.steps_mm)).argmax() == 2)


def read_image(path: Path, header: Dataset) -> Image:
    require(header, "ImageOrientationPatient", "PixelSpacing", "Rows", "Columns")
    corner_mm = np.array(header.ImagePositionPatient, float).reshape(3)
    # PixelSpacing gives the distance between rows first; the orientation gives the direction along a row first.
    pitches_mm = np.array(header.PixelSpacing, float).reshape(2, 1)[::-1]
    steps_mm = np.array(header.ImageOrientationPatient, float).reshape(2, 3) * pitches_mm
    if not (np.isfinite([corner_mm, *steps_mm]).all() and (pitches_mm > 0).all()):
        raise ValueError("its position or pixel spacing is impossible")
    return Image(
        path=path,
        uid=text(header, "SOPInstanceUID"),
        series=Series(text(header, "SeriesInstanceUID"), text(header, "FrameOfReferenceUID"), breathing_of(header)),
        study=text(header, "StudyInstanceUID"),
        series_number=text(header, "SeriesNumber"),
        description=text(header, "SeriesDescription"),
        breath=breath_of_ct(header),
        patient_position=text(header, "PatientPosition").upper(),
        corner_mm=corner_mm,
        steps_mm=steps_mm,
        shape=(int(header.Rows), int(header.Columns)),
        thickness_mm=number(header, "SliceThickness") or 0,
        tilt_deg=number(header, "GantryDetectorTilt") or 0,
    )


@dataclass(frozen=True, eq=False)
class Scan:
    series: Series
    images: list[Image]  # from the feet to the head, copies included

    @property
    def bin(self) -> Bin | None:
        return self.series.breathing if isinstance(self.series.breathing, Bin) else None

    @property
    def is_blend(self) -> bool:
        return isinstance(self.series.breathing, Blend)

    @cached_property
    def slices(self) -> list[list[Image]]:
        """The images at each level."""
        levels = [[self.images[0]]]
        for image in self.images[1:]:
            if image.corner_mm[2] - levels[-1][0].corner_mm[2] > SAME_PLANE_MM:
                levels.append([])
            levels[-1].append(image)
        return levels

    @cached_property
    def levels_mm(self) -> Floats:
        return np.array([copies[0].corner_mm[2] for copies in self.slices])

    @cached_property
    def image_uids(self) -> frozenset[str]:
        return frozenset(image.uid for image in self.images)

    @cached_property
    def member(self) -> Member:
        first = self.images[0]
        volume = first.shape, tuple(first.corner_mm.round()), len(self.slices)
        return Member(self.series.breathing, first.description, volume, first.breath == "breath-hold")

    def __str__(self) -> str:
        first = self.images[0]
        kind = f"the {self.bin.label} phase" if self.bin else "the average or MIP CT" if self.is_blend else "the CT"
        series = ["series", first.series_number, first.description and f'"{first.description}"']
        return f"{kind} ({' '.join(filter(None, series))})" if any(series[1:]) else kind


def sort_into_scans(images: list[Image]) -> list[Scan]:
    """Phases come first, in breathing order."""
    by_series = defaultdict(list)
    for image in sorted(images, key=lambda image: image.corner_mm[2]):
        by_series[image.series].append(image)
    scans = [Scan(_in_percent(series, by_series), members) for series, members in by_series.items()]
    _check_not_split(scans)
    scans = [each for study in _studies(scans) for each in _read_together(study)]
    return sorted(scans, key=lambda scan: (scan.bin or Bin(np.inf, ""), scan.images[0].series_number, scan.series.uid))


def _in_percent(series: Series, others: Iterable[Series]) -> Series:
    if not isinstance(own := series.breathing, Numbered):
        return series
    numbers = [other.breathing for other in others if other.frame == series.frame]
    indices = {each.index for each in numbers if isinstance(each, Numbered) and each.count == own.count}
    return replace(series, breathing=own.among(indices))


def _studies(scans: list[Scan]) -> list[list[Scan]]:
    studies = defaultdict(list)
    for scan in scans:
        studies[scan.series.frame, _acquisition(scan)].append(scan)
    return list(studies.values())


def _read_together(study: list[Scan]) -> list[Scan]:
    read = zip(study, read_together([scan.member for scan in study]), strict=True)
    return [Scan(replace(scan.series, breathing=member.breathing), scan.images) for scan, member in read]


def _check_not_split(scans: list[Scan]) -> None:
    lone = [scan for scan in scans if len(scan.slices) == 1]
    if len({scan.levels_mm[0] for scan in lone}) >= 3 and 2 * len(lone) > sum(len(scan.slices) for scan in scans):
        uids = {"series": {s.series.uid for s in lone}, "frame of reference": {s.series.frame for s in lone}}
        if own := " and ".join(f"{name} UID" for name, each in uids.items() if len(each) == len(lone)):
            raise InputError(
                f"Each of {len(lone)} CT slices has its own {own}, so they make no scan. Some anonymisers do that. "
                "Export the set again, or anonymise all of it in one run that keeps equal UIDs equal."
            )


def phases_with(anchor: Scan, scans: list[Scan]) -> list[Scan]:
    """The 4D set that a scan belongs to, or that scan alone."""
    study = next(each for each in _studies(scans) if anchor in each)
    phases = [scan for scan in study if scan.bin] if anchor.bin else [anchor]
    for wording in (r"[\d.,]+\s*%", r"[\d.,]+"):  # a second reconstruction is described in other words
        alike = [scan for scan in phases if _without(wording, scan) == _without(wording, anchor)]
        if _repeated(phases) and {scan.bin for scan in alike} == {scan.bin for scan in phases}:
            phases = alike
    if repeated := _repeated(phases):
        raise InputError(
            f"Two series hold one phase: {' and '.join(map(str, repeated[:2]))}. "
            "Move the 4D-CT that was not planned on out of the folder."
        )
    if len(phases) > MAX_PHASES:
        raise InputError(f"The 4D-CT has {len(phases)} phases, and the limit is {MAX_PHASES}. Export fewer.")
    check_phases(anchor.member, [scan.member for scan in phases], [scan.member for scan in study])
    return phases


def _acquisition(scan: Scan) -> tuple[str, str]:
    return scan.images[0].study, scan.images[0].patient_position


def _without(pattern: str, scan: Scan) -> str:
    return re.sub(pattern, "", scan.images[0].description)


def _repeated(phases: list[Scan]) -> list[Scan]:
    counts = Counter(scan.bin for scan in phases)
    return [scan for scan in phases if counts[scan.bin] > 1]
