"""One view's frames in a file or a folder, read from disk one at a time."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.messages import MAX_SIDE_PX
from tidaltrack.runtime.inputs.events import Pixels
from tidaltrack.workbench.files.arm import Arm
from tidaltrack.workbench.files.machine import UNSTATED, Machine

MAX_FRAMES = 500_000
MIN_KV, MAX_KV = 40, 150  # the range of diagnostic tubes
NOISE_BELOW_ZERO = 256  # a dark-corrected panel's noise; anything lower is on another scale

Stored = NDArray[Any]


@dataclass(frozen=True)
class Frames:
    path: Path
    count: int
    shape: tuple[int, int]
    stored: Callable[[], Iterator[Stored]]  # each frame in turn, in whatever type the file has
    # The rest is what the files say about themselves, where they do.
    times_ns: NDArray[np.int64] | None = None
    clock: Literal["unix", "local"] | None = None  # what the times count from, if they hold a date
    zone_ns: int | None = None  # by which a local clock is ahead of UTC, if the files say
    stamped_when_written: bool = False  # whether the times may be those of the files, not of the exposures
    patient_id: str = ""
    scale: Literal["raw", "log"] | None = None
    bright: Literal["air", "dense"] | None = None
    full_scale: int = 65535
    arm: Arm | None = None
    machine: Sequence[Machine] = ()  # for each frame
    as_acquired: bool = False  # in the machine's own format, so not mirrored since
    divisor: int = 1  # of the stored values, to fit them into 16 bits
    kept: NDArray[np.bool_] | None = None  # which of the files are frames, if some may be empty or unexposed
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_count(self.path, self.count)
        check_shape(self.path, self.shape)

    def __iter__(self) -> Iterator[Pixels]:
        stored = self.stored()
        for number in range(1, self.count + 1):
            with reading(f"frame {number} of {self.path}"):
                frame = next(stored, None)
            if frame is None:
                raise InputError(f"{self.path} ends after {number - 1} of its {self.count} frames. Copy it again.")
            yield self._as_pixels(frame, f"Frame {number} of {self.path}")

    def machine_at(self, index: int) -> Machine:
        return self.machine[index] if self.machine else UNSTATED

    def rows_of(self, table: Path | str, count: int, what: str, cure: str) -> NDArray[np.intp]:
        """Each frame's row in a table, which may also have rows for the files that were left out."""
        if count == self.count:
            return np.arange(count)
        if self.kept is not None and count == len(self.kept):
            return np.flatnonzero(self.kept)
        raise InputError(
            f"{self.path} has {self.count} frames, but {table} has {count} {what}. "
            f"Each frame needs its own: look for a lost frame or a cut file, or {cure}."
        )

    def _as_pixels(self, frame: Stored, name: str) -> Pixels:
        if frame.ndim == 3 and frame.shape[2] in (3, 4):
            if not (frame[..., 1:3] == frame[..., :1]).all():
                raise InputError(f"{name} is in colour. Export the detector's grey values, without overlays.")
            frame = frame[..., 0]
        if frame.shape != self.shape:
            raise InputError(f"{name} has the shape {frame.shape}, but the first has {self.shape}. Remove or mend it.")
        if frame.dtype.kind != "u" or frame.itemsize > 2:
            frame = _counts(frame, name)
        return np.ascontiguousarray(frame, np.uint16)


def check_count(path: Path, count: int) -> None:
    if not 0 < count <= MAX_FRAMES:
        raise InputError(f"{path} has {count} frames. Give from 1 to {MAX_FRAMES:,} for a view.")


def check_shape(path: Path, shape: tuple[int, ...]) -> None:
    if not all(0 < side <= MAX_SIDE_PX for side in shape):
        raise InputError(
            f"{path} has frames of {'×'.join(map(str, shape))} pixels. The limit is {MAX_SIDE_PX} a side: bin them."
        )


def why_not_kv(kv: float) -> str:
    """Empty for a voltage that suits a bundle, or that is not stated."""
    if kv > MAX_KV or 0 < kv < MIN_KV:
        return f"was taken at {kv:g} kV, and a bundle is trained for {MIN_KV} to {MAX_KV} kV"
    return ""


def left_out(source: Path, reasons: Mapping[Path, str], any_left: bool) -> list[str]:
    """A note for each reason why files are no kV frames. Without any that are, it is an error."""
    if reasons and not any_left:
        path, reason = next(iter(reasons.items()))
        raise InputError(f"{path} {reason}. Give the kV imager's frames.")
    counts = Counter(reasons.values())
    return [f"{source}: left out {count} of its files, because each {reason}." for reason, count in counts.items()]


@contextmanager
def reading(what: str | Path) -> Iterator[None]:
    """Image libraries report a damaged file with errors of every type."""
    try:
        yield
    except (InputError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:
        raise InputError(f"Cannot read {what}: {error}. Copy or export it again.") from error


def _counts(frame: Stored, name: str) -> Stored:
    if frame.dtype.kind not in "iuf":
        raise InputError(f"{name} holds values of type {frame.dtype}. Save it as whole numbers of 8 to 16 bits.")
    low, high = float(frame.min()), float(frame.max())
    counts = np.rint(frame) if frame.dtype.kind == "f" else frame
    # Rounding would wipe out a frame that was scaled from 0 to 1, or that holds line integrals.
    too_faint = high < 32 and not np.array_equal(counts, frame)
    if too_faint or not -NOISE_BELOW_ZERO <= low <= high <= 65535:
        raise InputError(
            f"{name} has values from {low:g} to {high:g}. Scale the frames to whole numbers from 0 to 65535."
        )
    return np.asarray(np.maximum(counts, 0))
