"""What a flat panel makes of a patient's line integrals: spectrum, scatter, dose, noise and read-out."""

import cv2
import numpy as np

from tidaltrack.protocol.geometry import Floats, View
from tidaltrack.runtime.backends import Image
from tidaltrack.runtime.events import Pixels

FULL_SCALE = 65535
QUANTA_PER_MM2 = 9000.0  # detected behind the target at a dose of 1, for each square millimetre at the isocentre
_TARGET_LEVEL = 6000.0  # where the exposure control puts the target's surroundings
_SPECTRUM = ((0.45, 1.25), (0.55, 0.8))  # share of the beam, and its attenuation against the CT's: it hardens
_SCATTER_SHARE = 0.3
_SCATTER_REACH_MM = 40.0
_SCINTILLATOR_BLUR_PX = 0.55
_HEEL = 0.08
_GAIN_SPREAD = 0.004
_PULSE_SPREAD = 0.015
_READ_NOISE = 8.0


class Detector:
    """One view's tube and panel. The exposure is set once, on a first image, as a radiographer would."""

    def __init__(self, view: View, first: Image, target_px: Floats, dose: float, rng: np.random.Generator):
        self._view, self._rng = view, rng
        self._level_per_quantum = _TARGET_LEVEL / (dose * QUANTA_PER_MM2 * view.mm_per_px**2)
        heel = 1 + _HEEL * np.linspace(-1, 1, view.shape[1], dtype=np.float32)
        self._gain = heel * (1 + _GAIN_SPREAD * rng.standard_normal(view.shape, np.float32))
        side_px = round(40 / view.mm_per_px)
        near_target = cv2.getRectSubPix(self._fluence(first), (side_px, side_px), target_px.tolist())
        self._exposure = _TARGET_LEVEL / float(np.median(near_target))

    def expose(self, line_integrals: Image, output: float = 1.0) -> Pixels:
        """A whole frame, in the view's own scale and polarity. `output` scales what reaches the panel."""
        pulse = output * self._exposure * self._rng.normal(1, _PULSE_SPREAD)
        level = self._fluence(line_integrals) * self._gain * pulse
        spread = np.sqrt(level * self._level_per_quantum + _READ_NOISE**2)
        level += spread * self._rng.standard_normal(level.shape, np.float32)
        level = np.clip(cv2.GaussianBlur(level, (3, 3), _SCINTILLATOR_BLUR_PX), 1, FULL_SCALE)
        if self._view.scale == "log":
            level = np.log(level) * (FULL_SCALE / np.log(FULL_SCALE))
        if self._view.bright == "dense":
            level = FULL_SCALE - level
        return np.asarray(np.rint(level), np.uint16)

    def _fluence(self, line_integrals: Image) -> Image:
        """At the panel's resolution, from line integrals on any even grid that covers the panel edge to edge."""
        rows, columns = self._view.shape
        primary = np.asarray(sum(share * np.exp(-scale * line_integrals) for share, scale in _SPECTRUM))
        # Scatter is made in tissue, so open air beside the patient adds none.
        coarse = cv2.resize(primary * line_integrals / line_integrals.mean(), (32, 32), interpolation=cv2.INTER_AREA)
        scatter = cv2.GaussianBlur(coarse, (0, 0), _SCATTER_REACH_MM * 32 / (columns * self._view.mm_per_px))
        total = (1 - _SCATTER_SHARE) * primary + _SCATTER_SHARE * cv2.resize(scatter, primary.shape[::-1])
        return np.asarray(cv2.resize(total, (columns, rows), interpolation=cv2.INTER_LINEAR), np.float32)
