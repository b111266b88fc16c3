"""The treatment beam's pulses and a panel's faults draw whole lines, which can drown a thick patient's anatomy."""

import cv2
import numpy as np

from tidaltrack.runtime.backends import Image

MIN_LINES, MIN_IN_LINES = 10, 0.5  # kinks that run right across the image, and their share of all kinks' power
COARSE_CELLS = 8.0  # what varies more slowly than this from line to line is left


def striped(attenuation: Image) -> bool:
    """Along its rows."""
    kinks = np.diff(attenuation, 2, axis=0)
    lines = kinks.mean(axis=1) ** 2
    return bool(lines.mean() > MIN_IN_LINES * np.mean(kinks**2) and np.sum(lines > lines.max() / 9) >= MIN_LINES)


def unstriped(attenuation: Image) -> Image:
    """An image without stripes is left alone, since its own straight edges help to tell the gantry's angle."""
    for _ in range(2):
        if striped(attenuation):
            lines = attenuation.mean(axis=1, keepdims=True)
            attenuation = attenuation - lines + cv2.GaussianBlur(lines, (1, 0), 1, sigmaY=COARSE_CELLS)
        attenuation = attenuation.T
    return attenuation
