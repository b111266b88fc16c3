"""Varian's XIM frames, with what they say of the imager, the couch and the treatment beam."""

import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from ximreader import ximReader

from tidaltrack.protocol.errors import InputError
from tidaltrack.workbench.files.arm import Angles, Arm, signed_deg
from tidaltrack.workbench.files.frames import (
    Frames,
    Stored,
    check_shape,
    left_out,
    reading,
    why_not_kv,
)
from tidaltrack.workbench.files.machine import Machine, Tube
from tidaltrack.workbench.files.numbering import in_numbered_order

MAX_BYTES = 96 * 2**20  # the largest frame, uncompressed
SCALED_TOP = 60_000  # short of what would look saturated
SOURCE_DEG = -90
MAX_DISAGREEMENT_DEG = 0.5
NEGLIGIBLE_MM = 0.15  # an offset this small does no harm with the wrong sign
_UNDEFINED = 1e30  # the largest 32-bit float stands for no value
_PROPERTY_BYTES = {0: 4, 1: 8}  # by type; the other types give their length


@dataclass(frozen=True, slots=True)
class _Xim:
    path: Path
    shape: tuple[int, ...]
    top: float  # the brightest value, but for hot pixels
    time_ns: int | None
    gantry_deg: float  # on Varian's scale, like the next
    source_deg: float
    isocentre_mm: tuple[float, float]
    pixel_rad: tuple[float, float]
    source_mm: float
    flipped: float
    machine: Machine


def open_xim(source: Path, paths: Sequence[Path], least_divisor: int = 1) -> Frames:
    """Every file is decoded once now, because one scale must suit them all."""
    described = [_describe(path) for path in paths]
    files = [each for each in described if isinstance(each, _Xim)]
    reasons = {path: each for path, each in zip(paths, described, strict=True) if isinstance(each, str)}
    notes = left_out(source, reasons, bool(files))
    if odd := next((each for each in files if each.shape != files[0].shape), None):
        raise InputError(f"{odd.path} and {files[0].path} differ in size. Name the folder of one acquisition.")
    timed = len({each.time_ns for each in files} - {None}) == len(files)
    if timed:
        files.sort(key=lambda each: each.time_ns or 0)
    elif len(files) > 1:
        by_path = {each.path: each for each in files}
        files = [by_path[path] for path in in_numbered_order(source, list(by_path))]
    top = max(each.top for each in files)
    divisor = max(least_divisor, math.ceil(top / SCALED_TOP) if top > 65535 else 1)
    arm, remarks = _arm(files)
    remarks += [f"has values beyond 16 bits, so all are divided by {divisor}"] * (divisor > 1)
    return Frames(
        source,
        len(files),
        (files[0].shape[0], files[0].shape[1]),
        partial(_pixels, [each.path for each in files], divisor),
        np.array([each.time_ns for each in files], np.int64) if timed else None,
        clock="unix",
        scale="raw",
        bright="air",
        arm=arm,
        machine=[each.machine for each in files],
        as_acquired=True,
        divisor=divisor,
        kept=np.array([path not in reasons for path in paths]),
        notes=(*(f"{source} {remark}." for remark in remarks), *notes),
    )


def _arm(files: list[_Xim]) -> tuple[Arm, list[str]]:
    gantry, source = np.array([(each.gantry_deg, each.source_deg) for each in files]).T
    implied = source + SOURCE_DEG
    disagree = abs(signed_deg(gantry - implied)) > MAX_DISAGREEMENT_DEG
    unset = disagree & (source == 0)  # some machines leave it so
    remarks = ["has KVSourceRtn stuck at 0, so its angles rest on GantryRtn alone"] * bool(unset.any())
    if (refused := disagree & ~unset).any():
        remarks.append(f"has {refused.sum()} frames whose GantryRtn and KVSourceRtn disagree. They get no angle")
    angle_deg = np.where(refused, np.nan, np.where(np.isnan(gantry), implied, gantry))
    isocentre_mm, doubt = np.array([each.isocentre_mm for each in files]), ""
    # A real half-fan frame shows the lateral sign, for ImageFlipped = 1. Nothing shows the others.
    if (abs(isocentre_mm[:, 1]) > NEGLIGIBLE_MM).any():
        doubt = "the direction of KVDetectorLng is not documented"
    if any(each.flipped == 0 and abs(each.isocentre_mm[0]) > NEGLIGIBLE_MM for each in files):
        doubt = "the direction of KVDetectorLat is not documented where ImageFlipped is 0"
    pixel_rad, source_mm = np.array([each.pixel_rad for each in files]), np.array([each.source_mm for each in files])
    return Arm(angle_deg, isocentre_mm, Angles.VARIAN, pixel_rad, source_mm, SOURCE_DEG, doubt), remarks


def _describe(path: Path) -> _Xim | str:
    """Or why it is no kV frame."""
    if not (decoded := _decode(path)):
        return "is the empty frame that ends a series"
    pixels, properties = decoded
    if str(properties.get("ImageSourceId", "")).startswith("MV"):
        return "is an image of the treatment beam"

    def value(name: str) -> float:
        found = properties.get(name)
        return float(found) if isinstance(found, int | float) and abs(found) < _UNDEFINED else math.nan

    if value("KVBeamOn") == 0:
        return "was not exposed with kV"
    if reason := why_not_kv(value("KVKiloVolts")):
        return reason
    instants = [(value(name), value(f"{name}Remainder")) for name in ("StartTime", "StopTime")]
    times_ns = [int(whole) * 10**9 + int(part) for whole, part in instants if 0 < whole < 2**31 and 0 <= part < 1e9]
    source_cm, panel_cm = value("KVSourceVrt"), abs(value("KVDetectorVrt"))
    apart_cm = source_cm + panel_cm if source_cm > 0 else math.nan
    mm_per_cm = 10 * source_cm / apart_cm  # panel to isocentre
    held = value("MVBeamHold") > 0 or value("MotionCompensationHold") > 0
    return _Xim(
        path,
        pixels.shape,
        float(np.quantile(pixels[::4, ::4], 0.999, method="higher")),
        sum(times_ns) // len(times_ns) if times_ns else None,
        value("GantryRtn"),
        value("KVSourceRtn"),
        (-value("KVDetectorLat") * mm_per_cm, -value("KVDetectorLng") * mm_per_cm),
        (value("PixelWidth") / apart_cm, value("PixelHeight") / apart_cm),
        10 * source_cm,
        value("ImageFlipped"),
        Machine(
            (10 * value("CouchLat"), 10 * value("CouchLng"), 10 * value("CouchVrt")),
            (180 - value("CouchRtn"), value("CouchPit"), value("CouchRol")),
            None if math.isnan(value("MVBeamOn")) else value("MVBeamOn") > 0 and not held,
            Tube(
                value("KVAirKermaStop") - value("KVAirKermaStart"),  # they are running totals
                value("KVKiloVolts"),
                value("KVMilliAmperes") * value("KVMilliSeconds") / 1000,
            ),
        ),
    )


def _pixels(paths: list[Path], divisor: int) -> Iterator[Stored]:
    for path in paths:
        if decoded := _decode(path):
            scaled = decoded[0] if divisor == 1 else np.rint(decoded[0] / divisor)
            yield np.clip(scaled, 0, 65535).astype(np.uint16)


def _decode(path: Path) -> tuple[Stored, dict[str, Any]] | None:
    """None for the empty frame that ends a series."""
    return _decode_once(path, path.stat().st_ctime_ns, path.stat().st_size)


@lru_cache(maxsize=1)  # a live frame is described and then read, and there is no time to decode it twice
def _decode_once(path: Path, _changed_ns: int, size: int) -> tuple[Stored, dict[str, Any]] | None:
    if size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES >> 20} MB for one XIM frame. Give the original file.")
    with reading(path):
        if not _has_pixels(path, path.read_bytes()):
            return None
        pixels, header = ximReader(str(path), return_header=True)
    if not 0 < (bits := header["bits_per_pixel"]) <= 32 or max(int(pixels.max()), -int(pixels.min())) >> max(bits, 24):
        raise InputError(f"{path} is damaged: its values are beyond those of any panel. Copy it again.")
    return pixels, header["properties"]


def _has_pixels(path: Path, data: bytes) -> bool:
    """Follow every length to the end. The library takes a file that is cut short, or ends in zeros, for a whole one."""
    at = 8

    def take(size: int) -> memoryview:
        nonlocal at
        if not 0 <= size <= len(data) - at:
            raise InputError(f"{path} is cut short, or damaged. Copy it again.")
        at += size
        return memoryview(data)[at - size : at]

    def integer() -> int:
        return int.from_bytes(take(4), "little", signed=True)

    if b"VMS.XI" not in data[:8]:
        raise InputError(f"{path} is damaged, or is not an XIM file. Copy it again.")
    _, columns, rows, _, pixel_bytes, compressed = struct.unpack("<6i", take(24))
    if rows == columns == 0:
        return False
    check_shape(path, (rows, columns))
    if compressed:
        table, buffer, unpacked = np.frombuffer(take(integer()), np.uint8), take(integer()), integer()
        widths = (1 << (np.arange(256)[:, None] >> [0, 2, 4, 6] & 3)).sum(axis=1)
        # The table's last byte may have up to three unused entries.
        whole = 0 <= np.bincount(table, minlength=256) @ widths + 4 * (columns + 1) - len(buffer) <= 12
    else:
        unpacked, whole = len(take(integer())), True
    take(4 * integer())
    for _ in range(min(integer(), 10_000)):
        named = bool(take(integer()))
        take(_PROPERTY_BYTES.get(integer()) or integer())
        if not named:
            whole = False
    if not whole or unpacked != rows * columns * pixel_bytes or at < len(data) - 4:
        raise InputError(f"{path} is damaged: its parts do not fit together. Copy it again.")
    return True
