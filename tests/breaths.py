"""Made-up breathing for the forecast's tests: breaths that vary in length and depth, and a chest that follows them."""

import numpy as np

from tidaltrack.runtime.forecast.rehearsal import Recording

EXHALE_MM = np.array([2.0, 6.0, -3.0])


def inhaled(time_s):
    phase = 2 * np.pi * time_s / 3.7 + 0.8 * np.sin(time_s / 4.3)
    return (1 + 0.2 * np.sin(time_s / 3.1)) * np.sin(phase / 2) ** 4


def tumour_mm(time_s, breath=inhaled):
    """A loop: z lags behind x and y."""
    return EXHALE_MM + np.stack([1.5 * breath(time_s), -12 * breath(time_s), 4 * breath(time_s - 0.3)], axis=-1)


def record(start_s, end_s, rate_hz=15, gain=1.0, offset=0.0, breath=inhaled, channel="chest_mm"):
    rng = np.random.default_rng(0)
    markers_s, positions_s = (np.arange(start_s * hz, end_s * hz) / hz for hz in (25, rate_hz))
    chest = offset + gain * rng.normal(8 * breath(markers_s - 0.1), 0.05)
    return Recording.of((channel,), markers_s, chest, positions_s, rng.normal(tumour_mm(positions_s, breath), 0.15))
