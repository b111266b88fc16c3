"""Every figure of one session, as plain data. One that is not known is NaN or None."""

from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np

from tidaltrack.protocol.geometry import Floats, Point, as_point
from tidaltrack.protocol.manifest import Identity
from tidaltrack.protocol.messages import Counters
from tidaltrack.runtime.settings import Window
from tidaltrack.workbench.evaluate import beam, gating, other_windows
from tidaltrack.workbench.evaluate.accuracy import Accuracy, Spread, spread
from tidaltrack.workbench.evaluate.dose import ImagingDose
from tidaltrack.workbench.evaluate.exposures import Exposures, Sector, exposures, sectors
from tidaltrack.workbench.evaluate.history import History
from tidaltrack.workbench.evaluate.motion import Breathing, forecast_errors
from tidaltrack.workbench.evaluate.reasons import UNSEEN
from tidaltrack.workbench.evaluate.size import lasting_ratio
from tidaltrack.workbench.evaluate.spans import covers, lengths_s

SET_UP_S = 5.0  # of the first couch corrections, which give the set-up offset
LASTING_S = 5.0  # for which a couch correction must be as large, to count as the largest


@dataclass(frozen=True)
class Stretches:
    total_s: float
    count: int
    longest_s: float


@dataclass(frozen=True)
class Drift:
    """Of the baseline, from its first value."""

    from_s: float
    to_s: float
    mean_mm: Point  # the baseline itself, from the planned position
    change_mm: Point
    farthest_mm: Point
    slope_mm_per_min: Point


@dataclass(frozen=True)
class Motion:
    watched_s: float
    still: bool
    sparse: bool  # whether the positions are too far apart to show the peaks of a breath
    period_s: float
    axes_mm: tuple[Spread, ...]  # from the planned position, or from the isocentre if that is not known
    range_mm: float  # in 3D, of each axis from its 5th to its 95th percentile
    drift: Drift | None
    set_up_mm: Point | None  # where the planned part of the breath lay at first, from the planned position
    last_correction_mm: Point | None
    last_correction_s: float
    largest_correction_mm: Point | None
    largest_correction_s: float


@dataclass(frozen=True)
class Forecast:
    answered: float
    ratio: float
    bound_held: float
    error_mm: tuple[Spread, ...]  # in x, y, z and 3D, like the next
    unpredicted_mm: tuple[Spread, ...]


@dataclass(frozen=True)
class WindowTrial:
    window: Window
    duty_cycle: float
    delivery: gating.Delivery | None  # None if the session does not show it


@dataclass(frozen=True)
class Following:
    """The part of the machine's beam that followed the tumour."""

    beam_s: float
    error_mm: Spread  # of the forecast for the lead, in 3D


@dataclass(frozen=True)
class Figures:
    """Those marked "learned" leave out the time in which a turning view first learned depth."""

    name: str  # the file's
    session: str
    began: datetime | None
    identity: Identity | None
    bundle: str
    replay: bool
    dry_run: bool  # a replay, or a daemon without its room or the beam's delays
    planned_mm: Point | None
    window: Window
    lead_ms: float
    beam_on_ms: float  # as set, like the next
    beam_off_ms: float
    duration_s: float
    learning_depth_s: float
    clock_steps: list[tuple[float, float]]  # when it was set back, and by how many seconds; negative is forward
    couch_moves_s: list[float]
    beam_s: float  # the machine's if it was reported, else the gate's after its delays. Learned, like the next two
    judged_s: float
    duty_cycle: float  # the first over the second
    gate_open: Stretches
    holds: dict[str, Stretches]
    faults: Stretches  # counted by event
    machine_beam: Stretches | None  # None unless the machine reported it
    unpermitted_beam: Stretches | None
    beam_on_delay: beam.Delay | None
    beam_off_delay: beam.Delay | None
    delivery: gating.Delivery | None  # of the beam, less any that followed. Learned
    following: Following | None
    windows: list[WindowTrial]  # learned, like the next five
    motion: Motion
    size_ratio: float
    forecast: Forecast
    accuracy: Accuracy | None  # None without a truth
    accuracy_in_view: Accuracy | None  # less the angles at which the tumour is hidden or off the panel
    bound_mm: Spread  # learned
    bound_held: float
    exposures: Exposures
    imaging_dose: ImagingDose
    sectors: list[Sector]
    latency_ms: Spread
    counters: Counters | None


def session_figures(whole: History, windows: bool = True) -> Figures:
    """Trying other `windows` takes most of the time."""
    history, setup, window = whole.learned, whole.track.setup, whole.settings.window
    track, planned_mm, reported = history.track, history.planned_mm, whole.beam_spans
    in_view = ~(history.held_for(UNSEEN) & np.isnan(track.position_mm[:, 0]))
    on_delay, off_delay = beam.measured_delays(whole) or (None, None)
    faulty, events = whole.timeline.faults()
    beam_s, judged_s = _beam_s(history, beam.real_beam(history)), beam.judged_s(history)
    return Figures(
        name=whole.name,
        session=whole.session,
        began=whole.began,
        identity=setup.identity if setup else None,
        bundle=setup.bundle if setup else "",
        replay=whole.replay,
        dry_run=whole.dry_run,
        planned_mm=planned_mm,
        window=window,
        lead_ms=whole.settings.lead_ms,
        beam_on_ms=whole.settings.delays_ms[0],
        beam_off_ms=whole.settings.delays_ms[1],
        duration_s=whole.timeline.total_s,
        learning_depth_s=float(whole.depth_known_s - whole.track.time_s[0]),
        clock_steps=_clock_steps(whole),
        couch_moves_s=whole.couch_moves_s,
        beam_s=beam_s,
        judged_s=judged_s,
        duty_cycle=beam_s / judged_s if judged_s else np.nan,
        gate_open=stretches(whole.timeline.spans(whole.timeline.gate)),
        holds={reason: stretches(spans) for reason, spans in whole.timeline.holds().items()},
        faults=stretches(faulty, events),
        machine_beam=None if reported is None else stretches(reported),
        unpermitted_beam=stretches(beam.unpermitted(whole)) if whole.session and reported is not None else None,
        beam_on_delay=on_delay,
        beam_off_delay=off_delay,
        delivery=gating.judge_beam(history, planned_mm, window, beam.gated_beam(history)) if planned_mm else None,
        following=_following(history),
        windows=_windows(history) if windows else [],
        motion=_motion(history),
        size_ratio=lasting_ratio(track.time_s, track.size_ratio),
        forecast=_forecast(history),
        accuracy=history.truth.accuracy(track.time_s) if history.truth else None,
        accuracy_in_view=history.truth.accuracy(track.time_s[in_view]) if history.truth else None,
        bound_mm=spread(track.position_uncertainty_mm),
        bound_held=whole.bound_held,
        exposures=exposures(whole.track),
        imaging_dose=ImagingDose.of(whole.track, not whole.lacks_frames),
        sectors=sectors(whole),
        latency_ms=spread(whole.track.latency_ms),
        counters=whole.counters,
    )


def stretches(spans: Floats, count: int | None = None) -> Stretches:
    each_s = lengths_s(spans)
    return Stretches(float(each_s.sum()), len(each_s) if count is None else count, float(each_s.max(initial=0)))


def _clock_steps(history: History) -> list[tuple[float, float]]:
    steps_s = np.diff(np.nan_to_num(history.track.clock_added_s), prepend=0)
    return [(float(history.track.time_s[row]), float(steps_s[row])) for row in np.flatnonzero(steps_s)]


def _beam_s(history: History, of: beam.BeamTime) -> float:
    return np.nan if len(of.unlisted) and history.timeline.too_sparse else float(lengths_s(of.on).sum())


def _following(history: History) -> Following | None:
    if not len(spans := history.following_spans):
        return None
    error_mm = forecast_errors(history).forecast_mm[covers(spans, history.track.time_s + history.lead_s)]
    return Following(float(lengths_s(spans).sum()), spread(np.linalg.norm(error_mm, axis=1)))


def _windows(history: History) -> list[WindowTrial]:
    used, planned_mm, timeline, trials = history.settings.window, history.planned_mm, history.timeline, []
    if planned_mm and timeline.total_s and not timeline.too_sparse and np.isfinite(history.track.predicted_mm).any():
        for window in other_windows.other_windows(used):
            gate = timeline.gate if window == used else other_windows.gate_with(history, planned_mm, window)
            if gate is None:
                trials.append(WindowTrial(window, np.nan, None))
            else:
                given = beam.beam_of_gate(history, gate)
                delivery = gating.judge_beam(history, planned_mm, window, given)
                trials.append(WindowTrial(window, _beam_s(history, given) / timeline.total_s, delivery))
    return trials


def _motion(history: History) -> Motion:
    track, origin_mm = history.track, history.planned_mm or (0, 0, 0)
    breathing, drift = Breathing(history.path[:, 0], history.path[:, 1:] - origin_mm), None
    if line := breathing.baseline():
        drift = Drift(
            from_s=float(line.time_s[0]),
            to_s=float(line.time_s[-1]),
            mean_mm=as_point(line.position_mm.mean(axis=0)),
            change_mm=as_point(line.change_mm),
            farthest_mm=as_point([spread(axis).worst for axis in (line.position_mm - line.position_mm[0]).T]),
            slope_mm_per_min=as_point(line.slope_mm_per_min),
        )
    axes_mm = tuple(  # the farthest counts even in a breath that a gap cut short
        replace(spread(whole), worst=spread(every).worst)
        for whole, every in zip(breathing.positions_mm.T, (history.path[:, 1:] - origin_mm).T, strict=True)
    )
    known = np.isfinite(track.couch_correction_mm).all(axis=1)
    time_s, moves_mm = track.time_s[known], track.couch_correction_mm[known]
    # A few corrections can be far out while the breathing is learned, so the largest is one that lasted.
    by_size = np.argsort(-np.linalg.norm(moves_mm, axis=1))
    stood_s = np.diff(time_s, append=time_s[-1:]).clip(0, LASTING_S / 2)[by_size].cumsum()
    largest = next(iter(by_size[stood_s >= LASTING_S]), None)
    return Motion(
        watched_s=breathing.watched_s,
        still=breathing.still,
        sparse=breathing.sparse,
        period_s=breathing.period_s,
        axes_mm=axes_mm,
        range_mm=float(np.linalg.norm([each.p95 - each.p5 for each in axes_mm])),
        drift=drift,
        set_up_mm=as_point(-np.median(moves_mm[time_s <= time_s[0] + SET_UP_S], axis=0)) if known.any() else None,
        last_correction_mm=as_point(moves_mm[-1]) if known.any() else None,
        last_correction_s=float(time_s[-1]) if known.any() else np.nan,
        largest_correction_mm=None if largest is None else as_point(moves_mm[largest]),
        largest_correction_s=np.nan if largest is None else float(time_s[largest]),
    )


def _forecast(history: History) -> Forecast:
    errors = forecast_errors(history)
    error_mm, unpredicted_mm = (
        tuple(map(spread, [*each.T, np.linalg.norm(each, axis=1)]))
        for each in (errors.forecast_mm, errors.unpredicted_mm)
    )
    return Forecast(errors.answered, errors.ratio, errors.bound_held, error_mm, unpredicted_mm)
