"""What an RT Image or XA file says of the imager, the couch, the treatment beam and the dose, frame by frame."""

import math
import re
from typing import Any

import numpy as np
import pydicom

from tidaltrack.protocol.geometry import Floats
from tidaltrack.workbench.files.arm import Arm, signed_deg
from tidaltrack.workbench.files.frames import why_not_kv
from tidaltrack.workbench.files.machine import Machine, Tube

SAME = 0.1  # in degrees or millimetres
_AXES = ("Lateral", "Longitudinal", "Vertical")
_NOT_X_RAYS = {"DRR": "a DRR", "FLUENCE": "a map of fluence"} | dict.fromkeys(
    ["DOSE", "PORTAL_DOSE", "ACQUIRED_DOSE", "CALCULATED_DOSE", "PREDICTED"], "a map of dose"
)


def is_x_ray(header: pydicom.Dataset) -> bool:
    """Not a slice, a plan, a registration or a screenshot."""
    if "Rows" not in header or header.get("Modality") in ("CT", "MR", "PT", "RTDOSE", "SEG"):
        return False
    captured = str(header.get("SOPClassUID")).startswith(pydicom.uid.SecondaryCaptureImageStorage)
    return not (captured and header.get("SamplesPerPixel") == 3 and header.get("Modality") not in ("XA", "RF"))


def why_no_kv_frame(header: pydicom.Dataset) -> str:
    """Empty if it may be one. The type PORTAL says nothing, because kV imagers write it too."""
    if kinds := _NOT_X_RAYS.keys() & set(np.atleast_1d(header.get("ImageType") or []).tolist()):
        return f"is {_NOT_X_RAYS[min(kinds)]}"
    parts = [header, *(header.get("ExposureSequence") or [])]
    if stated_kv := [kv for part in parts if (kv := _number(part, "KVP")) > 0]:
        return why_not_kv(max(stated_kv)) or why_not_kv(min(stated_kv))
    words = set(re.findall("[A-Z]+", f"{header.get('RTImageLabel')} {header.get('RTImageDescription')}".upper()))
    by_the_beam = "MV" in words or any(_monitor_units(header, part) > 0 for part in parts)
    return "is an image of the treatment beam" if by_the_beam and "KV" not in words else ""


def read_arm(header: pydicom.Dataset, count: int) -> Arm:
    spacing_mm = _numbers(header, "ImagePlanePixelSpacing", 2, _numbers(header, "ImagerPixelSpacing", 2))[::-1]
    panel_mm = _numbers(header, "RTImageSID", 1, _number(header, "DistanceSourceToDetector"))
    with np.errstate(all="ignore"):
        pixel_rad = np.where((spacing_mm > 0) & (panel_mm > 0), spacing_mm / panel_mm, math.nan)
        source_mm = _number(header, "RadiationMachineSAD") or math.nan
        isocentre_mm = _isocentre_on_panel_mm(header, spacing_mm) * source_mm / panel_mm
    each = (count, 1)
    return Arm(
        _by_frame(header, "GantryAngle", count),
        np.tile(isocentre_mm, each),
        pixel_rad=np.tile(pixel_rad, each),
        source_mm=np.full(count, source_mm),
    )


def read_machine(header: pydicom.Dataset, count: int) -> list[Machine]:
    def by_frame(keyword: str) -> Floats:
        return _by_frame(header, keyword, count)

    # An XA file has only the table's change since its first frame.
    couch_mm = [
        _numbers(header, f"Table{axis}Increment", count, by_frame(f"TableTop{axis}Position")).tolist() for axis in _AXES
    ]
    turn_deg = by_frame("PatientSupportAngle") + np.nan_to_num(by_frame("TableTopEccentricAngle"))
    angles_deg = [each.tolist() for each in (turn_deg, by_frame("TableTopPitchAngle"), by_frame("TableTopRollAngle"))]
    beam_on: list[bool | None] = [None] * count
    for frame, exposure in _exposures(header, count):
        if frame is not None and (units := _monitor_units(header, exposure)) >= 0:
            beam_on[frame] = bool(beam_on[frame]) or units > 0
    places = zip(*couch_mm, strict=True), zip(*angles_deg, strict=True)
    return list(map(Machine, *places, beam_on, _tubes(header, count)))


def _tubes(header: pydicom.Dataset, count: int) -> list[Tube]:
    """A frame's own exposures come first. The image's figures are totals, so its frames share them."""
    whole, exposures = _tube(header, count), dict[int | None, list[Tube]]()
    for frame, exposure in _exposures(header, count):
        if (tube := _tube(exposure, 1)).mas > 0:
            exposures.setdefault(frame, []).append(tube)
    tubes = [whole] * count
    for frame, own in exposures.items():
        if frame is not None:
            kv = max(each.kv if each.kv > 0 else whole.kv for each in own)
            tubes[frame] = Tube(whole.kerma_mgy, kv, sum(each.mas for each in own))
    return tubes


def _tube(dataset: pydicom.Dataset, frames: int) -> Tube:
    def first(**scales: float) -> float:
        values = (_number(dataset, keyword) * scale for keyword, scale in scales.items())
        return next((value for value in values if value > 0), math.nan)

    ma = first(XRayTubeCurrentInmA=1, XRayTubeCurrentInuA=1e-3, XRayTubeCurrent=1)
    # The most exact first: `Exposure` is a whole number of mAs.
    mas = first(
        AveragePulseWidth=ma / 1e3,
        ExposureInmAs=1 / frames,
        ExposureInuAs=1e-3 / frames,
        ExposureTimeInms=ma / 1e3 / frames,
        ExposureTimeInuS=ma / 1e6 / frames,
        ExposureTime=ma / 1e3 / frames,
        Exposure=1 / frames,
    )
    return Tube(first(EntranceDoseInmGy=1 / frames), first(KVP=1), mas)


def _numbers(dataset: pydicom.Dataset, keyword: str, count: int, default: Any = math.nan) -> Floats:
    """A damaged value is not known. It is no reason to refuse the frames of a fixed view, which need none of these."""
    try:
        value = dataset.get(keyword)
        return np.full(count, default, float) if value in (None, "") else np.array(value, float).reshape(count)
    except (ValueError, TypeError):
        return np.full(count, math.nan)


def _number(dataset: pydicom.Dataset, keyword: str) -> float:
    return float(_numbers(dataset, keyword, 1)[0])


def _monitor_units(header: pydicom.Dataset, exposure: pydicom.Dataset) -> float:
    in_units = (header.get("PrimaryDosimeterUnit") or "MU") == "MU"
    return _number(exposure, "MetersetExposure") if in_units else math.nan


def _exposures(header: pydicom.Dataset, count: int) -> list[tuple[int | None, pydicom.Dataset]]:
    """Each with the index of its frame, where that is known."""
    exposures, placed = header.get("ExposureSequence") or [], []
    for index, exposure in enumerate(exposures, 1):
        implied = 1 if count == 1 else index if len(exposures) == count else math.nan
        (frame,) = _numbers(exposure, "ReferencedFrameNumber", 1, implied)
        placed.append((int(frame) - 1 if 1 <= frame <= count else None, exposure))
    return placed


def _by_frame(header: pydicom.Dataset, keyword: str, count: int) -> Floats:
    """A frame's exposures come first. One that has none takes the image's value, unless that is seen to change."""
    stated: dict[int | None, list[float]] = {}
    for frame, exposure in _exposures(header, count):
        if math.isfinite(value := _number(exposure, keyword)):
            stated.setdefault(frame, []).append(value)
    own = _number(header, keyword)
    values = np.full(count, _agreed([own, *(value for each in stated.values() for value in each)]))
    if not math.isfinite(own) and None not in stated:
        values[:] = math.nan
    for frame, each in stated.items():
        if frame is not None:
            values[frame] = _agreed(each)
    return values


def _agreed(values: list[float]) -> float:
    known = np.array([value for value in values if math.isfinite(value)])
    return float(known[0]) if known.size and (abs(signed_deg(known - known[0])) <= SAME).all() else math.nan


def _isocentre_on_panel_mm(header: pydicom.Dataset, spacing_mm: Floats) -> Floats:
    """From the centre of the image, along u and v."""
    x, y = -_numbers(header, "XRayImageReceptorTranslation", 3)[:2]
    (turn,) = np.radians(_numbers(header, "XRayImageReceptorAngle", 1, 0))
    on_receptor_mm = np.array([x * np.cos(turn) + y * np.sin(turn), y * np.cos(turn) - x * np.sin(turn)])
    axes = _numbers(header, "RTImageOrientation", 6, [1, 0, 0, 0, -1, 0]).reshape(2, 3)[:, :2]
    half_mm = spacing_mm * (np.array([header.Columns, header.Rows]) - 1) / 2
    first_mm = _numbers(header, "RTImagePosition", 2, -half_mm @ axes)
    return np.asarray(axes @ (on_receptor_mm - first_mm) - half_mm)
