"""One patient's sessions side by side, and what changes from each to the next."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np
from natsort import natsorted

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import as_point
from tidaltrack.protocol.manifest import Identity
from tidaltrack.workbench.evaluate.dose import ImagingDose
from tidaltrack.workbench.evaluate.figures import Figures, session_figures
from tidaltrack.workbench.evaluate.findings import NOTABLE_SHIFT_MM, Finding, findings, unknowns
from tidaltrack.workbench.evaluate.history import History
from tidaltrack.workbench.evaluate.size import change_words, changed
from tidaltrack.workbench.evaluate.words import by_axis
from tidaltrack.workbench.pages.page import figure

MIN_FRACTIONS = 3
MIN_T_STATISTIC = 3.0  # a slope is a trend once it is this many times its standard error


@dataclass(frozen=True)
class Session:
    figures: Figures
    unknown: dict[str, str]  # why, for each headline figure that is
    findings: list[Finding]

    @classmethod
    def of(cls, history: History, windows: bool = True) -> "Session":
        figures = session_figures(history, windows)
        return cls(figures, unknowns(figures), findings(figures, history))


@dataclass(frozen=True)
class Measure:
    """One number from each fraction."""

    words: str
    unit: str
    notable: float  # the least change over the course that is a finding
    of: Callable[[Figures], float]
    scatters: bool = False  # whether it differs from day to day even in a good course

    def text(self, value: float) -> str:
        return figure(value, self.unit, 0 if self.unit == "%" else 1).replace(" %", "%")


@dataclass(frozen=True)
class Trend:
    """The least-squares line through the fractions of the latest plan."""

    first_fraction: int  # from 1
    last_fraction: int
    first: float  # the line's values there
    last: float
    notable: bool


@dataclass(frozen=True)
class Course:
    sessions: list[Session]
    by_fraction: dict[str, list[float]]  # by the names of MEASURES, like the next
    trends: dict[str, Trend]
    imaging_dose: ImagingDose
    findings: list[Finding]


def _set_up(axis: int) -> Measure:
    def of(figures: Figures) -> float:
        return figures.motion.set_up_mm[axis] if figures.motion.set_up_mm else math.nan

    return Measure(f"The set-up offset in {'xyz'[axis]}", "mm", NOTABLE_SHIFT_MM, of, scatters=True)


def _drift_mm(figures: Figures) -> float:
    return math.hypot(*figures.motion.drift.change_mm) if figures.motion.drift else math.nan


def _residual_mm(figures: Figures) -> float:
    known = figures.delivery and math.isfinite(figures.delivery.outside)
    return figures.delivery.distance_mm.p95 if figures.delivery and known else math.nan


def _faulty_percent(figures: Figures) -> float:
    return 100 * figures.faults.total_s / figures.duration_s if figures.duration_s else math.nan


MEASURES = {
    **{f"set_up_{name}_mm": _set_up(axis) for axis, name in enumerate("xyz")},
    "drift_mm": Measure("The baseline's drift within a fraction", "mm", NOTABLE_SHIFT_MM, _drift_mm),
    "period_s": Measure("The breath's period", "s", 1, lambda figures: figures.motion.period_s),
    "range_mm": Measure("The breath's range", "mm", 3, lambda figures: figures.motion.range_mm),
    "size_percent": Measure("The tumour's size", "%", 10, lambda figures: 100 * figures.size_ratio),
    "duty_percent": Measure("The duty cycle", "%", 10, lambda figures: 100 * figures.duty_cycle),
    "residual_mm": Measure("The residual motion", "mm", 1, _residual_mm),
    "faults_percent": Measure("The time lost to faults", "%", 5, _faulty_percent),
    "dose_mgy": Measure("The imaging dose", "mGy", math.inf, lambda figures: figures.imaging_dose.total_mgy),
}


def course(sessions: Sequence[Session]) -> Course:
    """Each session is a fraction. One alone is a course too, with nothing to compare."""
    _check_one_tumour([each.figures for each in sessions])
    ordered = _in_order(sessions)
    fractions = [each.figures for each in ordered]
    values = {name: [measure.of(each) for each in fractions] for name, measure in MEASURES.items()}
    replanned = [at for at, pair in enumerate(pairwise(fractions), 1) if _other_plan(*(each.identity for each in pair))]
    start = max(replanned, default=0)
    fitted = {name: _trend(values[name], start, measure.notable) for name, measure in MEASURES.items()}
    trends = {name: trend for name, trend in fitted.items() if trend}
    found = list(_findings(ordered, values, trends, start)) if len(ordered) > 1 else []
    return Course(ordered, values, trends, ImagingDose.summed(each.imaging_dose for each in fractions), found)


def _check_one_tumour(fractions: Sequence[Figures]) -> None:
    for one, other in combinations(fractions, 2):
        if not (one.identity and other.identity):
            name = other.name if one.identity else one.name
            raise InputError(f"{name} does not name its patient, so it cannot join a course. Report on it alone.")
        names = f"{one.name} and {other.name}"
        if one.identity.patient_id != other.identity.patient_id:
            raise InputError(f"{names} are of different patients. Give the sessions of one patient.")
        if not one.identity.patient_id and one.bundle != other.bundle:
            raise InputError(f"{names} have no patient's identifier, and different bundles. Report on each alone.")
        if one.identity.target != other.identity.target:
            raise InputError(f"{names} are of different targets. Make a report for each target.")
        if _same_session(one, other):
            raise InputError(f"{names} are the same session. Give each once, as its recording if you have that.")


def _same_session(one: Figures, other: Figures) -> bool:
    """A replay's track has the times of its files and no date, so only its images tie it to its recording."""
    if one.began and other.began:
        apart_s = (other.began - one.began).total_seconds()
        return not apart_s or -other.duration_s < apart_s < one.duration_s
    return bool(one.session or other.session) and one.exposures.fingerprint.matches(other.exposures.fingerprint)


def _in_order(sessions: Sequence[Session]) -> list[Session]:
    """By date; or else as given, unless a shell has put fraction 10 before fraction 2."""
    if all(each.figures.began for each in sessions):
        return sorted(sessions, key=lambda each: each.figures.began or 0)
    names = [each.figures.name for each in sessions]
    return natsorted(sessions, key=lambda each: each.figures.name) if names == sorted(names) else list(sessions)


def _other_plan(one: Identity | None, other: Identity | None) -> bool:
    assert one
    assert other
    return one.plan_uid != other.plan_uid if one.plan_uid and other.plan_uid else one.plan != other.plan


def _trend(values: Sequence[float], start: int, notable: float) -> Trend | None:
    numbers = start + np.flatnonzero(np.isfinite(values[start:]))
    if len(numbers) < MIN_FRACTIONS:
        return None
    known = np.array(values)[numbers]
    slope, level = np.polyfit(numbers, known, 1)
    line = level + slope * numbers
    error = np.sqrt(((known - line) ** 2).sum() / (len(numbers) - 2) / ((numbers - numbers.mean()) ** 2).sum())
    fits_a_line = abs(line[-1] - line[0]) >= notable and abs(slope) >= MIN_T_STATISTIC * error
    # A change may also come early or late, and stay.
    onward = known * np.sign(slope)
    one_way = onward[-1] - onward[0] >= notable - 1e-6 and (np.maximum.accumulate(onward) - onward).max() <= notable / 2
    return Trend(
        int(numbers[0]) + 1, int(numbers[-1]) + 1, float(line[0]), float(line[-1]), bool(fits_a_line or one_way)
    )


def _of_fractions(sessions: Sequence[Session]) -> Iterator[Finding]:
    """Every red finding, and the latest of each kind of amber one."""
    amber: dict[str, dict[int, str]] = {}
    for number, session in enumerate(sessions, 1):
        for each in session.findings:
            if each.level == "bad":
                yield Finding(each.kind, "bad", f"Fraction {number}: {each.text}")
            elif each.level == "warn":
                amber.setdefault(each.kind, {}).setdefault(number, each.text)
    for kind, texts in amber.items():
        *earlier, latest = texts
        also = f" See also fraction{'s' * (len(earlier) > 1)} {', '.join(map(str, earlier))}." * bool(earlier)
        yield Finding(kind, "warn", f"Fraction {latest}: {texts[latest]}{also}")


def _findings(
    sessions: Sequence[Session], values: dict[str, list[float]], trends: dict[str, Trend], start: int
) -> Iterator[Finding]:
    current = [each.figures for each in sessions[start:]]
    ratios = [each.size_ratio for each in current if math.isfinite(each.size_ratio)]
    resized = bool(ratios) and changed(ratios[-1])
    yield from (each for each in _of_fractions(sessions) if not (resized and each.kind == "size"))
    if resized:
        yield Finding("size", "warn", f"The tumour is now {change_words(ratios[-1])}. Consider a new CT and plan.")
    offsets_mm = [each.motion.set_up_mm for each in current if each.motion.set_up_mm]
    if len(offsets_mm) >= MIN_FRACTIONS and np.linalg.norm(mean_mm := np.mean(offsets_mm, axis=0)) > NOTABLE_SHIFT_MM:
        words = f"Over {len(offsets_mm)} fractions the mean set-up offset is {by_axis(as_point(mean_mm))} mm."
        yield Finding("set_up", "warn", f"{words} Check the set-up and the isocentre.")
    for name, measure in MEASURES.items():
        own = np.array([math.nan] * start + values[name][start:])
        if (trend := trends.get(name)) and trend.notable:
            kind, way = "trend", "is rising," if trend.last > trend.first else "is falling,"
            ends = [trend.first_fraction, trend.last_fraction]
        elif not measure.scatters and np.fmax.reduce(own) - np.fmin.reduce(own) >= measure.notable - 1e-6:
            kind, way, ends = "spread", "ranges", [int(np.nanargmin(own)) + 1, int(np.nanargmax(own)) + 1]
        else:
            continue
        first, last = (f"{measure.text(own[number - 1])} in fraction {number}" for number in ends)
        yield Finding(f"{kind}_{name}", "warn", f"{measure.words} {way} from {first} to {last}.")
    for (earlier, one), (later, other) in combinations(enumerate(sessions, 1), 2):
        if one.figures.exposures.fingerprint.matches(other.figures.exposures.fingerprint):
            yield Finding("same_images", "warn", f"Fractions {earlier} and {later} were tracked from the same images.")
            break
    if start:
        yield Finding("new_plan", "plain", f"The plan changed at fraction {start + 1}, so trends begin there.")
    if len(current) < MIN_FRACTIONS:
        yield Finding("few", "plain", f"A trend needs {MIN_FRACTIONS} fractions of one plan.")
    if replays := [str(number) for number, each in enumerate(sessions, 1) if each.figures.dry_run]:
        yield Finding(
            "replay", "plain", f"Replays or dry runs, in which no beam was permitted: fraction {', '.join(replays)}."
        )
