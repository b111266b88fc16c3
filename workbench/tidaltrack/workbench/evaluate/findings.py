"""What in a session should draw a physicist's eye, and why any figure is not known."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from tidaltrack.protocol.decision import Hold
from tidaltrack.workbench.evaluate.figures import Figures
from tidaltrack.workbench.evaluate.gating import FAR_OUTSIDE_MM
from tidaltrack.workbench.evaluate.history import History
from tidaltrack.workbench.evaluate.motion import BASELINE_S, MIN_BASELINE_S
from tidaltrack.workbench.evaluate.reasons import ROUTINE, UNSEEN
from tidaltrack.workbench.evaluate.size import change_words, changed
from tidaltrack.workbench.evaluate.timeline import UNNAMED
from tidaltrack.workbench.evaluate.words import by_axis, counted, duration, reason_words, short_name
from tidaltrack.workbench.pages.page import figure, percent

# Past these the report draws the eye. They are not clinical tolerances.
NOTABLE_OUTSIDE = 0.1
NOTABLE_SHIFT_MM = 2.0
NOTABLE_BOUND_HELD = 0.9
NOTABLE_UNUSED = 0.1
NOTABLE_UNKNOWN_S = 0.1
MAX_NAMED = 4

NO_BEAM = "The gate and the beam are what they would have been: no beam was permitted."
SPARSE = "a track lacks the decisions between sparse images"


@dataclass(frozen=True)
class Finding:
    kind: str  # for scripts
    level: Literal["bad", "warn", "plain"]
    text: str


def findings(figures: Figures, history: History) -> list[Finding]:
    """The worst first."""
    found = [*_beam(figures, history), *_faults(figures, history), *_patient(figures), *_holds(figures, history)]
    found += _record(figures, history)
    return sorted(found, key=lambda each: ["bad", "warn", "plain"].index(each.level))


def unknowns(figures: Figures) -> dict[str, str]:
    """Why each headline figure that is not known is not."""
    motion, delivery, why = figures.motion, figures.delivery, {}
    if math.isnan(figures.duty_cycle):
        why["duty_cycle"] = SPARSE if figures.duration_s else "the session has one exposure"
    if delivery is None:
        why["outside"] = "the planned position is not known"
    elif math.isnan(delivery.outside):
        never = "the machine's beam was never on" if figures.machine_beam else "the gate gave no beam"
        some = "most of the beam time has no known position" if delivery.beam_s else never
        why["outside"] = SPARSE if math.isnan(delivery.beam_s) else some
    short = figures.duration_s - figures.learning_depth_s < BASELINE_S + MIN_BASELINE_S
    gaps = "too few whole breaths were seen between the gaps" if figures.exposures.located else "no position was found"
    unbroken = motion.watched_s > 0.9 * (figures.duration_s - figures.learning_depth_s)
    if math.isnan(motion.period_s):
        too_few = "the images are too sparse" if motion.sparse else "there were too few breaths" if unbroken else gaps
        why["period"] = "the tumour hardly moved" if motion.still else too_few
    if math.isnan(motion.range_mm):
        too_few = "the session is too short" if unbroken else gaps
        why["range"] = "sparse images miss the peaks of a breath" if motion.sparse else too_few
    if motion.drift is None:
        why["drift"] = f"it needs {BASELINE_S + MIN_BASELINE_S:g} s of positions" if short or unbroken else gaps
    if math.isnan(figures.size_ratio):
        why["size"] = "it was not measured for long enough"
    if math.isnan(figures.forecast.error_mm[3].rms):
        why["forecast"] = "no image shows what came of a forecast" if figures.forecast.answered else "there was none"
    if math.isnan(figures.latency_ms.median):
        why["latency"] = "it is not measured offline"
    return why


def _beam(figures: Figures, history: History) -> Iterator[Finding]:
    delivery, offline = figures.delivery, math.isnan(figures.latency_ms.median)
    was = "was on" if figures.machine_beam else "would have been allowed" if figures.dry_run else "was allowed"
    if delivery and delivery.far_outside_s:
        words = (
            f"The beam {was} for {duration(delivery.far_outside_s + delivery.overrun_s)} with the tumour more than "
            f"{FAR_OUTSIDE_MM:g} mm outside the window. The worst moment was at {figure(delivery.worst_at_s, 's', 1)}."
        )
        yield Finding("breach", "bad", words)
    elif delivery and delivery.overrun_s:
        words = (
            f"Between one decision and the next, the tumour ran on to more than {FAR_OUTSIDE_MM:g} mm outside the "
            f"window, for {duration(delivery.overrun_s)} of beam in all."
        )
        yield Finding("overrun", "warn", words + " A daemon may close the gate sooner." * offline)
    if delivery and not delivery.far_outside_s and delivery.outside > NOTABLE_OUTSIDE:
        words = f"The tumour was outside the window for {percent(delivery.outside)} of the beam time."
        yield Finding("outside", "warn", words)
    if (unpermitted := figures.unpermitted_beam) and unpermitted.count:
        on = duration(unpermitted.total_s)
        words = f"The beam was reported on for {on} with the gate closed for longer than the beam-off delay."
        yield Finding("unpermitted_beam", "bad", words)
    if delivery and delivery.unknown_s > NOTABLE_UNKNOWN_S:
        words = (
            f"The beam {was} for {duration(delivery.unknown_s)} with no known position of the tumour, which is "
            f"{percent(delivery.unknown_s / delivery.beam_s)} of its time. The figures of the beam leave that out."
        )
        yield Finding("unknown_position", "warn", words)
    if delivery and delivery.from_markers_s > delivery.beam_s / 2:
        words = "Most of the beam time fell between sparse images. There, the markers gave the position."
        yield Finding("from_markers", "plain", words)
    if figures.duration_s and math.isnan(figures.duty_cycle):
        words = (
            "The images were sparse, and a track lacks the decisions between them. So it cannot say how long the gate "
            "was open, or where the tumour was meanwhile. Report on the session's recording."
        )
        yield Finding("sparse_track", "warn", words)
    for name, delay in {"on": figures.beam_on_delay, "off": figures.beam_off_delay}.items():
        if delay and delay.differs:
            words = (
                f"The beam-{name} delay was {delay.measured_ms.median:.0f} ms, but the session was set for "
                f"{delay.set_ms:.0f} ms. The gate was timed for a beam that it did not have. Correct beam_{name}_ms."
            )
            yield Finding(f"beam_{name}_delay", "warn", words)
    if history.mistimed_beams:
        words = (
            f"The time was wrong on {history.mistimed_beams} of the beam messages, so the time of arrival is used. "
            "Stamp them in Unix nanoseconds, by the daemon's clock."
        )
        yield Finding("beam_clock", "warn", words)


def _faults(figures: Figures, history: History) -> Iterator[Finding]:
    if (faults := figures.faults).count:
        named = [
            f"{short_name(reason).lower()} {duration(held.total_s)}"
            for reason, held in figures.holds.items()
            if reason not in {*ROUTINE, UNNAMED}
        ]
        part = percent(faults.total_s / figures.duration_s if figures.duration_s else 1)
        events = counted(faults.count, "event")
        words = f"Faults held the beam for {duration(faults.total_s)}, {part} of the session, in {events}"
        yield Finding(
            "faults", "warn", f"{words}: {', '.join(named[:MAX_NAMED])}{' and more' * (len(named) > MAX_NAMED)}."
        )
    for name, view in figures.exposures.views.items():
        # One view's trouble need not hold the beam, while another sees the tumour.
        unused = {reason: count for reason, count in view.not_used.items() if reason not in ROUTINE}
        part_unused, part_held = sum(unused.values()) / max(view.frames, 1), faults.total_s / (figures.duration_s or 1)
        if part_unused > part_held + NOTABLE_UNUSED:
            why = reason_words(next(iter(unused)))
            words = f"{percent(part_unused)} of the frames of view {name} were not used. {why}."
            yield Finding("view", "warn", words)
    yield from (Finding("hint", "warn", hint) for hint in history.track.hints[:MAX_NAMED])
    if figures.bound_held < NOTABLE_BOUND_HELD:
        yield Finding("bound", "warn", f"The position's 95% bound held only {percent(figures.bound_held)} of the time.")


def _patient(figures: Figures) -> Iterator[Finding]:
    motion = figures.motion
    if changed(figures.size_ratio):
        yield Finding("size", "warn", f"The tumour is {change_words(figures.size_ratio)}. Consider a new CT and plan.")
    if (move_mm := motion.last_correction_mm) and math.hypot(*move_mm) > NOTABLE_SHIFT_MM:
        words = (
            f"The patient was {figure(math.hypot(*move_mm), 'mm', 1)} off the plan at "
            f"{figure(motion.last_correction_s, 's', 1)}. The last couch correction was {by_axis(move_mm)} mm."
        )
        yield Finding("off_plan", "warn", words)
    if held := figures.holds.get(Hold.WRONG_BREATH):
        words = (
            f"For {duration(held.total_s)} the patient held a breath that is not the planned one. That says nothing "
            "of the set-up, so there was no couch correction. If breath-holds are planned, train with --breath."
        )
        yield Finding("wrong_breath", "warn", words)
    if motion.drift and math.hypot(*motion.drift.change_mm) > NOTABLE_SHIFT_MM:
        couch = ", which includes the moves of the couch" if Hold.COUCH_MOVED in figures.holds else ""
        yield Finding("drift", "warn", f"The baseline moved by {by_axis(motion.drift.change_mm)} mm{couch}.")


def _holds(figures: Figures, history: History) -> Iterator[Finding]:
    if not figures.gate_open.count:
        why = reason_words(next(iter(figures.holds)))
        yield Finding("never_open", "warn", f"The gate never opened. The main reason: {why[0].lower()}{why[1:]}.")
    # What one turning view costs, even in a sound session.
    if figures.learning_depth_s:
        words = (
            f"Depth was learned in the first {duration(figures.learning_depth_s)}, with the gate closed. "
            "The figures of motion, beam, forecast and accuracy begin after that."
        )
        yield Finding("learning_depth", "plain", words)
    timeline, then = history.learned.timeline, "After that, the" if figures.learning_depth_s else "The"
    for kind, reasons, cause in [
        ("depth_unknown", {Hold.DEPTH_UNKNOWN}, "the tumour's depth was not known well enough"),
        ("unseen", UNSEEN, "the gantry was at angles where the tumour is hidden or off the panel"),
    ]:
        if held_s := timeline.duration_s[[not reasons.isdisjoint(each) for each in timeline.reasons]].sum():
            yield Finding(kind, "warn", f"{then} beam was held for {duration(held_s)} because {cause}.")


def _record(figures: Figures, history: History) -> Iterator[Finding]:
    if figures.replay:
        yield Finding("replay", "plain", f"This is a replay. {NO_BEAM}")
    if history.lacked:
        yield Finding("dry_run", "warn", " ".join([*(f"{each.words}." for each in history.lacked), NO_BEAM]))
    if steps := figures.clock_steps:
        named = ", ".join(f"by {figure(by_s, 's', 1)} at {figure(at_s, 's', 1)}" for at_s, by_s in steps[:MAX_NAMED])
        more = " and later again" * (len(steps) > MAX_NAMED)
        words = f"The daemon's clock was set back {named}{more}. Times here run on as if it had not been."
        yield Finding("clock_step", "warn", words)
    if figures.planned_mm is None:
        yield Finding("no_plan", "warn", "The planned position is not known. Give --planned X,Y,Z to judge the gate.")
    yield from (Finding("note", "warn", note) for note in history.notes)
