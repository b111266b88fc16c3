"""The report's sections on how the tumour moved."""

from dataclasses import replace

import numpy as np

from tidaltrack.workbench.evaluate.beam import real_beam
from tidaltrack.workbench.evaluate.course import Session
from tidaltrack.workbench.evaluate.history import History
from tidaltrack.workbench.evaluate.motion import BASELINE_S, Breathing
from tidaltrack.workbench.evaluate.words import AXIS_NAMES, TIME, by_axis, duration
from tidaltrack.workbench.pages.charts import Chart, Colour, Range, Series, Spans, broken, extent, line_chart
from tidaltrack.workbench.pages.page import Part, Section, Stacked, Table, Text, figure

CLOSE_UP_S = 30.0
AXIS_COLOURS: tuple[Colour, ...] = ("purple", "blue", "orange")


def motion(history: History, session: Session) -> Section:
    span_s, figures, delivery = history.timeline.span_s, session.figures.motion, session.figures.delivery
    if not len(history.path):
        return Section("Motion", [Text("The tumour was never located.")])
    origin, spreads = "planned position" if history.planned_mm else "isocentre", figures.axes_mm
    words = f"The tumour's centroid from the {origin}, on IEC 61217 axes. It was followed for "
    words += f"{duration(figures.watched_s)}, and the figures are of whole breaths. "
    if why := session.unknown.get("period"):
        words += f"The length of a breath is not known: {why}."
    else:
        words += f"A breath took {figure(figures.period_s, 's', 1)} (median)."
    panels = []
    # One scale for all axes, so that a still axis looks still.
    charts = [_axis_chart(history, axis, span_s) for axis in range(3)]
    size_mm = max(np.ptp(chart.y_range) for chart in charts)
    for axis, chart in enumerate(charts):
        height = max(56, round(170 * np.ptp(chart.y_range) / size_mm))
        reach_mm = size_mm * height / 170 / 2
        middle_mm = float(np.mean(chart.y_range))
        chart = _axis_chart(history, axis, span_s, (middle_mm - reach_mm, middle_mm + reach_mm), height)
        panels.append(replace(chart, legend=axis == 0, x_label=TIME if axis == 2 else ""))
    parts: list[Part] = [Text(words), Stacked(panels)]
    rows = [
        [
            name,
            *(figure(value, digits=1, signed=True) for value in (each.mean, each.p5, each.p95, each.worst)),
            figure(each.p95 - each.p5, digits=1),
        ]
        for name, each in zip(AXIS_NAMES, spreads, strict=True)
    ]
    header = ["Position (mm)", "Mean", "5th percentile", "95th percentile", "Farthest", "Range, 5th to 95th"]
    why = session.unknown.get("range")
    parts.append(Text(f"The range of motion is not known: {why}.") if why else Table(header, rows))
    if span_s[1] - span_s[0] > 3 * CLOSE_UP_S:
        worst_s = delivery.worst_at_s if delivery else np.nan
        middle_s = worst_s if np.isfinite(worst_s) else np.mean(span_s)
        start_s = float(np.clip(middle_s - CLOSE_UP_S / 2, span_s[0], span_s[1] - CLOSE_UP_S))
        around = (
            "the moment when the tumour was farthest off with the beam on" if np.isfinite(worst_s) else "the middle"
        )
        axis = int(np.argmax(history.path[:, 1:].std(axis=0)))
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
    track, window = history.track, history.settings.window
    planned_mm = history.planned_mm[axis] if history.planned_mm else 0.0
    series = [Series("Tracked", *broken(track.time_s, track.position_mm[:, axis] - planned_mm))]
    if history.between is not None and len(history.between):
        path = broken(history.path[:, 0], history.path[:, 1 + axis] - planned_mm)
        series = [Series("With the markers", *path, "purple"), replace(series[0], style="dots")]
    if forecast:
        later = broken(track.time_s + history.lead_s, track.predicted_mm[:, axis] - planned_mm)
        series.insert(0, Series("Forecast", *later, "orange"))
    if truth := history.truth:
        series.insert(0, Series("Truth", *broken(track.time_s, truth.at(track.time_s)[:, axis] - planned_mm), "grey"))
    if history.planned_mm:
        half_mm = window.half_widths_mm[axis] if window.half_widths_mm else window.radius_mm or 0
        edges_mm = {"Window": window.offset_mm[axis] + half_mm, "": window.offset_mm[axis] - half_mm}
        series += [Series(name, span_s, [at, at], "black", "dashed") for name, at in edges_mm.items()]
    beam = Spans("Beam on" if history.beam_spans is None else "Machine's beam on", real_beam(history).on)
    return line_chart(
        series,
        TIME,
        f"{'xyz'[axis]} (mm)",
        shaded=None if history.timeline.too_sparse else beam,
        x_range=span_s,
        y_range=y_range,
        height=height,
    )


def drift(history: History, session: Session) -> Section:
    figures, line = session.figures.motion, Breathing(history.path[:, 0], history.path[:, 1:]).baseline()
    parts: list[Part] = []
    if line and (found := figures.drift):
        moved_mm = line.position_mm - line.position_mm[0]
        series = [
            Series(name, *broken(line.time_s, along), colour)
            for name, along, colour in zip(AXIS_NAMES, moved_mm.T, AXIS_COLOURS, strict=True)
        ]
        columns = zip(AXIS_NAMES, found.change_mm, found.farthest_mm, found.slope_mm_per_min, strict=True)
        rows = [[name, *(figure(value, signed=True) for value in values)] for name, *values in columns]
        span_s, y_range = history.timeline.span_s, extent([moved_mm, [-1, 1]])
        parts += [
            Text(
                f"The mean of the whole breaths in {BASELINE_S:g} s, from its first value. Deeper breaths move it too."
            ),
            line_chart(series, TIME, "Drift (mm)", x_range=span_s, y_range=y_range, height=110),
            Table(["Baseline", "Start to end (mm)", "Farthest (mm)", "Trend (mm a minute)"], rows),
        ]
    else:
        parts.append(Text(f"The baseline is not known: {session.unknown['drift']}."))
    if history.couch_moves_s:
        moments = ", ".join(figure(moved_s, "s", 1) for moved_s in history.couch_moves_s[:10])
        parts.append(Text(f"The couch moved at {moments}, and the baseline moved with it."))
    if figures.set_up_mm and figures.last_correction_mm:
        words = (
            f"The set-up offset was {by_axis(figures.set_up_mm)} mm. The last couch correction, at "
            f"{figure(figures.last_correction_s, 's', 1)}, was to move the patient by "
            f"{by_axis(figures.last_correction_mm)} mm."
        )
        parts.append(Text(words))
    return Section("Baseline drift", parts)
