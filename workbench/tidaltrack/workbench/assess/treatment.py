"""How long the plan's beams take, and how much of them falls at gantry angles where the tumour cannot be seen."""

import math
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from tidaltrack.protocol.geometry import Pose
from tidaltrack.protocol.manifest import Tracking
from tidaltrack.trainer.planning.patient import BeamDose, Segment

GANTRY_DEG_PER_S = 6.0  # a turn a minute, which an open gantry may not exceed


@dataclass(frozen=True)
class PlannedBeam:
    """A figure that the plan does not give is NaN."""

    name: str
    monitor_units: float
    mu_per_min: float  # the highest
    arc_deg: float
    ungated_s: float
    blind: float  # the share of its monitor units at angles where no view gives a position


def planned_beam(dose: BeamDose, tracking: Tracking, mu_per_min: float | None) -> PlannedBeam:
    """`mu_per_min` stands in for the plan's dose rate."""
    if not (segments := dose.segments):
        return PlannedBeam(dose.name, *[math.nan] * 5)
    units = np.array([each.monitor_units for each in segments])
    rates = np.array([mu_per_min or each.mu_per_min for each in segments])
    turns_deg = np.abs([each.turn_deg for each in segments])
    dosing_s = np.where(units > 0, 60 * units / rates, 0)
    return PlannedBeam(
        name=dose.name,
        monitor_units=float(units.sum()),
        mu_per_min=float(rates[units > 0].max()),
        arc_deg=float(turns_deg.sum()),
        ungated_s=float(np.maximum(dosing_s, np.nan_to_num(turns_deg) / GANTRY_DEG_PER_S).sum()),
        blind=float(np.average([_blind_share(each, tracking) for each in segments], weights=units)),
    )


def gated_s(beams: list[PlannedBeam], duty_cycle: float) -> float:
    """The gantry waits while the beam is held."""
    return sum(each.ungated_s for each in beams) / duty_cycle if beams and duty_cycle > 0 else math.nan


def _blind_share(segment: Segment, tracking: Tracking) -> float:
    if not math.isfinite(segment.turn_deg):
        return math.nan
    count = max(1, math.ceil(abs(segment.turn_deg)))
    angles_deg = (segment.gantry_deg + segment.turn_deg * (np.arange(count) + 0.5) / count) % 360
    return float(np.mean([blind_at(tracking, each) for each in angles_deg.tolist()]))


def blind_at(tracking: Tracking, gantry_deg: float) -> bool:
    verdicts = (view.verdict_at(Pose(gantry_deg)) for view in tracking.views.values())
    return all(verdict is None or verdict.blind for verdict in verdicts)


def blind_arcs(tracking: Tracking) -> list[str]:
    runs = (list(run) for blind, run in groupby(range(360), lambda deg: blind_at(tracking, deg)) if blind)
    return [f"{run[0]}° to {run[-1] + 1}°" for run in runs]
