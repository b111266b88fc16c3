"""When the frames in DICOM files were exposed, and so in which order the files go."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC
from itertools import chain
from pathlib import Path

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom.datadict import keyword_for_tag
from pydicom.valuerep import DT

from tidaltrack.workbench.files.frames import check_count

# Where a file may keep the time of its first frame, best first: the date, and the time of day.
CLOCKS = [("AcquisitionDateTime", ""), ("AcquisitionDate", "AcquisitionTime"), ("ContentDate", "ContentTime")]
DAY_NS = 86_400 * 10**9
_ZONED = ("AcquisitionDateTime", "AcquisitionTime", "ContentTime", "TimezoneOffsetFromUTC")
_STEPS = ("FrameTimeVector", "FrameTime")


@dataclass(frozen=True, slots=True)
class TimedFile:
    path: Path
    count: int
    instance: int | None
    starts_ns: tuple[int | None, ...]  # by each of CLOCKS
    offsets_ns: NDArray[np.int64] | None  # of each frame from the start
    zone_ns: int | None  # by which its clock is ahead of UTC
    note: str = ""


def copy_key(header: pydicom.Dataset) -> str:
    """Careless exporters give every frame one UID, so a copy must have the same time and number too."""
    return str(
        [header.get(keyword) for keyword in ("AcquisitionDateTime", "AcquisitionTime", "ContentTime", "InstanceNumber")]
    )


def _instant_ns(text: str) -> int:
    # Anonymisers leave dates such as 00010101, which nanoseconds cannot count from. The time of day still serves.
    moment = DT(re.sub(r"^(?!19|2[01])\d{8}", "19700101", text))
    whole_s = moment.replace(microsecond=0, tzinfo=UTC).timestamp()
    return int(whole_s) * 10**9 + moment.microsecond * 1000


def _zone_ns(*texts: object) -> int | None:
    """By the first of these that ends in an offset from UTC."""
    for text in texts:
        if found := re.search(r"([-+])(\d\d):?(\d\d)$", str(text).strip()):
            return int(f"{found[1]}1") * (60 * int(found[2]) + int(found[3])) * 60 * 10**9
    return None


def _start_ns(header: pydicom.Dataset, date: str, time: str) -> int | None:
    if not header.get(time or date):
        return None
    day = header.get(date) or header.get("StudyDate") or "19700101"
    return _instant_ns(f"{day}{header.get(time) if time else ''}".replace(":", ""))


def timed_file(path: Path, header: pydicom.Dataset) -> TimedFile:
    count = int(header.get("NumberOfFrames") or 1)
    check_count(path, count)
    instance = header.get("InstanceNumber")
    contents = [
        group.get("FrameContentSequence") or [{}] for group in header.get("PerFrameFunctionalGroupsSequence", [])
    ]
    stamps = [each[0].get("FrameReferenceDateTime") or each[0].get("FrameAcquisitionDateTime") for each in contents]
    zone_ns = _zone_ns(*stamps[:1], *map(header.get, _ZONED))
    if len(stamps) == count and all(stamps):
        shifts_ns = [(zone_ns or 0) - (_zone_ns(stamp) or 0) if _zone_ns(stamp) is not None else 0 for stamp in stamps]
        times_ns = over_midnight([_instant_ns(str(each)) + ns for each, ns in zip(stamps, shifts_ns, strict=True)])
        return TimedFile(path, count, instance, (int(times_ns[0]),) * len(CLOCKS), times_ns - times_ns[0], zone_ns)
    *starts_ns, content_ns = (_start_ns(header, date, time) for date, time in CLOCKS)
    delay_ns = round(float(header.get("FrameDelay") or 0) * 1e6)  # it counts from ContentTime alone
    starts_ns.append(None if content_ns is None else content_ns + delay_ns)
    steps_ms, note = _steps_ms(header, count)
    offsets_ns = None if steps_ms is None else np.rint(np.cumsum(steps_ms) * 1e6).astype(np.int64)
    if offsets_ns is not None and not any(starts_ns):
        offsets_ns += delay_ns
    return TimedFile(path, count, instance, tuple(starts_ns), offsets_ns, zone_ns, note and f"{path} {note}.")


def _steps_ms(header: pydicom.Dataset, count: int) -> tuple[list[float] | None, str]:
    """From each frame to the one before, by the attribute that the file points to; and what is amiss with it."""
    if count == 1:
        return [0.0], ""
    pointed = map(keyword_for_tag, np.atleast_1d(header.get("FrameIncrementPointer") or []).tolist())
    present = (keyword for keyword in _STEPS if header.get(keyword))
    keyword = next((each for each in chain(pointed, present) if each in _STEPS), None)
    if keyword is None:
        return None, ""
    values = np.atleast_1d(np.array(header.get(keyword) or [], float)).tolist()
    if keyword == "FrameTime":
        return ([0.0] + values * (count - 1), "") if len(values) == 1 else (None, "points to a FrameTime that it lacks")
    if len(values) == count:
        return values, ""
    amiss = f"has {count} frames, but {len(values)} values in its FrameTimeVector"
    if len(values) == count - 1 and values[0] > 0:
        return [0.0, *values], f"{amiss}. They are read as the steps between the frames"
    return None, amiss


def over_midnight(times_ns: Sequence[int]) -> NDArray[np.int64]:
    """Files often have one date, or none, for a whole session. No session has a pause of half a day."""
    times, ordered = np.array(times_ns, np.int64), np.sort(times_ns)
    pauses = np.flatnonzero(np.diff(ordered) > DAY_NS // 2)
    if len(pauses) and ordered[0] // DAY_NS == ordered[-1] // DAY_NS:
        times[times <= ordered[pauses[0]]] += DAY_NS
    return times


def same_zone(files: list[TimedFile]) -> tuple[int | None, list[TimedFile]]:
    """The first zone that a file states, and the files timed in it. Summer time may begin during a session."""
    zone_ns = next((file.zone_ns for file in files if file.zone_ns is not None), None)

    def moved(file: TimedFile) -> TimedFile:
        shift_ns = 0 if zone_ns is None or file.zone_ns is None else zone_ns - file.zone_ns
        return replace(file, starts_ns=tuple(None if each is None else each + shift_ns for each in file.starts_ns))

    return zone_ns, list(map(moved, files))


def in_order(files: list[TimedFile]) -> tuple[list[TimedFile], NDArray[np.int64] | None]:
    """The files in order of exposure, and each frame's time if some clock tells them all apart."""
    for clock in range(len(CLOCKS)):
        starts_ns = [start for file in files if (start := file.starts_ns[clock]) is not None]
        offsets_ns = [file.offsets_ns for file in files if file.offsets_ns is not None]
        if len(starts_ns) == len(offsets_ns) == len(files):
            timed = list(zip(map(np.add, offsets_ns, over_midnight(starts_ns)), files, strict=True))
            timed.sort(key=lambda pair: pair[0][0])
            times_ns = np.concatenate([times for times, _ in timed])
            if (np.diff(times_ns) > 0).all():
                return [file for _, file in timed], times_ns
    if len(files) == 1 and files[0].offsets_ns is not None and (np.diff(files[0].offsets_ns) > 0).all():
        return files, files[0].offsets_ns
    if len({file.instance for file in files} - {None, ""}) == len(files):
        files.sort(key=lambda file: int(file.instance or 0))
    return files, None
