"""Check that a TCN that was tuned to the patient forecasts their breathing, as it will be served."""

from pathlib import Path

import numpy as np

from tidaltrack.protocol.errors import InputError
from tidaltrack.runtime.forecast.forecaster import Forecaster
from tidaltrack.runtime.forecast.history import Samples
from tidaltrack.runtime.forecast.rehearsal import CURE, Rehearsal, read_rehearsal
from tidaltrack.runtime.forecast.tcn import Weights
from tidaltrack.runtime.forecast.trial import forecasts_at, predictions

CHECKED_S = 45.0  # the end of the rehearsal, which `train-motion` held out
MAX_RATIO = 1.2  # to the shipped TCN's error; a tuned one was better on a somewhat different test


def check_motion(folder: Path) -> None:
    rehearsal = read_rehearsal(folder)
    if rehearsal.tuned is None:
        return
    with np.errstate(all="ignore"):  # broken weights overflow
        tuned_mm, shipped_mm = _error_mm(rehearsal, rehearsal.tuned), _error_mm(rehearsal, None)
    if not tuned_mm <= MAX_RATIO * shipped_mm:
        raise InputError(
            f"The tuned TCN forecasts the rehearsal with an error of {tuned_mm:.2f} mm, and the shipped one with "
            f"{shipped_mm:.2f} mm. No bundle was written. {CURE}"
        )


def _error_mm(rehearsal: Rehearsal, weights: Weights | None) -> float:
    session = rehearsal.recording.between(rehearsal.recording.positions[-1, 0] - CHECKED_S, np.inf)
    times_s, seen_mm = session.positions[:, 0], session.positions[:, 1:]
    forecasts = forecasts_at(times_s, Forecaster(rehearsal.lead_s, tuned=weights), session)
    errors_mm = predictions(forecasts, seen_mm) - Samples(times_s, seen_mm.T).at(times_s + rehearsal.lead_s)
    return float(np.sqrt(np.mean(np.vecdot(errors_mm, errors_mm))))
