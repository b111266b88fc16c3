"""Stretches of time, as rows of (start, end) that are in order and do not overlap."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tidaltrack.protocol.geometry import Floats


def runs(edges_s: Floats, flags: ArrayLike) -> Floats:
    """Each unbroken run of flagged stretches. There is one more edge than there are flags."""
    return edges_s[np.flatnonzero(np.diff(np.concatenate([[0], np.asarray(flags, int), [0]])))].reshape(-1, 2)


def joined(spans: Floats) -> Floats:
    """Of spans that start in order, but may overlap or be empty."""
    spans = spans[spans[:, 1] > spans[:, 0]]
    ends = np.maximum.accumulate(spans[:, 1])
    first = spans[:, 0] > np.append(-np.inf, ends[:-1])
    return np.column_stack([spans[first, 0], ends[np.roll(first, -1)]])


def covers(spans: Floats, time_s: Floats) -> NDArray[np.bool_]:
    return np.asarray(np.searchsorted(spans.ravel(), time_s, "right") % 2 == 1)


def without(spans: Floats, others: Floats) -> Floats:
    edges_s = np.unique(np.concatenate([spans.ravel(), others.ravel()]))
    middles_s = (edges_s[1:] + edges_s[:-1]) / 2
    return runs(edges_s, covers(spans, middles_s) & ~covers(others, middles_s))


def lengths_s(spans: Floats) -> Floats:
    return spans[:, 1] - spans[:, 0]
