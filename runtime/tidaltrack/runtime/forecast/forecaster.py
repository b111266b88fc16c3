"""The online forecast: ridge regression on the recent positions."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.forecast.history import History

LAGS_S = np.arange(0, 2.01, 0.2)


@dataclass(frozen=True)
class Forecast:
    position_mm: Floats  # at the time asked for
    predicted_mm: Floats  # the lead later
    bound95_mm: float
    uses_markers: bool


class Forecaster:
    def __init__(self, lead_s: float, prior: None = None) -> None:
        self.lead_s = lead_s
        self.markers_disagree = False
        self._gram = np.eye(len(LAGS_S)) * 0.5
        self._cross = np.zeros(len(LAGS_S))
        self._weights = np.zeros(len(LAGS_S))
        self._errors_mm: deque[float] = deque(maxlen=150)
        self.restart()

    def restart(self) -> None:
        self._path = History(3, 1.2)
        self._seen: deque[Floats] = deque(maxlen=300)

    def add_markers(self, time_s: float, values: Mapping[str, float]) -> None:
        pass

    def add_position(self, time_s: float, position_mm: Floats) -> None:
        self._path.add(time_s, position_mm)
        self._seen.append(np.asarray(position_mm, float))
        if self._path.reaches_back_to(time_s - self.lead_s - LAGS_S[-1]):
            past = self._path.at(time_s - self.lead_s - LAGS_S)
            features, change = past - past[0], position_mm - past[0]
            self._errors_mm.append(float(np.linalg.norm(change - self._weights @ features)))
            self._gram += features @ features.T
            self._cross += features @ change
            self._weights = np.linalg.solve(self._gram, self._cross)

    def position_on_ray(self, time_s: float, source_mm: Floats, direction: Floats) -> Floats | None:
        if len(self._seen) < 45:
            return None
        mean, precision = np.mean(self._seen, axis=0), np.linalg.inv(np.cov(np.array(self._seen).T) + 0.05 * np.eye(3))
        along = direction @ precision @ (mean - source_mm) / (direction @ precision @ direction)
        position: Floats = source_mm + along * direction
        self._path.add(time_s, position)
        return position

    def forecast(self, time_s: float) -> Forecast | None:
        latest_s = self._path.latest_s
        if len(self._errors_mm) < 30 or time_s - latest_s > 1.2 or not self._path.reaches_back_to(latest_s - 2):
            return None
        past = self._path.at(latest_s - LAGS_S)
        bound_mm = 2 * float(np.sqrt(np.mean(np.square(list(self._errors_mm)[-30:]))))
        return Forecast(past[0], past[0] + self._weights @ (past - past[0]), bound_mm, False)


def open_forecaster(bundle_folder: Path, lead_s: float) -> Forecaster:
    return Forecaster(lead_s)
