"""End a training early if every view learns its tumour quickly. A hard tumour's training is left as it was."""

from collections.abc import Mapping
from threading import Barrier, BrokenBarrierError

import numpy as np

from tidaltrack.protocol.manifest import Recipe, TrainedView
from tidaltrack.trainer.segmenter.finder import Finder
from tidaltrack.trainer.segmenter.held_out import Examples
from tidaltrack.trainer.segmenter.verdict import answer

STEPS_APART = {False: 700, True: 1400}  # between two checks, by whether a view is on a gantry
IMAGES, LEARNED = 128, 0.85  # of ordinary days, and the share of them that must be within 1 mm
TIMES = 3  # it goes on to this many times the steps that that took, since hard days are learned last


class EarlyStop:
    def __init__(self, views: Mapping[str, TrainedView], examples: Mapping[str, Examples], recipe: Recipe) -> None:
        self._views, self._examples, self._recipe = views, examples, recipe
        self._apart = STEPS_APART[any(view.geometry.on_gantry for view in views.values())]
        self._shares, self._learned = dict.fromkeys(views, 0.0), False
        self._barrier = Barrier(len(views), self._decide)

    def last_step(self, name: str, network: Finder, step: int, planned: int) -> int:
        """The step at which to end. Each view's thread asks after every step, and now and then waits for the others."""
        if step % self._apart or TIMES * step >= planned:
            return planned
        self._shares[name] = _within_1mm(network, self._views[name], self._examples[name], self._recipe)
        try:
            self._barrier.wait()
        except BrokenBarrierError:
            return planned
        return TIMES * step if self._learned else planned

    def leave(self) -> None:
        """A view has ended, so no other may wait for it."""
        self._barrier.abort()

    def _decide(self) -> None:
        self._learned = min(self._shares.values()) >= LEARNED


def _within_1mm(network: Finder, view: TrainedView, examples: Examples, recipe: Recipe) -> float:
    shown, training = np.flatnonzero(examples.ordinary & np.isfinite(examples.cells[:, 0])), network.training
    chosen = shown[np.linspace(0, len(shown) - 1, IMAGES).astype(int)]
    misses = answer(network, examples.images[chosen], view, recipe).cells - examples.cells[chosen]
    network.train(training)
    return float(np.mean(np.hypot(*misses.T) * view.geometry.mm_per_px * view.area.binning < 1))
