"""Turn a grabber's file into a frame, with its pose and a time that is never later than its exposure can be."""

import math
import re
import time
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import AS_DESCRIBED, Floats
from tidaltrack.protocol.messages import MAX_AGE_NS, Loaded
from tidaltrack.runtime.inputs.events import Pixels
from tidaltrack.runtime.inputs.pairing import SAME_EXPOSURE_NS
from tidaltrack.workbench.files.arm import UNDECLARED, Declared
from tidaltrack.workbench.files.as_trained import as_trained, of_another_patient
from tidaltrack.workbench.files.dicom_times import DAY_NS
from tidaltrack.workbench.files.frames import Frames
from tidaltrack.workbench.files.poses import read_poses
from tidaltrack.workbench.files.session import WholeFrame
from tidaltrack.workbench.files.sources import open_frames
from tidaltrack.workbench.files.varian import open_xim
from tidaltrack.workbench.watch.disk import has_unwritten_part
from tidaltrack.workbench.watch.folder import Arrival

MAX_FILE_BYTES = 96 * 2**20
MAX_CLOCK_AHEAD_NS = 100_000_000
MAX_LATE_NS = 150_000_000  # beyond this a wrong guess of the cause, a stall or a pause, would misplace the tumour
REMEMBERED = 100_000
_ANGLE = re.compile(r"[-+]?\d{1,4}([.,]\d+)?", re.ASCII)


@dataclass(frozen=True)
class Grabber:
    """What the user declares about the program that writes the files."""

    delay_ms: float  # the longest from the middle of an exposure to the creation of its file
    pattern: str = "*"
    declared: Declared = UNDECLARED
    angle_in_name: int | None = None  # how many underscores come before it
    gantry_deg: float | None = None  # of a gantry that stands still
    file_times: bool = True
    allow_zeros: bool = False
    frame_rate: float | None = None
    following: bool = False  # whether the beam in the files follows the tumour, and not the gate


class UnreadableError(InputError):
    """The file's writer may yet come back to it."""


class Reader:
    """One view's files. What it says names neither a file nor a patient, because it goes to logs."""

    def __init__(self, view: str, loaded: Loaded, grabber: Grabber) -> None:
        self._view, self._loaded, self._grabber = view, loaded, grabber
        self._last_ns, self._divisor = 0, 1
        self._seen: dict[int, None] = {}  # checksums of the frames sent, oldest first

    def read(self, arrival: Arrival) -> tuple[WholeFrame, list[str]]:
        """With notes for the user. Raises InputError for a file that must not be sent."""
        try:
            frames, pixels = self._open(arrival.path)
        except (InputError, OSError) as error:
            raise UnreadableError(_complaint(error, arrival.path)) from None
        try:
            frame, notes = self._frame(arrival, frames, pixels)
        except InputError as error:
            raise InputError(_complaint(error, arrival.path)) from None
        return frame, [_without_names(note, arrival.path) for note in notes]

    def remember(self, frame: WholeFrame) -> None:
        self._last_ns, self._seen[zlib.crc32(frame.pixels.data)] = frame.time_ns, None
        if len(self._seen) > REMEMBERED:
            del self._seen[next(iter(self._seen))]

    def _frame(self, arrival: Arrival, frames: Frames, pixels: Pixels) -> tuple[WholeFrame, list[str]]:
        time_ns, machine = self._time_ns(arrival, frames), frames.machine_at(0)
        if time_ns <= self._last_ns + SAME_EXPOSURE_NS or zlib.crc32(pixels.data) in self._seen:
            raise InputError("It repeats a frame that was sent, or is older than one.")
        view = self._loaded.views[self._view].geometry
        dose = machine.tube.dose(view)
        if complaint := self._loaded.complaint(self._view, frames.shape):
            # Passed over, it would look like a view that is merely off. Sent, it holds the beam by name.
            return WholeFrame(time_ns, self._view, pixels, AS_DESCRIBED, machine, dose), [complaint]
        poses, notes = [AS_DESCRIBED], list[str]()
        if view.on_gantry:
            poses, notes = read_poses(view, frames, self._grabber.declared, self._given_deg(arrival.path))
        return WholeFrame(time_ns, self._view, pixels, poses[0], machine, dose), [*frames.notes, *notes]

    def _time_ns(self, arrival: Arrival, frames: Frames) -> int:
        time_ns = min(arrival.begun_ns, arrival.modified_ns) - round(self._grabber.delay_ms * 1e6)
        check_fresh(time_ns)
        own_ns = _own_time_ns(frames) if self._grabber.file_times else None
        if own_ns is None or frames.stamped_when_written:
            if not arrival.late_s * 1e9 <= MAX_LATE_NS:
                raise InputError(
                    "It is not on the imager's pace, so it may be from a backlog. Files are sent once they keep that "
                    "pace. If the imager's rate has changed, start watching again."
                )
            time_ns -= round(arrival.late_s * 1e9)
        if own_ns is None:
            return time_ns
        if not -MAX_CLOCK_AHEAD_NS <= (age_ns := arrival.begun_ns - own_ns) <= MAX_AGE_NS:
            raise InputError(
                f"By the time inside it, it was exposed {abs(age_ns) / 1e9:.1f} s "
                f"{'before' if age_ns > 0 else 'after'} its file was made. If it is no old frame, synchronise "
                "this machine's clock with the imager's, or give --no-file-times."
            )
        return min(time_ns, own_ns)

    def _open(self, path: Path) -> tuple[Frames, Pixels]:
        if not 0 < path.stat().st_size <= MAX_FILE_BYTES:
            raise InputError(f"It is empty, or over the limit of {MAX_FILE_BYTES >> 20} MB for a frame.")
        if not self._grabber.allow_zeros and has_unwritten_part(path):
            raise InputError("It has a hole or ends in zeros, as if unfinished. If frames are so, give --allow-zeros.")
        frames = open_xim(path, [path], self._divisor) if path.suffix.lower() == ".xim" else open_frames(path)
        if of_another_patient(frames, self._loaded):
            raise InputError("It is of another patient than the daemon's bundle. Load this patient's bundle.")
        if frames.count > 1:
            raise InputError(f"It holds {frames.count} frames. Set the grabber to write a file for each.")
        if not self._loaded.complaint(self._view, frames.shape):
            frames = as_trained(self._view, frames, self._loaded)
        self._divisor = max(self._divisor, frames.divisor)
        (pixels,) = frames
        return frames, pixels

    def _given_deg(self, path: Path) -> Floats | None:
        if (field := self._grabber.angle_in_name) is None:
            return None if self._grabber.gantry_deg is None else np.array([self._grabber.gantry_deg])
        text = "".join(path.stem.split("_")[field : field + 1])
        return np.array([float(text.replace(",", ".")) if _ANGLE.fullmatch(text) else math.nan])


def check_fresh(time_ns: int) -> None:
    if not (age_ns := time.time_ns() - time_ns) <= MAX_AGE_NS:
        raise InputError(f"It was {age_ns / 1e9:.1f} s old: an old copy, or slow to be written or read.")


def _own_time_ns(frames: Frames) -> int | None:
    if frames.times_ns is None or not frames.clock:
        return None
    stated_ns = int(frames.times_ns[0])
    if frames.clock == "unix":
        return stated_ns
    time_ns = stated_ns - (time.localtime().tm_gmtoff * 10**9 if frames.zone_ns is None else frames.zone_ns)
    dated = stated_ns >= DAY_NS
    return time_ns if dated else time_ns + round((time.time_ns() - time_ns) / DAY_NS) * DAY_NS


def _complaint(error: InputError | OSError, path: Path) -> str:
    if isinstance(error, OSError):
        return f"It cannot be opened: {error.strerror}."
    # A library's own words could quote what is in the file.
    return "It is damaged or cut short." if error.__cause__ else _without_names(str(error), path)


def _without_names(text: str, path: Path) -> str:
    text = text.replace(str(path), "the file").replace(f"{path.parent}/", "the folder's ")
    return text[:1].upper() + text[1:]
