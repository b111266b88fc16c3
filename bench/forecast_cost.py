"""What the online forecast costs an exposure, on one thread.

python -m bench.forecast_cost DATA    # DATA holds traces/
"""

import argparse
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from bench.forecast_data import LEAD_S, LEARN_S, paired_traces, print_header, print_row
from tidaltrack.runtime.forecast.forecaster import Forecaster
from tidaltrack.runtime.forecast.rehearsal import Recording


def costs_ms(forecaster: Forecaster, session: Recording) -> list[float]:
    costs = []
    for time_s, event in session.events():
        if isinstance(event, dict):
            forecaster.add_markers(time_s, event)
            continue
        start_s = time.perf_counter()
        forecaster.add_position(time_s, event)
        forecaster.forecast(time_s)
        costs.append(1000 * (time.perf_counter() - start_s))
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    recording = paired_traces(data)[0].recording.between(0, LEARN_S)
    print_header("Images a second", ["Median, ms", "99th percentile, ms", "Ratio", "Learning the rehearsal, s"])
    for rate_hz in (15, 60):
        start_s = time.perf_counter()
        forecaster = Forecaster(LEAD_S, recording)
        loading_s = time.perf_counter() - start_s
        session = paired_traces(data, rate_hz)[0].recording.between(LEARN_S, np.inf)
        median, worst = np.percentile(costs_ms(forecaster, session), [50, 99])
        print_row(str(rate_hz), [f"{median:.2f}", f"{worst:.2f}", f"{worst / median:.1f}", f"{loading_s:.1f}"])


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
