"""The report's sections on how well the tracker worked."""

import msgspec
import numpy as np

from tidaltrack.protocol.decision import Mode
from tidaltrack.workbench.evaluate.course import Session
from tidaltrack.workbench.evaluate.figures import Figures
from tidaltrack.workbench.evaluate.history import History
from tidaltrack.workbench.evaluate.motion import forecast_errors
from tidaltrack.workbench.evaluate.words import AXIS_NAMES, TIME, reference, short_name
from tidaltrack.workbench.pages.charts import Chart, Series, broken, extent, line_chart
from tidaltrack.workbench.pages.page import UNKNOWN, Part, Section, Table, Text, Tile, Tiles, figure, percent

MODES = {
    Mode.STEREO: "from two views",
    Mode.ONE_VIEW: "from one view and the learned motion",
    Mode.GANTRY: "from one turning view and the learned motion",
    Mode.MARKERS: "from the markers",
}


def forecast(history: History, session: Session) -> Section:
    if why := session.unknown.get("forecast"):
        return Section("Forecast", [Text(f"The forecast cannot be judged: {why}.")])
    track, found, errors = history.track, session.figures.forecast, forecast_errors(history)
    words = f"{percent(found.answered)} of exposures had a forecast, {history.settings.lead_ms:g} ms ahead. "
    if np.isfinite(found.bound_held):
        words += f"Its 95% bound held {percent(found.bound_held)} of the time. "
    words += f"It is judged by {reference(history)}."
    rows = [
        [name, *map(figure, [*(each.rms for each in spreads), spreads[3].p95, spreads[3].worst])]
        for name, spreads in {"Forecast": found.error_mm, "Not predicting": found.unpredicted_mm}.items()
    ]
    series = [
        Series("Not predicting", *broken(track.time_s, np.linalg.norm(errors.unpredicted_mm, axis=1)), "pale"),
        Series("95% bound", *broken(track.time_s, track.uncertainty_mm), "purple"),
        Series("Forecast error", *broken(track.time_s, np.linalg.norm(errors.forecast_mm, axis=1)), "orange"),
    ]
    header = ["Error (mm)", "RMS x", "RMS y", "RMS z", "RMS 3D", "95th percentile", "Worst"]
    return Section("Forecast", [Text(words), _from_zero(history, series, "3D error (mm)"), Table(header, rows)])


def against_truth(history: History, figures: Figures) -> Section:
    title, track, found, rest = "Accuracy against the truth", history.track, figures.accuracy, figures.accuracy_in_view
    if not (found and rest):
        return Section(title, [])
    clicked = found.axes in "uv"
    answered = "clicked images have a sighting" if clicked else "exposures have a position"
    tiles = [
        Tile("Coverage", percent(found.coverage), f"of {found.count:,} {answered}"),
        Tile("Within 1 mm", percent(found.within_1mm), f"{found.where}; no position is a miss"),
        Tile("Within 2 mm", percent(found.within_2mm), f"{found.where}; no position is a miss"),
    ]
    names = dict(zip("xyzuv", [*AXIS_NAMES, "u, across the image", "v, down the image"], strict=True))
    total = "3D" if found.axes == "xyz" else "Distance"
    rows = [
        [name, figure(each.mean, signed=name != total), figure(each.sd), figure(each.rms)]
        + [figure(value, signed=name != total) for value in (each.p5, each.median, each.p95, each.p99, each.worst)]
        for name, each in zip(
            [*(names[axis] for axis in found.axes), total], [*found.axes_mm, found.distance_mm], strict=True
        )
    ]
    series = [
        Series("Error", *broken(track.time_s, history.error_mm), style="dots" if clicked else "line"),
        Series("1 mm", history.timeline.span_s, [1, 1], "black", "dashed"),
    ]
    header = ["Tracked − true (mm)", "Mean", "SD", "RMS", "5th", "Median", "95th", "99th", "Worst"]
    parts: list[Part] = [Tiles(tiles)]
    if unseen := found.count - rest.count:
        words = (
            f"{unseen:,} exposures were at angles where the tumour is hidden or off the panel. Without them, "
            f"{percent(rest.within_1mm)} are within 1 mm and {percent(rest.within_2mm)} within 2 mm."
        )
        parts.append(Text(words))
    return Section(title, [*parts, _from_zero(history, series, history.error_label), Table(header, rows)])


def bound(history: History, figures: Figures) -> Section:
    title, track = "The position's bound", history.track
    if np.isnan(track.position_uncertainty_mm).all():
        return Section(title, [])
    size = figures.bound_mm
    words = (
        "Each position is stated to be within this radius of the tumour 95% of the time. With one view it is mostly "
        f"depth. {'Once depth was learned, its' if history.learned_depth else 'Its'} median was "
        f"{figure(size.median, 'mm')}, and its largest {figure(size.worst, 'mm')}."
    )
    if np.isfinite(figures.bound_held):
        words += f" It held for {percent(figures.bound_held)} of all positions."
    series = [
        Series("95% bound", *broken(track.time_s, track.position_uncertainty_mm), "purple"),
        Series("Error", *broken(track.time_s, history.error_mm)),
    ][: 2 if history.truth and history.truth.whole else 1]
    return Section(title, [Text(words), _from_zero(history, series, "3D (mm)")])


def exposures(figures: Figures) -> Section:
    found, total_s = figures.exposures, figures.duration_s
    kinds = ", ".join(f"{found.modes[mode]:,} {words}" for mode, words in MODES.items() if mode in found.modes)
    rate = f", {figure(found.count / total_s, digits=1)} a second on average" if total_s else ""
    words = (
        f"There were {found.count:,} exposures{rate}. {found.located:,} gave a position{': ' if kinds else ''}{kinds}."
    )
    words += f" The daemon dropped {found.dropped:,}." * bool(found.dropped)
    rows = []
    for name, view in found.views.items():
        rejected = ", ".join(f"{short_name(fault).lower()} {number:,}" for fault, number in view.not_used.items())
        used = [f"{view.frames:,}", f"{view.seen:,}", percent(view.seen / found.count)]
        rows.append([name, rejected or UNKNOWN, *used, figure(view.confidence.median), figure(view.confidence.p5)])
    header = [
        "View",
        "Frames not used",
        "Frames",
        "Tumour seen",
        "Of exposures",
        "Median confidence",
        "5th percentile",
    ]
    parts: list[Part] = [Text(words), *([Table(header, rows, text_columns=2)] if rows else [])]
    if figures.counters:
        counts = msgspec.structs.asdict(figures.counters)
        counted = ", ".join(f"{short_name(name).lower()} {number:,}" for name, number in counts.items() if number)
        parts.append(Text(f"The daemon counted: {counted or 'nothing'}."))
    return Section("Exposures used", parts)


def latency(history: History, figures: Figures) -> Section:
    track, late = history.track, figures.latency_ms
    if not np.isfinite(late.mean):
        return Section("Latency", [])
    row = [
        "Exposure to decision",
        *(figure(value, digits=1) for value in (late.mean, late.median, late.p95, late.p99, late.worst)),
    ]
    chart = _from_zero(history, [Series("", *broken(track.time_s, track.latency_ms))], "Latency (ms)")
    return Section(
        "Latency",
        [chart, Table(["Latency (ms)", "Mean", "Median", "95th percentile", "99th percentile", "Worst"], [row])],
    )


def _from_zero(history: History, series: list[Series], label: str) -> Chart:
    top = extent([*(each.y for each in series), [0]])[1]
    return line_chart(series, TIME, label, x_range=history.timeline.span_s, y_range=(0, top), height=120)
