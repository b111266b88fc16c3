"""Put the report together, with what matters most on top."""

from pathlib import Path

import numpy as np

from tidaltrack.protocol.decision import Hold
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Point
from tidaltrack.workbench.evaluate.accuracy import accuracy, share, spread
from tidaltrack.workbench.evaluate.gating import FAR_OUTSIDE_MM, Delivery, judge
from tidaltrack.workbench.evaluate.history import History, read_history
from tidaltrack.workbench.evaluate.motion import Baseline, ForecastErrors, baseline, forecast_errors
from tidaltrack.workbench.evaluate.reasons import UNSEEN
from tidaltrack.workbench.evaluate.report import beam, breathing, gantry, quality
from tidaltrack.workbench.evaluate.report.words import duration, reason_words
from tidaltrack.workbench.evaluate.size import change_words, changed, lasting_ratio
from tidaltrack.workbench.evaluate.timeline import time_outside
from tidaltrack.workbench.pages.page import UNKNOWN, Section, Text, Tile, Tiles, Tone, figure, percent, write_page

# Past these the report draws the eye. They are not clinical tolerances.
NOTABLE_OUTSIDE = 0.1
NOTABLE_SHIFT_MM = 2.0
NOTABLE_BOUND_HELD = 0.9
MAX_HINTS = 4


def write_report(source: Path, out: Path, truth: Path | None = None, planned_mm: Point | None = None) -> list[str]:
    """Returns the headline figures and the findings, a line each."""
    if out.resolve() in [path.resolve() for path in (source, truth) if path]:
        raise InputError(f"The report would replace its own input, {out}. Name another file for --out.")
    whole = read_history(source, truth, planned_mm)
    history = whole.since(whole.depth_known_s) if whole.learned_depth else whole
    track, planned_mm = history.track, history.planned_mm
    delivery = judge(history, planned_mm, history.settings.window, history.timeline.gate) if planned_mm else None
    errors, drift = forecast_errors(history), baseline(track.time_s, track.position_mm)
    tiles, findings = _tiles(history, delivery, errors, drift), [*_findings(whole, delivery), *_depth_findings(whole)]
    sections = [
        Section("At a glance", [Tiles(tiles), *findings]),
        breathing.motion(history, delivery),
        breathing.drift(history, drift),
        beam.holds(whole),
        gantry.by_angle(whole),
        beam.whereabouts(history, delivery),
        beam.windows(history),
        quality.forecast(history, errors),
        quality.against_truth(history),
        quality.bound(whole),
        quality.exposures(whole),
        quality.latency(whole),
    ]
    began = f", begun {history.began:%Y-%m-%d %H:%M:%S} UTC" if history.began else ""
    subtitle = f"{source.name}{began}" + (f", against the truth in {truth.name}" if truth else "")
    write_page(out, "Session report", subtitle, [each for each in sections if each.parts], _facts(whole))
    return [f"{tile.label}: {tile.value} ({tile.detail})" for tile in tiles] + [finding.text for finding in findings]


def _facts(history: History) -> dict[str, str]:
    facts = {}
    if setup := history.track.setup:
        who = setup.identity
        facts = {"Patient": who.patient_id, "Plan": who.plan, "Target": who.target, "Bundle": setup.bundle}
    facts |= {
        "Duration": duration(history.timeline.total_s),
        "Planned x, y, z (mm)": ", ".join(figure(each, digits=1) for each in history.planned_mm or ()),
        "Window": history.settings.window.words.removeprefix("a ").capitalize(),
        "Lead": f"{history.settings.lead_ms:g} ms",
    }
    return {name: value or UNKNOWN for name, value in facts.items()}


def _tiles(history: History, delivery: Delivery | None, errors: ForecastErrors, drift: Baseline | None) -> list[Tile]:
    track, timeline = history.track, history.timeline
    on = f"open {duration(timeline.open_s)} of {duration(timeline.total_s)}"
    tiles = [Tile("Duty cycle", percent(share(timeline.gate, timeline.duration_s)), on)]

    label = "Beam time outside the window"
    if delivery and np.isfinite(delivery.outside):
        farthest = f"at most {figure(delivery.distance_mm.worst, 'mm', 1)} from the plan"
        tone: Tone = "bad" if delivery.far_outside_s else "warn" if delivery.outside > NOTABLE_OUTSIDE else "plain"
        tiles.append(Tile(label, percent(delivery.outside), farthest, tone))
    else:
        tiles.append(Tile(label, UNKNOWN, "not known" if timeline.gate.any() else "the gate never opened"))

    if history.truth:
        found = accuracy(track.position_mm, history.truth.at(track.time_s))
        mean = f"mean error {figure(found.distance_mm.mean, 'mm')} in 3D"
        tiles.append(Tile("Within 1 mm of the truth", percent(found.within_1mm), mean))
    else:
        located = np.isfinite(track.position_mm).all(axis=1)
        tiles.append(
            Tile("Exposures with a position", percent(share(located)), f"{located.sum():,} of {located.size:,}")
        )

    rms_mm = spread(np.linalg.norm(errors.forecast_mm, axis=1)).rms
    against = f"{figure(errors.ratio)} of not predicting" if np.isfinite(errors.ratio) else "nothing to compare"
    tiles.append(Tile("Forecast error, RMS", figure(rms_mm, "mm"), against, "warn" if errors.ratio > 1 else "plain"))

    moved_mm = float(np.linalg.norm(drift.change_mm)) if drift else np.nan
    over = "in 3D, from start to end" if drift else "too few positions"
    tiles.append(
        Tile("Baseline drift", figure(moved_mm, "mm", 1), over, "warn" if moved_mm > NOTABLE_SHIFT_MM else "plain")
    )

    ratio = lasting_ratio(track.time_s, track.size_ratio)
    size = (f"{ratio:.0%}", "of its diameter on the CT") if np.isfinite(ratio) else (UNKNOWN, "not measured")
    tiles.append(Tile("Tumour size", *size, "warn" if changed(ratio) else "plain"))

    late = spread(track.latency_ms)
    tail = f"99th percentile {figure(late.p99, 'ms', 1)}" if np.isfinite(late.p99) else "not measured offline"
    return [*tiles, Tile("Latency, median", figure(late.median, "ms", 1), tail)]


def _findings(history: History, delivery: Delivery | None) -> list[Text]:
    track, timeline, findings = history.track, history.timeline, []
    if delivery and delivery.far_outside_s:
        words = (
            f"The beam was allowed for {duration(delivery.far_outside_s)} with the tumour more than "
            f"{FAR_OUTSIDE_MM:g} mm outside the window. The worst moment was at {figure(delivery.worst_at_s, 's', 1)}."
        )
        findings.append(Text(words, "bad"))
    if history.beam_spans is not None:
        allowed = timeline.spans(timeline.gate) + np.array([0, history.lead_s])
        if (unallowed_s := time_outside(history.beam_spans, allowed)) > 0.005:
            words = (
                f"The beam was reported on for {duration(unallowed_s)} with the gate closed for longer than the lead."
            )
            findings.append(Text(words, "bad"))
    if not timeline.gate.any():
        why = reason_words(next(iter(timeline.holds())))
        findings.append(Text(f"The gate never opened. The main reason: {why[0].lower()}{why[1:]}.", "warn"))
    if history.bound_held < NOTABLE_BOUND_HELD:
        findings.append(Text(f"The position's 95% bound held only {percent(history.bound_held)} of the time.", "warn"))
    if changed(ratio := lasting_ratio(track.time_s, track.size_ratio)):
        findings.append(Text(f"The tumour is {change_words(ratio)}. Consider a new CT and plan.", "warn"))
    findings += [Text(hint, "warn") for hint in track.hints[:MAX_HINTS]]
    if (correction := breathing.last_correction(history)) and np.linalg.norm(correction[0]) > NOTABLE_SHIFT_MM:
        findings.append(Text(f"Exhalation was off the planned position. {correction[1]}", "warn"))
    if history.planned_mm is None:
        findings.append(Text("The planned position is not known. Give --planned X,Y,Z to judge the gate.", "warn"))
    return findings + [Text(note, "warn") for note in history.notes]


def _depth_findings(history: History) -> list[Text]:
    """What one turning view costs, even in a sound session."""
    timeline, findings = history.timeline.since(history.depth_known_s), []
    if history.learned_depth:
        words = (
            f"Depth was learned in the first {duration(history.depth_known_s - history.track.time_s[0])}, with the "
            "beam held. The figures of motion, beam, forecast and accuracy begin after that."
        )
        findings.append(Text(words))
    for reasons, cause in [
        ({Hold.DEPTH_UNKNOWN}, "the tumour's depth was not known well enough"),
        (UNSEEN, "the gantry was at angles where the tumour is hidden or off the panel"),
    ]:
        if held_s := timeline.duration_s[[not reasons.isdisjoint(each) for each in timeline.reasons]].sum():
            then = "After that, the" if history.learned_depth else "The"
            findings.append(Text(f"{then} beam was held for {duration(held_s)} because {cause}.", "warn"))
    return findings
