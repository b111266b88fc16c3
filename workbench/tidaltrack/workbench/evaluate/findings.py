"""What in a session needs a physicist's attention, and why any figure is not known."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tidaltrack.protocol.aim import DEFAULT_TOLERANCE
from tidaltrack.protocol.holds import RULES, Hold, Kind, Scope
from tidaltrack.workbench.evaluate.figures import Figures
from tidaltrack.workbench.evaluate.gating import FAR_OUTSIDE_MM
from tidaltrack.workbench.evaluate.history import LONG_SILENCE_S, History
from tidaltrack.workbench.evaluate.motion import BASELINE_S, MIN_BASELINE_S
from tidaltrack.workbench.evaluate.reasons import NOT_FAULTS, ROUTINE, UNSEEN
from tidaltrack.workbench.evaluate.size import change_words, changed
from tidaltrack.workbench.evaluate.spans import runs
from tidaltrack.workbench.evaluate.words import by_axis, counted, duration, reason_words, short_name
from tidaltrack.workbench.pages.page import figure, percent

# Past these the report has a finding. They are not clinical tolerances.
NOTABLE_OUTSIDE = 0.1
NOTABLE_SHIFT_MM = 2.0
NOTABLE_BOUND_HELD = 0.9
NOTABLE_UNUSED = 0.1
NOTABLE_UNKNOWN_S = 0.1
NOTABLE_HELD = 0.1
MAX_NAMED = 4

NO_BEAM = "The gate and the beam are what they would have been: no beam was permitted."
SPARSE = "a track lacks the decisions between sparse images"
# Waits that have a finding of their own, or that belong to any session with breath-holds or faults.
_EXPLAINED = {Hold.OFF_PLAN, Hold.WRONG_BREATH, Hold.BREATH_NOT_HELD, Hold.RECOVERING}
_WAITS = [hold for hold, rule in RULES.items() if rule.kind is Kind.WAIT and rule.scope is not Scope.WINDOW]


@dataclass(frozen=True)
class Finding:
    kind: str  # for scripts
    level: Literal["bad", "warn", "plain"]
    text: str


def findings(figures: Figures, history: History) -> list[Finding]:
    """The worst first."""
    found = [*_beam(figures, history), *_faults(figures, history), *_patient(figures), *_holds(figures, history)]
    found += [*_following(figures), *_dropped(figures, history), *_record(figures, history)]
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
        never = "the beam followed the tumour, so the window does not apply" if figures.following else never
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
    if math.isnan(figures.imaging_dose.total_mgy):
        why["imaging_dose"] = (
            "it is known only in part" if figures.imaging_dose.known_mgy else "no frame or room file gives it"
        )
    if math.isnan(figures.latency_ms.median):
        why["latency"] = "only a recording or a replay has it"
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
        held = "without a permit," if figures.following else "with the gate closed"
        words = f"The beam was reported on for {on} {held} for longer than the beam-off delay."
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
    if figures.duration_s and history.timeline.too_sparse:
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


def _following(figures: Figures) -> Iterator[Finding]:
    if following := figures.following:
        error_mm = following.error_mm.p95
        words = f"The beam followed the tumour for {duration(following.beam_s)}, and the window does not apply to that."
        words += f" 95% of its forecasts were within {figure(error_mm, 'mm', 1)}." * math.isfinite(error_mm)
        yield Finding("following", "plain" if error_mm <= DEFAULT_TOLERANCE.uncertainty_mm else "warn", words)


def _dropped(figures: Figures, history: History) -> Iterator[Finding]:
    found, time_s = figures.exposures, history.track.time_s
    if found.dropped:
        spans = runs(np.append(time_s, time_s[-1]), history.track.dropped)
        named = ", ".join(figure(start_s, "s", 1) for start_s in spans[:MAX_NAMED, 0])
        more = f" and later, until {figure(time_s[history.track.dropped][-1], 's', 1)}" * (len(spans) > MAX_NAMED)
        words = (
            f"The daemon dropped {found.dropped:,} of {counted(found.count, 'exposure')} "
            f"({percent(found.dropped / found.count)}), at {named}{more}. They came too late or too fast."
        )
        yield Finding("dropped", "warn", words)
    elif figures.counters and (frames := figures.counters.dropped_frames):
        words = f"The daemon dropped {counted(frames, 'frame')}. This recording does not say which."
        yield Finding("dropped", "warn", words)
    if (silent_s := history.longest_silence_s) > LONG_SILENCE_S:
        words = f"The daemon gave no decision for {duration(silent_s)} on end."
        missing = " Frames that could not be sent to it meanwhile are not in the recording." * bool(figures.session)
        yield Finding("silence", "warn", words + missing)


def _faults(figures: Figures, history: History) -> Iterator[Finding]:
    if (faults := figures.faults).count:
        named = [
            f"{short_name(reason).lower()} {duration(held.total_s)}"
            for reason, held in figures.holds.items()
            if reason not in NOT_FAULTS
        ]
        words = f"Faults held the beam for {_part(faults.total_s, figures)}, in {counted(faults.count, 'event')}"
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


def _off_plan_words(figures: Figures) -> str:
    """Of the whole session, since a patient may move off the plan and come back."""
    motion, sentences = figures.motion, []
    last_mm, largest_mm = (
        math.hypot(*each or ()) for each in (motion.last_correction_mm, motion.largest_correction_mm)
    )
    returned = largest_mm > last_mm + NOTABLE_SHIFT_MM / 2
    off_mm, at_s = (largest_mm, motion.largest_correction_s) if returned else (last_mm, motion.last_correction_s)
    if not max(last_mm, largest_mm) > NOTABLE_SHIFT_MM and Hold.OFF_PLAN not in figures.holds:
        return ""
    if max(last_mm, largest_mm) > NOTABLE_SHIFT_MM:
        sentences.append(f"The patient was {figure(off_mm, 'mm', 1)} off the plan at {figure(at_s, 's', 1)}.")
    if held := figures.holds.get(Hold.OFF_PLAN):
        sentences.append(f"The beam was held as off the plan for {_part(held.total_s, figures)}.")
    if move_mm := motion.last_correction_mm:
        sentences.append(f"The last couch correction was {by_axis(move_mm)} mm.")
    return " ".join(sentences)


def _part(seconds: float, figures: Figures) -> str:
    return f"{duration(seconds)}, {percent(seconds / figures.duration_s if figures.duration_s else 1)} of the session"


def _patient(figures: Figures) -> Iterator[Finding]:
    motion = figures.motion
    if changed(figures.size_ratio):
        yield Finding("size", "warn", f"The tumour is {change_words(figures.size_ratio)}. Consider a new CT and plan.")
    if words := _off_plan_words(figures):
        yield Finding("off_plan", "warn", words)
    if held := figures.holds.get(Hold.WRONG_BREATH):
        words = (
            f"For {duration(held.total_s)} the patient held a breath that is not the planned one. That says nothing "
            "of the set-up, so there was no couch correction. If breath-holds are planned, train with --breath."
        )
        yield Finding("wrong_breath", "warn", words)
    if (drift := motion.drift) and math.hypot(*drift.farthest_mm) > NOTABLE_SHIFT_MM:
        returned = math.hypot(*drift.farthest_mm) > math.hypot(*drift.change_mm) + NOTABLE_SHIFT_MM / 2
        farthest = f"up to {by_axis(drift.farthest_mm)} mm, and by the end " * returned
        couch = ", which includes the moves of the couch" if Hold.COUCH_MOVED in figures.holds else ""
        yield Finding(
            "drift", "warn", f"The baseline moved by {farthest}{'by ' * returned}{by_axis(drift.change_mm)} mm{couch}."
        )


def _holds(figures: Figures, history: History) -> Iterator[Finding]:
    if not (figures.gate_open.count or figures.following):
        why = reason_words(next(iter(figures.holds)))
        yield Finding("never_open", "warn", f"The gate never opened. The main reason: {why[0].lower()}{why[1:]}.")
    elif figures.beam_s == 0:
        why = (
            "The machine reported none" if figures.machine_beam else "The gate never stayed open until the beam came on"
        )
        yield Finding("no_beam", "warn", f"There was no beam. {why}.")
    # Every session waits at its start, so only what comes after the gate has first opened counts.
    opened = history.timeline.start_s[history.timeline.gate]
    later = history.timeline.since(opened[0]).holds() if len(opened) else {}
    for hold in _WAITS:
        held_s = float(np.diff(later[hold]).sum()) if hold in later and hold not in _EXPLAINED else 0
        if held_s > NOTABLE_HELD * figures.duration_s:
            yield Finding(str(hold), "warn", f"The beam was held for {_part(held_s, figures)}. {hold.words}.")
    # A turning view has these holds even in a sound session.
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
        named = ", ".join(
            f"{'back' if by_s > 0 else 'forward'} by {figure(abs(by_s), 's', 1)} at {figure(at_s, 's', 1)}"
            for at_s, by_s in steps[:MAX_NAMED]
        )
        suspended = " A computer that was suspended looks the same." * any(by_s < 0 for _, by_s in steps)
        more = " and later again" * (len(steps) > MAX_NAMED)
        words = f"The daemon's clock was set {named}{more}. Times here run on as if it had not been.{suspended}"
        yield Finding("clock_step", "warn", words)
    if figures.planned_mm is None:
        yield Finding("no_plan", "warn", "The planned position is not known. Give --planned X,Y,Z to judge the gate.")
    yield from (Finding("note", "warn", note) for note in history.notes)
