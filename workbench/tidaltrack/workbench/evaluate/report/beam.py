"""The report's sections on the gate."""

import numpy as np

from tidaltrack.protocol.decision import Hold
from tidaltrack.runtime.settings import Window
from tidaltrack.workbench.evaluate.beam import DELAY_TOLERANCE_S, MIN_SWITCHES, gated_beam, real_beam
from tidaltrack.workbench.evaluate.course import Session
from tidaltrack.workbench.evaluate.figures import Figures, stretches
from tidaltrack.workbench.evaluate.gating import FAR_OUTSIDE_MM, moments
from tidaltrack.workbench.evaluate.history import History
from tidaltrack.workbench.evaluate.reasons import NOT_FAULTS, UNSEEN
from tidaltrack.workbench.evaluate.words import TIME, duration, reason_words, reference, short_name
from tidaltrack.workbench.pages.charts import Chart, Colour, Series, Spans, lane_chart, plane_chart
from tidaltrack.workbench.pages.page import UNKNOWN, Section, SideBySide, Table, Text, Tone, figure, percent

MAX_REASONS = 30
OF_A_TRACK = (
    "Unless a track is from a daemon, each row stands until the next, where a daemon may close the gate sooner. "
    "The session's recording has every decision."
)
_COLOURS: dict[str, Colour] = {**dict.fromkeys(NOT_FAULTS, "grey"), **dict.fromkeys(UNSEEN, "purple")}
_COLOURS[Hold.RECOVERING] = "orange"


def holds(history: History, figures: Figures) -> Section:
    timeline, spans = history.timeline, history.timeline.holds()
    beam = real_beam(history).on
    reported = "As the treatment machine reported it" if figures.machine_beam else "The gate, after the beam's delays"
    would = "The beam would have been permitted" if figures.dry_run else "The beam is permitted"
    lanes = [
        (Spans("Beam on", beam, "blue"), reported, stretches(beam)),
        (Spans("Gate open", timeline.spans(timeline.gate)), would, figures.gate_open),
    ]
    if figures.following:
        permit = history.may_follow_spans
        lanes.append((Spans("May follow", permit), "A beam that follows the tumour is permitted", stretches(permit)))
    for reason, held in list(figures.holds.items())[:MAX_REASONS]:
        lanes.append(
            (Spans(short_name(reason), spans[reason], _COLOURS.get(reason, "red")), reason_words(reason), held)
        )
    rows = [
        [
            lane.label,
            words,
            duration(each.total_s),
            percent(each.total_s / figures.duration_s if figures.duration_s else np.nan),
            f"{each.count:,}",
            duration(each.longest_s),
        ]
        for lane, words, each in lanes
    ]
    words = (
        f"The whole {duration(figures.duration_s)}. The gate and its holds are drawn when they were decided, and the "
        "beam comes later. A hold can have several reasons, and counts under each. Faults are red, and end where "
        "recovery begins."
    )
    if timeline.too_sparse:
        words += " These times are rough: they take each sparse image to stand until the next."
    return Section(
        "The beam, the gate and its holds",
        [
            Text(words),
            lane_chart([lane for lane, *_ in lanes], TIME, timeline.span_s),
            Table(["State", "Meaning", "Time", "Share", "Times", "Longest"], rows, text_columns=2),
        ],
    )


def delays(figures: Figures) -> Section:
    title = "The beam's delays"
    if not (figures.beam_on_delay and figures.beam_off_delay):
        return Section(title, [])
    both = {"To beam on": figures.beam_on_delay, "To beam off": figures.beam_off_delay}
    rows = [
        [
            name,
            *(figure(ms, digits=0) for ms in (each.set_ms, each.measured_ms.median, each.measured_ms.sd)),
            figure(each.measured_ms.worst, digits=0),
            f"{each.followed} of {each.switches}",
        ]
        for name, each in both.items()
    ]
    words = (
        "From the exposure behind a decision that opened or closed the gate, to the switch that the machine reported. "
        f"A delay is amber if it is over {1000 * DELAY_TOLERANCE_S:g} ms from the setting. It is not known unless most "
        f"switches of the beam, and at least {MIN_SWITCHES}, follow the gate."
    )
    header = ["Delay (ms)", "Set for", "Median", "SD", "Longest", "Switches that followed"]
    return Section(
        title, [Text(words), Table(header, rows, ["warn" if each.differs else "plain" for each in both.values()])]
    )


def residual_motion(history: History, session: Session) -> Section:
    title, figures, delivery = "Where the tumour was while the beam was on", session.figures, session.figures.delivery
    if delivery is None or history.planned_mm is None:
        return Section(title, [])
    if why := session.unknown.get("outside"):
        return Section(title, [Text(f"This cannot be judged: {why}.")])
    window, at = figures.window, moments(history, history.planned_mm, figures.window, gated_beam(history))
    reach_mm = max(
        1.8 * np.max(window.size_mm) + np.abs(window.offset_mm).max(), 1.1 * np.nanmax(abs(at.offset_mm[at.on]))
    )
    groups: list[tuple[str, Colour, np.ndarray]] = [
        ("Beam off", "pale", ~at.on),
        ("Beam on, inside", "green", at.on & (at.clearance_mm >= 0)),
        ("Beam on, outside", "red", at.on & (at.clearance_mm < 0)),
    ]
    charts: list[Chart] = []
    for across, up in [(0, 1), (2, 1), (0, 2)]:
        series = [
            Series(name, at.offset_mm[rows, across], at.offset_mm[rows, up], colour, "dots")
            for name, colour, rows in groups
        ]
        series.append(_outline(window, across, up))
        charts.append(plane_chart(series, f"{'xyz'[across]} (mm)", f"{'xyz'[up]} (mm)", reach_mm, legend=not charts))
    rows = [
        [name, figure(each.mean, signed=name != "3D"), figure(each.sd)]
        + [figure(value, signed=name != "3D") for value in (each.p5, each.p95, each.worst)]
        for name, each in zip([*"xyz", "3D"], [*delivery.axes_mm, delivery.distance_mm], strict=True)
    ]
    beam = "the one that the machine reported" if figures.machine_beam else "the gate, after the delays that were set"
    words = (
        f"The tumour was outside the window for {percent(delivery.outside)} of the beam time. Of the time that it "
        f"spent inside, the beam used {percent(delivery.usable_used)}. The beam is {beam}. Each moment of it is judged "
        f"by {reference(history)}."
    )
    if delivery.unknown_s:
        words += f" For {duration(delivery.unknown_s)} of it the position is not known, and that is left out."
    if delivery.from_markers_s:
        words += f" For {duration(delivery.from_markers_s)} of it the position comes from the markers, not an image."
    words += "" if figures.session else f" {OF_A_TRACK}"
    header = ["From the plan (mm)", "Mean", "SD", "5th percentile", "95th percentile", "Farthest"]
    return Section(title, [Text(words), SideBySide(charts), Table(header, rows)])


def _outline(window: Window, across: int, up: int) -> Series:
    if half_mm := window.half_widths_mm:
        x, y = np.array([[1, 1, -1, -1, 1], [1, -1, -1, 1, 1]]) * [[half_mm[across]], [half_mm[up]]]
    else:
        circle = window.inradius_mm * np.exp(2j * np.pi * np.linspace(0, 1, 73))
        x, y = circle.real, circle.imag
    return Series("Window", x + window.offset_mm[across], y + window.offset_mm[up], "black", "dashed")


def windows(figures: Figures) -> Section:
    title = "What other windows would have given"
    if not figures.windows:
        return Section(title, [])
    rows, tones = [], list[Tone]()
    for trial in figures.windows:
        result, used = trial.delivery, trial.window == figures.window
        judged = [UNKNOWN] * 5
        if result:
            distances_mm = result.distance_mm.mean, result.distance_mm.p95, result.distance_mm.worst
            judged = [percent(result.outside), duration(result.far_outside_s + result.overrun_s)]
            judged += [figure(each, "mm", 1) for each in distances_mm]
        name = trial.window.words.removeprefix("a ").capitalize() + " (used)" * used
        rows.append([name, percent(trial.duty_cycle), *judged])
        tones.append("good" if used else "plain")
    header = [
        "Window",
        "Duty cycle",
        "Outside it",
        f"Over {FAR_OUTSIDE_MM:g} mm outside",
        "Mean distance",
        "95th percentile",
        "Farthest",
    ]
    words = (
        "An estimate: the gate is run again on the same forecasts, margins and couch corrections, with every other "
        "hold kept. The beam is the gate's, after its delays. Distances are from the planned position."
    )
    if not all(trial.delivery for trial in figures.windows):
        words += " A row is empty where the session does not say whether a breath was held."
    words += " For exact figures, track the session again with that window."
    return Section(title, [Text(words), Table(header, rows, tones)])
