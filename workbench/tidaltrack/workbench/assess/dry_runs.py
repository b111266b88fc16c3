"""Gate and follow several kinds of breathing, and judge the beam by where the tumour really was."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from msgspec import structs

from tidaltrack.protocol.decision import Decision
from tidaltrack.protocol.geometry import Floats, as_point
from tidaltrack.protocol.manifest import Tracking
from tidaltrack.protocol.store import Bundle
from tidaltrack.runtime.forecast.forecaster import open_forecaster
from tidaltrack.runtime.inputs.events import Frame
from tidaltrack.runtime.settings import Settings, Window
from tidaltrack.runtime.tracker import Tracker
from tidaltrack.workbench.assess.collimator import Followed, follow
from tidaltrack.workbench.assess.imaging import Seen
from tidaltrack.workbench.evaluate.accuracy import Accuracy, accuracy
from tidaltrack.workbench.evaluate.beam import beam_of_gate
from tidaltrack.workbench.evaluate.gating import Delivery, judge, judge_beam
from tidaltrack.workbench.evaluate.history import History, read_history
from tidaltrack.workbench.evaluate.truth import Truth
from tidaltrack.workbench.files.traces import AXES, Trace
from tidaltrack.workbench.files.track import write_track
from tidaltrack.workbench.offline import track_setup
from tidaltrack.workbench.simulate.breathing import USUAL_HABIT, Breathing, Habit
from tidaltrack.workbench.simulate.conditions import Conditions, sample_times
from tidaltrack.workbench.simulate.gantry import SET_UP_DEG, SET_UP_DEG_PER_S, SET_UP_S, GantryPath

HABITS = {
    "Regular": USUAL_HABIT,
    "Fast": Habit(period_s=2.5, depth=0.8),
    "Slow and deep": Habit(period_s=6.0, depth=1.5),
    "Irregular": Habit(unevenness=3.0, drift_mm=2.0),
}
WINDOW_SCALES = (2 / 3, 1, 5 / 3)
ARC_DEG_PER_S = 4.0
THINNINGS = (2, 3, 4)  # a lower rate keeps one image in so many
LEARNING_S = 15.0  # of a fixed room, in which the forecast learns the breathing
FIXED_S, GANTRY_S = 30.0, 360 / ARC_DEG_PER_S  # that are judged, by default
FIXED_HZ, GANTRY_HZ = 15.0, 7.0


@dataclass(frozen=True)
class Gated:
    window: Window
    duty_cycle: float
    delivery: Delivery
    beam_on_s: Floats  # rows of (start, end)


@dataclass(frozen=True)
class DryRun:
    breathing: str
    truth: Trace
    position: Accuracy
    ungated: Delivery
    gated: list[Gated]  # from the smallest window
    chosen: Gated  # with the window in force
    main_hold: str  # the reason that held that gate longest, or empty
    followed: Followed
    by_rate: dict[float, Gated]  # with the window in force, by images a second, from the highest


def dry_conditions(gantry: bool, seconds: float | None, frame_rate: float | None) -> Conditions:
    """The beam, and the part that is judged, begin after the set-up arc or the time for learning."""
    start_s, usual_s, usual_hz = (SET_UP_S, GANTRY_S, GANTRY_HZ) if gantry else (LEARNING_S, FIXED_S, FIXED_HZ)
    seconds = usual_s if seconds is None else seconds
    path = GantryPath(
        (0, SET_UP_DEG / SET_UP_DEG_PER_S, SET_UP_S, SET_UP_S + seconds),
        (SET_UP_DEG - 180, -180, -180, ARC_DEG_PER_S * seconds - 180),
    )
    rate = usual_hz if frame_rate is None else frame_rate
    return Conditions(start_s + seconds, rate, gantry=path if gantry else None, beam_from_s=start_s)


def windows_around(window: Window) -> list[Window]:
    def scaled(by: float) -> Window:
        size_mm = np.clip(np.multiply(window.size_mm, by).round(1), 1, 30)
        return window.resized(as_point(size_mm) if window.half_widths_mm else float(size_mm))

    return list(dict.fromkeys(window if by == 1 else scaled(by) for by in WINDOW_SCALES))


def thinned(seen: list[Seen], frame_rate: float, longest_step_s: float) -> dict[float, list[Seen]]:
    """Some of the same exposures, by their mean rate. Further apart than `longest_step_s`, they would need markers."""
    lower = {frame_rate / step: seen[::step] for step in THINNINGS if step / frame_rate < longest_step_s}
    if len(lower) == 1:  # for a choice between more than two
        lower = {2 * frame_rate / 3: [each for number, each in enumerate(seen) if number % 3 != 2]} | lower
    return lower


def dry_run(
    name: str, bundle: Bundle, settings: Settings, breathing: Breathing, seen: list[Seen], conditions: Conditions
) -> DryRun:
    planned_mm, time_s = bundle.manifest.tracking.planned_mm, sample_times(50, 0, conditions.seconds)
    truth = Trace(time_s, breathing.offset_mm(time_s) + planned_mm, AXES)

    def gate(window: Window, exposures: list[Seen]) -> tuple[Gated, History, list[Decision]]:
        tried = structs.replace(settings, window=window)
        decisions = decided(bundle.manifest.tracking, tried, exposures)
        whole = _history(bundle, tried, decisions)
        history = replace(whole, truth=Truth.of_path(truth, whole.track)).since(conditions.beam_from_s)
        beam = beam_of_gate(history, history.timeline.gate)
        delivery = judge_beam(history, planned_mm, window, beam)
        return Gated(window, delivery.beam_s / float(np.ptp(beam.span_s)), delivery, beam.on), history, decisions

    chosen, history, decisions = gate(settings.window, seen)
    lower = thinned(seen, conditions.frame_rate, settings.limits.image_age_s)
    return DryRun(
        breathing=name,
        truth=truth,
        position=accuracy(history.track.position_mm, history.tumour_at(history.track.time_s)),
        ungated=judge(history, planned_mm, settings.window, np.ones_like(history.timeline.gate)),
        gated=[chosen if each == settings.window else gate(each, seen)[0] for each in windows_around(settings.window)],
        chosen=chosen,
        main_hold=next(iter(history.timeline.holds()), ""),
        followed=follow(decisions, truth.at, (conditions.beam_from_s, time_s[-1]), settings),
        by_rate={conditions.frame_rate: chosen}
        | {rate: gate(settings.window, fewer)[0] for rate, fewer in lower.items()},
    )


def decided(tracking: Tracking, settings: Settings, seen: list[Seen]) -> list[Decision]:
    found = {time_ns: sightings for time_ns, _, sightings in seen}
    forecaster, no_pixels = open_forecaster(None, settings.lead_ms / 1000), np.empty((0, 0), np.uint16)
    tracker = Tracker(tracking, lambda frames: found[frames[0].time_ns], forecaster, settings)
    frames = (Frame(time_ns, view, no_pixels, pose) for time_ns, pose, sightings in seen for view in sightings)
    return [decision for frame in frames for decision in tracker.handle(frame)]


def _history(bundle: Bundle, settings: Settings, decisions: list[Decision]) -> History:
    """By way of a track, so that the beam is worked out just as `report` does it."""
    with tempfile.TemporaryDirectory(prefix="tidaltrack-assess-") as scratch:
        path = Path(scratch, "track.csv")
        with write_track(path, list(bundle.manifest.tracking.views), None, track_setup(bundle, settings)) as track:
            for decision in decisions:
                track.add(decision)
        return read_history(path)
