"""Gate a simulated beam that starts and stops with different delays, on the real traces.

python -m bench.delays DATA    # DATA holds traces/; docs/results.md names their source
"""

import argparse
from pathlib import Path

import numpy as np

from bench.forecast_data import print_header, print_row
from bench.forecast_start import BREACH_MM, IMAGE_HZ, Session, sessions
from tidaltrack.protocol.geometry import Floats
from tidaltrack.protocol.window import DEFAULT_RADIUS_MM
from tidaltrack.runtime.settings import Settings
from tidaltrack.workbench.evaluate.beam import beam_of_spans
from tidaltrack.workbench.evaluate.spans import covers, runs

SESSION_S, WARM_UP_S, STEP_S = 110, 10, 0.01
PAIRS_MS = ((1490, 340), (85, 45))
SCATTER_S = 0.1  # the standard deviation of a slow linac's beam-on delay


def opened_s(session: Session, settings: Settings) -> Floats:
    gate = [each.gate for each in session.answers(settings, SESSION_S)]
    return runs(np.arange(len(gate) + 1) / IMAGE_HZ, gate)


def judged(starts: list[Session], beams_s: list[Floats]) -> list[str]:
    time_s = np.arange(0, SESSION_S, STEP_S)
    outside_mm = np.linalg.norm([each.true_mm(time_s) for each in starts], axis=2) - DEFAULT_RADIUS_MM
    on = np.array([covers(each, time_s) for each in beams_s])
    return [
        f"{on[(outside_mm <= 0) & (time_s >= WARM_UP_S)].mean():.1%}",
        f"{np.mean(outside_mm[on] > 0):.1%}",
        f"{np.sum(outside_mm[on] > BREACH_MM) * STEP_S:.2f}",
        f"{outside_mm[on].max():.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--every-s", type=float, default=300, help="between starting points")
    arguments = parser.parse_args()
    starts, rng = list(sessions(arguments.data, arguments.every_s, SESSION_S)), np.random.default_rng(0)
    print_header(f"{len(starts)} sessions", ["Used", "Outside", "Breach, s", "Farthest, mm"])
    for on_ms, off_ms in PAIRS_MS:
        name, on_s, off_s = f"{on_ms} / {off_ms} ms", on_ms / 1000, off_ms / 1000
        one_lead = [opened_s(each, Settings(lead_ms=on_ms)) for each in starts]  # past a settings file's range
        print_row(f"{name}, one lead", judged(starts, [beam_of_spans(each, on_s, off_s) for each in one_lead]))
        both = [opened_s(each, Settings(beam_on_ms=on_ms, beam_off_ms=off_ms)) for each in starts]
        print_row(f"{name}, two delays", judged(starts, [beam_of_spans(each, on_s, off_s) for each in both]))
        if on_s > 1:
            beams_s = [beam_of_spans(each, rng.normal(on_s, SCATTER_S, len(each)), off_s) for each in both]
            print_row("The same, with a start that scatters", judged(starts, beams_s))


if __name__ == "__main__":
    main()
