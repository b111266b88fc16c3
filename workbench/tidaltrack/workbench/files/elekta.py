"""Elekta XVI's frames: HIS files, and the _Frames.xml beside them."""

import math
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import as_point
from tidaltrack.workbench.files.arm import Arm
from tidaltrack.workbench.files.frames import Frames, Stored, check_shape, why_not_kv
from tidaltrack.workbench.files.machine import Machine, Tube
from tidaltrack.workbench.files.xml_file import number, read_xml

LIST = "_Frames.xml"
MAGNIFICATION = 1.536  # of every XVI; its files do not give the distances
MAX_DELTA_MS = 1e9
_HEADER = struct.Struct("<4s6x6H10xH34x")
_TAGS = ["Seq", "DeltaMs", "GantryAngle", "UCentre", "VCentre", "Exposed", "Inactive", "MVOn"]
# Anonymisers cut a patient's initials out of the tags too. "Centre" could be either of two.
_SPELLINGS = {
    spelling: tag
    for tag in _TAGS
    for spelling in [tag, *(tag[:cut] + tag[cut + 1 :] for cut in range(len(tag)))]
    if spelling != "Centre"
} | {"Angle": "GantryAngle"}  # its name in older lists


class _Entry(NamedTuple):
    wanted: bool  # False for a frame without kV, which holds only the treatment beam's scatter
    delta_ms: float
    angle_deg: float
    u_mm: float
    v_mm: float
    beam_on: float  # 1, 0 or NaN


def open_his(source: Path, paths: Sequence[Path]) -> Frames:
    """Each file's name begins with its number in the list."""
    layouts = {path: _layout(path) for path in paths}
    shape = layouts[paths[0]][1][1:]
    if odd := next((path for path, (_, each) in layouts.items() if each[1:] != shape), None):
        raise InputError(f"{odd} and {paths[0]} have frames of different sizes. Keep one scan in a folder.")
    count = sum(each[0] for _, each in layouts.values())
    frames = Frames(source, count, shape, partial(_intensities, paths), scale="raw", bright="air", as_acquired=True)
    if not (listed := paths[0].with_name(LIST)).exists():
        return frames
    patient_id, machine, entries = _read_list(listed, listed.stat().st_ctime_ns)
    numbers = [int(digits[0]) if (digits := re.search(r"\d{1,9}", path.name)) else -1 for path in paths]
    if count > len(paths) or len(set(numbers)) < len(paths) or not entries.keys() >= set(numbers):
        raise InputError(
            f"{listed} does not list each frame of {source}. Keep one scan in a folder, with one frame in a file, "
            "and with the names that XVI gave them."
        )
    table = np.array([entries[each] for each in numbers])
    kept = table[:, 0] == 1
    if not kept.any():
        raise InputError(f"{listed} says that {source} was not exposed with kV, or is inactive. Give kV frames.")
    notes = [f"{source}: left out {(~kept).sum()} frames that are unexposed, MV-only or inactive."] * (not kept.all())
    if source.is_dir() and (lost := len(entries) - count):
        notes.append(f"{listed} lists {lost} frames that have no file.")
    delta_ms = table[kept, 1]
    timed = (abs(delta_ms) <= MAX_DELTA_MS).all() and (np.diff(delta_ms) > 0).all()
    return replace(
        frames,
        count=int(kept.sum()),
        stored=partial(_intensities, [path for path, wanted in zip(paths, kept, strict=True) if wanted]),
        times_ns=np.rint(delta_ms * 1e6).astype(np.int64) if timed else None,
        patient_id=patient_id,
        arm=Arm(table[kept, 2], table[kept, 3:5] / MAGNIFICATION),
        machine=[machine._replace(beam_on=None if math.isnan(on) else on == 1) for on in table[kept, 5].tolist()],
        kept=kept,
        notes=tuple(notes),
    )


def _layout(path: Path) -> tuple[int, tuple[int, int, int]]:
    """Where the pixels begin, and their frames, rows and columns."""
    with path.open("rb") as file:
        header = file.read(_HEADER.size)
    if len(header) < _HEADER.size or not header.startswith(b"\x00\x70\x44\x00"):
        raise InputError(f"{path} is damaged, or is not a HIS file. Copy it again.")
    _, extra, left, top, right, bottom, count, kind = _HEADER.unpack(header)
    shape = (count, bottom - top + 1, right - left + 1)
    check_shape(path, shape[1:])
    start = _HEADER.size + extra
    if not count or kind not in (0, 4) or path.stat().st_size != start + 2 * math.prod(shape):
        raise InputError(
            f"{path} does not hold the {'×'.join(map(str, shape))} pixels of 16 bits that its header promises. "
            "Copy it again."
        )
    return start, shape


def _intensities(paths: Sequence[Path]) -> Iterator[Stored]:
    for path in paths:
        start, (count, rows, columns) = _layout(path)
        with path.open("rb") as file:
            file.seek(start)
            for _ in range(count):
                yield 65535 - np.frombuffer(file.read(2 * rows * columns), "<u2").reshape(rows, columns)


@lru_cache(maxsize=1)  # a watched folder's list is needed for every frame
def _read_list(path: Path, _changed_ns: int) -> tuple[str, Machine, dict[int, _Entry]]:
    """The patient's ID, what is true of the whole scan, and the frames by their numbers."""
    root, entries = read_xml(path), {}
    if not (frames := root.findall("Frames/Frame")):
        raise InputError(f"{path} lists no frames. Give the {LIST} that XVI wrote.")
    for index, frame in enumerate(frames, 1):
        sequence, entry = _entry(frame, f"{path}, frame {index}")
        if sequence in entries:
            raise InputError(f"{path} lists frame {sequence} twice. Give the file as XVI wrote it.")
        entries[sequence] = entry

    def of_scan(tag: str) -> float:
        text = (root.findtext(f"Image/{tag}") or "").strip()
        return number(text, f"{path}: {tag}") if text else math.nan

    if reason := why_not_kv(of_scan("kV")):
        raise InputError(f"{path} says that its scan {reason}. Give the kV imager's frames.")
    couch_mm = as_point([of_scan(f"AbsoluteTable{axis}PosIEC1217_MM") for axis in ("Lat", "Long", "Vert")])
    tube = Tube(kv=of_scan("kV"))
    with suppress(InputError):  # an unreadable dose is no reason to refuse the frames
        tube = tube._replace(mas=of_scan("mA") * of_scan("ms") / 1000)
    return (root.findtext("Patient/ID") or "").strip(), Machine(couch_mm, tube=tube), entries


def _entry(frame: Element, where: str) -> tuple[int, _Entry]:
    texts = {_SPELLINGS[child.tag]: (child.text or "").strip() for child in frame if child.tag in _SPELLINGS}
    exposed, inactive = texts.get("Exposed", "true").lower(), texts.get("Inactive", "false").lower()
    if not {exposed, inactive} <= {"true", "false"}:
        raise InputError(f"{where}: Exposed and Inactive must be True or False. Give the file as XVI wrote it.")
    sequence = number(texts.get("Seq", ""), f"{where}: Seq")
    values = [number(texts[tag], f"{where}: {tag}") if texts.get(tag) else math.nan for tag in _TAGS[1:5]]
    values.append({"true": 1.0, "false": 0.0}.get(texts.get("MVOn", "").lower(), math.nan))
    return round(sequence), _Entry(exposed == "true" and inactive == "false", *values)
