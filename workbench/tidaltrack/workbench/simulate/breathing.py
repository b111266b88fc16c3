"""How the tumour and the chest move during a simulated session: made up, or taken from a recorded trace."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.interpolate import CubicSpline

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Floats
from tidaltrack.trainer.drr.registration import targets_by_phase
from tidaltrack.trainer.planning.patient import Patient
from tidaltrack.workbench.files.table import open_table
from tidaltrack.workbench.files.traces import Trace, read_markers, read_positions

REHEARSAL_S = 180.0
MAX_TRACE_STEP_S = 1.0
MAX_TRACE_RANGE_MM = 80.0
USUAL_BREATH_MM = np.array([1.0, -2.5, -10.0])  # from exhalation to inhalation, along DICOM patient axes
PLANNED_DEPTH = {"exhalation": 0.0, "inhalation": 1.0, "breath-hold": 1.3}  # in usual breaths
HOLDS = [4.0, 6.0, 20.0, 22.0], [0, 1, 1, 0]  # seconds in each round of breath-holds, and how far each is held
_STEP_S = 0.04


@dataclass(frozen=True)
class Breathing:
    """Smooth functions of time. The session starts at 0, and the rehearsal is what comes before."""

    offset_mm: CubicSpline  # of the tumour from its planned position, in the room
    chest_mm: CubicSpline
    rehearsal_s: float
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Stroke:
    """A usual breath, in room millimetres."""

    exhaled_mm: Floats  # from the planned position
    inhaling_mm: Floats  # from there to inhalation
    measured: bool = False
    held: bool = False  # whether the patient holds the breath at the planned position


@dataclass(frozen=True)
class Habit:
    """A kind of made-up breathing."""

    period_s: float = 3.8
    depth: float = 1.0  # in usual breaths
    unevenness: float = 1.0  # at 1, breaths differ by about 8% in length and 10% in depth
    drift_mm: float = 0.0  # of the baseline towards inhalation, by the end of the session

    @property
    def words(self) -> str:
        drift = f", drifting by {self.drift_mm:g} mm" if self.drift_mm else ""
        return f"{self.period_s:g} s and {self.depth:.0%} of it, varying by {0.1 * self.unevenness:.0%}{drift}"


USUAL_HABIT = Habit()


def usual_stroke(patient: Patient) -> Stroke:
    inhaling_mm, breath = patient.room_axes @ USUAL_BREATH_MM, patient.planned_breath
    return Stroke(-PLANNED_DEPTH[breath] * inhaling_mm, inhaling_mm, held=breath == "breath-hold")


def own_stroke(patient: Patient) -> Stroke:
    return stroke_through(patient, centres_by_phase(patient))


def own_breathing(patient: Patient, seconds: float, seed: int, trace: Path | None = None) -> Breathing:
    stroke = own_stroke(patient)
    return recorded(trace, stroke, seconds) if trace else patient_like(stroke, seconds, seed)


def centres_by_phase(patient: Patient) -> dict[int, Floats]:
    """The tumour's place in the room, on each phase where it can be found."""
    targets = targets_by_phase(patient)
    return {phase: patient.room_from_patient(target.centroid_mm()) for phase, target in targets.items()}


def stroke_through(patient: Patient, centres: dict[int, Floats]) -> Stroke:
    """The tumour's path through the 4D-CT, or a usual one where there is only one phase to go by."""
    usual = usual_stroke(patient)
    if len(centres) < 2 or usual.held:
        return usual
    exhaled, *_, inhaled = sorted(centres.values(), key=lambda centre: centre @ usual.inhaling_mm)
    return Stroke(exhaled - centres[patient.planned_phase], inhaled - exhaled, measured=True)


def patient_like(stroke: Stroke, seconds: float, seed: int, habit: Habit = USUAL_HABIT) -> Breathing:
    """Breaths of uneven length and depth that rest in exhalation, with a looped path, drift and a heartbeat."""
    rng, time_s = np.random.default_rng(seed), _times(-REHEARSAL_S, seconds)

    def wander(period_s: float) -> Floats:
        knots = np.arange(time_s[0], time_s[-1] + 2 * period_s, period_s)
        return np.asarray(CubicSpline(knots, rng.standard_normal(len(knots)).clip(-2, 2))(time_s))

    breaths = np.cumsum(1 + 0.08 * habit.unevenness * wander(5)) * _STEP_S / habit.period_s
    deepness = habit.depth * (1.05 + 0.1 * habit.unevenness * wander(5))

    held = stroke.held * np.sin(np.pi / 2 * np.interp(time_s % HOLDS[0][-1], *HOLDS)) ** 2

    def depth(lag: float) -> Floats:
        free = deepness * np.sin(np.pi * (breaths - lag)) ** 4
        return np.asarray(free + held * (PLANNED_DEPTH["breath-hold"] - free))

    offset_mm = stroke.exhaled_mm + stroke.inhaling_mm * np.column_stack([depth(-0.02), depth(0), depth(0.04)])
    offset_mm += 0.25 * np.column_stack([wander(40) for _ in range(3)])
    offset_mm += np.outer(np.sin(2 * np.pi * 1.15 * time_s), [0.12, 0.05, 0.05])
    inwards = stroke.inhaling_mm / (np.linalg.norm(stroke.inhaling_mm) or 1)
    offset_mm += np.outer(habit.drift_mm * time_s.clip(0) / seconds, inwards)
    chest_mm = 6 * depth(0.02) + 0.2 * wander(30)
    source = "as in the 4D-CT" if stroke.measured else "a usual depth, since the CT does not show the motion"
    note = f"The breathing is made up, with breaths of about {np.linalg.norm(stroke.inhaling_mm):.0f} mm: {source}."
    return Breathing(CubicSpline(time_s, offset_mm), CubicSpline(time_s, chest_mm), REHEARSAL_S, (note,))


def sine(stroke: Stroke, seconds: float, period_s: float) -> Breathing:
    """As a motion phantom moves."""
    time_s = _times(0, seconds)
    depth = np.sin(np.pi * time_s / period_s) ** 2
    offset_mm = stroke.exhaled_mm + np.outer(depth, stroke.inhaling_mm)
    return Breathing(CubicSpline(time_s, offset_mm), CubicSpline(time_s, 6 * depth), 0)


def still(seconds: float) -> Breathing:
    return sine(Stroke(np.zeros(3), np.zeros(3)), seconds, np.inf)


def recorded(path: Path, stroke: Stroke, seconds: float) -> Breathing:
    """A trace of x, y and z, with `chest_mm` if it has one, placed so that it exhales where the patient does."""
    trace = read_positions(path)
    length_s = trace.time_s[-1] - trace.time_s[0]
    if length_s < seconds:
        raise InputError(
            f"{path} lasts {length_s:.1f} s, less than the session's {seconds:g}. "
            "Give a longer trace, or lower the --seconds of `simulate`."
        )
    rehearsal_s = min(REHEARSAL_S, length_s - seconds)
    start_s = trace.time_s[0] + rehearsal_s
    time_s, position_mm = _used_part(path, trace.time_s - start_s, trace.values, -rehearsal_s, seconds)
    if (range_mm := np.ptp(position_mm, axis=0).max()) > MAX_TRACE_RANGE_MM:
        raise InputError(f"{path} moves by {range_mm:.0f} mm, further than a tumour can. Check its units and outliers.")

    # As on a couch, the patient is set up on the last breaths before the session.
    recent = position_mm[np.abs(time_s) <= 15]
    outwards = np.linalg.svd(position_mm - position_mm.mean(axis=0), full_matrices=False)[2][0]
    outwards *= 1 if outwards @ stroke.inhaling_mm >= 0 else -1
    exhaled_mm = recent[recent @ outwards <= np.quantile(recent @ outwards, 0.2)].mean(axis=0)
    offset_mm = CubicSpline(time_s, position_mm - exhaled_mm + stroke.exhaled_mm)

    if chest := _chest_signal(path):
        chest_mm = CubicSpline(*_used_part(path, chest.time_s - start_s, chest.values[:, 0], -rehearsal_s, seconds))
        return Breathing(offset_mm, chest_mm, rehearsal_s, trace.notes)
    note = f"{path} has no chest_mm, so the chest signal is made from the tumour's motion. That flatters the forecast."
    chest_mm = CubicSpline(time_s + 0.1, 0.6 * (position_mm - exhaled_mm) @ outwards)
    return Breathing(offset_mm, chest_mm, rehearsal_s, (*trace.notes, note))


def _chest_signal(path: Path) -> Trace | None:
    with open_table(path) as table:
        if not any(name.startswith("chest") for name in table.names):
            return None  # and its other columns, as in a track, need not be numbers
    trace = read_markers([path])
    for name, values in zip(trace.channels, trace.values.T, strict=True):
        if name.startswith("chest"):
            known = np.isfinite(values)
            return Trace(trace.time_s[known], values[known, None], (name,))
    return None


def _used_part(path: Path, time_s: Floats, values: Floats, start_s: float, seconds: float) -> tuple[Floats, Floats]:
    used = slice(np.searchsorted(time_s, seconds) + 1)
    if (gap_s := np.diff([start_s, *time_s[used], seconds]).max()) > MAX_TRACE_STEP_S:
        raise InputError(
            f"{path} has {gap_s:.1f} s without a sample, and the limit is {MAX_TRACE_STEP_S:g} s. "
            "Give an unbroken part of the recording."
        )
    return time_s[used], values[used]


def _times(start_s: float, end_s: float) -> Floats:
    return np.arange(start_s - 1, end_s + 1, _STEP_S)
