"""The ablations of Chang et al. on the three-marker recordings: markers used, filter size and residual connections.

python -m bench.forecast_ablations DATA    # DATA holds markers/
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from bench.forecast_data import LEAD_S, Case, marker_recordings, print_header, print_row, rmse_mm
from tidaltrack.trainer.motion.published.examples import pair_up
from tidaltrack.trainer.motion.published.fit import fit_network
from tidaltrack.trainer.motion.published.networks import TCN, Tcn

TWO = ("UAC", "UCC")
VARIANTS = {
    "As published, from two markers": (TWO, Tcn),
    "From UAC only": (("UAC",), Tcn),
    "From UCC only": (("UCC",), Tcn),
    "From all three, the target too": (("LAC", *TWO), Tcn),
    **{f"Filter size {size}": (TWO, partial(Tcn, filter_size=size)) for size in (1, 3, 5)},
    "No residual connections": (TWO, partial(Tcn, residual=False)),
}


def held_out_mm(case: Case, build: partial[Tcn] | type[Tcn], seed: int) -> float:
    examples = pair_up(case.recording, LEAD_S)
    learned, held_out = examples.between(-np.inf, case.split_s - LEAD_S), examples.between(case.split_s, np.inf)
    predictor = fit_network(replace(TCN, build=build), learned, seed=seed)
    return rmse_mm(predictor.predict(held_out.windows) - held_out.later_mm)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=1, help="trainings to average")
    arguments = parser.parse_args()
    print_header("TCN, 3D RMSE in mm", [*(case.name for case in marker_recordings(arguments.data)), "Mean"])
    for name, (inputs, build) in VARIANTS.items():
        errors_mm = [
            np.mean([held_out_mm(case, build, seed) for seed in range(arguments.seeds)])
            for case in marker_recordings(arguments.data, inputs)
        ]
        print_row(name, [f"{mm:.2f}" for mm in (*errors_mm, np.mean(errors_mm))])


if __name__ == "__main__":
    main()
