"""Count the breaches for each second of beam on real breathing, for several pairs of beam delays.

python -m bench.breaches TRACES    # a folder of CSV files with time_s, x_mm, y_mm and z_mm, at any depth

The whole tracker runs on two views' noisy sightings, from a cold start, with no markers or rehearsal.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.interpolate import CubicSpline

from bench.delays import PAIRS_MS, STEP_S
from bench.forecast_data import print_header, print_row
from bench.forecast_start import BREACH_MM, IMAGE_HZ
from bench.tracking import decisions_of, set_up
from tidaltrack.protocol.window import DEFAULT_RADIUS_MM
from tidaltrack.runtime.settings import Settings
from tidaltrack.workbench.evaluate.beam import beam_of_spans
from tidaltrack.workbench.evaluate.spans import covers, runs


def counted(true_mm: CubicSpline, gate: list[bool], settings: Settings) -> list[float]:
    """Seconds inside the window, of beam, of beam outside it and of breach, and the number of breaches."""
    edges_s = np.arange(len(gate) + 1) / IMAGE_HZ
    time_s = np.arange(0, edges_s[-1], STEP_S)
    outside_mm = np.linalg.norm(true_mm(time_s), axis=1) - DEFAULT_RADIUS_MM
    on = covers(beam_of_spans(runs(edges_s, gate), *settings.delays_s), time_s)
    breach = on & (outside_mm > BREACH_MM)
    seconds = STEP_S * np.sum([outside_mm <= 0, on, on & (outside_mm > 0), breach], axis=1)
    return [*seconds, np.sum(breach[1:] > breach[:-1])]


def cells(counts: list[list[float]]) -> list[str]:
    inside_s, beam_s, outside_s, breach_s, breaches = np.sum(counts, axis=0)
    shares = f"{(beam_s - outside_s) / inside_s:.1%}", f"{outside_s / beam_s:.2%}", f"{breach_s / beam_s:.3%}"
    return [f"{beam_s:.0f}", *shares, f"{breaches:.0f}", f"{1000 * breaches / beam_s:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("traces", type=Path)
    parser.add_argument("--seconds", type=float, default=120, help="of each trace, at most")
    arguments = parser.parse_args()
    traces = [set_up(path) for path in sorted(arguments.traces.rglob("*.csv"))]
    print_header(f"{len(traces)} traces", ["Beam, s", "Used", "Outside", "In breach", "Breaches", "For each 1,000 s"])
    for on_ms, off_ms in ((400, 400), *PAIRS_MS):
        settings, counts = Settings(beam_on_ms=on_ms, beam_off_ms=off_ms), []
        for true_mm in traces:
            decisions = decisions_of(true_mm, min(arguments.seconds, true_mm.x[-1]), settings)
            counts.append(counted(true_mm, [each.gate for each in decisions], settings))
        print_row(f"{on_ms} / {off_ms} ms", cells(counts))


if __name__ == "__main__":
    main()
