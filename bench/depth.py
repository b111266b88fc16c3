"""Track recorded tumour motion from made-up sightings on a gantry, and judge the depth, its bound and the gate.

python -m bench.depth DATA    # DATA holds traces/ and breathing/; docs/results.md names their sources
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.ndimage import gaussian_filter1d

from bench.forecast_data import LEAD_S, PAIRED, print_header, print_row
from tidaltrack.protocol import manifest as m
from tidaltrack.protocol.decision import Decision, Hold, Sighting
from tidaltrack.protocol.geometry import Floats, Pose, View, as_point
from tidaltrack.protocol.window import DEFAULT_RADIUS_MM
from tidaltrack.runtime.forecast.forecaster import Forecaster
from tidaltrack.runtime.forecast.rehearsal import Recording
from tidaltrack.runtime.inputs.events import Event, Frame, MarkerSample
from tidaltrack.runtime.settings import Settings
from tidaltrack.runtime.tracker import Tracker
from tidaltrack.workbench.files.traces import read_markers

STEADY, WANDERING = (*PAIRED[:3], "ten-minutes"), "irregular"
TWELVE, KIM = ("liver-lark/*", "lung-sydney/*"), ("liver-kim/*",)
REHEARSAL_S, SET_UP_DEG, BREACH_MM = 60.0, 200.0, 2.0
SPOILED = 0.003  # of the frames show nothing, and as many a look-alike
LOOK_ALIKE_MM = 44.0


@dataclass(frozen=True)
class Condition:
    deg_per_s: float = 6.0  # of the treatment arc; the set-up arc turns the other way, at 6° a second
    treatment_s: float = 60.0
    stands_s: float = 0.0  # in the middle of the treatment arc
    rate_hz: float = 7.0
    error_mm: float = 0.25
    claimed: float = 1.0  # the sightings' stated error, as a share of the true one
    planned_mm: tuple[float, float, float] = (2, 6, -3)
    off_plan_mm: float = 0.0
    source_x_mm: float = -1000.0
    phases: bool = True
    markers: bool = False
    rehearsal: bool = False


CONDITIONS = {
    "6°/s, 7 Hz, a 4D-CT": Condition(),
    "With markers": Condition(markers=True),
    "With markers and a rehearsal": Condition(markers=True, rehearsal=True),
    "A single CT": Condition(phases=False),
    "6 Hz, sightings 0.45 mm off": Condition(rate_hz=6, error_mm=0.45, phases=False),
    "Sightings 0.35 mm off, and claiming half of that": Condition(error_mm=0.35, claimed=0.5),
    "15 Hz": Condition(rate_hz=15),
    "5.5 Hz, source at +90°, 50 mm off-centre": Condition(rate_hz=5.5, source_x_mm=1000, planned_mm=(40, 5, -30)),
    "Set up 10 mm off": Condition(off_plan_mm=10),
    "1.5°/s for 100 s": Condition(deg_per_s=1.5, treatment_s=100),
    "0.5°/s for 180 s": Condition(deg_per_s=0.5, treatment_s=180),
    "Standing for 60 s": Condition(treatment_s=100, stands_s=60),
}
SLOW = Condition(deg_per_s=1.5, treatment_s=100, rate_hz=11)  # as in the MATCH challenge


class Session:
    """The treatment day of one trace. Time 0 is the start of the set-up arc."""

    def __init__(self, table: Floats, start_s: float, condition: Condition, rng: np.random.Generator) -> None:
        self._spline, self._condition, self._rng = CubicSpline(table[:, 0] - start_s, table[:, 1:]), condition, rng
        self.set_up_s = SET_UP_DEG / 6 + 3
        self.time_s = np.arange(0, self.set_up_s + condition.treatment_s, 1 / condition.rate_hz)
        usual_mm = self._spline(np.arange(0, self.set_up_s, 0.2))[:, :3]
        exhaled_mm, inhaled_mm = (
            usual_mm[part].mean(axis=0) for part in np.array_split(usual_mm[:, 1].argsort(), 4)[::-3]
        )
        direction = rng.normal(size=3)
        self.off_plan_mm = condition.off_plan_mm * direction / np.linalg.norm(direction)
        self._shift_mm = condition.planned_mm + self.off_plan_mm - exhaled_mm
        # The CT's breath is shallower than the day's, and points some 10° elsewhere.
        breath_mm = 0.8 * (inhaled_mm - exhaled_mm) + rng.normal(0, 0.1, 3) * np.linalg.norm(inhaled_mm - exhaled_mm)
        depths = np.sin(np.pi * np.arange(10 if condition.phases else 1) / 10) ** 4
        self._path_mm = tuple(as_point(condition.planned_mm + depth * breath_mm) for depth in depths)
        side = np.sign(condition.source_x_mm)
        self._view = View.from_vectors(
            [1000 * side, 0, 0], [-500 * side, 0, 0], [0, 0, -side], [0, -1, 0], 0.388, (768, 1024)
        )
        self._view = View(self._view.matrix, self._view.shape, on_gantry=True)

    def true_mm(self, time_s: Floats) -> Floats:
        return np.asarray(self._spline(time_s)[:, :3] + self._shift_mm)

    def tracker(self) -> Tracker:
        view = m.TrainedView(self._view, m.SearchArea(0, 0, 1, (8, 8)), m.Verdict(True, 1, 0.2, 0.5, 0))
        planned_mm = self._condition.planned_mm
        tracking = m.Tracking(m.Identity("", "", ""), planned_mm, "default", {"kv": view}, path_mm=self._path_mm)
        if not self._condition.rehearsal:
            return Tracker(tracking, _carried, Forecaster(LEAD_S), Settings())
        time_s = np.arange(-REHEARSAL_S, 0, 1 / 15)
        rehearsal = Recording.of(
            ("chest",), time_s, self._chest(time_s), time_s, self._rng.normal(self.true_mm(time_s), 0.3)
        )
        return Tracker(tracking, _carried, Forecaster(LEAD_S, rehearsal), Settings(), rehearsal.positions)

    def events(self) -> list[Event]:
        markers_s = np.arange(0, self.time_s[-1] * self._condition.markers, 0.04)
        events: list[Event] = [
            MarkerSample(round(at_s * 1e9), {"chest": value})
            for at_s, value in zip(markers_s.tolist(), self._chest(markers_s).tolist(), strict=True)
        ]
        return sorted(events + list(self._frames()), key=lambda event: event.time_ns)

    def _chest(self, time_s: Floats) -> Floats:
        """One trace has no chest signal, and gets one that leads the tumour."""
        recorded = self._spline(time_s)[:, 3:]
        return self._rng.normal(recorded[:, 0] if recorded.size else -0.5 * self._spline(time_s + 0.1)[:, 1], 0.1)

    def _gantry_deg(self) -> Floats:
        condition, treated_s = self._condition, np.maximum(self.time_s - self.set_up_s, 0)
        stood_s = np.clip(treated_s - (condition.treatment_s - condition.stands_s) / 2, 0, condition.stands_s)
        turned_deg = np.minimum(6 * self.time_s, SET_UP_DEG) - condition.deg_per_s * (treated_s - stood_s)
        return np.asarray((self._rng.uniform(0, 360) + self._rng.choice([-1, 1]) * turned_deg) % 360)

    def _frames(self) -> list[Frame]:
        """Half of a sighting's variance is new in each frame, and half is a bias that changes over a few seconds."""
        condition, rng, frames = self._condition, self._rng, []
        noise, bias = rng.normal(size=(2, len(self.time_s), 2))
        bias = gaussian_filter1d(bias, condition.rate_hz, axis=0)
        errors_mm = condition.error_mm * (noise + bias / bias.std()) / np.sqrt(2)
        errors_mm[rng.random(len(noise)) < SPOILED] += LOOK_ALIKE_MM * np.array([0.6, 0.8])
        claimed_mm = condition.error_mm * condition.claimed * rng.uniform(0.7, 1.4)
        for at_s, deg, point_mm, error_mm in zip(
            self.time_s, self._gantry_deg(), self.true_mm(self.time_s), errors_mm, strict=True
        ):
            pose = Pose(float(deg))
            u, v = (self._view.posed(pose).pixel_from_room(point_mm) + error_mm / self._view.mm_per_px).tolist()
            sighting = Sighting(pixel=(u, v), confidence=1, error_mm=claimed_mm)
            sighting = Sighting(fault=Hold.LOW_CONFIDENCE) if rng.random() < SPOILED else sighting
            frames.append(Frame(round(at_s * 1e9), "kv", cast(Any, sighting), pose))
        return frames


def _carried(frames: Sequence[Frame]) -> dict[str, Sighting]:
    return {frame.view: cast(Sighting, frame.pixels) for frame in frames}


def outcomes(session: Session, planned_mm: tuple[float, float, float]) -> Floats:
    """For each exposure of the treatment: two errors and their bounds, the gate, and how far off plan it acts."""
    tracker = session.tracker()
    decisions = [each for event in session.events() for each in tracker.handle(event) if each.exposure_ns is not None]
    now_mm, later_mm = session.true_mm(session.time_s), session.true_mm(session.time_s + LEAD_S)

    def row(decision: Decision, now_mm: Floats, later_mm: Floats) -> list[Any]:
        position_mm, predicted_mm = (each or (np.nan,) * 3 for each in (decision.position_mm, decision.predicted_mm))
        error_mm, miss_mm, off_mm = np.linalg.norm(
            [position_mm - now_mm, predicted_mm - later_mm, later_mm - planned_mm], axis=1
        )
        return [error_mm, decision.position_uncertainty_mm, miss_mm, decision.uncertainty_mm, decision.gate, off_mm]

    return np.array(list(map(row, decisions, now_mm, later_mm)), float)[session.time_s >= session.set_up_s]


def figures(rows: Floats) -> list[str]:
    error_mm, bound_mm, miss_mm, uncertainty_mm, gate, off_mm = rows.T

    def share(flags: Any) -> str:
        return f"{100 * flags.mean():.1f}%" if len(flags) else ""

    return [
        share(np.isfinite(error_mm)),
        share(error_mm < 2),
        share(error_mm > 3),
        f"{np.nanmean(error_mm):.2f}",
        f"{np.nanmedian(bound_mm):.1f}",
        share((error_mm <= bound_mm)[np.isfinite(error_mm)]),
        share((miss_mm <= uncertainty_mm)[np.isfinite(miss_mm)]),
        share(gate[off_mm < DEFAULT_RADIUS_MM]),
        f"{np.sum(gate * (off_mm > DEFAULT_RADIUS_MM + BREACH_MM)):.0f} of {gate.sum():.0f}",
    ]


COLUMNS = ["Answered", "Within 2 mm", "Over 3 mm", "Mean, mm", "Bound, mm", "It held"]
COLUMNS += ["Forecast's held", "Time used", "Breaches"]


def read_table(path: Path, least_s: float) -> Floats:
    """Time, position and any chest signal. A trace that is too short is played forwards and backwards in turn."""
    trace = read_markers([path])
    step_s = float(np.median(np.diff(trace.time_s)))
    later_s = np.arange(trace.time_s[-1], least_s, step_s) + step_s
    values = np.pad(trace.values, ((0, len(later_s)), (0, 0)), "reflect")
    return np.column_stack([np.concatenate([trace.time_s, later_s]), values])


def sweep(data: Path, names: Sequence[str], condition: Condition, starts: int, seed: int) -> Floats:
    rng, rows = np.random.default_rng(seed), []
    first_s, lasts_s = REHEARSAL_S * condition.rehearsal, condition.treatment_s + 40
    for path in [path for name in names for path in sorted(data.glob(f"**/{name}.csv"))]:
        table = read_table(path, first_s + lasts_s + 20)
        for start_s in first_s + (table[-1, 0] - lasts_s - first_s) * (np.arange(starts) + rng.random(starts)) / starts:
            rows.append(outcomes(Session(table, start_s, condition, rng), condition.planned_mm))
    return np.concatenate(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--starts", type=int, default=2, help="sessions from each trace, for each condition")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print_header("1.5°/s for 100 s, 11 Hz", COLUMNS)
    for label, traces in (("liver-lark and lung-sydney", TWELVE), ("liver-kim", KIM)):
        print_row(label, figures(sweep(arguments.data, traces, SLOW, arguments.starts, arguments.seed)))
    for label, names, starts in (("Four steady traces", STEADY, 1), (WANDERING, [WANDERING], 2)):
        print_header(label, COLUMNS)
        for name, condition in CONDITIONS.items():
            print_row(name, figures(sweep(arguments.data, names, condition, starts * arguments.starts, arguments.seed)))


if __name__ == "__main__":
    main()
