"""The page of a course: a row and a point for each fraction."""

from pathlib import Path

import numpy as np

from tidaltrack.workbench.evaluate.course import MEASURES, Course
from tidaltrack.workbench.evaluate.figures import Figures
from tidaltrack.workbench.evaluate.report import dose
from tidaltrack.workbench.evaluate.words import counted
from tidaltrack.workbench.pages.charts import WIDTH, Chart, Colour, Series, extent, line_chart
from tidaltrack.workbench.pages.page import UNKNOWN, Part, Section, SideBySide, Table, Text, Tone, figure, write_page

TITLE = "Course report"
# Each measure's heading, and how many decimals it has.
COLUMNS = {
    "set_up_x_mm": ("Offset x (mm)", 1),
    "set_up_y_mm": ("Offset y (mm)", 1),
    "set_up_z_mm": ("Offset z (mm)", 1),
    "drift_mm": ("Baseline drift (mm)", 1),
    "period_s": ("Breath (s)", 1),
    "range_mm": ("Range (mm)", 1),
    "size_percent": ("Size (%)", 0),
    "duty_percent": ("Duty cycle (%)", 0),
    "residual_mm": ("Residual (mm)", 1),
    "faults_percent": ("Faults (%)", 1),
    "dose_mgy": ("kV dose (mGy)", 1),
}
METHOD = (
    "The set-up offset is where the planned part of the breath lay at first, from the planned position, on IEC 61217 "
    "axes. Drift is in 3D, within the fraction. Size is the tumour's diameter against the planning CT's. Residual "
    "motion is the distance from the plan that covers 95% of the beam time. Faults are the share of the time that they "
    "held the beam, and the duty cycle is the share for which it was on."
)
NAMES = {"duty_cycle": "Duty cycle", "outside": "Residual motion", "period": "Breath"}
NAMES |= {"range": "Range", "drift": "Baseline drift", "size": "Size", "imaging_dose": "Imaging dose"}


def write(out: Path, course: Course) -> None:
    fractions = [each.figures for each in course.sessions]
    top: list[Part] = [Text(each.text, each.level) for each in course.findings]
    if not any(each.level != "plain" for each in course.findings):
        top.insert(0, Text("No fraction has a red or amber finding, and no trend stands out."))
    top.append(Text(_dose_words(course)))
    rows = [
        [
            str(number),
            *(figure(course.by_fraction[name][number - 1], digits=digits) for name, (_, digits) in COLUMNS.items()),
        ]
        for number in range(1, len(fractions) + 1)
    ]
    tones: list[Tone] = [session.findings[0].level if session.findings else "plain" for session in course.sessions]
    table = Table(["Fraction", *(heading for heading, _ in COLUMNS.values())], rows, tones)
    charts = [_chart(course, name) for name in COLUMNS if np.isfinite(course.by_fraction[name]).any()]
    sections = [
        Section("At a glance", top),
        Section("By fraction", [Text(METHOD), table]),
        Section(
            "Trends",
            [
                Text("An amber line is a trend that stands out."),
                *(SideBySide(charts[at : at + 3]) for at in range(0, len(charts), 3)),
            ],
        ),
        dose.section(course.imaging_dose),
        Section("Each fraction", [_remarks(course)]),
    ]
    order = "by date" if all(each.began for each in fractions) else "in the order given, as not all have a date"
    write_page(out, TITLE, f"{counted(len(fractions), 'fraction')}, {order}", sections, _facts(fractions))


def headlines(course: Course) -> list[str]:
    lines = [f"Fraction {number}: {_when(each.figures)}" for number, each in enumerate(course.sessions, 1)]
    return [*lines, *(finding.text for finding in course.findings), _dose_words(course)]


def _dose_words(course: Course) -> str:
    total = dose.tile(course.imaging_dose)
    return f"Imaging dose of the course: {total.value} ({total.detail})."


def _when(figures: Figures) -> str:
    began = f", {figures.began:%Y-%m-%d %H:%M} UTC" if figures.began else ""
    return f"{figures.name}{began}{', a replay' if figures.replay else ', a dry run' * figures.dry_run}"


def _facts(fractions: list[Figures]) -> dict[str, str]:
    identities = [each.identity for each in fractions if each.identity]
    ends = (f"{each.began:%Y-%m-%d}" if each.began else each.name for each in (fractions[0], fractions[-1]))
    facts = {
        "Patient": identities[0].patient_id,
        "Sessions": " to ".join(ends),
        "Plan": ", then ".join(dict.fromkeys(each.plan for each in identities)),
        "Target": identities[0].target,
    }
    return {name: value or UNKNOWN for name, value in facts.items()}


def _chart(course: Course, name: str) -> Chart:
    """Its scale spans at least a notable change each way, so that a steady course looks steady."""
    values, notable = np.array(course.by_fraction[name]), MEASURES[name].notable
    notable = notable if np.isfinite(notable) else 0.25 * np.nanmax(values)
    numbers, series = np.arange(1, len(values) + 1), []
    if trend := course.trends.get(name):
        colour: Colour = "orange" if trend.notable else "grey"
        ends = [trend.first_fraction, trend.last_fraction], [trend.first, trend.last]
        series.append(Series("", *ends, colour, "line" if trend.notable else "dashed"))
    series.append(Series("", numbers, values, "blue", "points"))
    low, high = extent([each.y for each in series], 0)
    middle, reach = (low + high) / 2, max(notable, 0.6 * (high - low))
    floor = middle - reach if name.startswith("set_up") else max(middle - reach, -0.1 * reach)
    return line_chart(
        series,
        "Fraction",
        COLUMNS[name][0],
        x_range=(0.5, len(values) + 0.5),
        y_range=(floor, floor + 2 * reach),
        width=WIDTH // 3,
        height=90,
        legend=False,
        x_step=int(np.ceil(len(values) / 8)),
    )


def _remarks(course: Course) -> Table:
    rows = []
    for number, session in enumerate(course.sessions, 1):
        words = [each.text for each in session.findings if each.level != "plain"]
        words += [f"{NAMES[key]} is not known: {why}." for key, why in session.unknown.items() if key in NAMES]
        rows.append([str(number), _when(session.figures), " ".join(words) or "No findings."])
    return Table(["Fraction", "Session", "Findings"], rows, text_columns=3)
