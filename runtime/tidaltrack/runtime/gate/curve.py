"""Give a decision the curve that a collimator can follow."""

import math
from collections.abc import Mapping

from msgspec.structs import replace

from tidaltrack.protocol.decision import CurvePoint, Decision
from tidaltrack.runtime.forecast.forecaster import Forecast

STEP_S, LEAST_S = 0.2, 0.7
PAST_LEAD_S = 0.25  # a reader whose delay is the lead goes on along the curve until the next decision


def curve_horizons_s(lead_s: float) -> list[float]:
    """Each is a forecast that the decision waits for, so they are few. More would not bring the curve any closer."""
    return sorted({STEP_S, 2 * STEP_S, lead_s, max(LEAST_S, lead_s + PAST_LEAD_S)})


def with_curve(
    decision: Decision, from_ns: int, forecasts: Mapping[float, Forecast], lead_s: float, lasting95_mm: float
) -> Decision:
    """From the decision's position, which is for `from_ns`, through the horizons. It needs them all."""
    now_mm, bound_mm, horizons_s = decision.position_mm, decision.position_uncertainty_mm, curve_horizons_s(lead_s)
    if now_mm is None or bound_mm is None or not all(each in forecasts for each in horizons_s):
        return decision
    points = {0.0: CurvePoint(from_ns, now_mm, bound_mm)}
    for ahead_s in horizons_s:
        x, y, z = forecasts[ahead_s].predicted_mm.tolist()
        bound_mm = math.hypot(forecasts[ahead_s].bound95_mm, lasting95_mm)
        points[ahead_s] = CurvePoint(from_ns + round(1e9 * ahead_s), (x, y, z), bound_mm)
    # The slope at the start of a parabola through three points.
    axes_mm = zip(now_mm, points[STEP_S].position_mm, points[2 * STEP_S].position_mm, strict=True)
    x, y, z = ((4 * second - 3 * first - third) / (2 * STEP_S) for first, second, third in axes_mm)
    return replace(decision, curve=tuple(points.values()), velocity_mm_per_s=(x, y, z))
