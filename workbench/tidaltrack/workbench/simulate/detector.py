"""What a flat panel makes of a patient's line integrals: spectrum, scatter, dose, noise and read-out."""

import cv2
import numpy as np

from tidaltrack.protocol.geometry import Floats, View
from tidaltrack.runtime.backends import Image
from tidaltrack.runtime.inputs.events import Pixels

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
_CONTROL_GAIN = 0.25  # the share of its error that the exposure control takes out with each frame
_STRIPE_PITCH_MM = 8.0  # at the isocentre: each pulse of the treatment beam brightens the rows that are being read
_STRIPE_SHARE = 0.1  # of the beam's scatter


class Detector:
    """One view's tube and panel. The exposure is set on a first image, as a radiographer would."""

    def __init__(self, view: View, first: Image, target_px: Floats, dose: float, rng: np.random.Generator):
        self._view, self._rng = view, rng
        self._level_per_quantum = _TARGET_LEVEL / (dose * QUANTA_PER_MM2 * view.mm_per_px**2)
        heel = 1 + _HEEL * np.linspace(-1, 1, view.shape[1], dtype=np.float32)
        self._gain = heel * (1 + _GAIN_SPREAD * rng.standard_normal(view.shape, np.float32))
        self._exposure = self._right_exposure(self._fluence(first), target_px)

    def expose(
        self, line_integrals: Image, output: float = 1.0, beam_scatter: float = 0.0, follow_px: Floats | None = None
    ) -> Pixels:
        """A whole frame, in the view's own scale and polarity. `output` scales what reaches the panel.

        A turning view sees the patient thick and thin, so its exposure follows the brightness around `follow_px`.
        """
        fluence = self._fluence(line_integrals)
        if follow_px is not None:
            self._exposure *= (self._right_exposure(fluence, follow_px) / self._exposure) ** _CONTROL_GAIN
        pulse = output * self._exposure * self._rng.normal(1, _PULSE_SPREAD)
        level = fluence * self._gain * pulse
        if beam_scatter:
            level += min(output, 1) * beam_scatter * _TARGET_LEVEL * self._beam_pattern()
        spread = np.sqrt(level * self._level_per_quantum + _READ_NOISE**2)
        level += spread * self._rng.standard_normal(level.shape, np.float32)
        level = np.clip(cv2.GaussianBlur(level, (3, 3), _SCINTILLATOR_BLUR_PX), 1, FULL_SCALE)
        if self._view.scale == "log":
            level = np.log(level) * (FULL_SCALE / np.log(FULL_SCALE))
        if self._view.bright == "dense":
            level = FULL_SCALE - level
        return np.asarray(np.rint(level), np.uint16)

    def _right_exposure(self, fluence: Image, target_px: Floats) -> float:
        side_px, on_panel = round(40 / self._view.mm_per_px), np.clip(target_px, 0, np.array(fluence.shape[::-1]) - 1)
        return _TARGET_LEVEL / float(np.median(cv2.getRectSubPix(fluence, (side_px, side_px), on_panel.tolist())))

    def _beam_pattern(self) -> Image:
        """About 1 on average: a glow that slopes across the panel, in stripes that lie elsewhere in every frame."""
        rows, columns = self._view.shape
        pulses = np.arange(rows) * self._view.mm_per_px / _STRIPE_PITCH_MM + self._rng.uniform()
        strengths = self._rng.uniform(0.6, 1.4, int(pulses[-1]) + 1)[pulses.astype(int)]
        stripes = 1 - _STRIPE_SHARE + _STRIPE_SHARE * 4 * (pulses % 1 < 0.25) * strengths
        return np.outer(stripes.astype(np.float32), np.linspace(1.25, 0.75, columns, dtype=np.float32))

    def _fluence(self, line_integrals: Image) -> Image:
        """At the panel's resolution, from line integrals on any even grid that covers the panel edge to edge."""
        rows, columns = self._view.shape
        primary = np.asarray(sum(share * np.exp(-scale * line_integrals) for share, scale in _SPECTRUM))
        # Scatter is made in tissue, so open air beside the patient adds none.
        coarse = cv2.resize(primary * line_integrals / line_integrals.mean(), (32, 32), interpolation=cv2.INTER_AREA)
        scatter = cv2.GaussianBlur(coarse, (0, 0), _SCATTER_REACH_MM * 32 / (columns * self._view.mm_per_px))
        total = (1 - _SCATTER_SHARE) * primary + _SCATTER_SHARE * cv2.resize(scatter, primary.shape[::-1])
        return np.asarray(cv2.resize(total, (columns, rows), interpolation=cv2.INTER_LINEAR), np.float32)
