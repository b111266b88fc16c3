"""Fit a predictor that sees only the markers."""

import copy
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from tidaltrack.protocol.geometry import Floats
from tidaltrack.trainer.motion.published.examples import WINDOW, Examples
from tidaltrack.trainer.motion.published.networks import Design

STEPS = 800
BATCH = 64
CHECK_EVERY = 50
CHECKED_SHARE = 0.15


class Predictor(nn.Module):
    """A network between the markers' own units and millimetres in the room."""

    def __init__(self, design: Design, examples: Examples) -> None:
        super().__init__()
        self.window = design.window
        self.network = design.build(examples.windows.shape[1])
        offset, spread = _standard(examples)
        self.marker_offset, self.marker_spread = nn.Buffer(_tensor(offset)), nn.Buffer(_tensor(spread))
        self.centre_mm = nn.Buffer(_tensor(examples.later_mm.mean(axis=0)))
        self.spread_mm = max(0.1, float(np.sqrt(examples.later_mm.var(axis=0).sum())))

    def forward(self, markers: Tensor) -> Tensor:
        position: Tensor = self.network((markers - self.marker_offset) / self.marker_spread)
        return self.centre_mm + self.spread_mm * position

    def predict(self, windows: Floats) -> Floats:
        with torch.no_grad():
            return np.asarray(self(_tensor(windows[..., -self.window :])).numpy(), float)


def fit_network(design: Design, examples: Examples, steps: int = STEPS, seed: int = 0) -> Predictor:
    """Adam on the squared error. It keeps the weights that did best on the last examples, which it does not learn."""
    torch.manual_seed(seed)
    predictor = Predictor(design, examples)
    windows, later_mm = _tensor(examples.windows[..., -design.window :]), _tensor(examples.later_mm)
    learned = int(len(windows) * (1 - CHECKED_SHARE))
    optimiser = torch.optim.Adam(predictor.parameters(), design.learning_rate, fused=True)
    best_mm2, best = np.inf, predictor
    for step in range(1, steps + 1):
        batch = torch.randint(learned, (BATCH,))
        optimiser.zero_grad()
        nn.functional.mse_loss(predictor(windows[batch]), later_mm[batch]).backward()
        optimiser.step()
        if step % CHECK_EVERY == 0:
            errors_mm = predictor.predict(examples.windows[learned:]) - examples.later_mm[learned:]
            error_mm2 = float(np.mean(errors_mm**2))
            if error_mm2 < best_mm2:
                best_mm2, best = error_mm2, copy.deepcopy(predictor)
    return best


def fit_linear(examples: Examples) -> Callable[[Floats], Floats]:
    """Ridge regression on the samples that the TCN reads."""
    offset, spread = _standard(examples)
    centre_mm = examples.later_mm.mean(axis=0)

    def features(windows: Floats) -> Floats:
        return ((windows[..., -WINDOW:] - offset) / spread).reshape(len(windows), -1)

    known = features(examples.windows)
    penalty = 1e-3 * len(known) * np.eye(known.shape[1])
    weights = np.linalg.solve(known.T @ known + penalty, known.T @ (examples.later_mm - centre_mm))
    return lambda windows: np.asarray(centre_mm + features(windows) @ weights)


def _standard(examples: Examples) -> tuple[Floats, Floats]:
    """Each channel's mean and spread, [channel, 1]. One that hardly moves is not magnified to match the others."""
    spread = examples.windows.std(axis=(0, 2))[:, None]
    return examples.windows.mean(axis=(0, 2))[:, None], np.maximum(spread, 0.1 * spread.max() or 1.0)


def _tensor(values: Floats) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)
