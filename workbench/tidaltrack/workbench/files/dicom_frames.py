"""Frames in DICOM RT Image or XA files, with their own times and what they say about their values."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
import pydicom
from pydicom import uid
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.utils import as_pixel_options, iter_pixels

from tidaltrack.protocol.errors import InputError
from tidaltrack.trainer.planning.codecs import add_codecs
from tidaltrack.workbench.files.arm import Arm
from tidaltrack.workbench.files.dicom_machine import is_x_ray, read_arm, read_machine, why_no_kv_frame
from tidaltrack.workbench.files.dicom_times import TimedFile, copy_key, in_order, same_zone, timed_file
from tidaltrack.workbench.files.frames import NOISE_BELOW_ZERO, Frames, Stored, check_count, left_out, reading
from tidaltrack.workbench.files.machine import Machine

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


def open_dicom(source: Path, paths: Sequence[Path]) -> Frames:
    """`paths` come in the order of their names, which counts only where times and instance numbers do not."""
    files: dict[str, TimedFile] = {}
    kinds: dict[_Kind, Path] = {}
    arms: dict[Path, Arm] = {}
    machines: dict[Path, list[Machine]] = {}
    reasons: dict[Path, str] = {}
    notes: tuple[str, ...] = ()
    zero_is_dark = True
    for path in paths:
        with reading(path), path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            header = _header(file)
            if not is_x_ray(header):
                continue
            if reason := why_no_kv_frame(header):
                reasons[path] = reason
                continue
            if not files:
                zero_is_dark = _zero_is_dark(file, header)
                notes = tuple(f"{source} {remark}." for remark in _remarks(header, zero_is_dark))
            kinds.setdefault(_kind(header, zero_is_dark), path)
            timed = timed_file(path, header)
            files.setdefault(str(header.get("SOPInstanceUID") or path) + copy_key(header), timed)
            arms[path], machines[path] = read_arm(header, timed.count), read_machine(header, timed.count)
    notes += tuple(left_out(source, reasons, bool(kinds)))
    if not kinds:
        raise InputError(f"{source} has DICOM, but no X-ray frames. Name the RT Image or XA files of one view.")
    (kind, first), *others = kinds.items()
    if others:
        differing = [name for name in _Kind.__slots__ if getattr(kind, name) != getattr(others[0][0], name)]
        raise InputError(
            f"{first} and {others[0][1]} differ in {' and '.join(differing).replace('_', ' ')}. "
            "Keep one view of one patient's session in a folder."
        )
    zone_ns, in_one_zone = same_zone(list(files.values()))
    ordered, times_ns = in_order(in_one_zone)
    by_content_time = all(start is None for start in ordered[0].starts_ns[:-1])
    check_count(source, count := sum(file.count for file in ordered))

    def joined(name: str) -> Any:
        return np.concatenate([getattr(arms[file.path], name) for file in ordered])

    return Frames(
        source,
        count,
        kind.shape,
        partial(_pixels, [file.path for file in ordered], zero_is_dark),
        times_ns,
        clock="local" if any(start is not None for start in ordered[0].starts_ns) else None,
        zone_ns=zone_ns,
        stamped_when_written=by_content_time,
        patient_id=kind.patient_id,
        scale=SCALES.get(kind.relationship),
        bright=None if not kind.sign else "air" if kind.sign > 0 else "dense",
        full_scale=kind.full_scale,
        arm=Arm(joined("angle_deg"), joined("isocentre_mm"), None, joined("pixel_rad"), joined("source_mm")),
        machine=[each for file in ordered for each in machines[file.path]],
        notes=(*notes, *[file.note for file in ordered if file.note][:1]),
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


def _rescale(header: pydicom.Dataset, zero_is_dark: bool) -> tuple[int, int]:
    """The sign and offset that put the rescale's zero at zero. Its gain changes no position and would cost bits."""
    slope = float(_find(header, "RescaleSlope") or 1)
    direction, offset = 1 if slope > 0 else -1, round(float(_find(header, "RescaleIntercept") or 0) / abs(slope))
    return (direction, offset) if zero_is_dark else (direction, 0 if direction > 0 else _highest(header))


def _zero_is_dark(file: BinaryIO, header: pydicom.FileDataset) -> bool:
    """Whether the rescale's zero is the level of no X-rays. Only the values show it: few panels use all their bits."""
    direction, offset = _rescale(header, True)
    if direction > 0 and offset >= 0:
        return True
    values = direction * next(_decoded(file, header)).astype(np.int64) + offset
    return bool(values.min() >= -NOISE_BELOW_ZERO and values.max() > min(NOISE_BELOW_ZERO, _highest(header) / 16))


def _highest(header: pydicom.Dataset) -> int:
    return int(2 ** (header.BitsStored - header.PixelRepresentation) - 1)


def _remarks(header: pydicom.Dataset, zero_is_dark: bool) -> Iterator[str]:
    """Whatever else the file says about its values, so that nothing is applied or passed over in silence."""
    direction, offset = _rescale(header, zero_is_dark)
    if (direction, offset) != (1, 0):
        yield f"has a rescale, so each value is read as {offset} {'+' if direction > 0 else '-'} the stored one"
    elif not zero_is_dark:
        yield "has a rescale that would make its values negative. Its stored values are used"
    if "ModalityLUTSequence" in header:
        yield "has a modality look-up table, which is not applied"
    if header.PhotometricInterpretation == "MONOCHROME1" and not _find(header, "PixelIntensityRelationshipSign"):
        yield "asks to be shown inverted (MONOCHROME1), which does not say whether air is bright. It is not inverted"
    if _find(header, "PixelIntensityRelationship") == "DISP":
        yield "was processed for display (DISP). Unprocessed frames are closer to those of training"


def _kind(header: pydicom.Dataset, zero_is_dark: bool) -> _Kind:
    direction, offset = _rescale(header, zero_is_dark)
    if header.PhotometricInterpretation == "PALETTE COLOR":
        raise ValueError("it holds indices into a palette, not grey values")
    return _Kind(
        str(header.get("PatientID") or "").strip(),
        (header.Rows, header.Columns),
        str(_find(header, "PixelIntensityRelationship") or "").upper(),
        direction * int(_find(header, "PixelIntensityRelationshipSign") or 0),
        min(max(direction * _highest(header), 0) + offset, 65535),
        header.PhotometricInterpretation,
    )


def _pixels(paths: list[Path], zero_is_dark: bool) -> Iterator[Stored]:
    for path in paths:
        with path.open("rb") as file:
            with warnings.catch_warnings(action="ignore"):
                header = _header(file)
                direction, offset = _rescale(header, zero_is_dark)
            for frame in _decoded(file, header):
                yield frame if (direction, offset) == (1, 0) else direction * frame.astype(np.int64) + offset


def _decoded(file: BinaryIO, header: pydicom.FileDataset) -> Iterator[Stored]:
    """pydicom's own iterator needs the file meta, so this hands the open file to its decoder."""
    add_codecs()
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
