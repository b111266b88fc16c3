"""Frames in DICOM RT Image or XA files, with their own times and what they say about their values."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
import pydicom
from pydicom import uid
from pydicom.pixels import as_pixel_options, get_decoder, iter_pixels
from pydicom.valuerep import DT

from tidaltrack.protocol.errors import InputError
from tidaltrack.workbench.files.frames import Frames, Stored, check_count, reading

# Where a file may keep the time of its first frame, best first: the date, and the time of day.
CLOCKS = [("AcquisitionDateTime", ""), ("AcquisitionDate", "AcquisitionTime"), ("ContentDate", "ContentTime")]
SCALES: dict[str, Literal["raw", "log"]] = {"LIN": "raw", "LOG": "log"}


@dataclass(frozen=True, slots=True)
class _Kind:
    """What must be the same in every file of a view."""

    patient_id: str
    shape: tuple[int, int]
    relationship: str
    sign: int  # +1 where more X-rays give a higher value, after the rescale; 0 where the file does not say
    full_scale: int
    photometric: str


@dataclass(frozen=True, slots=True)
class _File:
    path: Path
    count: int
    instance: int | None
    starts_ns: tuple[int | None, ...]  # by each of CLOCKS
    offsets_ns: Sequence[int] | None  # of each frame from the start


def is_dicom(path: Path) -> bool:
    """Older systems leave out the preamble, and begin with an element of group 2 or 8."""
    with path.open("rb") as file:
        start = file.read(132)
    return start[128:] == b"DICM" or start[:2] in (b"\x02\x00", b"\x08\x00")


def open_dicom(source: Path, paths: Sequence[Path]) -> Frames:
    """`paths` come in the order of their names, which counts only where times and instance numbers do not."""
    files: dict[str, _File] = {}
    kinds: dict[_Kind, Path] = {}
    for path in paths:
        with reading(path), path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            header = _header(file)
            if "Rows" in header and header.get("Modality") not in ("CT", "MR", "PT", "RTDOSE"):
                kinds.setdefault(_kind(header), path)
                files.setdefault(str(header.get("SOPInstanceUID") or path) + _when(header), _file(path, header))
    if not kinds:
        raise InputError(f"{source} has DICOM, but no X-ray frames. Name the RT Image or XA files of one view.")
    (kind, first), *others = kinds.items()
    if others:
        differing = [name for name in _Kind.__slots__ if getattr(kind, name) != getattr(others[0][0], name)]
        raise InputError(
            f"{first} and {others[0][1]} differ in {' and '.join(differing).replace('_', ' ')}. "
            "Keep one view of one patient's session in a folder."
        )
    ordered, times_ns = _in_order(list(files.values()))
    count = sum(file.count for file in ordered)
    frames = Frames(source, count, kind.shape, partial(_pixels, [file.path for file in ordered]), times_ns)
    notes = []
    if kind.photometric == "MONOCHROME1" and not kind.sign:
        notes.append(f"{source} asks to be shown inverted (MONOCHROME1). Its stored values are used.")
    if kind.relationship == "DISP":
        notes.append(f"{source} was processed for display (DISP). Unprocessed frames are closer to those of training.")
    return replace(
        frames,
        patient_id=kind.patient_id,
        scale=SCALES.get(kind.relationship),
        bright=None if not kind.sign else "air" if kind.sign > 0 else "dense",
        full_scale=kind.full_scale,
        notes=tuple(notes),
    )


def _header(file: BinaryIO) -> pydicom.FileDataset:
    return pydicom.dcmread(file, force=True, stop_before_pixels=True)


def _find(header: pydicom.Dataset, keyword: str) -> Any:
    """An enhanced file keeps its attributes in functional groups."""
    groups = [
        *header.get("SharedFunctionalGroupsSequence", []),
        *header.get("PerFrameFunctionalGroupsSequence", [])[:1],
    ]
    nested = (element.value for group in groups for element in group.iterall() if element.keyword == keyword)
    return header.get(keyword) if keyword in header else next(nested, None)


def _rescale(header: pydicom.Dataset) -> tuple[int, int]:
    """The sign and offset that put the rescale's zero at zero. Its gain changes no position and would cost bits."""
    slope = float(_find(header, "RescaleSlope") or 1)
    return 1 if slope > 0 else -1, round(float(_find(header, "RescaleIntercept") or 0) / abs(slope))


def _kind(header: pydicom.Dataset) -> _Kind:
    direction, offset = _rescale(header)
    highest = 2 ** (header.BitsStored - header.PixelRepresentation) - 1
    return _Kind(
        str(header.get("PatientID") or "").strip(),
        (header.Rows, header.Columns),
        str(_find(header, "PixelIntensityRelationship") or "").upper(),
        direction * int(_find(header, "PixelIntensityRelationshipSign") or 0),
        min(max(direction * highest, 0) + offset, 65535),
        header.PhotometricInterpretation,
    )


def _when(header: pydicom.Dataset) -> str:
    """Careless exporters give every frame one UID, so a copy must have the same time and number too."""
    return str(
        [header.get(keyword) for keyword in ("AcquisitionDateTime", "AcquisitionTime", "ContentTime", "InstanceNumber")]
    )


def _instant_ns(text: str) -> int:
    moment = DT(text)
    whole_s = moment.replace(microsecond=0, tzinfo=UTC).timestamp()
    return int(whole_s) * 10**9 + moment.microsecond * 1000


def _start_ns(header: pydicom.Dataset, date: str, time: str) -> int | None:
    if not header.get(time or date):
        return None
    day = header.get(date) or header.get("StudyDate") or "19700101"
    return _instant_ns(f"{day}{header.get(time) if time else ''}".replace(":", ""))


def _file(path: Path, header: pydicom.Dataset) -> _File:
    count = int(header.get("NumberOfFrames") or 1)
    check_count(path, count)
    starts_ns = tuple(_start_ns(header, date, time) for date, time in CLOCKS)
    contents = [
        group.get("FrameContentSequence") or [{}] for group in header.get("PerFrameFunctionalGroupsSequence", [])
    ]
    stamps = [each[0].get("FrameReferenceDateTime") or each[0].get("FrameAcquisitionDateTime") for each in contents]
    steps_ms = np.atleast_1d(np.array(header.get("FrameTimeVector", []), float))
    offsets_ns: Sequence[int] | None = None
    if len(stamps) == count and all(stamps):
        starts_ns, offsets_ns = (0,) * len(CLOCKS), [_instant_ns(str(stamp)) for stamp in stamps]
    elif len(steps_ms) == count or header.get("FrameTime") or count == 1:
        frame_ms = float(header.get("FrameTime") or 0)
        offsets_ms = np.cumsum(steps_ms) if len(steps_ms) == count else np.arange(count) * frame_ms
        offsets_ns = np.rint((offsets_ms + float(header.get("FrameDelay") or 0)) * 1e6).astype(int).tolist()
    return _File(path, count, header.get("InstanceNumber"), starts_ns, offsets_ns)


def _in_order(files: list[_File]) -> tuple[list[_File], Stored | None]:
    """The files in order of exposure, and each frame's time if some clock tells them all apart."""
    for clock in range(len(CLOCKS)):
        timed = [
            (np.add(file.offsets_ns, start), file)
            for file in files
            if file.offsets_ns is not None and (start := file.starts_ns[clock]) is not None
        ]
        if len(timed) == len(files):
            timed.sort(key=lambda pair: pair[0][0])
            times_ns = np.concatenate([times for times, _ in timed])
            if (np.diff(times_ns) > 0).all():
                return [file for _, file in timed], times_ns
    if len(files) == 1 and files[0].offsets_ns is not None and (np.diff(files[0].offsets_ns) > 0).all():
        return files, np.array(files[0].offsets_ns)
    if len({file.instance for file in files} - {None, ""}) == len(files):
        files.sort(key=lambda file: int(file.instance or 0))
    return files, None


def _pixels(paths: list[Path]) -> Iterator[Stored]:
    for path in paths:
        with path.open("rb") as file:
            with warnings.catch_warnings(action="ignore"):
                header = _header(file)
                direction, offset = _rescale(header)
            for frame in _decoded(file, header):
                yield frame if (direction, offset) == (1, 0) else direction * frame.astype(np.int64) + offset


def _decoded(file: BinaryIO, header: pydicom.FileDataset) -> Iterator[Stored]:
    """pydicom's own iterator needs the file meta, so this hands the open file to its decoder."""
    implicit = header.original_encoding[0]
    syntax = header.file_meta.get("TransferSyntaxUID") or (
        uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
    )
    if syntax.is_deflated:
        file.seek(0)
        yield from iter_pixels(pydicom.dcmread(file))
        return
    element = file.read(8 if implicit else 12)
    if not element:
        raise ValueError("it has no pixel data")
    vr = "OW" if implicit else element[4:6].decode()
    options = as_pixel_options(header, transfer_syntax_uid=syntax, pixel_keyword="PixelData", pixel_vr=vr)
    for frame, _ in get_decoder(syntax).iter_array(file, **options):
        yield frame
