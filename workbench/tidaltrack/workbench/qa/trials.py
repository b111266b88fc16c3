"""The commissioning tests: which session each plays, and what must come of it. docs/commissioning.md lists them."""

from collections.abc import Callable

import numpy as np

from tidaltrack.protocol.decision import LIFETIME_NS
from tidaltrack.protocol.geometry import Floats, as_point
from tidaltrack.workbench.evaluate.accuracy import accuracy, share, spread
from tidaltrack.workbench.evaluate.gating import FAR_OUTSIDE_MM, Delivery, judge
from tidaltrack.workbench.evaluate.motion import forecast_errors
from tidaltrack.workbench.evaluate.reasons import UNSEEN
from tidaltrack.workbench.pages.page import Table, figure
from tidaltrack.workbench.qa.checks import Check, Result, at_least, at_most, within
from tidaltrack.workbench.qa.holds import interruption, wrong_angle
from tidaltrack.workbench.qa.rig import BREATHING_S, PERIOD_S, SETTLED_S, Rig, Run, motion_chart
from tidaltrack.workbench.simulate.breathing import patient_like, sine, still
from tidaltrack.workbench.simulate.conditions import Conditions

SHIFT_MM = 5.0
GANTRY_SHIFT_MM = np.array([5.0, -3.0, 7.0])  # unlike on each axis, so that two sessions do for seven


def static_shifts(rig: Rig) -> Result:
    checks, rows, runs = [], [], []
    shifts = {"No shift": np.zeros(3)} | {
        f"{axis} {figure(mm, 'mm', 0, signed=True)}": mm * unit
        for axis, unit in zip("xyz", np.eye(3), strict=True)
        for mm in (SHIFT_MM, -SHIFT_MM)
    }
    if rig.gantry:
        both = GANTRY_SHIFT_MM, -GANTRY_SHIFT_MM
        shifts = {", ".join(figure(mm, digits=0, signed=True) for mm in each) + " mm": each for each in both}
    for index, (name, shift_mm) in enumerate(shifts.items()):
        conditions = Conditions(seconds=rig.set_up_s + 1.5, shift_mm=as_point(shift_mm), seed=index)
        run = rig.play(f"Static: {name}", still(conditions.seconds), conditions).since(rig.set_up_s)
        position_mm = run.track.position_mm
        measured_mm = np.array([spread(axis).mean for axis in (position_mm - rig.planned_mm).T])
        checks.append(at_most(f"{name}: 3D error", float(np.linalg.norm(measured_mm - shift_mm)), 1, "mm"))
        rows.append([name, *(figure(mm, signed=True) for mm in measured_mm)])
        runs.append(run)
    return Result(
        "Static shifts",
        "The patient lies still, with the couch shifted both ways on each room axis. The mean position must follow.",
        [*checks, _coverage(*runs)],
        [Table(["Couch", "Measured x, mm", "Measured y, mm", "Measured z, mm"], rows)],
    )


def latency(rig: Rig) -> Result:
    conditions = Conditions(seconds=rig.settled_s + 3 * PERIOD_S)
    run = rig.play("Latency", sine(rig.stroke, conditions.seconds, PERIOD_S), conditions).since(rig.set_up_s)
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
        [motion_chart(rig, run)],
    )


def breathing(rig: Rig) -> Result:
    conditions = Conditions(seconds=rig.set_up_s + BREATHING_S)
    whole = rig.play("Breathing", rig.trace or patient_like(rig.stroke, conditions.seconds, seed=1), conditions)
    run = whole.since(rig.set_up_s)
    found = accuracy(run.track.position_mm, run.history.tumour_at(run.track.time_s))
    checks = [_coverage(run)]
    for axis, error in zip("xyz", found.axes_mm, strict=True):
        checks += [within(f"Mean error in {axis}", error.mean, 1, "mm"), at_most(f"SD in {axis}", error.sd, 1, "mm")]
    if rig.gantry:  # no second view bears depth out, so the gate rests on this bound
        checks.append(at_least("Positions within their 95% bound", 100 * whole.history.bound_held, 90, "%"))
    return Result(
        "Patient-like breathing",
        "The tumour follows uneven breaths in three dimensions. The gate is judged by where the tumour truly is "
        "while a beam with the delays in the settings is on.",
        [
            *checks,
            at_most("Largest 3D error", found.distance_mm.worst, 3, "mm"),
            at_most("Forecast error, against not predicting", 100 * forecast_errors(run.history).ratio, 100, "%"),
            at_least("Time in the window that the beam used", 100 * _delivery(rig, run).usable_used, 30, "%"),
            _breach(rig, whole),
        ],
        [motion_chart(rig, run)],
    )


def set_up_error(rig: Rig) -> Result:
    conditions = Conditions(seconds=rig.settled_s + 8, shift_mm=(6, -4, 3))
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


TRIALS: dict[str, Callable[[Rig], Result]] = {
    "static": static_shifts,
    "latency": latency,
    "breathing": breathing,
    "set-up": set_up_error,
    "interruption": interruption,
    "angle": wrong_angle,
}
NEEDS_GANTRY = {"angle"}


def _coverage(*runs: Run) -> Check:
    """Angles at which training found the tumour hidden or off the panel are left out."""
    located = [np.isfinite(run.track.position_mm[~run.history.held_for(UNSEEN), 0]) for run in runs]
    return at_least("Exposures with a position", 100 * share(np.concatenate(located)), 95, "%")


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
