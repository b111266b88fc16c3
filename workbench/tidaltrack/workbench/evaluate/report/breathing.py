"""The report's sections on how the tumour moved."""

from dataclasses import replace

import numpy as np

from tidaltrack.protocol.geometry import Floats
from tidaltrack.workbench.evaluate.accuracy import spread
from tidaltrack.workbench.evaluate.gating import Delivery
from tidaltrack.workbench.evaluate.history import History
from tidaltrack.workbench.evaluate.motion import BASELINE_S, Baseline, breath_period_s
from tidaltrack.workbench.evaluate.report.words import AXIS_NAMES, TIME
from tidaltrack.workbench.pages.charts import Chart, Colour, Range, Series, Spans, broken, extent, line_chart
from tidaltrack.workbench.pages.page import Part, Section, Table, Text, figure

CLOSE_UP_S = 30.0
AXIS_COLOURS: tuple[Colour, ...] = ("purple", "blue", "orange")


def motion(history: History, delivery: Delivery | None) -> Section:
    track, span_s = history.track, history.timeline.span_s
    offset_mm = track.position_mm - (history.planned_mm or (0, 0, 0))
    if np.isnan(offset_mm).all():
        return Section("Motion", [Text("The tumour was never located.")])
    origin = "planned position" if history.planned_mm else "isocentre"
    spreads = [spread(axis) for axis in offset_mm.T]
    period_s = breath_period_s(track.time_s, track.position_mm)
    words = f"The tumour's centroid from the {origin}, on IEC 61217 axes. "
    words += "Green is when the beam could be on: each decision, one lead later."
    words += f" A breath took {figure(period_s, 's', 1)} (median)." if np.isfinite(period_s) else ""
    parts: list[Part] = [Text(words)]
    # One scale for all axes, so that a still axis looks still.
    charts = [_axis_chart(history, axis, span_s) for axis in range(3)]
    size_mm = max(np.ptp(chart.y_range) for chart in charts)
    for axis, chart in enumerate(charts):
        height = max(56, round(170 * np.ptp(chart.y_range) / size_mm))
        reach_mm = size_mm * height / 170 / 2
        middle_mm = float(np.mean(chart.y_range))
        chart = _axis_chart(history, axis, span_s, (middle_mm - reach_mm, middle_mm + reach_mm), height)
        parts.append(replace(chart, legend=axis == 0, x_label=TIME if axis == 2 else ""))
    rows = [
        [
            name,
            *(figure(value, digits=1, signed=True) for value in (each.mean, each.p5, each.p95, each.worst)),
            figure(each.p95 - each.p5, digits=1),
        ]
        for name, each in zip(AXIS_NAMES, spreads, strict=True)
    ]
    parts.append(
        Table(["Position (mm)", "Mean", "5th percentile", "95th percentile", "Farthest", "Range, 5th to 95th"], rows)
    )
    if span_s[1] - span_s[0] > 3 * CLOSE_UP_S:
        worst_s = delivery.worst_at_s if delivery else np.nan
        middle_s = worst_s if np.isfinite(worst_s) else np.mean(span_s)
        start_s = float(np.clip(middle_s - CLOSE_UP_S / 2, span_s[0], span_s[1] - CLOSE_UP_S))
        around = (
            "the moment when the tumour was farthest off with the beam on" if np.isfinite(worst_s) else "the middle"
        )
        axis = int(np.argmax([each.p95 - each.p5 for each in spreads]))
        parts.append(Text(f"A closer look at the axis that moved most, around {around}:"))
        parts.append(_axis_chart(history, axis, (start_s, start_s + CLOSE_UP_S), forecast=True))
    return Section("Motion", parts)


def _axis_chart(
    history: History,
    axis: int,
    span_s: Range,
    y_range: Range | None = None,
    height: int = 170,
    *,
    forecast: bool = False,
) -> Chart:
    track, timeline, window = history.track, history.timeline, history.settings.window
    planned_mm = history.planned_mm[axis] if history.planned_mm else 0.0
    series = [Series("Tracked", *broken(track.time_s, track.position_mm[:, axis] - planned_mm))]
    if forecast:
        later = broken(track.time_s + history.lead_s, track.predicted_mm[:, axis] - planned_mm)
        series.insert(0, Series("Forecast", *later, "orange"))
    if truth := history.truth:
        series.insert(0, Series("Truth", *broken(track.time_s, truth.at(track.time_s)[:, axis] - planned_mm), "grey"))
    if history.planned_mm:
        half_mm = window.half_widths_mm[axis] if window.half_widths_mm else window.radius_mm or 0
        series += [
            Series(name, span_s, [at, at], "black", "dashed") for name, at in [("Window", half_mm), ("", -half_mm)]
        ]
    beam = Spans("Beam allowed", timeline.spans(timeline.gate) + history.lead_s)
    return line_chart(series, TIME, f"{'xyz'[axis]} (mm)", shaded=beam, x_range=span_s, y_range=y_range, height=height)


def drift(history: History, line: Baseline | None) -> Section:
    parts: list[Part] = []
    if line is None:
        parts.append(Text(f"A baseline needs more than {BASELINE_S:g} s of positions, and this session has too few."))
    else:
        moved_mm = line.position_mm - line.position_mm[0]
        series = [
            Series(name, *broken(line.time_s, along), colour)
            for name, along, colour in zip(AXIS_NAMES, moved_mm.T, AXIS_COLOURS, strict=True)
        ]
        figures = zip(AXIS_NAMES, line.change_mm, line.slope_mm_per_min, moved_mm.T, strict=True)
        rows = [
            [name, *(figure(value, signed=True) for value in (change, spread(along).worst, slope))]
            for name, change, slope, along in figures
        ]
        parts += [
            Text(f"The mean position over {BASELINE_S:g} s, from its first value. Deeper breaths move it too."),
            line_chart(
                series,
                TIME,
                "Drift (mm)",
                x_range=history.timeline.span_s,
                y_range=extent([moved_mm, [-1, 1]]),
                height=110,
            ),
            Table(["Baseline", "Start to end (mm)", "Farthest (mm)", "Trend (mm a minute)"], rows),
        ]
    if history.couch_moves_s:
        moments = ", ".join(figure(moved_s, "s", 1) for moved_s in history.couch_moves_s[:10])
        parts.append(Text(f"The couch moved at {moments}, and the baseline moved with it."))
    if correction := last_correction(history):
        parts.append(Text(correction[1]))
    return Section("Baseline drift", parts)


def last_correction(history: History) -> tuple[Floats, str] | None:
    corrections = history.track.couch_correction_mm
    if not len(known := np.flatnonzero(np.isfinite(corrections).all(axis=1))):
        return None
    last_mm = corrections[known[-1]]
    moves = ", ".join(
        f"{axis} {figure(along, digits=1, signed=True)}" for axis, along in zip("xyz", last_mm, strict=True)
    )
    when = figure(history.track.time_s[known[-1]], "s", 1)
    return last_mm, f"The last couch correction, at {when}, was to move the patient by {moves} mm."
