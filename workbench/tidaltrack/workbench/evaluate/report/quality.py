"""The report's sections on how well the tracker worked."""

from collections import Counter

import msgspec
import numpy as np

from tidaltrack.protocol.decision import Mode
from tidaltrack.workbench.evaluate.accuracy import accuracy, spread
from tidaltrack.workbench.evaluate.history import History
from tidaltrack.workbench.evaluate.motion import ForecastErrors
from tidaltrack.workbench.evaluate.reasons import UNSEEN
from tidaltrack.workbench.evaluate.report.words import AXIS_NAMES, TIME, reference, short_name
from tidaltrack.workbench.pages.charts import Chart, Series, broken, extent, line_chart
from tidaltrack.workbench.pages.page import UNKNOWN, Part, Section, Table, Text, Tile, Tiles, figure, percent

MODES = {
    Mode.STEREO: "from two views",
    Mode.ONE_VIEW: "from one view and the learned motion",
    Mode.GANTRY: "from one turning view and the learned motion",
    Mode.MARKERS: "from the markers",
}


def forecast(history: History, errors: ForecastErrors) -> Section:
    track = history.track
    if np.isnan(errors.forecast_mm).all():
        return Section("Forecast", [Text("There was no forecast whose outcome is known.")])
    words = f"{percent(errors.answered)} of exposures had a forecast, {history.settings.lead_ms:g} ms ahead. "
    if np.isfinite(errors.bound_held):
        words += f"Its 95% bound held {percent(errors.bound_held)} of the time. "
    words += f"It is judged by {reference(history)}."
    rows = []
    for name, error_mm in {"Forecast": errors.forecast_mm, "Not predicting": errors.unpredicted_mm}.items():
        distance = spread(np.linalg.norm(error_mm, axis=1))
        rms_mm = [spread(axis).rms for axis in error_mm.T]
        rows.append([name, *map(figure, [*rms_mm, distance.rms, distance.p95, distance.worst])])
    series = [
        Series("Not predicting", *broken(track.time_s, np.linalg.norm(errors.unpredicted_mm, axis=1)), "pale"),
        Series("95% bound", *broken(track.time_s, track.uncertainty_mm), "purple"),
        Series("Forecast error", *broken(track.time_s, np.linalg.norm(errors.forecast_mm, axis=1)), "orange"),
    ]
    header = ["Error (mm)", "RMS x", "RMS y", "RMS z", "RMS 3D", "95th percentile", "Worst"]
    return Section("Forecast", [Text(words), _from_zero(history, series, "3D error (mm)"), Table(header, rows)])


def against_truth(history: History) -> Section:
    title, track = "Accuracy against the truth", history.track
    if history.truth is None:
        return Section(title, [])
    true_mm = history.truth.at(track.time_s)
    found = accuracy(track.position_mm, true_mm)
    tiles = [
        Tile("Coverage", percent(found.coverage), f"of {found.count:,} exposures have a position"),
        Tile("Within 1 mm", percent(found.within_1mm), "in 3D; no position is a miss"),
        Tile("Within 2 mm", percent(found.within_2mm), "in 3D; no position is a miss"),
    ]
    rows = [
        [name, figure(each.mean, signed=name != "3D"), figure(each.sd), figure(each.rms)]
        + [figure(value, signed=name != "3D") for value in (each.p5, each.median, each.p95, each.p99, each.worst)]
        for name, each in zip([*AXIS_NAMES, "3D"], [*found.axes_mm, found.distance_mm], strict=True)
    ]
    series = [
        Series("Error", *broken(track.time_s, history.error_mm)),
        Series("1 mm", history.timeline.span_s, [1, 1], "black", "dashed"),
    ]
    header = ["Tracked − true (mm)", "Mean", "SD", "RMS", "5th", "Median", "95th", "99th", "Worst"]
    parts: list[Part] = [Tiles(tiles)]
    if (unseen := history.held_for(UNSEEN) & np.isnan(track.position_mm[:, 0])).any():
        rest = accuracy(track.position_mm[~unseen], true_mm[~unseen])
        words = (
            f"{unseen.sum():,} exposures were at angles where the tumour is hidden or off the panel. Without them, "
            f"{percent(rest.within_1mm)} are within 1 mm and {percent(rest.within_2mm)} within 2 mm."
        )
        parts.append(Text(words))
    return Section(title, [*parts, _from_zero(history, series, "3D error (mm)"), Table(header, rows)])


def bound(history: History) -> Section:
    title, track = "The position's bound", history.track
    if np.isnan(track.position_uncertainty_mm).all():
        return Section(title, [])
    judged = track.time_s >= history.depth_known_s
    size = spread(track.position_uncertainty_mm[judged])
    words = (
        "Each position claims to be within this radius of the tumour 95% of the time. With one view it is mostly "
        f"depth. {'Once depth was learned, its' if history.learned_depth else 'Its'} median was "
        f"{figure(size.median, 'mm')}, and its largest {figure(size.worst, 'mm')}."
    )
    if np.isfinite(history.bound_held):
        words += f" It held for {percent(history.bound_held)} of all positions."
    series = [
        Series("95% bound", *broken(track.time_s, track.position_uncertainty_mm), "purple"),
        Series("Error", *broken(track.time_s, history.error_mm)),
    ]
    return Section(title, [Text(words), _from_zero(history, series, "3D (mm)")])


def exposures(history: History) -> Section:
    track = history.track
    count, total_s = len(track.time_s), history.timeline.total_s
    located = np.isfinite(track.position_mm).all(axis=1)
    modes = Counter(track.mode[row] for row in np.flatnonzero(located))
    kinds = ", ".join(f"{modes[mode]:,} {words}" for mode, words in MODES.items() if modes[mode])
    rate = f", {figure(count / total_s, digits=1)} a second on average" if total_s else ""
    words = f"There were {count:,} exposures{rate}. {located.sum():,} gave a position{': ' if kinds else ''}{kinds}."
    rows = []
    for view, pixels in track.pixels.items():
        seen = np.isfinite(pixels).all(axis=1)
        faults = Counter(filter(None, track.faults[view]))
        frames = int(seen.sum()) + faults.total()
        rejected = ", ".join(f"{short_name(fault).lower()} {number:,}" for fault, number in faults.most_common())
        confidence = spread(track.confidence[view][seen])
        used = [f"{frames:,}", f"{seen.sum():,}", percent(seen.sum() / count)]
        rows.append([view, rejected or UNKNOWN, *used, figure(confidence.median), figure(confidence.p5)])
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
    if history.counters:
        counts = msgspec.structs.asdict(history.counters)
        counted = ", ".join(f"{short_name(name).lower()} {number:,}" for name, number in counts.items() if number)
        parts.append(Text(f"The daemon counted: {counted or 'nothing'}."))
    return Section("Exposures used", parts)


def latency(history: History) -> Section:
    track = history.track
    late = spread(track.latency_ms)
    if not np.isfinite(late.mean):
        return Section(
            "Latency", [Text("Only a live session has a latency: report on a recording, or on the track of a replay.")]
        )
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
