"""What the TCN reads: the last seconds of the positions and the markers, on one grid whatever their own rates."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.forecast.history import SAME_TIME_S, Samples

PATCHES, PATCH, STEP_S = 27, 6, 1 / 15  # the grid is read in patches of a few steps
LAGS_S = np.arange(PATCHES * PATCH + 1)[::-1] * STEP_S
MOVING, CHEST = 4, 3  # the signals: the position along the path's three axes, and the chest
SIGNED = (PATCH + 1) * MOVING  # a patch has each step's signals less its last one's, and then those themselves
INPUTS, SUMMARIES = SIGNED + 2 * PATCH, 8  # and each step's time to the nearest image, and to the nearest chest sample
MIN_MOVE_MM = 0.3
_NO_ROUGHNESS = np.log(1e-4) / 3 + 1.5
UNSEEN_S = 1.0  # this far from any sample, nothing is known of a signal
TREND_S = 0.1  # the chest goes on from its last sample as it did over this long

Singles = NDArray[np.float32]


@dataclass(frozen=True)
class Windows:
    """Every array's first axis is the moment that is forecast from."""

    patches: Singles  # [n, PATCHES, INPUTS], oldest first
    summaries: Singles  # [n, SUMMARIES]: how rough each signal is, the sizes of the motion, and the stated error
    signals: Floats  # [n, lag, MOVING]: the same motion on the plain grid, for a regression
    origin_mm: Floats  # [n, 3]: the latest position
    axes: Floats  # [n, 3, 3]: columns are the path's axes, the main one first
    scale_mm: Floats  # [n]: the RMS move over a patch, which is the unit of the TCN's answers
    noise_mm2: Floats  # [n]: the mean square scatter of a position

    def points_mm(self, moves: Floats) -> Floats:
        """Where these moves, [horizon, axis], lead from a single window."""
        return np.asarray(self.origin_mm + self.scale_mm * moves @ self.axes[0].T)


def read_windows(at_s: Floats, path: Samples, chest: Samples | None, axes: Floats, error_mm: Floats) -> Windows:
    """No sample later than its own time reaches a window.

    `chest` is in millimetres along the main axis. `error_mm` is a position's stated RMS error, or 0 if there is none.
    """
    count, grid_s = len(at_s), at_s[:, None] - LAGS_S
    before_s, after_s, no_image = _around(path, grid_s)
    points_mm = path.at(held_s := np.minimum(grid_s, after_s))
    signals_mm, no_chest = np.zeros((*grid_s.shape, MOVING)), np.ones(grid_s.shape)
    if chest:
        _, known_s, no_chest = _around(chest, grid_s)
        last_s = known_s[:, -1:]
        chest_mm, before_mm, after_mm, earlier_mm = (
            np.interp(np.minimum(each_s, last_s), chest.times_s, chest.values[0])
            for each_s in (grid_s, before_s, after_s, last_s - TREND_S)
        )
        trend_mm = chest_mm[:, -1:] - earlier_mm
        chest_mm += trend_mm * np.minimum(np.maximum(grid_s - last_s, 0) / TREND_S, 1)
        # Between images, and since the last, the tumour is first taken to have moved as the chest did.
        share = np.maximum(held_s - before_s, 0) / (after_s - before_s + SAME_TIME_S)
        between_mm = (chest_mm - before_mm - share * (after_mm - before_mm)) * np.minimum(no_image / TREND_S, 1)
        points_mm += between_mm[..., None] * axes[:, None, :, 0]
        signals_mm[..., CHEST] = chest_mm
    signals_mm[..., :CHEST] = points_mm @ axes
    seen = 1.001 - np.minimum(no_image, no_chest)[:, None]

    def mean(values: Floats) -> Floats:
        """[n, 1, signal], over the steps at which anything is known."""
        weights = seen[..., : values.shape[1]]
        return np.asarray(weights @ values / weights.sum(axis=2, keepdims=True))

    signals_mm -= mean(signals_mm)
    changes_mm = signals_mm[:, 1:-2] - signals_mm[:, 2:-1]
    # Breathing hardly shows in a third difference, and white noise does so 20 times over.
    rough_mm2 = mean(np.square(signals_mm[:, 3:] - signals_mm[:, :-3] + 3 * changes_mm))[:, 0] / 20
    size_mm, move_mm = (
        np.sqrt(mean(np.square(each))[..., :CHEST].sum(axis=2) + MIN_MOVE_MM**2)
        for each in (signals_mm, signals_mm[:, PATCH:] - signals_mm[:, :-PATCH])
    )
    ends_mm, patches = signals_mm[:, PATCH::PATCH], np.empty((count, PATCHES, INPUTS), np.float32)
    steps_mm = signals_mm[:, :-1].reshape(count, PATCHES, PATCH, MOVING) - ends_mm[:, :, None]
    patches[..., : SIGNED - MOVING] = steps_mm.reshape(count, PATCHES, -1) * (2 / move_mm[..., None])
    patches[..., SIGNED - MOVING : SIGNED] = ends_mm / size_mm[..., None]
    patches[..., SIGNED:-PATCH] = no_image[:, 1:].reshape(count, PATCHES, PATCH)
    patches[..., -PATCH:] = (1 - no_chest[:, 1:].reshape(count, PATCHES, PATCH)) / 2
    stated = error_mm[:, None] > 0
    summaries = np.concatenate(
        [
            np.log(rough_mm2 / move_mm**2 + 1e-4) / 3 + 1.5,
            np.log(move_mm) - 0.5,
            2 * np.log(size_mm / move_mm) - 1,
            stated,
            stated * (np.log(error_mm[:, None] / move_mm + 0.02) + 1.5),
        ],
        axis=1,
        dtype=np.float32,
    )
    signals, noise_mm2 = signals_mm / move_mm[..., None], rough_mm2[:, :CHEST].sum(axis=1)
    return Windows(patches, summaries, signals, points_mm[:, -1], axes, move_mm[:, 0], noise_mm2)


def hide_chest(patches: Singles, summaries: Singles) -> None:
    """Make one window's inputs those of a session without markers, in place."""
    patches[:, CHEST:SIGNED:MOVING] = patches[:, -PATCH:] = 0
    summaries[CHEST] = _NO_ROUGHNESS


def _around(samples: Samples, grid_s: Floats) -> tuple[Floats, Floats, Floats]:
    """The times of the samples on either side of each step, and how far the nearer is, as a share of UNSEEN_S."""
    times_s = samples.times_s
    passed = times_s.searchsorted(grid_s + SAME_TIME_S)
    before = np.maximum(passed - 1, 0)
    before_s, after_s = times_s[before], times_s[np.minimum(passed, before[:, -1:])]
    apart_s = np.minimum(np.abs(grid_s - before_s), np.abs(after_s - grid_s))
    return before_s, after_s, np.minimum(apart_s / UNSEEN_S, 1)
