"""The report's section on what happened at each gantry angle."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tidaltrack.workbench.evaluate.exposures import SECTOR_DEG, Sector, believed_angles_deg
from tidaltrack.workbench.evaluate.figures import Figures
from tidaltrack.workbench.evaluate.history import History
from tidaltrack.workbench.evaluate.reasons import UNSEEN, present_faults
from tidaltrack.workbench.evaluate.words import TIME, short_name
from tidaltrack.workbench.pages.charts import Colour, Series, Spans, extent, line_chart
from tidaltrack.workbench.pages.page import UNKNOWN, Part, Section, Table, Text, Tone, figure, percent

ANGLE = "Gantry angle (°)"
TURN = (0, 360)
NOTABLE_SEEN = 0.8

Rows = NDArray[np.bool_]


def by_angle(history: History, figures: Figures) -> Section:
    title, track = "By gantry angle", history.track
    if not figures.sectors:
        return Section(title, [])
    angle_deg = track.gantry_deg % 360
    faulty = np.array([bool(present_faults(reasons)) for reasons in track.reasons])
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

    doubted = np.isnan(believed_angles_deg(track))
    judged = track.time_s >= history.depth_known_s
    error_mm = np.where(judged, history.error_mm, np.nan)
    bound_mm = np.where(judged, track.position_uncertainty_mm, np.nan)
    if np.isfinite(error_mm[~doubted]).any():
        series = [
            Series("95% bound", angle_deg[~doubted], bound_mm[~doubted], "pale", "dots"),
            Series("Error", angle_deg[~doubted], error_mm[~doubted], "blue", "dots"),
        ]
        top = extent([*(each.y for each in series), [0]])[1]
        chart = line_chart(series, ANGLE, history.error_label, x_range=TURN, y_range=(0, top), height=120)
        parts.append(replace(chart, x_step=SECTOR_DEG))

    table = [_row(sector, history.truth is not None) for sector in figures.sectors]
    tones: list[Tone] = ["warn" if sector.seen < NOTABLE_SEEN else "plain" for sector in figures.sectors]
    header = ["Angle", "Held most for", "Exposures", "Tumour seen", "Gate open", "Median bound (mm)"]
    header += ["Mean error (mm)", "Worst (mm)"] if history.truth else []
    if history.learned_depth:
        parts.append(Text("The counts include the time spent learning depth. The bounds and errors leave it out."))
    return Section(title, [*parts, Table(header, table, tones, text_columns=2)])


def _row(sector: Sector, with_errors: bool) -> list[str]:
    start = sector.start_deg
    most = [f"{short_name(reason).lower()} {percent(part)}" for reason, part in list(sector.holds.items())[:2]]
    return [
        "Missing or wrong" if start is None else f"{start}°\u00a0to\u00a0{start + SECTOR_DEG}°",
        ", ".join(most) or UNKNOWN,
        f"{sector.exposures:,}",
        percent(sector.seen),
        percent(sector.gate_open),
        figure(sector.bound_mm.median),
        *([figure(sector.error_mm.mean), figure(sector.error_mm.worst)] if with_errors else []),
    ]
