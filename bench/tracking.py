"""Follow real breathing with a simulated collimator, with the forecast and without, beside gating.

python -m bench.tracking TRACES    # a folder of CSV files with time_s, x_mm, y_mm and z_mm, at any depth

The whole tracker runs on two views' noisy sightings, with no markers or rehearsal. Figures are means over the traces.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.interpolate import CubicSpline

from bench.forecast_data import print_header, print_row
from bench.forecast_start import IMAGE_HZ, SIGHTING_MM, VIEWS
from tidaltrack.protocol import manifest as m
from tidaltrack.protocol.decision import Decision, Sighting
from tidaltrack.protocol.geometry import Pose
from tidaltrack.runtime.settings import Settings
from tidaltrack.runtime.target.couch import Spread as PathSpread
from tidaltrack.workbench.assess.collimator import CYCLE_S, follow
from tidaltrack.workbench.assess.dry_runs import LEARNING_S, decided
from tidaltrack.workbench.evaluate.accuracy import Spread, spread
from tidaltrack.workbench.evaluate.beam import beam_of_spans
from tidaltrack.workbench.evaluate.spans import covers, runs
from tidaltrack.workbench.files.traces import read_markers

DELAYS_MS = (150, 230, 450)
_AREA, _VERDICT = m.SearchArea(0, 0, 1, (8, 8)), m.Verdict(True, 1, SIGHTING_MM, 0.4, 0)
TRACKING = m.Tracking(
    m.Identity("", "", ""), (0, 0, 0), "default", {name: m.TrainedView(v, _AREA, _VERDICT) for name, v in VIEWS.items()}
)


def set_up(path: Path) -> CubicSpline:
    """The true position, with the exhalations of the first half minute at the isocentre."""
    trace = read_markers([path])
    time_s, path_mm = trace.time_s - trace.time_s[0], trace.values[:, :3]
    first_mm = path_mm[time_s < 30]
    exhaled = first_mm @ PathSpread.of(first_mm).axis_towards(np.array(TRACKING.exhale_direction))
    return CubicSpline(time_s, path_mm - first_mm[exhaled >= np.quantile(exhaled, 0.75)].mean(axis=0))


def decisions_of(true_mm: CubicSpline, seconds: float, settings: Settings) -> list[Decision]:
    images_s, rng, seen = np.arange(0, seconds, 1 / IMAGE_HZ), np.random.default_rng(0), []
    for at_s, point_mm in zip(images_s.tolist(), true_mm(images_s), strict=True):
        pixels = {name: rng.normal(v.pixel_from_room(point_mm), SIGHTING_MM / v.mm_per_px) for name, v in VIEWS.items()}
        sightings = {name: Sighting(pixel=tuple(pixel.tolist()), confidence=1) for name, pixel in pixels.items()}
        seen.append((round(at_s * 1e9), Pose(), sightings))
    return decided(TRACKING, settings, seen)


def figures(duty_cycle: float, distance_mm: Spread, within_bound: float = np.nan) -> list[float]:
    return [100 * duty_cycle, distance_mm.rms, distance_mm.p95, distance_mm.worst, 100 * within_bound]


def judged(true_mm: CubicSpline, decisions: list[Decision], seconds: float) -> dict[str, list[float]]:
    time_s = np.arange(LEARNING_S, seconds, CYCLE_S)
    edges_s = np.array([*(each.time_ns / 1e9 for each in decisions), seconds])
    gated = covers(beam_of_spans(runs(edges_s, [each.gate for each in decisions]), *Settings().delays_s), time_s)
    away_mm = np.linalg.norm(true_mm(time_s), axis=1)
    rows = {"Neither": figures(1, spread(away_mm)), "Gated, 400 ms": figures(gated.mean(), spread(away_mm[gated]))}
    for delay_ms in DELAYS_MS:
        done = follow(decisions, true_mm, (LEARNING_S, seconds), Settings(lead_ms=delay_ms))
        rows[f"Following, {delay_ms} ms"] = figures(done.duty_cycle, done.distance_mm, done.within_bound)
        rows[f"The same at {delay_ms} ms, with no forecast"] = figures(done.duty_cycle, done.unforecast_mm)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("traces", type=Path)
    parser.add_argument("--seconds", type=float, default=60, help="judged of each trace, at most")
    arguments = parser.parse_args()
    results, speeds = [], []
    for path in sorted(arguments.traces.rglob("*.csv")):
        true_mm = set_up(path)
        seconds = min(LEARNING_S + arguments.seconds, true_mm.x[-1])
        results.append(judged(true_mm, decisions := decisions_of(true_mm, seconds, Settings()), seconds))
        followed = [each for each in decisions if each.may_follow and each.time_ns >= 1e9 * LEARNING_S]
        true = true_mm([each.curve[0].time_ns / 1e9 for each in followed], 1)
        errors = np.reshape([each.velocity_mm_per_s for each in followed], (-1, 3)) - true
        speeds.append([spread(np.linalg.norm(each, axis=1)).rms for each in (errors, true)])
    columns = ["Beam on, %", "RMS, mm", "95%, mm", "Farthest, mm", "Within the bound, %"]
    print_header(f"{len(results)} traces", columns)
    for name in results[0]:
        means = [spread([each[name][column] for each in results]).mean for column in range(len(columns))]
        print_row(name, ["" if np.isnan(x) else f"{x:.{n}f}" for x, n in zip(means, (0, 2, 2, 1, 0), strict=True)])
    print("\nThe velocity's RMS error is {:.1f} mm/s, at an RMS speed of {:.1f}.".format(*np.nanmean(speeds, axis=0)))


if __name__ == "__main__":
    main()
