"""The report's sections on the gate."""

import numpy as np

from tidaltrack.runtime.settings import Window
from tidaltrack.workbench.evaluate.accuracy import spread
from tidaltrack.workbench.evaluate.gating import FAR_OUTSIDE_MM, Delivery, gate_with, judge, offsets_mm, other_windows
from tidaltrack.workbench.evaluate.history import History
from tidaltrack.workbench.evaluate.report.words import ROUTINE, TIME, duration, reason_words, reference, short_name
from tidaltrack.workbench.pages.charts import Chart, Colour, Series, Spans, lane_chart, plane_chart
from tidaltrack.workbench.pages.page import Section, SideBySide, Table, Text, Tone, figure, percent

MAX_REASONS = 30


def holds(history: History) -> Section:
    timeline = history.timeline
    lanes = [(Spans("Gate open", timeline.spans(timeline.gate)), "The beam may be on")]
    if history.beam_spans is not None:
        lanes.append((Spans("Beam on", history.beam_spans, "blue"), "As the treatment machine reported it"))
    for reason, spans in list(timeline.holds().items())[:MAX_REASONS]:
        lanes.append((Spans(short_name(reason), spans, ROUTINE.get(reason, "red")), reason_words(reason)))
    rows = []
    for lane, words in lanes:
        lengths_s = np.diff(lane.spans).ravel()
        part = percent(lengths_s.sum() / timeline.total_s if timeline.total_s else np.nan)
        rows.append(
            [
                lane.label,
                words,
                duration(lengths_s.sum()),
                part,
                f"{len(lengths_s):,}",
                duration(lengths_s.max(initial=0)),
            ]
        )
    return Section(
        "Duty cycle and holds",
        [
            Text("Each decision at the time when it was made. A hold can have several reasons, and counts under each."),
            lane_chart([lane for lane, _ in lanes], TIME, timeline.span_s),
            Table(["State", "Meaning", "Time", "Share", "Times", "Longest"], rows, text_columns=2),
        ],
    )


def whereabouts(history: History, delivery: Delivery | None) -> Section:
    title = "Where the tumour was while the beam was on"
    if delivery is None or history.planned_mm is None:
        return Section(title, [])
    if not np.isfinite(delivery.outside):
        return Section(title, [Text("The gate was never open at a time for which the tumour's position is known.")])
    window, gate = history.settings.window, history.timeline.gate
    offset_mm = offsets_mm(history, history.planned_mm)
    inside = np.array([window.clearance_mm(offset) >= 0 for offset in offset_mm])
    reach_mm = max(1.8 * max(window.half_widths_mm or [window.radius_mm or 0]), 1.1 * np.nanmax(abs(offset_mm[gate])))
    groups: list[tuple[str, Colour, np.ndarray]] = [
        ("Held", "pale", ~gate),
        ("Beam on, inside", "green", gate & inside),
        ("Beam on, outside", "red", gate & ~inside),
    ]
    charts: list[Chart] = []
    for across, up in [(0, 1), (2, 1), (0, 2)]:
        series = [
            Series(name, offset_mm[rows, across], offset_mm[rows, up], colour, "dots") for name, colour, rows in groups
        ]
        series.append(_outline(window, across, up))
        charts.append(plane_chart(series, f"{'xyz'[across]} (mm)", f"{'xyz'[up]} (mm)", reach_mm, legend=not charts))
    spreads = {"x": spread(offset_mm[gate, 0]), "y": spread(offset_mm[gate, 1]), "z": spread(offset_mm[gate, 2])}
    rows = [
        [name, figure(each.mean, signed=name != "3D"), figure(each.sd)]
        + [figure(value, signed=name != "3D") for value in (each.p5, each.p95, each.worst)]
        for name, each in (spreads | {"3D": delivery.distance_mm}).items()
    ]
    words = (
        f"The tumour was outside the window for {percent(delivery.outside)} of the beam time. Of the time that it "
        f"spent inside, the gate used {percent(delivery.usable_used)}. Each decision is judged one lead later, by "
        f"{reference(history)}."
    )
    if delivery.unknown:
        words += f" For {percent(delivery.unknown)} of the beam time the position is not known, and that is left out."
    header = ["From the plan (mm)", "Mean", "SD", "5th percentile", "95th percentile", "Farthest"]
    return Section(title, [Text(words), SideBySide(charts), Table(header, rows)])


def _outline(window: Window, across: int, up: int) -> Series:
    if half_mm := window.half_widths_mm:
        x, y = np.array([[1, 1, -1, -1, 1], [1, -1, -1, 1, 1]])
        return Series("Window", half_mm[across] * x, half_mm[up] * y, "black", "dashed")
    circle = (window.radius_mm or 0) * np.exp(2j * np.pi * np.linspace(0, 1, 73))
    return Series("Window", circle.real, circle.imag, "black", "dashed")


def windows(history: History) -> Section:
    title, used, planned_mm = "What other windows would have given", history.settings.window, history.planned_mm
    if planned_mm is None or np.isnan(history.track.predicted_mm).all():
        return Section(title, [])
    rows, tones = [], list[Tone]()
    for window in other_windows(used):
        gate = history.timeline.gate if window == used else gate_with(history, planned_mm, window)
        result = judge(history, planned_mm, window, gate)
        distances = [
            figure(value, "mm", 1)
            for value in (result.distance_mm.mean, result.distance_mm.p95, result.distance_mm.worst)
        ]
        name = window.words.removeprefix("a ").capitalize() + (" (used)" if window == used else "")
        rows.append(
            [name, percent(result.duty_cycle), percent(result.outside), duration(result.far_outside_s), *distances]
        )
        tones.append("good" if window == used else "plain")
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
        "The gate run again on the same forecasts and margins, with every other hold kept. "
        "Distances are from the planned position, while the beam would have been on."
    )
    return Section(title, [Text(words), Table(header, rows, tones)])
