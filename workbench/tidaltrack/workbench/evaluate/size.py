"""The tumour's size against the plan's, and when it has changed for good."""

import numpy as np
from numpy.typing import ArrayLike

NOTABLE_CHANGE = 0.15  # of the diameter, which is measured to 5 or 10%
LASTING_S = 5.0  # more than a breath, over which the tumour's outline changes


def lasting_ratio(time_s: ArrayLike, ratio: ArrayLike) -> float:
    """The median of its diameter over the plan's; NaN unless it was measured for long enough."""
    times_s, ratios = np.asarray(time_s, float), np.asarray(ratio, float)
    known = np.isfinite(ratios)
    measured_s = np.diff(times_s[known]).clip(0, LASTING_S / 2).sum()
    return float(np.median(ratios[known])) if measured_s >= LASTING_S else np.nan


def changed(ratio: float) -> bool:
    return round(abs(ratio - 1), 2) > NOTABLE_CHANGE


def change_words(ratio: float) -> str:
    return f"{abs(ratio - 1):.0%} {'wider' if ratio > 1 else 'narrower'} than on the planning CT"
