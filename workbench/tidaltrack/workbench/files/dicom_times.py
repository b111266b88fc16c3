"""When the frames in DICOM files were exposed, and so in which order the files go."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC
from pathlib import Path

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom.valuerep import DT

from tidaltrack.workbench.files.frames import check_count

# Where a file may keep the time of its first frame, best first: the date, and the time of day.
CLOCKS = [("AcquisitionDateTime", ""), ("AcquisitionDate", "AcquisitionTime"), ("ContentDate", "ContentTime")]


@dataclass(frozen=True, slots=True)
class TimedFile:
    path: Path
    count: int
    instance: int | None
    starts_ns: tuple[int | None, ...]  # by each of CLOCKS
    offsets_ns: Sequence[int] | None  # of each frame from the start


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


def _start_ns(header: pydicom.Dataset, date: str, time: str) -> int | None:
    if not header.get(time or date):
        return None
    day = header.get(date) or header.get("StudyDate") or "19700101"
    return _instant_ns(f"{day}{header.get(time) if time else ''}".replace(":", ""))


def timed_file(path: Path, header: pydicom.Dataset) -> TimedFile:
    count = int(header.get("NumberOfFrames") or 1)
    check_count(path, count)
    starts_ns = tuple(_start_ns(header, date, time) for date, time in CLOCKS)
    contents = [
        group.get("FrameContentSequence") or [{}] for group in header.get("PerFrameFunctionalGroupsSequence", [])
    ]
    stamps = [each[0].get("FrameReferenceDateTime") or each[0].get("FrameAcquisitionDateTime") for each in contents]
    steps_ms = np.atleast_1d(np.array(header.get("FrameTimeVector") or [], float))
    offsets_ns: Sequence[int] | None = None
    if len(stamps) == count and all(stamps):
        starts_ns, offsets_ns = (0,) * len(CLOCKS), [_instant_ns(str(stamp)) for stamp in stamps]
    elif len(steps_ms) == count or header.get("FrameTime") or count == 1:
        frame_ms = float(header.get("FrameTime") or 0)
        offsets_ms = np.cumsum(steps_ms) if len(steps_ms) == count else np.arange(count) * frame_ms
        offsets_ns = np.rint((offsets_ms + float(header.get("FrameDelay") or 0)) * 1e6).astype(int).tolist()
    return TimedFile(path, count, header.get("InstanceNumber"), starts_ns, offsets_ns)


def in_order(files: list[TimedFile]) -> tuple[list[TimedFile], NDArray[np.int64] | None]:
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
