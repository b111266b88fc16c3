"""The cohort's figures as rows. A row has numbers, fixed words and a study name, so all of it can be published."""

import csv
import math
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, fields, replace
from pathlib import Path
from typing import Literal

import numpy as np

from tidaltrack.protocol.output import whole_file
from tidaltrack.workbench.evaluate.accuracy import share, spread
from tidaltrack.workbench.evaluate.exposures import SECTOR_DEG
from tidaltrack.workbench.evaluate.truth import WRONG_MM
from tidaltrack.workbench.files.track.columns import as_text
from tidaltrack.workbench.study.outcome import Outcome, Score, Stage, Verdict

NAN = math.nan


@dataclass(frozen=True)
class Row:
    """Errors against different kinds of truth are never pooled, so each kind has rows of its own."""

    level: Literal["cohort", "patient", "fraction", "cohort_angle", "patient_angle"]
    study_name: str = ""
    fraction: int | None = None
    gantry_from_deg: int | None = None
    verdict: Verdict | None = None
    failed_while: Stage | None = None
    truth: str = ""
    fractions: int = 0  # that were scored
    exposures: int = 0
    answered: float = NAN  # this and the next are shares of the exposures
    gate_open: float = NAN
    duty_cycle: float = NAN  # a share of the time; like the other times, it is not given by angle
    truths: int = 0
    within_2mm: float = NAN  # this and the next are shares of the truths; the rest got no answer
    over_2mm: float = NAN
    mean_error_mm: float = NAN
    p95_error_mm: float = NAN
    worst_error_mm: float = NAN
    duration_s: float = NAN
    learning_depth_s: float = NAN
    breach_s: float = NAN
    training_steps: int | None = None
    training_cut_short: bool | None = None


def cohort_rows(outcomes: Sequence[Outcome]) -> list[Row]:
    scores = [score for each in outcomes for score in each.scores]
    rows = [*_by_truth(Row("cohort"), scores), *_by_angle(Row("cohort_angle"), scores)]
    for each in outcomes:
        whose = Row("patient", each.name, verdict=each.trained.verdict if each.trained else None)
        stages = {failure.fraction: failure.stage for failure in each.failures}
        patient = replace(whose, failed_while=stages.get(None))
        if each.trained:
            patient = replace(patient, training_steps=each.trained.steps, training_cut_short=each.trained.cut_short)
        rows += list(_by_truth(patient, each.scores)) or [patient]
        for number in each.fractions:
            fraction = replace(whose, level="fraction", fraction=number)
            scored = _by_truth(fraction, [score for score in each.scores if score.fraction == number])
            rows += list(scored) or [replace(fraction, failed_while=stages.get(number, stages.get(None)))]
        rows += _by_angle(replace(whose, level="patient_angle"), each.scores)
    return rows


def _by_angle(row: Row, scores: Sequence[Score]) -> Iterator[Row]:
    for start_deg in range(0, 360, SECTOR_DEG):
        parts = [part for score in scores if len((part := _sector(score, start_deg)).gate)]
        yield from _by_truth(replace(row, gantry_from_deg=start_deg), parts)


def _sector(score: Score, start_deg: int) -> Score:
    rows, truths = (each // SECTOR_DEG * SECTOR_DEG == start_deg for each in (score.angle_deg, score.truth_angle_deg))
    score = replace(score, duration_s=NAN, learning_depth_s=NAN, duty_cycle=NAN, breach_s=NAN)
    return replace(score, answered=score.answered[rows], gate=score.gate[rows], error_mm=score.error_mm[truths])


def _by_truth(row: Row, scores: Sequence[Score]) -> Iterator[Row]:
    for truth in dict.fromkeys(score.truth for score in scores):
        own = [score for score in scores if score.truth == truth]
        answered = np.concatenate([score.answered for score in own])
        error_mm = np.concatenate([score.error_mm for score in own])
        errors = spread(error_mm)
        yield replace(
            row,
            truth=truth,
            fractions=len(own),
            exposures=len(answered),
            answered=share(answered),
            gate_open=share(np.concatenate([score.gate for score in own])),
            duty_cycle=pooled([(score.duty_cycle, score.duration_s) for score in own]),
            truths=len(error_mm),
            within_2mm=share(error_mm < WRONG_MM),
            over_2mm=share(error_mm >= WRONG_MM),
            mean_error_mm=errors.mean,
            p95_error_mm=errors.p95,
            worst_error_mm=errors.worst,
            duration_s=sum(score.duration_s for score in own),
            learning_depth_s=sum(score.learning_depth_s for score in own),
            breach_s=sum(score.breach_s for score in own),
        )


def pooled(shares: Sequence[tuple[float, float]]) -> float:
    """From each share and its weight, leaving out those that are not known."""
    known = np.reshape([pair for pair in shares if math.isfinite(sum(pair))], (-1, 2))
    return share(known[:, 0], known[:, 1])


def write_csv(path: Path, rows: Sequence[Row]) -> None:
    with whole_file(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(each.name for each in fields(Row))
        writer.writerows(map(_cell, astuple(row)) for row in rows)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4f}" if math.isfinite(value) else ""
    return "" if value is None else str(int(value)) if isinstance(value, int) else as_text(str(value))
