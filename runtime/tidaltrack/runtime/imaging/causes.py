"""An image that is mostly shadow or stripes looks blank, or like nobody. Find such plainer causes of a refusal."""

import cv2
import numpy as np

from tidaltrack.protocol.decision import Hold, Sighting
from tidaltrack.runtime.backends import Image
from tidaltrack.runtime.imaging.anatomy import UNKNOWN
from tidaltrack.runtime.imaging.stripes import striped

SMOOTH_CELLS = 5  # a shadow is noisy
MIN_HIDDEN = 0.4  # of the search area
MIN_SHADOW = 4.0  # a shadow's depth, over the spread of the anatomy beside it
MIN_STRAIGHT = 0.9  # the share of the box around an open field that the field fills


def explained(refusal: Sighting, attenuation: Image) -> Sighting:
    """A flip or a wrong angle keeps its name, since a view that is merely blocked lets the other gate alone."""
    if refusal.fault is not Hold.BLANK_IMAGE and refusal is not UNKNOWN:
        return refusal
    if striped(attenuation) or striped(attenuation.T):
        hint = "stripes hide the anatomy: raise the dose, or expose between the treatment beam's pulses"
        return Sighting(fault=Hold.POOR_IMAGE, hint=hint)
    if (hidden := _hidden(attenuation)) >= MIN_HIDDEN:
        hint = f"the collimator hides {hidden:.0%} of the search area: open it"
        return Sighting(fault=Hold.FIELD_TOO_SMALL, hint=hint)
    if refusal.fault is Hold.BLANK_IMAGE:
        return Sighting(fault=Hold.BLANK_IMAGE, hint="clear the view, or raise the dose")
    return refusal


def _hidden(attenuation: Image) -> float:
    """The share that lies in a deep shadow around a four-sided field."""
    smooth = np.asarray(cv2.medianBlur(np.ascontiguousarray(attenuation), SMOOTH_CELLS), np.float32)
    grey = (255 * (smooth - smooth.min()) / (np.ptp(smooth) + 1e-9)).astype(np.uint8)
    field = cv2.threshold(grey, 0, 1, cv2.THRESH_BINARY_INV | cv2.THRESH_OTSU)[1].astype(bool)
    if field.all() or not field.any():
        return 0.0
    _, (width, height), _ = cv2.minAreaRect(np.argwhere(field))
    straight = field.sum() >= MIN_STRAIGHT * (width + 1) * (height + 1)
    deep = smooth[~field].mean() - smooth[field].mean() >= MIN_SHADOW * smooth[field].std()
    return float(1 - field.mean()) if straight and deep else 0.0
