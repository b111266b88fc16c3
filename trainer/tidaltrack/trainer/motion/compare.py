"""Learn on the first part of a recording, and let each forecast try the rest."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.forecast.forecaster import Forecast, Forecaster
from tidaltrack.runtime.forecast.history import SAME_TIME_S
from tidaltrack.runtime.forecast.rehearsal import Recording
from tidaltrack.runtime.forecast.tcn import Weights
from tidaltrack.runtime.forecast.trial import forecasts_at, predictions
from tidaltrack.trainer.motion import tune
from tidaltrack.trainer.motion.published.examples import Examples, pair_up
from tidaltrack.trainer.motion.published.fit import STEPS, fit_linear, fit_network
from tidaltrack.trainer.motion.published.networks import LSTM, TCN

WARM_UP_S = 5.0  # the held-out part is a new session, which first has to relearn the markers
NO_PREDICTION, SHIPPED, TUNED = "No prediction", "Live TCN, as shipped", "Live TCN, tuned"
MIN_HELD = 0.9  # a tuned TCN's bound must hold this often, or as often as the shipped one's


@dataclass(frozen=True)
class Comparison:
    held_out: Examples
    predicted_mm: dict[str, Floats]  # by method, for each held-out example
    live: dict[str, list[Forecast | None]]  # where one is None, `predicted_mm` has the last position
    tuned: Weights | None

    @property
    def best(self) -> str:
        """The live TCN to track with."""
        if TUNED not in self.live:
            return SHIPPED
        rmse_mm, honest = self.rmse_mm(), self._held(TUNED) >= min(MIN_HELD, self._held(SHIPPED))
        return TUNED if honest and rmse_mm[TUNED][-1] < rmse_mm[SHIPPED][-1] else SHIPPED

    def rmse_mm(self, later_mm: Floats | None = None) -> dict[str, Floats]:
        """Of x, y, z and 3D, by method: against the measured positions, unless truer ones are given."""
        later_mm = self.held_out.later_mm if later_mm is None else later_mm
        squares = {name: np.mean((mm - later_mm) ** 2, axis=0) for name, mm in self.predicted_mm.items()}
        return {name: np.sqrt([*axes, axes.sum()]) for name, axes in squares.items()}

    def warnings(self) -> list[str]:
        rmse_mm, warnings = self.rmse_mm(), []
        if sum(bool(each and each.uses_markers) for each in self.live[self.best]) < len(self.held_out.time_s) / 2:
            warnings.append(
                "the markers did not follow the tumour, so the forecast left them out for most of the held-out part. "
                "Check that the files are from one recording, and give --marker-offset-s if their clocks differ."
            )
        if rmse_mm[self.best][-1] >= rmse_mm[NO_PREDICTION][-1]:
            warnings.append("the forecast was no better than not predicting. Record longer, or with more images.")
        return warnings

    def _held(self, name: str) -> float:
        """How often the bound held, once it is widened for the noise of the positions that test it."""
        shipped = zip(self.live[SHIPPED], self.predicted_mm[NO_PREDICTION], strict=True)
        noise_mm = np.quantile([np.linalg.norm(each.position_mm - mm) if each else 0 for each, mm in shipped], 0.95)
        errors_mm = np.linalg.norm(self.predicted_mm[name] - self.held_out.later_mm, axis=1)
        return float(
            np.mean(errors_mm <= np.hypot([each.bound95_mm if each else 0 for each in self.live[name]], noise_mm))
        )


def compare(
    recording: Recording, split_s: float, lead_s: float, on_stage: Callable[[str], None], steps: int = STEPS
) -> Comparison:
    examples = pair_up(recording, lead_s)
    learned, held_out = examples.between(-np.inf, split_s - lead_s), examples.between(split_s + WARM_UP_S, np.inf)
    latest = np.searchsorted(recording.positions[:, 0], held_out.time_s + SAME_TIME_S) - 1
    unpredicted_mm = recording.positions[latest, 1:]
    predicted_mm = {NO_PREDICTION: unpredicted_mm, "Linear, markers only": fit_linear(learned)(held_out.windows)}
    for name, design in (("LSTM", LSTM), ("TCN", TCN)):
        on_stage(f"Training the published {name}")
        predicted_mm[f"Published {name}, markers only"] = fit_network(design, learned, steps).predict(held_out.windows)
    on_stage("Tuning the live TCN")
    earlier, session = recording.between(-np.inf, split_s), recording.between(split_s, np.inf)
    tuned = tune.tune(earlier, min(steps, tune.STEPS))
    on_stage("Trying it on the held-out part")
    tried = {SHIPPED: None, TUNED: tuned} if tuned else {SHIPPED: None}
    live = {
        name: forecasts_at(held_out.time_s, Forecaster(lead_s, earlier, each), session) for name, each in tried.items()
    }
    predicted_mm |= {name: predictions(forecasts, unpredicted_mm) for name, forecasts in live.items()}
    return Comparison(held_out, predicted_mm, live, tuned)
