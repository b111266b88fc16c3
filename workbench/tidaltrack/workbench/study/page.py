"""The cohort's page. It is made from the rows of the CSV, so it can say no more of a patient than they do."""

from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np

from tidaltrack.workbench.evaluate.accuracy import spread
from tidaltrack.workbench.evaluate.exposures import SECTOR_DEG
from tidaltrack.workbench.evaluate.gating import FAR_OUTSIDE_MM
from tidaltrack.workbench.evaluate.words import counted, duration
from tidaltrack.workbench.pages.charts import Chart, Colour, Series, extent, line_chart
from tidaltrack.workbench.pages.page import (
    UNKNOWN,
    Part,
    Section,
    Table,
    Text,
    Tile,
    Tiles,
    Tone,
    figure,
    percent,
    write_page,
)
from tidaltrack.workbench.study.cohort import Row, pooled
from tidaltrack.workbench.study.outcome import NO_TRUTH, Verdict

TITLE = "Study report"
NOTABLE_WRONG = 0.05
_COLOURS: tuple[Colour, ...] = ("blue", "orange", "purple", "green", "red", "black")
_ERRORS = ["Truths", "Mean error (mm)", "95th (mm)", "Within 2\u00a0mm", "Over 2\u00a0mm"]
_TERMS = (
    "The verdict is training's, from the planning CT alone. A no-go is tracked too. "
    "An exposure is answered if it has a position, and the duty cycle is the share of the time with the beam on. "
    "With a gantry, all figures begin when depth was first learned.",
    "Errors are of the answers. The shares within and over 2 mm are of all the truths, so the rest had no answer. "
    "An error along some axes, or in the image at the isocentre's scale, may be larger in 3D. Taking off a marker's "
    "mean offset also takes off any steady error. So different kinds of truth are never pooled.",
)


def write_study(out: Path, rows: Sequence[Row], windows: Set[str]) -> None:
    sections = [
        Section("At a glance", [Tiles(_tiles(rows)), *_findings(rows)]),
        Section("By patient", _by_patient(rows)),
        Section("By gantry angle", _by_angle(rows)),
        Section("How to read this", [Text(each) for each in _TERMS]),
    ]
    facts = {
        "Patients": str(len(_patients(rows))),
        "Fractions": str(len(_of(rows, "fraction"))),
        "Exposures": f"{sum(row.exposures for row in _of(rows, 'cohort')):,}",
        "Window": "; ".join(sorted(each.removeprefix("a ") for each in windows)).capitalize() or UNKNOWN,
    }
    subtitle = "Recorded images, tracked afterwards. Patients appear under study names."
    write_page(out, TITLE, subtitle, [each for each in sections if each.parts], facts)


def headlines(rows: Sequence[Row]) -> list[str]:
    tiles = [f"{tile.label}: {tile.value} ({tile.detail})" for tile in _tiles(rows)]
    return tiles + [finding.text for finding in _findings(rows)]


def _of(rows: Sequence[Row], level: str) -> list[Row]:
    return [row for row in rows if row.level == level]


def _patients(rows: Sequence[Row]) -> dict[str, list[Row]]:
    patients: dict[str, list[Row]] = {}
    for row in _of(rows, "patient"):
        patients.setdefault(row.study_name, []).append(row)
    return patients


def _answered(rows: Sequence[Row]) -> float:
    return pooled([(row.answered, row.exposures) for row in rows])


def _duty_cycle(rows: Sequence[Row]) -> float:
    return pooled([(row.duty_cycle, row.duration_s) for row in rows])


def _tiles(rows: Sequence[Row]) -> list[Tile]:
    patients, fractions = _patients(rows).values(), _of(rows, "fraction")
    verdicts = [own[0].verdict for own in patients]
    words = {Verdict.NO_GO: "no-go", Verdict.INCONCLUSIVE: "inconclusive", None: "not trained"}
    others = ", ".join(f"{verdicts.count(verdict)} {word}" for verdict, word in words.items() if verdict in verdicts)
    failed = sum(not row.fractions for row in fractions)

    def median(label: str, of: Callable[[Sequence[Row]], float]) -> Tile:
        known = [share for own in patients if np.isfinite(share := of(own))]
        detail = f"from {percent(min(known))} to {percent(max(known))}" if known else "it is known for no patient"
        return Tile(f"{label}, median patient", percent(spread(known).median), detail)

    tiles = [
        Tile("Trackable", f"{verdicts.count(Verdict.GO)} of {len(verdicts)}", others or "by training's verdict"),
        median("Answered", _answered),
        median("Duty cycle", _duty_cycle),
        Tile(
            "Fractions scored",
            f"{len(fractions) - failed} of {len(fractions)}",
            f"{failed or 'none'} failed",
            "bad" if failed else "plain",
        ),
    ]
    for row in _of(rows, "cohort"):
        if row.truth != NO_TRUTH:
            detail = f"{percent(row.within_2mm)} of {row.truths:,} within 2 mm"
            tiles.append(Tile(f"Mean error {row.truth}", figure(row.mean_error_mm, "mm"), detail, _tone(row)))
    return tiles


def _tone(row: Row) -> Tone:
    return "bad" if row.breach_s > 0 else "warn" if row.over_2mm > NOTABLE_WRONG else "plain"


def _findings(rows: Sequence[Row]) -> Iterator[Text]:
    patients, fractions = [own[0] for own in _patients(rows).values()], _of(rows, "fraction")
    stopped = {row.study_name: row for row in patients if row.failed_while}
    failed = [*stopped.values(), *(row for row in fractions if row.failed_while and row.study_name not in stopped)]

    def whose(row: Row) -> str:
        return row.study_name + f" in fraction {row.fraction}" * (row.fraction is not None)

    if failed:
        named = "; ".join(f"{whose(row)}, while {row.failed_while}" for row in failed)
        yield Text(f"Failed, and left out of the figures: {named}.", "bad")
    if breaches := [f"{whose(row)}, for {duration(row.breach_s)}" for row in fractions if row.breach_s > 0]:
        far = f"more than {FAR_OUTSIDE_MM:g} mm outside the window"
        yield Text(f"The beam would have been on with the tumour {far}: {'; '.join(breaches)}.", "bad")
    if short := [row.study_name for row in patients if row.training_cut_short]:
        yield Text(f"The clock ended the training of {', '.join(short)}. With more time they may do better.", "warn")
    if unjudged := sum(row.truth == NO_TRUTH for row in fractions):
        yield Text(
            f"There is no truth for {counted(unjudged, 'fraction')}, so a wrong position would not show.", "warn"
        )


def _errors(row: Row) -> list[str]:
    shares = map(percent, (row.within_2mm, row.over_2mm))
    return [f"{row.truths:,}", figure(row.mean_error_mm), figure(row.p95_error_mm), *shares]


def _by_patient(rows: Sequence[Row]) -> list[Part]:
    table, tones = [], list[Tone]()
    for name, own in [*_patients(rows).items(), ("", _of(rows, "cohort"))]:
        listed = [row for row in _of(rows, "fraction") if name in ("", row.study_name)]
        scored, verdict = sum(row.fractions for row in own), own[0].verdict or "not trained" if name else ""
        counts = [f"{scored} of {len(listed)}", f"{sum(row.exposures for row in own):,}"]
        table.append([name or "All", verdict, *counts, percent(_answered(own)), percent(_duty_cycle(own))])
        tones.append("bad" if name and (scored < len(listed) or own[0].failed_while) else "plain")
    header = ["Patient", "Verdict", "Fractions scored", "Exposures", "Answered", "Duty cycle"]
    judged = [row for row in [*_of(rows, "patient"), *_of(rows, "cohort")] if row.truths]
    errors = [[row.study_name or "All", row.truth, *_errors(row)] for row in judged]
    return [
        Table(header, table, tones, text_columns=2),
        *[Table(["Patient", "Truth", *_ERRORS], errors, [*map(_tone, judged)], text_columns=2)] * bool(judged),
    ]


def _by_angle(rows: Sequence[Row]) -> list[Part]:
    cohort, patients = _of(rows, "cohort_angle"), _of(rows, "patient_angle")
    if not cohort:
        return []
    starts_deg = np.arange(0, 360, SECTOR_DEG)

    def chart(label: str, value: Callable[[Row], float], lines: list[Series], top: float | None = None) -> Chart:
        middles_deg = [(row.gantry_from_deg or 0) + SECTOR_DEG / 2 for row in patients]
        series = [Series("Each patient", middles_deg, list(map(value, patients)), "grey", "points"), *lines]
        series += [replace(line, label="", style="dots") for line in lines]
        top = top or extent([*(each.y for each in series), [0]])[1]
        return line_chart(series, "Gantry angle (°)", label, x_range=(0, 360), y_range=(0, top), height=120, x_step=30)

    def line(label: str, colour: Colour, own: Sequence[Row], value: Callable[[Sequence[Row]], float]) -> Series:
        values = [value([row for row in own if row.gantry_from_deg == start]) for start in starts_deg]
        return Series(label, starts_deg + SECTOR_DEG / 2, values, colour)

    answered = line("All patients", "black", cohort, lambda own: 100 * _answered(own))
    parts: list[Part] = [chart("Answered (%)", lambda row: 100 * row.answered, [answered], 105)]
    kinds = {truth: [row for row in cohort if row.truth == truth] for truth in (row.truth for row in cohort)}
    errors = [
        line(f"All, {truth}", colour, own, lambda own: own[0].mean_error_mm if own else np.nan)
        for (truth, own), colour in zip(kinds.items(), cycle(_COLOURS))
        if truth != NO_TRUTH
    ]
    if errors:
        parts.append(chart("Mean error (mm)", lambda row: row.mean_error_mm, errors))
    for truth, own in kinds.items():
        table = [
            [
                f"{row.gantry_from_deg}°\u00a0to\u00a0{(row.gantry_from_deg or 0) + SECTOR_DEG}°",
                f"{row.exposures:,}",
                percent(row.answered),
                percent(row.gate_open),
                *_errors(row),
            ]
            for row in own
        ]
        first = "With no truth" if truth == NO_TRUTH else f"Truth {truth}"
        parts.append(Table([first, "Exposures", "Answered", "Gate open", *_ERRORS], table, [*map(_tone, own)]))
    return parts
