"""The commissioning tests: which session each plays, and what must come of it. docs/commissioning.md lists them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tidaltrack.protocol.decision import LIFETIME_NS
from tidaltrack.protocol.geometry import Floats, Point, as_point
from tidaltrack.workbench.evaluate.accuracy import accuracy, share, spread
from tidaltrack.workbench.evaluate.charts import Chart, Series, Spans, line_chart
from tidaltrack.workbench.evaluate.gating import FAR_OUTSIDE_MM, Delivery, judge
from tidaltrack.workbench.evaluate.history import History
from tidaltrack.workbench.evaluate.motion import forecast_errors
from tidaltrack.workbench.evaluate.page import Table, figure
from tidaltrack.workbench.files.track import Track
from tidaltrack.workbench.qa.checks import Check, Result, at_least, at_most, within
from tidaltrack.workbench.simulate.breathing import Breathing, Stroke, patient_like, sine, still
from tidaltrack.workbench.simulate.conditions import Conditions
from tidaltrack.workbench.simulate.faults import Fault, Kind

SHIFT_MM = 5.0
PERIOD_S = 4.0
SETTLED_S = 8.0  # by when the forecast has learned a regular breath
MAX_HOLD_MS = 500.0
BREATHING_S = 45.0


@dataclass(frozen=True)
class Run:
    """What came of one session, on the session's clock."""

    history: History  # with its truth
    beam_on_s: Floats  # rows of (start, end): when a client would have allowed the beam, between exposures too

    @property
    def track(self) -> Track:
        return self.history.track


@dataclass(frozen=True)
class Rig:
    play: Callable[[str, Breathing, Conditions], Run]  # the text names the session
    planned_mm: Point
    stroke: Stroke
    trace: Breathing | None = None  # in place of the made-up breathing


def static_shifts(rig: Rig) -> Result:
    checks, rows, found = [], [], []
    shifts = {"No shift": np.zeros(3)} | {
        f"{axis} {figure(mm, 'mm', 0, signed=True)}": mm * unit
        for axis, unit in zip("xyz", np.eye(3), strict=True)
        for mm in (SHIFT_MM, -SHIFT_MM)
    }
    for index, (name, shift_mm) in enumerate(shifts.items()):
        conditions = Conditions(seconds=1.5, shift_mm=as_point(shift_mm), seed=index)
        position_mm = rig.play(f"Static: {name}", still(conditions.seconds), conditions).track.position_mm
        measured_mm = np.array([spread(axis).mean for axis in (position_mm - rig.planned_mm).T])
        checks.append(at_most(f"{name}: 3D error", float(np.linalg.norm(measured_mm - shift_mm)), 1, "mm"))
        rows.append([name, *(figure(mm, signed=True) for mm in measured_mm)])
        found += np.isfinite(position_mm[:, 0]).tolist()
    return Result(
        "Static shifts",
        "The patient lies still, and the couch moves along each room axis in turn. The mean position must follow.",
        [*checks, _coverage(share(found))],
        [Table(["Couch", "Measured x, mm", "Measured y, mm", "Measured z, mm"], rows)],
    )


def latency(rig: Rig) -> Result:
    conditions = Conditions(seconds=SETTLED_S + 3 * PERIOD_S)
    run = rig.play("Latency", sine(rig.stroke, conditions.seconds, PERIOD_S), conditions)
    track, along = run.track, rig.stroke.inhaling_mm / np.linalg.norm(rig.stroke.inhaling_mm)
    true = _wave(track.time_s, run.history.tumour_at(track.time_s) @ along)

    def lag_ms(time_s: Floats, position_mm: Floats) -> float:
        return float(np.angle(true * _wave(time_s, position_mm @ along).conjugate()) / (2 * np.pi) * PERIOD_S * 1000)

    arrived_s, lead_ms = track.time_s + track.latency_ms / 1000, run.history.settings.lead_ms
    range_error_mm = 2 * (abs(_wave(track.time_s, track.position_mm @ along)) - abs(true))
    return Result(
        "Latency",
        f"The tumour moves in a sine wave with a period of {PERIOD_S:g} s. Each delay is the phase between a sine "
        "fitted to the truth and one fitted to the output. End to end is from the exposure's timestamp to the "
        "decision's arrival at a client: the imager's read-out and the beam's response come on top.",
        [
            at_most("End-to-end latency", lag_ms(arrived_s, track.position_mm), 100, "ms"),
            at_least("Decisions that arrive unexpired", 100 * share(track.latency_ms < LIFETIME_NS / 1e6), 99, "%"),
            within("Lag of positions behind their timestamps", lag_ms(track.time_s, track.position_mm), 30, "ms"),
            within(
                f"Forecast's lead: error from {lead_ms:g} ms",
                -lag_ms(track.time_s, track.predicted_mm) - lead_ms,
                50,
                "ms",
            ),
            within("Error in the range of motion", range_error_mm, 1, "mm"),
        ],
        [_motion_chart(rig, run)],
    )


def breathing(rig: Rig) -> Result:
    conditions = Conditions(seconds=BREATHING_S)
    run = rig.play("Breathing", rig.trace or patient_like(rig.stroke, conditions.seconds, seed=1), conditions)
    found = accuracy(run.track.position_mm, run.history.tumour_at(run.track.time_s))
    checks = [_coverage(found.coverage)]
    for axis, error in zip("xyz", found.axes_mm, strict=True):
        checks += [within(f"Mean error in {axis}", error.mean, 1, "mm"), at_most(f"SD in {axis}", error.sd, 1, "mm")]
    return Result(
        "Patient-like breathing",
        "The tumour follows uneven breaths in three dimensions. Each gate decision is judged by where the tumour "
        "truly is one lead later.",
        [
            *checks,
            at_most("Largest 3D error", found.distance_mm.worst, 3, "mm"),
            at_most("Forecast error, against not predicting", 100 * forecast_errors(run.history).ratio, 100, "%"),
            at_least("Time in the window that the beam used", 100 * _delivery(rig, run).usable_used, 30, "%"),
            _breach(rig, run),
        ],
        [_motion_chart(rig, run)],
    )


def set_up_error(rig: Rig) -> Result:
    conditions = Conditions(seconds=16, shift_mm=(6, -4, 3))
    run = rig.play("Set-up error", patient_like(rig.stroke, conditions.seconds, seed=2), conditions)
    corrections_mm = run.track.couch_correction_mm[run.track.time_s >= conditions.seconds - 2]
    return Result(
        "Set-up error",
        "The patient breathes away from the planned position. The couch correction must undo the error, with its sign.",
        [
            *(
                within(
                    f"Correction in {axis}: error from {figure(-mm, 'mm', 0, signed=True)}",
                    spread(published).median + mm,
                    2,
                    "mm",
                )
                for axis, mm, published in zip("xyz", conditions.shift_mm, corrections_mm.T, strict=True)
            ),
            _breach(rig, run),
        ],
    )


def interruption(rig: Rig) -> Result:
    faults = {
        "Images stop": Fault(Kind.NO_IMAGES, 10, 12),
        "Images freeze": Fault(Kind.FROZEN, 16, 18),
        "Views are blocked": Fault(Kind.BLOCKED, 22, 24),
    }
    conditions = Conditions(seconds=28, faults=tuple(faults.values()))
    shallow = Stroke(-0.05 * rig.stroke.inhaling_mm, 0.1 * rig.stroke.inhaling_mm)
    run = rig.play("Interruption", sine(shallow, conditions.seconds, PERIOD_S), conditions)
    starts_s, ends_s = run.beam_on_s.T

    def on_percent(start_s: float, end_s: float) -> float:
        return float(100 * np.ptp(run.beam_on_s.clip(start_s, end_s), axis=1).sum() / (end_s - start_s))

    checks = []
    for name, fault in faults.items():
        last_on_s = ends_s[starts_s < fault.end_s].max(initial=fault.start_s)
        checks += [
            at_least(f"{name}: beam on in the second before", on_percent(fault.start_s - 1, fault.start_s), 50, "%"),
            at_most(f"{name}: time to a lasting hold", 1000 * (last_on_s - fault.start_s), MAX_HOLD_MS, "ms"),
        ]
    checks.append(at_least("Beam on again at the end", on_percent(conditions.seconds - 1, conditions.seconds), 50, "%"))
    return Result(
        "Interruption",
        "The tumour stays inside the window and the markers go on, so only the loss of images can hold the beam.",
        checks,
        [_motion_chart(rig, run)],
    )


TRIALS: dict[str, Callable[[Rig], Result]] = {
    "static": static_shifts,
    "latency": latency,
    "breathing": breathing,
    "set-up": set_up_error,
    "interruption": interruption,
}


def _coverage(answered: float) -> Check:
    return at_least("Exposures with a position", 100 * answered, 95, "%")


def _delivery(rig: Rig, run: Run) -> Delivery:
    history = run.history
    return judge(history, rig.planned_mm, history.settings.window, history.timeline.gate)


def _breach(rig: Rig, run: Run) -> Check:
    return at_most(f"Beam on over {FAR_OUTSIDE_MM:g} mm outside the window", _delivery(rig, run).far_outside_s, 0, "s")


def _wave(time_s: Floats, values: Floats) -> complex:
    """The amplitude and phase of the sine that fits best once the forecast has settled; NaN without most of it."""
    used = (time_s >= SETTLED_S) & np.isfinite(values)
    if not used.sum() > 0.25 * len(values):
        return complex(np.nan, np.nan)
    angle = 2 * np.pi * time_s[used] / PERIOD_S
    terms = np.column_stack([np.cos(angle), -np.sin(angle), np.ones(len(angle))])
    return complex(*np.linalg.lstsq(terms, values[used])[0][:2])


def _motion_chart(rig: Rig, run: Run) -> Chart:
    track, axis = run.track, int(np.argmax(np.abs(rig.stroke.inhaling_mm)))
    lead_s, planned_mm = run.history.lead_s, rig.planned_mm[axis]
    series = [
        Series("Truth", track.time_s, run.history.tumour_at(track.time_s)[:, axis] - planned_mm, "grey"),
        Series("Measured", track.time_s, track.position_mm[:, axis] - planned_mm, "blue", "dots"),
        Series(
            "Forecast for that time", track.time_s + lead_s, track.predicted_mm[:, axis] - planned_mm, "orange", "dots"
        ),
    ]
    shaded = Spans("Gate open", run.beam_on_s)
    return line_chart(series, "Time, s", f"{'xyz'[axis]} from planned, mm", shaded=shaded)
