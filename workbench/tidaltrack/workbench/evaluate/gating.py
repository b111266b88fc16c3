"""Where the tumour was while the beam could be on."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tidaltrack.protocol.geometry import Floats, Point
from tidaltrack.runtime.settings import Window
from tidaltrack.workbench.evaluate.accuracy import Spread, share, spread
from tidaltrack.workbench.evaluate.beam import BeamTime, beam_of_gate
from tidaltrack.workbench.evaluate.history import History
from tidaltrack.workbench.evaluate.spans import covers, lengths_s, runs, without

FAR_OUTSIDE_MM = 2.0
STEP_S, MAX_STEPS = 0.01, 500_000
GAP_S = 10.0  # without an exposure or beam. Nothing is known in it, so it needs no steps


@dataclass(frozen=True)
class Delivery:
    """A beam, judged by where the tumour was at each moment of it."""

    beam_s: float  # NaN if a track's rows are too few to tell
    unknown_s: float  # of that, with no known position. The times and distances below leave it out
    from_markers_s: float
    outside_s: float
    far_outside_s: float  # a breach
    overrun_s: float  # as far outside, but only between the moments that two decisions were for
    outside: float  # share of the beam time with a known position; NaN unless that is most of it
    usable_used: float  # of the time that the tumour was known to be inside the window, the share with the beam on
    axes_mm: tuple[Spread, ...]  # from the planned position, like the next
    distance_mm: Spread
    worst_at_s: float


@dataclass(frozen=True)
class Moments:
    """Even steps through a session, and samples of no duration at the ends of each stretch of beam."""

    time_s: Floats
    duration_s: Floats
    on: NDArray[np.bool_]
    offset_mm: Floats  # from the planned position
    clearance_mm: Floats  # NaN where the position is not known


def moments(history: History, planned_mm: Point, window: Window, beam: BeamTime) -> Moments:
    gaps = np.column_stack([history.track.time_s[:-1] + GAP_S / 2, history.track.time_s[1:] - GAP_S / 2])
    stepped = without(np.array([beam.span_s]), without(gaps[lengths_s(gaps) > 0], beam.on))
    before_s = np.append(0, lengths_s(stepped).cumsum())
    count = min(round(before_s[-1] / STEP_S), MAX_STEPS)
    step_s = before_s[-1] / max(count, 1)
    along_s = step_s * (np.arange(count) + 0.5)
    span = np.searchsorted(before_s, along_s) - 1
    ends_s = (beam.on + np.array([1e-6, -1e-6])).ravel()
    time_s = np.concatenate([stepped[span, 0] + along_s - before_s[span], ends_s])
    offset_mm = history.tumour_at(time_s) - planned_mm
    offset_mm[covers(beam.unlisted, time_s)] = np.nan
    duration_s = np.repeat([step_s, 0], [count, len(ends_s)])
    return Moments(time_s, duration_s, covers(beam.on, time_s), offset_mm, window.clearances_mm(offset_mm))


def judge(history: History, planned_mm: Point, window: Window, gate: NDArray[np.bool_]) -> Delivery:
    return judge_beam(history, planned_mm, window, beam_of_gate(history, gate))


def judge_beam(history: History, planned_mm: Point, window: Window, beam: BeamTime) -> Delivery:
    at = moments(history, planned_mm, window, beam)

    def time_of(flags: NDArray[np.bool_]) -> float:
        return float(at.duration_s[at.on & flags].sum())

    known, inside = np.isfinite(at.clearance_mm), at.clearance_mm >= 0
    judged, beam_s = at.on & known, time_of(at.on)
    too_sparse = len(beam.unlisted) > 0 and history.timeline.too_sparse
    mostly_known = time_of(known) > beam_s / 2 and not too_sparse
    distance_mm = np.linalg.norm(at.offset_mm[judged], axis=1)
    far_s, breach_s = _far_outside_s(at, beam)
    return Delivery(
        beam_s=np.nan if too_sparse else beam_s,
        unknown_s=np.nan if too_sparse else time_of(~known),
        from_markers_s=time_of(known & np.isnan(history.seen_at(at.time_s)[:, 0])),
        outside_s=time_of(known & ~inside),
        far_outside_s=breach_s,
        overrun_s=far_s - breach_s,
        outside=time_of(known & ~inside) / time_of(known) if mostly_known else np.nan,
        usable_used=share(at.on[inside], at.duration_s[inside])
        if mostly_known or not (beam_s or too_sparse)
        else np.nan,
        axes_mm=tuple(spread(axis) for axis in at.offset_mm[judged].T),
        distance_mm=spread(distance_mm),
        worst_at_s=float(at.time_s[judged][distance_mm.argmax()]) if judged.any() else np.nan,
    )


def _far_outside_s(at: Moments, beam: BeamTime) -> tuple[float, float]:
    """In all, and in those excursions that a decision itself was for. With the machine's beam, that is every one."""
    steps = at.duration_s > 0
    time_s, half_s = at.time_s[steps], at.duration_s.max(initial=0) / 2
    far = runs(np.append(time_s - half_s, time_s[-1:] + half_s), (at.on & (at.clearance_mm < -FAR_OUTSIDE_MM))[steps])
    decided = np.ones(len(far), bool)
    if beam.decided_s is not None:
        decided = np.diff(np.searchsorted(beam.decided_s, far - [half_s, 0]))[:, 0] > 0
    return float(lengths_s(far).sum()), float(lengths_s(far)[decided].sum())
