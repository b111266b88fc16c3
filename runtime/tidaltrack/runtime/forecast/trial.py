"""Try a forecaster on a recording, as `train-motion`, `export` and the Python interface do."""

import numpy as np

from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.forecast.forecaster import Forecast, Forecaster
from tidaltrack.runtime.forecast.history import SAME_TIME_S
from tidaltrack.runtime.forecast.rehearsal import Recording


def forecasts_at(times_s: Floats, forecaster: Forecaster, session: Recording) -> list[Forecast | None]:
    """Each from the samples until its time."""
    forecasts, fed_s = [], -np.inf
    for time_s in times_s.tolist():
        forecaster.add_recording(session.between(fed_s, time_s + SAME_TIME_S))
        fed_s = time_s + SAME_TIME_S
        forecasts.append(forecaster.forecast(fed_s))
    return forecasts


def predictions(forecasts: list[Forecast | None], unpredicted_mm: Floats) -> Floats:
    """A missing forecast counts as not predicting."""
    return np.array([each.predicted_mm if each else mm for each, mm in zip(forecasts, unpredicted_mm, strict=True)])
