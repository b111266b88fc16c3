"""The first half minute without a rehearsal, from many starting points in the real traces.

python -m bench.forecast_start DATA    # DATA holds traces/; docs/results.md names their source
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
from scipy.interpolate import CubicSpline

from bench.forecast_data import LEAD_S, MARKER_NOISE_MM, PAIRED, print_header, print_row
from tidaltrack.protocol import manifest as m
from tidaltrack.protocol.decision import Decision, Sighting
from tidaltrack.protocol.geometry import Floats, View
from tidaltrack.protocol.window import DEFAULT_RADIUS_MM
from tidaltrack.runtime.forecast.forecaster import Forecaster
from tidaltrack.runtime.inputs.events import Event, Frame, MarkerSample
from tidaltrack.runtime.settings import Settings
from tidaltrack.runtime.tracker import Tracker
from tidaltrack.workbench.files.traces import read_markers

FIRST_S, SESSION_S, WARM_UP_S = 60, 30, 5
IMAGE_HZ = 15
IMAGES_S = np.arange(SESSION_S * IMAGE_HZ) / IMAGE_HZ
SIGHTING_MM, BREACH_MM = 0.15, 2.0
VIEWS = {
    "a": View.from_vectors([1000, 0, 0], [-500, 0, 0], [0, 0, -1], [0, -1, 0], 0.388, (768, 768)),
    "b": View.from_vectors([0, 0, -1000], [0, 0, 500], [1, 0, 0], [0, -1, 0], 0.388, (768, 768)),
}


@dataclass(frozen=True)
class Session:
    trace: CubicSpline  # x, y, z and the chest
    start_s: float

    def true_mm(self, time_s: Floats) -> Floats:
        """The patient is set up on the exhalations around the start."""
        usual_mm = self.trace(self.start_s + np.arange(-15, 15, 0.2))[:, :3]
        exhaled_mm = usual_mm[usual_mm[:, 1] >= np.quantile(usual_mm[:, 1], 0.8)].mean(axis=0)
        return np.asarray(self.trace(self.start_s + time_s)[:, :3] - exhaled_mm)

    def answers(self, settings: Settings, seconds: int = SESSION_S) -> list[Decision]:
        """The decision for each exposure."""
        images_s, markers_s = np.arange(seconds * IMAGE_HZ) / IMAGE_HZ, np.arange(seconds * 25) / 25
        rng, events = np.random.default_rng(int(self.start_s)), list[Event]()
        chests = rng.normal(self.trace(self.start_s + markers_s)[:, 3], MARKER_NOISE_MM)
        for at_s, chest in zip(markers_s.tolist(), chests.tolist(), strict=True):
            events.append(MarkerSample(round(at_s * 1e9), {"chest": chest}))
        for at_s, point_mm in zip(images_s.tolist(), self.true_mm(images_s), strict=True):
            for name, view in VIEWS.items():
                u, v = rng.normal(view.pixel_from_room(point_mm), SIGHTING_MM / view.mm_per_px).tolist()
                events.append(Frame(round(at_s * 1e9), name, cast(Any, Sighting(pixel=(u, v), confidence=1))))
        tracker = _tracker(settings)
        decisions = [
            each for event in sorted(events, key=lambda event: event.time_ns) for each in tracker.handle(event)
        ]
        return [each for each in decisions if each.exposure_ns is not None]

    def play(self) -> Floats:
        """For each exposure: the error, the move over the lead, the distance off plan, the bound and the gate."""
        answers = self.answers(Settings())
        later_mm, predicted_mm = (
            self.true_mm(IMAGES_S + LEAD_S),
            [each.predicted_mm or [np.nan] * 3 for each in answers],
        )
        distances_mm = np.linalg.norm([later_mm - predicted_mm, later_mm - self.true_mm(IMAGES_S), later_mm], axis=2)
        return np.vstack([distances_mm, np.array([(each.uncertainty_mm, each.gate) for each in answers], float).T])


def _tracker(settings: Settings) -> Tracker:
    """Each frame carries its sighting in place of pixels."""
    area, verdict = m.SearchArea(0, 0, 1, (8, 8)), m.Verdict(True, 1, SIGHTING_MM, 0.4, 0)
    views = {name: m.TrainedView(view, area, verdict) for name, view in VIEWS.items()}
    tracking = m.Tracking(m.Identity("", "", ""), (0, 0, 0), "default", views)
    return Tracker(
        tracking, lambda frames: {each.view: cast(Any, each.pixels) for each in frames}, Forecaster(LEAD_S), settings
    )


def sessions(data: Path, every_s: float, seconds: int = SESSION_S) -> Iterator[Session]:
    """`ten-minutes` begins as `high-motion` does, so only its second half is used. It gets a chest that trails it."""
    for name in (*PAIRED, "ten-minutes"):
        trace = read_markers([data / "traces" / f"{name}.csv"])
        trailing = np.interp(trace.time_s - 0.1, trace.time_s, -0.5 * trace.values[:, 1])
        spline = CubicSpline(trace.time_s, np.column_stack([trace.values, trailing])[:, :4])
        for start_s in np.arange(FIRST_S if name in PAIRED else 300, trace.time_s[-1] - seconds - 1, every_s):
            yield Session(spline, start_s)


def print_played(label: str, played: list[Floats]) -> None:
    error_mm, move_mm, off_plan_mm, bound_mm, gate = np.stack(played, axis=1)
    beam, cells = gate == 1, []
    for span in ((IMAGES_S >= WARM_UP_S) & (IMAGES_S < 2 * WARM_UP_S), IMAGES_S >= 2 * WARM_UP_S):
        answered = span & np.isfinite(error_mm)
        ratio = np.linalg.norm(error_mm[answered]) / np.linalg.norm(move_mm[answered])
        held, used = np.mean((error_mm <= bound_mm)[answered]), beam[span & (off_plan_mm < DEFAULT_RADIUS_MM)].mean()
        cells += [f"{ratio:.2f} ({held:.0%})", f"{used:.0%}"]
    outside_mm = off_plan_mm[beam] - DEFAULT_RADIUS_MM
    print_row(
        label,
        [
            *cells,
            f"{np.mean(outside_mm > 0):.1%}",
            f"{np.sum(outside_mm > BREACH_MM)} of {beam.sum()}",
            f"{outside_mm.max():.1f}",
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--every-s", type=float, default=13, help="between starting points")
    arguments = parser.parse_args()
    starts = list(sessions(arguments.data, arguments.every_s))
    print_header(
        f"{len(starts)} sessions", ["5 to 10 s", "Used", "10 to 30 s", "Used", "Outside", "Breaches", "Farthest, mm"]
    )
    print_played("Default", [each.play() for each in starts])


if __name__ == "__main__":
    main()
