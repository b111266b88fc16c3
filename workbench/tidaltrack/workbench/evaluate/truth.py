"""Compare a track with a truth, which may be of some axes only, of single images, or of a marker beside the tumour."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Floats, Point, Pose, View
from tidaltrack.workbench.evaluate.accuracy import Accuracy, accuracy_of, axes_words
from tidaltrack.workbench.files.options import typed_point
from tidaltrack.workbench.files.table import column_name
from tidaltrack.workbench.files.traces import AXES, Trace, usual_step
from tidaltrack.workbench.files.track import Track
from tidaltrack.workbench.files.truth import Clicks

Offset = Point | Literal["mean"] | None  # of a marker from the tumour, in the room

WRONG_MM = 2.0
CLICK_STEPS = 0.25  # how near a click's time must be to an exposure's, in steps between exposures
SEEN_DIRECTION = 0.05  # an offset is not fitted along a direction that the truth shows less than this of


@dataclass(frozen=True)
class TruthOptions:
    offset: Offset = None
    room: Mapping[str, View] | None = None  # for clicks; a recording has its own


AS_GIVEN = TruthOptions()


@dataclass(frozen=True)
class Truth:
    axes: str  # some of "xyz", or of "uv" for clicks
    time_s: Floats  # of the exposure of each comparison; one with several clicks has several
    error_mm: Floats  # of those: measured minus true, along the axes; NaN where there was no answer
    path: Trace | None = None  # the tumour's, along the axes; clicks give none
    offset: Offset = None
    notes: tuple[str, ...] = ()

    @classmethod
    def of_path(cls, path: Trace, track: Track) -> "Truth":
        true_mm, columns = path.at(track.time_s), _columns(path)
        known = np.isfinite(true_mm).all(axis=1)
        axes = "".join("xyz"[column] for column in columns)
        return cls(axes, track.time_s[known], (track.position_mm[:, columns] - true_mm)[known], path)

    @property
    def whole(self) -> bool:
        return self.axes == "xyz"

    @property
    def where(self) -> str:
        return axes_words(self.axes)

    def at(self, time_s: Floats, otherwise_mm: Floats | float = np.nan) -> Floats:
        """x, y and z, which are `otherwise_mm` along the axes that the truth lacks."""
        position_mm = np.full((len(time_s), 3), otherwise_mm)
        if self.path:
            position_mm[:, _columns(self.path)] = self.path.at(time_s)
        return position_mm

    def distance_mm(self, exposures_s: Floats) -> Floats:
        """Each exposure's worst. NaN without a truth or an answer."""
        distance_mm, rows = np.full(len(exposures_s), np.nan), np.isin(self.time_s, exposures_s)
        np.fmax.at(
            distance_mm, exposures_s.searchsorted(self.time_s[rows]), np.linalg.norm(self.error_mm[rows], axis=1)
        )
        return distance_mm

    def accuracy(self, exposures_s: Floats) -> Accuracy:
        return accuracy_of(self.error_mm[np.isin(self.time_s, exposures_s)], self.axes)


def typed_offset(option: str, typed: str) -> Offset:
    if typed.strip().lower() == "mean":
        return "mean"
    try:
        return typed_point(option, typed) if typed.strip() else None
    except InputError as error:
        raise InputError(f'{error}, or "mean" if the offset is not known.') from None


def compared(file: Path, given: Trace | Clicks, track: Track, reading: TruthOptions, from_s: float) -> Truth:
    """A mean offset is that of the exposures from `from_s` on."""
    if isinstance(given, Clicks):
        less = _clicks_less(file, given, track, reading.room)
    else:

        def less(offset_mm: Floats) -> Truth:
            return Truth.of_path(replace(given, values=given.values - offset_mm[_columns(given)]), track)

    truth = less(np.zeros(3))
    if not len(truth.time_s):
        raise InputError(
            f"{file} runs from {given.time_s.min():.2f} to {given.time_s.max():.2f} s, and covers no exposure of the "
            f"session, from {track.time_s[0]:.2f} to {track.time_s[-1]:.2f} s. "
            "Give this session's truth, on the same clock."
        )
    judged = (truth.time_s >= from_s) & np.isfinite(truth.error_mm).all(axis=1)
    mean_mm = _least_squares(lambda offset_mm: less(offset_mm).error_mm[judged].ravel())
    offset_mm = mean_mm if reading.offset == "mean" else np.array(reading.offset or (0, 0, 0), float)
    truth = replace(less(offset_mm), offset=reading.offset)
    errors_mm = (np.linalg.norm(each.error_mm[judged], axis=1) for each in (truth, less(mean_mm)))
    return replace(truth, notes=(*truth.notes, *_notes(truth, track, offset_mm, *errors_mm)))


def _columns(path: Trace) -> list[int]:
    return [AXES.index(channel) for channel in path.channels]


def _least_squares(errors_mm: Callable[[Floats], Floats]) -> Floats:
    """The offset with the least errors, by Gauss-Newton, since a projection is not quite linear."""
    offset_mm = np.zeros(3)
    for _ in range(2):
        now_mm = errors_mm(offset_mm)
        slopes = np.column_stack([errors_mm(offset_mm + step_mm) - now_mm for step_mm in np.eye(3)])
        offset_mm = offset_mm - np.linalg.lstsq(slopes, now_mm, rcond=SEEN_DIRECTION)[0]
    return offset_mm


def _notes(truth: Truth, track: Track, offset_mm: Floats, errors_mm: Floats, less_mean_mm: Floats) -> Iterator[str]:
    if not truth.whole:
        rest = "Along the other axes, the beam" if truth.path else "The beam"
        yield (
            f"Errors are known only {truth.where}, and may be larger in 3D. "
            f"{rest} and the forecast are judged by the tracker's own positions."
        )
        if wrong := int((track.gate & (truth.distance_mm(track.time_s) > WRONG_MM)).sum()):
            yield f"The gate was open at {wrong:,} of the exposures whose error was over {WRONG_MM:g} mm."
    axes = truth.axes if truth.path else "xyz"
    offset = ", ".join(f"{axis} {mm:+z.1f}" for axis, mm in zip("xyz", offset_mm, strict=True) if axis in axes)
    if truth.offset == "mean":
        yield f"The truth's mean offset from the track, {offset} mm, is taken off. So is any steady error of the track."
    elif truth.offset:
        yield f"The truth is of a marker that lies {offset} mm from the tumour."
    elif len(errors_mm) and np.median(errors_mm) > max(WRONG_MM, 2 * np.median(less_mean_mm)):
        yield (
            f"The track is a steady {np.median(errors_mm):.1f} mm from the truth. Either it followed something else, "
            "or the truth is of a marker. For a marker, give --truth-offset."
        )


def _clicks_less(
    file: Path, clicks: Clicks, track: Track, room: Mapping[str, View] | None
) -> Callable[[Floats], Truth]:
    """Against where the tumour was seen in that image."""
    if room is None:
        raise InputError(f"{file} has clicks, and a track lacks the size of their pixels. Give --room room.toml.")
    rows, during = _exposures(file, clicks.time_s, track.time_s)
    names = [_view_name(file, name, track, room) for name, kept in zip(clicks.views, during, strict=True) if kept]
    pixels, columns = clicks.pixels[during], np.flatnonzero(np.isfinite(clicks.pixels).any(axis=0))
    tumour_mm = np.where(np.isnan(track.position_mm), track.setup.planned_mm if track.setup else 0, track.position_mm)
    seen = []
    for name, row, pixel in zip(names, rows, pixels, strict=True):
        view = room[name].posed(Pose(float(track.gantry_deg[row])))
        if ((pixel < -0.5) | (pixel > np.array(view.shape[::-1]) - 0.5)).any():
            raise InputError(
                f"{file}: the click at {track.time_s[row]:.2f} s is outside view {name}, which has {view.shape[1]} "
                f"columns (u) and {view.shape[0]} rows (v). Give pixels of the whole frame, or remove the click."
            )
        seen.append((view.projection, track.pixels[name][row] - pixel, room[name].mm_per_px))
    matrices, apart_px, mm_per_px = (np.array([each[part] for each in seen]) for part in range(3))
    left_out = f"{int((~during).sum()):,} of the {len(during):,} clicks lie outside the session, and are left out."

    def projected(offset_mm: Floats) -> Floats:
        points = np.column_stack([tumour_mm[rows] + offset_mm, np.ones(len(rows))])
        scaled = np.einsum("nij,nj->ni", matrices.reshape(-1, 3, 4), points)
        return np.asarray(scaled[:, :2] / scaled[:, 2:])

    def less(offset_mm: Floats) -> Truth:
        error_px = apart_px.reshape(-1, 2) + projected(offset_mm) - projected(np.zeros(3))
        axes, notes = "".join("uv"[column] for column in columns), () if during.all() else (left_out,)
        return Truth(axes, track.time_s[rows], error_px[:, columns] * mm_per_px[:, None], notes=notes)

    return less


def _exposures(file: Path, clicks_s: Floats, exposures_s: Floats) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """The track's row for each click during the session, and which clicks those are."""
    reach_s = max(CLICK_STEPS * usual_step(exposures_s), 0.002)
    during = (clicks_s >= exposures_s[0] - reach_s) & (clicks_s <= exposures_s[-1] + reach_s)
    rows = np.searchsorted((exposures_s[1:] + exposures_s[:-1]) / 2, clicks_s[during])
    if (between := abs(exposures_s[rows] - clicks_s[during]) > reach_s).any():
        raise InputError(
            f"{file} has a click at {clicks_s[during][between][0]:.3f} s, and the nearest exposure is at "
            f"{exposures_s[rows][between][0]:.3f} s. Give each click the time_s of its image, as the track has it."
        )
    return rows, during


def _view_name(file: Path, given: str, track: Track, room: Mapping[str, View]) -> str:
    names = [name for name in track.pixels if name in room]
    if not names:
        raise InputError(f"The room has none of the track's views, for the clicks in {file}. Give the track's room.")
    if len(matches := [name for name in names if given in ("", column_name(name))]) != 1:
        raise InputError(
            f"{file} has clicks in " + (f'view "{given}"' if given else "no named view") + ". "
            f"Add a column view, or name the columns VIEW_u_px and VIEW_v_px, with one of: {', '.join(names)}."
        )
    return matches[0]
