"""What a plan's beams deliver: monitor units, dose rates and gantry angles. Training needs none of it."""

import math
from contextlib import suppress
from itertools import pairwise
from typing import TypeVar

from pydicom import Dataset

from tidaltrack.protocol.geometry import turn_deg
from tidaltrack.trainer.planning.files import items, number, text
from tidaltrack.trainer.planning.patient import BeamDose, Segment

Value = TypeVar("Value")


def read_dose(plan: Dataset, beam: Dataset) -> BeamDose:
    name = text(beam, "BeamName") or text(beam, "BeamNumber")
    with suppress(ValueError, TypeError):  # a figure that is no number must not keep the plan from being trained on
        return BeamDose(name, _segments(beam, _monitor_units(plan, beam)))
    return BeamDose(name)


def _monitor_units(plan: Dataset, beam: Dataset) -> float:
    given = [
        number(each, "BeamMeterset")
        for each in items(plan, "FractionGroupSequence", "ReferencedBeamSequence")
        if number(each, "ReferencedBeamNumber") == number(beam, "BeamNumber")
    ]
    in_units = text(beam, "PrimaryDosimeterUnit").upper() in ("", "MU")
    return max(filter(None, given), default=math.nan) if in_units else math.nan


def _segments(beam: Dataset, monitor_units: float) -> tuple[Segment, ...]:
    points = items(beam, "ControlPointSequence")
    weights, rates, angles_deg = (
        _standing([number(each, key) for each in points], math.nan)
        for key in ("CumulativeMetersetWeight", "DoseRateSet", "GantryAngle")
    )
    steps = [later - earlier for earlier, later in pairwise(weights)]
    if not (0 < monitor_units < math.inf and 0 < sum(steps) < math.inf and min(steps) >= 0):
        return ()
    ways = _standing([text(each, "GantryRotationDirection").upper() or None for each in points], "")
    return tuple(
        Segment(monitor_units * step / sum(steps), rate if rate > 0 else math.nan, ends[0], _turn_deg(*ends, way))
        for step, rate, ends, way in zip(steps, rates, pairwise(angles_deg), ways, strict=False)
    )


def _standing(given: list[Value | None], unknown: Value) -> list[Value]:
    """A control point gives only what has changed."""
    values = [unknown]
    for value in given:
        values.append(values[-1] if value is None else value)
    return values[1:]


def _turn_deg(from_deg: float, to_deg: float, way: str) -> float:
    sign = {"CW": 1, "CC": -1}.get(way)
    shortest_deg = turn_deg(from_deg, to_deg)
    # A small step against the stated way is rounding, and no whole turn.
    return sign * (sign * shortest_deg % 360) if sign and abs(shortest_deg) > 0.05 else shortest_deg
