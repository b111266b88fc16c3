"""What the live forecast costs an exposure, on one thread: before the decision is published, and after.

python -m bench.forecast_cost DATA    # DATA holds traces/
"""

import argparse
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from bench.forecast_data import LEAD_S, LEARN_S, paired_traces, print_header, print_row
from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.forecast.forecaster import Forecaster
from tidaltrack.runtime.forecast.rehearsal import Recording
from tidaltrack.runtime.gate.curve import curve_horizons_s


def costs_ms(forecaster: Forecaster, session: Recording) -> list[Floats]:
    costs = []
    for time_s, event in session.events():
        if isinstance(event, dict):
            forecaster.add_markers(time_s, event)
            continue
        start_s = time.thread_time()
        forecaster.add_position(time_s, event)
        for ahead_s in curve_horizons_s(LEAD_S):
            forecaster.forecast(time_s, ahead_s)
        decided_s = time.thread_time()
        forecaster.catch_up()
        costs.append(1000 * np.diff([start_s, decided_s, time.thread_time()]))
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    recording = paired_traces(data)[0].recording.between(0, LEARN_S)
    print_header("Images a second", ["Median, ms", "99%, ms", "After it, ms", "99%, ms", "Loading the rehearsal, s"])
    for rate_hz in (15, 60):
        start_s = time.thread_time()
        forecaster = Forecaster(LEAD_S, recording)
        loading_s = time.thread_time() - start_s
        session = paired_traces(data, rate_hz)[0].recording.between(LEARN_S, LEARN_S + 40)
        figures = np.percentile(costs_ms(forecaster, session), [50, 99], axis=0).T.ravel()
        print_row(str(rate_hz), [*(f"{ms:.2f}" for ms in figures), f"{loading_s:.1f}"])


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
