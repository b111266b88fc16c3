"""A session or a trace that is already in memory. It is checked as one from files is."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import MAX_ANGLE_DEG, Floats
from tidaltrack.protocol.manifest import Tracking
from tidaltrack.protocol.messages import MAX_CHANNELS
from tidaltrack.runtime.forecast.markers import MAX_REACH_MM
from tidaltrack.runtime.forecast.rehearsal import Recording
from tidaltrack.workbench.files.as_trained import as_trained
from tidaltrack.workbench.files.frame_times import MAX_TIME_S, FrameTimes
from tidaltrack.workbench.files.frames import Frames
from tidaltrack.workbench.files.session import Session, session_of
from tidaltrack.workbench.files.table import column_name
from tidaltrack.workbench.files.traces import Trace


def array_session(
    tracking: Tracking,
    frames: Mapping[str, ArrayLike],
    time_s: ArrayLike,
    gantry_deg: ArrayLike | None,
    markers: Mapping[str, ArrayLike] | None,
) -> Session:
    if not frames or frames.keys() - tracking.views.keys():
        raise InputError(f"frames has the views {list(frames)}, and the bundle {list(tracking.views)}. Use its names.")
    times_s = _times("time_s", time_s)
    angle_deg = None if gantry_deg is None else array_angles(gantry_deg, len(times_s))
    if angle_deg is None and any(tracking.views[view].geometry.on_gantry for view in frames):
        raise InputError("A view is on the gantry. Give gantry_deg, with the angle of each frame.")
    sources = {view: as_trained(view, _frames(view, each, len(times_s)), tracking) for view, each in frames.items()}
    times = FrameTimes(np.rint(times_s * 1e6).astype(np.int64) * 1000, angle_deg=angle_deg)
    trace = None if markers is None else _markers(markers)
    return session_of(sources, dict.fromkeys(sources, times), trace, tracking)


def array_recording(
    time_s: ArrayLike, position_mm: ArrayLike, markers: Mapping[str, ArrayLike] | None
) -> tuple[Floats, Recording]:
    """All the times, and a recording without those whose position is missing."""
    times_s, given = _times("time_s", time_s), np.asanyarray(position_mm)
    if given.shape != (len(times_s), 3):
        raise InputError(
            f"position_mm has the shape {given.shape}. Give {len(times_s)} rows of x, y and z, as time_s has."
        )
    points_mm = np.column_stack([_column("position_mm", axis, len(times_s)) for axis in given.T])
    known = ~np.isnan(points_mm).any(axis=1)
    if np.isinf(points_mm).any() or (known.any() and np.ptp(points_mm[known], axis=0).max() > 2 * MAX_REACH_MM):
        raise InputError(
            "position_mm moves further than a tumour can. Give millimetres, and NaN where it was not found."
        )
    chest = Trace(np.empty(0), np.empty((0, 0)), ()) if markers is None else _markers(markers)
    return times_s, Recording.of(chest.channels, chest.time_s, chest.values, times_s[known], points_mm[known])


def array_angles(gantry_deg: ArrayLike, count: int) -> Floats:
    if (abs(angle_deg := _column("gantry_deg", gantry_deg, count)) > MAX_ANGLE_DEG).any():
        raise InputError("gantry_deg has values that are no angles. Give degrees, or NaN for a frame without one.")
    return angle_deg


def _frames(view: str, frames: ArrayLike, count: int) -> Frames:
    stack, name = np.asarray(frames), f'frames["{view}"]'
    if stack.ndim != 3 or len(stack) != count:
        raise InputError(
            f"{name} has the shape {stack.shape}. Give [frames, rows, columns], with {count} as time_s has."
        )
    return Frames(Path(name), count, (stack.shape[1], stack.shape[2]), lambda: iter(stack))


def _markers(markers: Mapping[str, ArrayLike]) -> Trace:
    names = [name for name in markers if name != "time_s"]
    channels = tuple(map(column_name, names))
    if "time_s" not in markers or not 0 < len(set(channels)) == len(channels) <= MAX_CHANNELS:
        raise InputError(f'markers has {list(markers)}. Give "time_s" and 1 to {MAX_CHANNELS} different channels.')
    time_s = _times('markers["time_s"]', markers["time_s"])
    columns = [_column(f'markers["{name}"]', markers[name], len(time_s)) for name in names]
    return Trace(time_s, np.column_stack(columns), channels)


def _times(name: str, values: ArrayLike) -> Floats:
    time_s = _column(name, values, np.size(values))
    if not (len(time_s) and (abs(time_s) <= MAX_TIME_S).all() and (np.diff(time_s) > 0).all()):
        raise InputError(f"{name} must be seconds, each later than the one before, and none missing.")
    return time_s


def _column(name: str, values: ArrayLike, count: int) -> Floats:
    column = np.asarray(values)
    if column.shape != (count,) or column.dtype.kind not in "iuf":
        raise InputError(f"{name} holds {column.dtype} in the shape {column.shape}. Give one row of {count} numbers.")
    return np.asarray(np.ma.asarray(values, float).filled(np.nan))
