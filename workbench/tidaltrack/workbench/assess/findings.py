"""The rules for go or no-go. A figure that is not known never counts for go."""

import math
from collections.abc import Iterator, Sequence

from tidaltrack.protocol.decision import Hold
from tidaltrack.protocol.manifest import Tracking
from tidaltrack.workbench.assess.dry_runs import DryRun
from tidaltrack.workbench.assess.treatment import PlannedBeam, blind_arcs, gated_s
from tidaltrack.workbench.evaluate.findings import Finding
from tidaltrack.workbench.evaluate.gating import FAR_OUTSIDE_MM
from tidaltrack.workbench.pages.page import percent

MIN_DUTY_CYCLE = 0.2
MIN_WITHIN_2MM = 0.9
FEW_WRONG = 0.01
MAX_BLIND = 0.1  # of a beam's monitor units: one sector of a half arc is less
LONG_TREATMENT_MIN = 20.0
LITTLE_GAIN_MM = 1.0


def of_training(tracking: Tracking, warnings: Sequence[str]) -> Iterator[Finding]:
    if reason := tracking.why_no_go:
        yield Finding(
            "cannot_gate", "bad", " ".join([f"This model should not gate a beam: {reason}.", *tracking.advice])
        )
    elif (sessions := tracking.sessions) and sessions.wrong > FEW_WRONG:
        yield Finding("sessions", "warn", f"With the chest bent and the beam on, {sessions.words}.")
    for name, view in tracking.views.items():
        if not view.verdict.precise:
            yield Finding("view", "warn", f"View {name}: {view.verdict.words}.")
        if view.poor_sectors:
            yield Finding("sectors", "warn", " ".join([f"View {name}.", *view.poor_sectors]))
    if tracking.recipe == "paper":
        yield Finding("recipe", "bad", "The paper's recipe never learned to say that the tumour is not there.")
    for warning in warnings:
        yield Finding("ct", "warn", warning)


def of_dry_runs(runs: Sequence[DryRun]) -> Iterator[Finding]:
    """The first run has regular breathing, which must work. Other kinds may give little beam, but no wrong beam."""
    for run in runs:
        delivery = run.chosen.delivery
        if far_s := delivery.far_outside_s + delivery.overrun_s:
            words = (
                f"{run.breathing} breathing: the beam is on for {far_s:.2f} s with the tumour over "
                f"{FAR_OUTSIDE_MM:g} mm outside the window, up to {delivery.distance_mm.worst:.1f} mm from planned."
            )
            yield Finding("outside", "bad" if delivery.far_outside_s else "warn", words)
    if brief := [run for run in runs if not run.chosen.duty_cycle >= MIN_DUTY_CYCLE]:
        first, listed = (
            brief[0],
            ", ".join(f"{run.breathing.lower()} {percent(run.chosen.duty_cycle)}" for run in brief),
        )
        words = f"The duty cycle is under {MIN_DUTY_CYCLE:.0%}: {listed}."
        if first.main_hold in tuple(Hold):
            words += f" The main hold with {first.breathing.lower()} breathing: {Hold(first.main_hold).words}."
        yield Finding("duty_cycle", "bad" if first is runs[0] else "warn", words)
    if poor := [f"{run.breathing.lower()} {percent(run.position.within_2mm)}" for run in runs if _imprecise(run)]:
        words = f"Under {MIN_WITHIN_2MM:.0%} of exposures have a position within 2 mm: {', '.join(poor)}."
        yield Finding("accuracy", "warn", words)
    if runs[0].ungated.distance_mm.p95 - runs[0].chosen.delivery.distance_mm.p95 < LITTLE_GAIN_MM:
        yield Finding("gain", "warn", f"With regular breathing, gating saves under {LITTLE_GAIN_MM:g} mm of margin.")


def _imprecise(run: DryRun) -> bool:
    return not run.position.within_2mm >= MIN_WITHIN_2MM


def of_angles(beams: list[PlannedBeam], tracking: Tracking) -> Iterator[Finding]:
    if blind := [each for each in beams if each.blind > 0]:
        units = ", ".join(
            f"{each.blind * each.monitor_units:.0f} MU ({percent(each.blind)}) of beam {each.name}" for each in blind
        )
        words = f"The tumour is hidden for {units}. Plan to avoid {', '.join(blind_arcs(tracking))}."
        if max(each.blind for each in blind) > MAX_BLIND:
            yield Finding("blind_angles", "bad", words)
        else:
            yield Finding("blind_angles", "warn", f"{words} Markers bridge about 2 s there, and then the beam is held.")
    elif (not beams or any(math.isnan(each.blind) for each in beams)) and blind_arcs(tracking):
        words = "The gate stays closed at some gantry angles, and the planning set does not say if a beam uses them."
        yield Finding("blind_angles", "warn", f"{words} Check that by hand.")


def of_plan(beams: list[PlannedBeam], duty_cycle: float) -> Iterator[Finding]:
    if not beams or any(math.isnan(each.monitor_units) for each in beams):
        words = "No plan gives the monitor units of every beam, so the treatment time is not known."
        yield Finding("monitor_units", "warn", words)
    elif any(math.isnan(each.ungated_s) for each in beams):
        words = "The plan gives no dose rate, so the treatment time is not known. Give the machine's with --dose-rate."
        yield Finding("dose_rate", "warn", words)
    elif (minutes := gated_s(beams, duty_cycle) / 60) > LONG_TREATMENT_MIN:
        yield Finding("long", "warn", f"With regular breathing, the beams of a fraction take {minutes:.0f} minutes.")
