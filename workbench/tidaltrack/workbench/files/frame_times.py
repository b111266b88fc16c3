"""When each frame was exposed, in whole nanoseconds and in the file's own digits, and at which gantry angle."""

import re
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import MAX_ANGLE_DEG, Floats
from tidaltrack.workbench.files.frames import check_count
from tidaltrack.workbench.files.table import open_table
from tidaltrack.workbench.files.traces import usual_step

MAX_TIME_S = 4e9  # Unix times fit, and the difference of two still fits in 64 bits of nanoseconds
_GANTRY = re.compile(r"gantry(_?angle)?(_in)?(_?deg(s|rees)?)?")


@dataclass(frozen=True)
class FrameTimes:
    time_ns: NDArray[np.int64]
    digits: NDArray[np.bytes_] | None = None  # seconds, as the file wrote them
    notes: tuple[str, ...] = ()
    angle_deg: Floats | None = None  # NaN where a frame has none

    def of_rows(self, rows: NDArray[np.intp]) -> "FrameTimes":
        digits = None if self.digits is None else self.digits[rows]
        angle_deg = None if self.angle_deg is None else self.angle_deg[rows]
        return replace(self, time_ns=self.time_ns[rows], digits=digits, angle_deg=angle_deg)

    def text(self, index: int) -> str:
        return seconds_text(int(self.time_ns[index])) if self.digits is None else str(self.digits[index].decode())


def seconds_text(time_ns: int) -> str:
    return f"{Decimal(time_ns).scaleb(-9).normalize():f}"


def read_frame_times(path: Path, with_angles: bool = True) -> FrameTimes:
    """Each row belongs to one frame, so unlike a trace's, none can be left out."""
    times: list[Decimal] = []
    angles: list[float] = []
    with open_table(path) as table:
        gantry = [column for column, name in enumerate(table.names) if with_angles and _GANTRY.fullmatch(name)]
        if len(gantry) > 1:
            raise InputError(f"{path} has {len(gantry)} columns of gantry angles. Keep one, named gantry_deg.")
        for cells in table.rows():
            time = Decimal(table.digits(cells, table.time_column))
            if time.is_nan():
                raise table.error("this frame has no time. Give one for every frame.")
            if times and time <= times[-1]:
                raise table.error(
                    f"the time {time} is not later than {times[-1]} above it. Mend it, with all its decimals."
                )
            times.append(time)
            angles += [table.number(cells, column) for column in gantry]
            if gantry and abs(angles[-1]) > MAX_ANGLE_DEG:
                raise table.error(f"{angles[-1]:g} is no gantry angle. Give degrees, or leave the cell empty.")
            check_count(path, len(times))
    check_count(path, len(times))
    exponent, notes = table.time_exponent(usual_step(np.array(times, float)))
    seconds = [time.scaleb(exponent) for time in times]
    if not max(abs(seconds[0]), abs(seconds[-1])) <= MAX_TIME_S:
        raise InputError(f"{path} has times beyond {MAX_TIME_S:g} s. If they are not seconds, name the column time_ms.")
    time_ns = np.array([round(time.scaleb(9)) for time in seconds], np.int64)
    digits = np.array([f"{time:f}" for time in seconds], np.bytes_)
    return FrameTimes(time_ns, digits, tuple(notes), np.array(angles) if gantry else None)
