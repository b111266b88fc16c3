"""The go or no-go page."""

from datetime import datetime
from pathlib import Path

import numpy as np

from tidaltrack.protocol.aim import DEFAULT_TOLERANCE
from tidaltrack.protocol.verdict import Grade
from tidaltrack.runtime.settings import Window, lead_words
from tidaltrack.workbench.assess.assessment import Assessment
from tidaltrack.workbench.assess.dry_runs import ARC_DEG_PER_S, HABITS, DryRun
from tidaltrack.workbench.assess.findings import MAX_BLIND, MIN_DUTY_CYCLE
from tidaltrack.workbench.assess.image_rates import lowest_serving
from tidaltrack.workbench.assess.treatment import GANTRY_DEG_PER_S, gated_s
from tidaltrack.workbench.evaluate.accuracy import Spread
from tidaltrack.workbench.evaluate.dose import dose_words
from tidaltrack.workbench.evaluate.gating import FAR_OUTSIDE_MM
from tidaltrack.workbench.pages.charts import Chart, Colour, Series, Spans, lane_chart, line_chart
from tidaltrack.workbench.pages.page import Part, Section, Table, Text, Tile, Tiles, Tone, figure, percent, write_page

TITLE = "Go or no-go"
_AXES: dict[str, Colour] = {"x": "orange", "y": "blue", "z": "purple"}
_GRADES: dict[Grade, tuple[str, Colour]] = {
    Grade.TRACKABLE: ("Trackable", "green"),
    Grade.WEAK: ("Weak", "orange"),
    Grade.BLIND: ("Blind", "red"),
    Grade.OFF_PANEL: ("Off the panel", "grey"),
}


def write_assessment(out: Path, result: Assessment) -> None:
    identity, settings = result.tracking.identity, result.settings
    facts = {
        "Patient": identity.patient_id,
        "Plan": identity.plan or "none",
        "Target": identity.target,
        "Planned breath": result.tracking.planned_breath,
        "Tried": result.source,
        "Window": settings.window.words_with_source,
        "Lead": lead_words(settings.lead_ms, *settings.delays_ms),
        "Run": f"{datetime.now().astimezone():%Y-%m-%d %H:%M %Z}",
        "Plan UID": identity.plan_uid or "not known",
    }
    sections = [part(result) for part in (_decision, _image_rates, _views, _motion, _dry_runs, _treatment, _method)]
    write_page(out, TITLE, "Before the first fraction, from images simulated on the planning CT", sections, facts)


def headline(result: Assessment) -> str:
    if not result.go:
        return "NO-GO: do not gate this plan with this model and these settings."
    return "GO, once the cautions below are weighed." if result.findings else "GO: nothing was found against gating."


def tiles(result: Assessment) -> list[Tile]:
    runs = result.runs
    duty_cycles, margins_mm = (
        [run.chosen.duty_cycle for run in runs],
        [run.chosen.delivery.distance_mm.p95 for run in runs],
    )
    widest, ungated = (figure(mm, "mm", 1) for mm in (np.fmax.reduce(margins_mm), runs[0].ungated.distance_mm.p95))
    followed, delay = runs[0].followed, f"a delay of {result.settings.lead_ms:g} ms"
    near, lagging = (figure(each.p95, "mm", 1) for each in (followed.distance_mm, followed.unforecast_mm))
    furthest = figure(np.fmax.reduce([run.followed.distance_mm.p95 for run in runs]), "mm", 1)
    briefest = min(run.followed.duty_cycle for run in runs)
    figures = [
        ("Duty cycle", percent(duty_cycles[0]), f"at worst {percent(min(duty_cycles))}"),
        ("Margin for 95% of the beam", figure(margins_mm[0], "mm", 1), f"{ungated} with no gate; at worst {widest}"),
        ("Treatment time", _minutes(result, duty_cycles[0]), f"{_minutes(result, 1)} with no gate"),
        ("Duty cycle, following", percent(followed.duty_cycle), f"at worst {percent(briefest)}"),
        ("Margin, following", near, f"{lagging} with no forecast; at worst {furthest}"),
        ("Treatment time, following", _minutes(result, followed.duty_cycle), f"a collimator with {delay}"),
    ]
    return [Tile(label, value, f"regular breathing; {more}") for label, value, more in figures]


def _minutes(result: Assessment, duty_cycle: float) -> str:
    return figure(gated_s(result.beams, duty_cycle) / 60, "min", 1)


def _decision(result: Assessment) -> Section:
    found = [Text(each.text, each.level) for each in result.findings]
    top = Text(headline(result), "good" if result.go else "bad")
    return Section("Go" if result.go else "No-go", [top, Tiles(tiles(result)), *found])


def rates_table(result: Assessment) -> Table:
    rates, lowest = result.image_rates, lowest_serving(result.image_rates)
    header = ["Images a second", "Dose a minute", "Dose a fraction", "Duty cycle", "Treatment time", "Margin for 95%"]
    header += ["At worst", f"Over {FAR_OUTSIDE_MM:g} mm outside"]
    rows = [
        [
            f"{each.per_s:.3g}",
            *map(dose_words, (each.mgy_per_min, each.fraction_mgy)),
            percent(each.duty_cycle),
            figure(each.treatment_s / 60, "min", 1),
            *(figure(mm, "mm", 1) for mm in (each.residual_mm, each.worst_residual_mm)),
            figure(each.far_outside_s + each.overrun_s, "s"),
        ]
        for each in rates
    ]
    tones: list[Tone] = [
        "good" if each is lowest else "plain" if each.serves else "warn" if each.go else "bad" for each in rates
    ]
    return Table(header, rows, tones)


def _image_rates(result: Assessment) -> Section:
    words = (
        "The last two columns cover every kind of breathing, and the others are for regular breathing. Red is a no-go. "
        f"Amber means that the tumour got over {FAR_OUTSIDE_MM:g} mm outside the window between two decisions. Green "
        "is the lowest rate before either. To sign for a lower rate, assess again with that --frame-rate."
    )
    parts: list[Part] = [Text(words), rates_table(result)]
    if np.isnan(result.image_rates[0].mgy_per_min):
        cure = "Set dose_mgy_per_frame for each view in the room file, export with --room, and assess that bundle."
        parts.append(Text(f"The dose is unknown. {cure}"))
    return Section("Image rate and imaging dose", parts)


def _views(result: Assessment) -> Section:
    parts: list[Part] = []
    if sessions := result.tracking.sessions:
        parts.append(Text(f"The whole tracker: {sessions.words}.", "bad" if result.tracking.why_no_go else "good"))
    for name, view in result.tracking.views.items():
        verdict = view.verdict
        tone: Tone = "good" if verdict.precise else "warn" if verdict.trackable else "bad"
        parts += [Text(f"View {name} alone: {verdict.words}.", tone), Text(" ".join(verdict.details))]
        if view.sectors:
            edges_deg = np.linspace(0, 360, len(view.sectors) + 1)
            spans, grades = np.column_stack([edges_deg[:-1], edges_deg[1:]]), [Grade.of(at) for at in view.sectors]
            lanes = [
                Spans(label, spans[[each is grade for each in grades]], colour)
                for grade, (label, colour) in _GRADES.items()
            ]
            parts.append(chart := lane_chart(lanes, "Gantry angle (°)", (0, 360)))
            chart.x_step = 30
        if days := verdict.hard_days[:3]:
            rows = [[day.hardship.capitalize(), *map(percent, day.shares)] for day in days]
            parts.append(Table([f"View {name}'s hardest days", "Within 1 mm", "Held", "Over 2 mm wrong"], rows))
    return Section("Training's verdict", parts)


def _motion(result: Assessment) -> Section:
    title, depth = "Motion in the 4D-CT", figure(float(np.linalg.norm(result.stroke.inhaling_mm)), "mm", 1)
    if not result.stroke.measured:
        cause = "The plan is for a breath-hold" if result.stroke.held else "The tumour is known on only one phase"
        return Section(title, [Text(f"{cause}. The dry runs take a free breath to move it by {depth}, to the feet.")])
    found = [(at, centre_mm) for at, centre_mm in result.phases if centre_mm is not None]
    offsets_mm = np.array([centre_mm for _, centre_mm in found]) - result.tracking.planned_mm
    ranges = ", ".join(f"{axis} {mm:.1f}" for axis, mm in zip(_AXES, np.ptp(offsets_mm, axis=0), strict=True))
    inside = sum(result.settings.window.clearance_mm(each) >= 0 for each in offsets_mm)
    words = (
        f"The tumour moves by {depth} from exhalation to inhalation. Its range in the room is {ranges} mm. "
        f"It was found on {len(found)} of {len(result.phases)} phases, and is inside the window on {inside}."
    )
    percents, series = [at or 0 for at, _ in found], []
    for (axis, colour), along_mm in zip(_AXES.items(), offsets_mm.T, strict=True):
        series += [Series(axis, percents, along_mm, colour), Series("", percents, along_mm, colour, "points")]
    chart = line_chart(series, "Phase (%)", "From planned (mm)", x_range=(-2, 100), height=110, x_step=10)
    return Section(title, [Text(words), chart])


def _dry_runs(result: Assessment) -> Section:
    def row(name: str, beam: str, duty_cycle: float, away: Spread) -> list[str]:
        distances = (figure(mm, "mm", 1) for mm in (away.mean, away.worst, away.p95))
        return [name, beam, percent(duty_cycle), *distances, _minutes(result, duty_cycle)]

    header = ["Breathing", "Beam", "Duty cycle", "Residual, mean", "Residual, farthest", "Margin for 95%", "Time"]
    parts: list[Part] = [Text("The marked rows have the window in force, which the decision goes by.")]
    for run in result.runs:
        rows = [row(run.breathing, "No gate", 1, run.ungated.distance_mm)]
        rows += [row("", f"Gated, {_size(x.window)}", x.duty_cycle, x.delivery.distance_mm) for x in run.gated]
        rows += [
            row("", "Following", run.followed.duty_cycle, run.followed.distance_mm),
            row("", "Following, no forecast", run.followed.duty_cycle, run.followed.unforecast_mm),
        ]
        tones: list[Tone] = ["plain", *(_tone(result, run) if each is run.chosen else "plain" for each in run.gated)]
        error = figure(run.position.distance_mm.mean, "mm")
        placed = f"{percent(run.position.within_2mm)} of exposures have a position within 2 mm; mean error {error}."
        parts += [Table(header, rows, [*tones, "plain", "plain"], 2), Text(placed), _trace(result, run)]
    return Section("Dry runs", parts)


def _tone(result: Assessment, run: DryRun) -> Tone:
    delivery, enough = run.chosen.delivery, run.chosen.duty_cycle >= MIN_DUTY_CYCLE
    if delivery.far_outside_s or (run is result.runs[0] and not enough):
        return "bad"
    return "good" if enough and not delivery.overrun_s else "warn"


def _size(window: Window) -> str:
    size = window.size_mm
    return "±{:g}, {:g}, {:g} mm".format(*size) if isinstance(size, tuple) else f"{size:g} mm"


def _trace(result: Assessment, run: DryRun) -> Chart:
    span_s = result.conditions.beam_from_s, result.conditions.seconds
    distance_mm = np.linalg.norm(run.truth.values - result.tracking.planned_mm, axis=1)
    series = [Series(f"{run.breathing} breathing: the tumour's distance from planned", run.truth.time_s, distance_mm)]
    if (radius_mm := run.chosen.window.radius_mm) and not any(run.chosen.window.offset_mm):
        series.append(Series("Window", span_s, [radius_mm] * 2, "black", "dashed"))
    return line_chart(
        series, "Time (s)", "mm", shaded=Spans("Beam on", run.chosen.beam_on_s), x_range=span_s, height=70
    )


def _treatment(result: Assessment) -> Section:
    rows = [
        [
            each.name,
            *(figure(value, "", 0) for value in (each.monitor_units, each.mu_per_min, each.arc_deg, each.ungated_s)),
            percent(each.blind),
        ]
        for each in result.beams
    ]
    rate = "MU a minute, as given" if result.trial.mu_per_min else "MU a minute"
    header = ["Beam", "MU", rate, "Arc (°)", "With no gate (s)", "At blind angles"]
    tones: list[Tone] = ["bad" if x.blind > MAX_BLIND else "warn" if x.blind > 0 else "plain" for x in result.beams]
    table = Table(header, rows, tones)
    return Section("The plan's beams", [table if rows else Text("The planning set has no plan.")])


def _method(result: Assessment) -> Section:
    conditions, judged_s = result.conditions, result.conditions.seconds - result.conditions.beam_from_s
    before = f"a set-up arc, as the gantry turns from 180° at {ARC_DEG_PER_S:g}° a second"
    before = before if conditions.gantry else f"{conditions.beam_from_s:g} s of learning"
    kinds = "; ".join(f"{name.lower()}, {habit.words}" for name, habit in HABITS.items())
    rows = [
        [
            "Dry runs",
            f"The tracker runs on {conditions.frame_rate:g} simulated images a second. {judged_s:g} s are judged, "
            f"after {before}. The breathing is made up along the CT's stroke: {kinds}.",
            "Real images, set-up error, faults and changes of anatomy. Markers and a rehearsal, which may give more "
            "beam. Each run has few breaths, so its figures are rough.",
        ],
        [
            "Duty cycle",
            "The time with the beam on, over the time judged. The beam follows the gate by the delays in the settings.",
            "The machine's own holds, and the time that it takes to reach its dose rate.",
        ],
        [
            "Residual motion, margin",
            "With d as the distance from the tumour's true centre to its planned position while the beam is on: the "
            "residual is the mean and the largest d, and the margin is the 95th percentile of d.",
            "Contouring, rotation, deformation, the isocentre and the penumbra. It is no PTV margin, and says nothing "
            "of dose or of a population.",
        ],
        [
            "Following",
            f"A collimator reaches the forecast position one lead, {result.settings.lead_ms:g} ms, after an exposure, "
            "or with no forecast the latest position. Then d is from the tumour to that point, in three dimensions. "
            f"The beam is held for any fault, and for a bound over {DEFAULT_TOLERANCE.uncertainty_mm:g} mm.",
            "The leaves' width and speed, and the organs that the moving beam crosses. It has no part in go or no-go.",
        ],
        [
            "Time",
            f"Σ max(MU / dose rate, gantry's turn / {GANTRY_DEG_PER_S:g}° a second) over the control points of all "
            "the listed beams, divided by the duty cycle.",
            "Set-up, imaging, moves between beams, the leaves' speed and restarts after a hold. Expect longer.",
        ],
        [
            "Image rates, dose",
            "A lower rate uses only some of the same images. The dose is the room file's air kerma for each frame, "
            f"summed over the views. A fraction is imaged for {conditions.beam_from_s:g} s and the treatment time.",
            "CBCT, backscatter, and images between beams. Views enter through different skin, so no one place gets "
            "the whole sum.",
        ],
        [
            "No-go",
            f"Any of these. Training gave a no-go, or used the paper's recipe. A beam has over {MAX_BLIND:.0%} of its "
            f"monitor units at blind angles. Regular breathing has a duty cycle under {MIN_DUTY_CYCLE:.0%}. In any "
            f"run, a decision lets the beam on over {FAR_OUTSIDE_MM:g} mm outside the window.",
            "Clinical judgement. A go is no evidence of accuracy on real fluoroscopy.",
        ],
    ]
    table = Table(["Figure", "How it is worked out", "What it leaves out"], rows, text_columns=3)
    return Section("Method", [table, *map(Text, result.notes)])
