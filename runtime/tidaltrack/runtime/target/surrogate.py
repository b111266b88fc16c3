"""The markers as a second measurement of the breath, for when the images are poorer than they are."""

import math

import numpy as np

from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.inputs.markers import MarkerSignal

MEMORY_S, READY_S = 20.0, 3.0
LAG_S = 0.2  # the chest's change over this time makes up for its trailing the tumour
DRIFT_MM2_PER_S = 0.02  # of the tumour against the chest, which only the images show
OWN_SHARE = 0.2  # the least of the scatter that is put down to the markers


class Surrogate:
    """A regression of the images' y on the chest signal, and a Kalman filter of the drift from it."""

    def __init__(self) -> None:
        self._moments, self._seen_s = np.zeros((4, 4)), 0.0  # of the three terms and y
        self._drift_mm = self._drift_mm2 = 0.0

    def learn(self, terms: Floats, y_mm: float, error_mm: float, step_s: float) -> None:
        if breath := self.breath(terms):
            self._drift_mm2 += DRIFT_MM2_PER_S * step_s
            gain = self._drift_mm2 / (self._drift_mm2 + error_mm**2)
            self._drift_mm += gain * (y_mm - breath[0])
            self._drift_mm2 *= 1 - gain
        row = np.append(terms, y_mm - self._drift_mm) / error_mm
        kept = math.exp(-step_s / MEMORY_S)
        self._moments, self._seen_s = kept * self._moments + step_s * row[:, None] * row, kept * self._seen_s + step_s

    def breath(self, terms: Floats) -> tuple[float, float] | None:
        """y, and its error."""
        if self._seen_s < READY_S:
            return None
        moments = self._moments / self._moments[0, 0]
        weights = np.linalg.solve(moments[:3, :3] + 1e-9 * np.eye(3), moments[:3, 3])
        scatter_mm2 = max(0.0, moments[3, 3] - weights @ moments[:3, 3])
        noise_mm2 = self._seen_s / self._moments[0, 0]  # the images' own, which is no error of the markers
        scatter_mm2 = max(scatter_mm2 - noise_mm2, OWN_SHARE * scatter_mm2)
        return float(weights @ terms) + self._drift_mm, math.sqrt(scatter_mm2 + self._drift_mm2)


def terms_at(markers: MarkerSignal, time_s: float) -> Floats | None:
    now, earlier = markers.chest_at(time_s), markers.chest_at(time_s - LAG_S)
    return None if now is None or earlier is None else np.array([1, now, now - earlier])
