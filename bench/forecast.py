"""Compare the forecasts on real recordings, and try the live one in harder conditions.

python -m bench.forecast DATA    # DATA holds traces/ and markers/; docs/results.md names their sources
"""

import argparse
import copy
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from bench.forecast_data import (
    LEAD_S,
    Case,
    marker_recordings,
    paired_traces,
    print_header,
    print_row,
    rmse_mm,
)
from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.forecast.forecaster import Forecast, Forecaster
from tidaltrack.runtime.forecast.history import SAME_TIME_S
from tidaltrack.runtime.forecast.trial import predictions
from tidaltrack.trainer.motion.compare import NO_PREDICTION, WARM_UP_S, compare


@dataclass(frozen=True)
class Condition:
    rehearsal: bool = True
    markers: bool = True
    gain: float = 1.0
    offset: float = 0.0
    ahead_s: tuple[float, ...] = (LEAD_S,)
    every: int = 1  # of the positions
    dropped: float = 0.0  # share of the positions and of the marker samples


CONDITIONS = {
    "Markers reversed, 1.3 times the gain, 30 mm off": Condition(gain=-1.3, offset=30),
    "No markers": Condition(markers=False),
    "No rehearsal": Condition(rehearsal=False),
    "Neither": Condition(rehearsal=False, markers=False),
    "A fifth of all samples lost": Condition(dropped=0.2),
    "5 images a second": Condition(every=3),
    "1 image a second": Condition(every=15),
    "The same, no rehearsal": Condition(every=15, rehearsal=False),
    "The same with a rehearsal, 1.5 s ahead": Condition(every=15, ahead_s=(1.5,)),
}
HORIZONS = Condition(ahead_s=(0, 0.1, 0.4, 0.7, 1.0, 1.5, 2.0, 2.5))  # in millimetres: at 0 there is no ratio


def held_pct(forecasts: list[Forecast | None], later_mm: Floats) -> float:
    pairs = [(each, mm) for each, mm in zip(forecasts, later_mm, strict=True) if each]
    return 100 * float(np.mean([np.linalg.norm(each.predicted_mm - mm) <= each.bound95_mm for each, mm in pairs]))


def print_methods(cases: list[Case], noise_free: bool) -> None:
    """Ratios to not predicting. With `noise_free`, both are judged by the truth, and that one starts from it too."""
    comparisons = [compare(case.recording, case.split_s, LEAD_S, lambda _: None) for case in cases]
    errors_mm, unpredicted_mm, held = [], [], []
    for case, comparison in zip(cases, comparisons, strict=True):
        time_s = comparison.held_out.time_s
        later_mm = case.true_mm(time_s + LEAD_S) if noise_free else comparison.held_out.later_mm
        now_mm = case.true_mm(time_s) if noise_free else comparison.predicted_mm[NO_PREDICTION]
        errors_mm.append(comparison.rmse_mm(later_mm))
        unpredicted_mm.append(rmse_mm(now_mm - later_mm))
        held.append(held_pct(comparison.live[comparison.best], later_mm))
    print_header("Forecast", [*(case.name for case in cases), "Mean"])
    print_row("No prediction, mm", [*(f"{mm:.2f}" for mm in unpredicted_mm), ""])
    for method in list(errors_mm[0])[1:]:
        ratios = [errors[method][-1] / mm for errors, mm in zip(errors_mm, unpredicted_mm, strict=True)]
        print_row(method, [f"{ratio:.3f}" for ratio in (*ratios, np.mean(ratios))])
    print_row("Kept", [*(each.best for each in comparisons), ""])
    print_row("Its 95% bound held", [*(f"{pct:.1f}%" for pct in held), ""])


def try_condition(case: Case, rehearsed: Forecaster, condition: Condition) -> list[str]:
    """For each horizon, the error and how often the bound held."""
    session = case.recording.between(case.split_s, np.inf)
    time_s = session.positions[session.positions[:, 0] >= case.split_s + WARM_UP_S, 0]
    time_s = time_s[time_s <= time_s[-1] - max(condition.ahead_s)]
    rng, markers, positions = np.random.default_rng(0), session.markers.copy(), session.positions[:: condition.every]
    markers[:, 1:] = condition.gain * markers[:, 1:] + condition.offset
    markers = markers[(rng.random(len(markers)) >= condition.dropped) & condition.markers]
    session = replace(session, markers=markers, positions=positions[rng.random(len(positions)) >= condition.dropped])
    forecaster, forecasts = copy.deepcopy(rehearsed) if condition.rehearsal else Forecaster(LEAD_S), []
    for start_s, end_s in pairwise([-np.inf, *(time_s + SAME_TIME_S)]):
        forecaster.add_recording(session.between(start_s, end_s))
        forecasts.append([forecaster.forecast(end_s, ahead_s) for ahead_s in condition.ahead_s])
    last_seen_mm, cells = session.positions[session.positions[:, 0].searchsorted(time_s, "right") - 1, 1:], []
    for ahead_s, column in zip(condition.ahead_s, map(list, zip(*forecasts, strict=True)), strict=True):
        later_mm = case.true_mm(time_s + ahead_s)
        error_mm = rmse_mm(predictions(column, last_seen_mm) - later_mm)
        error = (
            f"{error_mm:.2f} mm"
            if condition is HORIZONS
            else f"{error_mm / rmse_mm(case.true_mm(time_s) - later_mm):.2f}"
        )
        cells.append(f"{error} ({held_pct(column, later_mm):.0f}%)")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    cases = paired_traces(data)
    rehearsed = [(case, Forecaster(LEAD_S, case.recording.between(0, case.split_s))) for case in cases]
    print_header("Ahead, s", [case.name for case in cases])
    for ahead_s, *cells in zip(HORIZONS.ahead_s, *(try_condition(*each, HORIZONS) for each in rehearsed), strict=True):
        print_row(f"{ahead_s:g}", cells)
    print_header("Condition", [case.name for case in cases])
    for name, condition in CONDITIONS.items():
        print_row(name, [cell for each in rehearsed for cell in try_condition(*each, condition)])
    print_methods(cases, noise_free=True)
    print_methods(marker_recordings(data), noise_free=False)


if __name__ == "__main__":
    main()
