"""The report's section on what happened at each gantry angle."""

from collections import Counter
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tidaltrack.protocol.decision import Hold
from tidaltrack.workbench.evaluate.accuracy import share, spread
from tidaltrack.workbench.evaluate.history import History
from tidaltrack.workbench.evaluate.reasons import UNSEEN
from tidaltrack.workbench.evaluate.report.words import ROUTINE, TIME, short_name
from tidaltrack.workbench.pages.charts import Colour, Series, Spans, extent, line_chart
from tidaltrack.workbench.pages.page import UNKNOWN, Part, Section, Table, Text, Tone, figure, percent

SECTOR_DEG = 30
ANGLE = "Gantry angle (°)"
TURN = (0, 360)
NOTABLE_SEEN = 0.8

Rows = NDArray[np.bool_]


def by_angle(history: History) -> Section:
    title, track = "By gantry angle", history.track
    if np.isnan(track.gantry_deg).all():
        return Section(title, [])
    angle_deg = track.gantry_deg % 360
    faulty = history.held_for({reason for reasons in track.reasons for reason in reasons} - ROUTINE.keys())
    unseen = history.held_for(UNSEEN) & ~faulty
    groups: list[tuple[str, Colour, Rows]] = [
        ("Held", "grey", ~(track.gate | faulty | unseen)),
        ("Hidden or off the panel", "purple", unseen),
        ("Fault", "red", faulty),
        ("Gate open", "green", track.gate),
    ]
    series = [Series(name, track.time_s[rows], angle_deg[rows], colour, "dots") for name, colour, rows in groups]
    learning = Spans(
        "Learning depth", [track.time_s[0], history.depth_known_s] if history.learned_depth else [], "grey"
    )
    path = line_chart(series, TIME, ANGLE, shaded=learning, x_range=history.timeline.span_s, y_range=TURN)
    parts: list[Part] = [Text("The treatment gantry's angle, as it was sent."), replace(path, y_step=90)]

    doubted = np.any([np.isnan(angle_deg), *(np.equal(each, Hold.WRONG_ANGLE) for each in track.faults.values())], 0)
    judged = track.time_s >= history.depth_known_s
    error_mm = np.where(judged, history.error_mm, np.nan)
    bound_mm = np.where(judged, track.position_uncertainty_mm, np.nan)
    if np.isfinite(error_mm[~doubted]).any():
        series = [
            Series("95% bound", angle_deg[~doubted], bound_mm[~doubted], "pale", "dots"),
            Series("Error", angle_deg[~doubted], error_mm[~doubted], "blue", "dots"),
        ]
        top = extent([*(each.y for each in series), [0]])[1]
        chart = line_chart(series, ANGLE, "3D error (mm)", x_range=TURN, y_range=(0, top), height=120)
        parts.append(replace(chart, x_step=SECTOR_DEG))

    sectors = {
        f"{start}°\u00a0to\u00a0{start + SECTOR_DEG}°": ~doubted & (angle_deg // SECTOR_DEG == start // SECTOR_DEG)
        for start in range(*TURN, SECTOR_DEG)
    } | {"Missing or wrong": doubted}
    seen = np.any([np.zeros_like(doubted), *(np.isfinite(each).all(axis=1) for each in track.pixels.values())], axis=0)
    table, tones = [], list[Tone]()
    for name, rows in sectors.items():
        if rows.any():
            error = spread(error_mm[rows])
            counts = [f"{rows.sum():,}", percent(share(seen[rows])), percent(share(track.gate[rows]))]
            errors = [figure(error.mean), figure(error.worst)] if history.truth else []
            table.append([name, _why_held(history, rows), *counts, figure(spread(bound_mm[rows]).median), *errors])
            tones.append("warn" if track.pixels and share(seen[rows]) < NOTABLE_SEEN else "plain")
    header = ["Angle", "Held most for", "Exposures", "Tumour seen", "Gate open", "Median bound (mm)"]
    header += ["Mean error (mm)", "Worst (mm)"] if history.truth else []
    if history.learned_depth:
        parts.append(Text("The counts include the time spent learning depth. The bounds and errors leave it out."))
    return Section(title, [*parts, Table(header, table, tones, text_columns=2)])


def _why_held(history: History, rows: Rows) -> str:
    counts = Counter(reason for row in np.flatnonzero(rows) for reason in history.track.reasons[row])
    most = [f"{short_name(reason).lower()} {percent(count / rows.sum())}" for reason, count in counts.most_common(2)]
    return ", ".join(most) or UNKNOWN
