"""Learn on the first part of a recording, and let each forecast try the rest."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.forecast.forecaster import Forecast, Forecaster
from tidaltrack.runtime.forecast.history import SAME_TIME_S
from tidaltrack.runtime.forecast.rehearsal import Recording
from tidaltrack.trainer.motion.examples import Examples, pair_up
from tidaltrack.trainer.motion.fit import STEPS, fit_linear, fit_network
from tidaltrack.trainer.motion.networks import LSTM, TCN

WARM_UP_S = 5.0  # the held-out part is a new session, which first has to relearn the markers
NO_PREDICTION, DEFAULT = "No prediction", "Default"


@dataclass(frozen=True)
class Comparison:
    held_out: Examples
    predicted_mm: dict[str, Floats]  # by method, for each held-out example
    default: list[Forecast | None]  # where it is None, `predicted_mm` has the last position
    graph: bytes  # the TCN

    def rmse_mm(self, later_mm: Floats | None = None) -> dict[str, Floats]:
        """Of x, y, z and 3D, by method: against the measured positions, unless truer ones are given."""
        later_mm = self.held_out.later_mm if later_mm is None else later_mm
        squares = {name: np.mean((mm - later_mm) ** 2, axis=0) for name, mm in self.predicted_mm.items()}
        return {name: np.sqrt([*axes, axes.sum()]) for name, axes in squares.items()}

    def warnings(self) -> list[str]:
        rmse_mm, warnings = self.rmse_mm(), []
        if sum(bool(each and each.uses_markers) for each in self.default) < len(self.default) / 2:
            warnings.append(
                "the markers did not follow the tumour, so the default left them out for most of the held-out part. "
                "Check that the files are from one recording, and give --marker-offset-s if their clocks differ."
            )
        if rmse_mm[DEFAULT][-1] >= rmse_mm[NO_PREDICTION][-1]:
            warnings.append("the default was no better than not predicting. Record longer, or with more images.")
        return warnings


def compare(
    recording: Recording, split_s: float, lead_s: float, on_stage: Callable[[str], None], steps: int = STEPS
) -> Comparison:
    examples = pair_up(recording, lead_s)
    learned, held_out = examples.between(-np.inf, split_s - lead_s), examples.between(split_s + WARM_UP_S, np.inf)
    latest = np.searchsorted(recording.positions[:, 0], held_out.time_s + SAME_TIME_S) - 1
    unpredicted_mm = recording.positions[latest, 1:]
    predicted_mm = {NO_PREDICTION: unpredicted_mm, "Linear": fit_linear(learned)(held_out.windows)}
    on_stage("Training the LSTM")
    predicted_mm["LSTM"] = fit_network(LSTM, learned, steps).predict(held_out.windows)
    on_stage("Training the TCN")
    tcn = fit_network(TCN, learned, steps)
    predicted_mm["TCN"] = tcn.predict(held_out.windows)
    on_stage("Trying the default forecast")
    forecaster = Forecaster(lead_s, recording.between(-np.inf, split_s))
    forecasts = forecasts_at(held_out.time_s, forecaster, recording.between(split_s, np.inf))
    predicted_mm[DEFAULT] = predictions(forecasts, unpredicted_mm)
    return Comparison(held_out, predicted_mm, forecasts, tcn.to_onnx())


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
