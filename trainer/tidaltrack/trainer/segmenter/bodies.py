"""Add things that the CT does not have, each as a rounded body that may be bent."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tidaltrack.protocol.geometry import Floats
from tidaltrack.trainer.device import to_device
from tidaltrack.trainer.segmenter import hardships
from tidaltrack.trainer.segmenter.hardships import Amounts, log_uniform

OPAQUE = 3.5  # scatter fills in the shadow of anything denser


@dataclass(frozen=True)
class _Kind:
    half_width_mm: tuple[float, float]  # and its half thickness
    length: tuple[float, float]  # over its width
    reach_mm: float  # it lies within this of the tumour's edge
    beside: bool = False  # otherwise it may lie over the tumour
    core: tuple[float, float] = (1.0, 0.0)  # the size of a second body inside it, and what it adds to its density


_KINDS = {
    hardships.COLLAPSE: _Kind((6, 40), (1, 5), 12, beside=True),
    hardships.ARM: _Kind((30, 50), (10, 20), 50, core=(0.25, 1.2)),
    hardships.WIRE: _Kind((0.3, 1.6), (150, 400), 12),
    hardships.CLIP: _Kind((0.8, 6), (1, 2.5), 8),
    hardships.PORT: _Kind((8, 14), (1, 1.3), 25, core=(0.75, -1.0)),
}


def add_bodies(integrals: Tensor, circles: Floats, cell_mm: float, amounts: Amounts, rng: np.random.Generator) -> None:
    """`circles` is [n, (u, v, radius)] of the tumour, in cells."""
    rows, columns = (torch.arange(size, device=integrals.device) for size in integrals.shape[1:])
    for hardship, kind in _KINDS.items():
        chosen = np.flatnonzero(amounts[hardship])
        count, (u, v, radius) = len(chosen), circles[chosen].T
        if not count:
            continue
        half_width = log_uniform(kind.half_width_mm, count, rng) / cell_mm
        half_length = half_width * log_uniform(kind.length, count, rng)
        angle, gap = rng.uniform(0, 2 * np.pi, count), rng.random(count)
        reach = kind.reach_mm / cell_mm
        aside = 0.8 * radius + half_width + gap * reach if kind.beside else gap * (radius + reach)
        bend = rng.normal(0, cell_mm / 150, count)
        # A body that is thinner than a cell is drawn as wide as one, and as much fainter.
        width = np.hypot(half_width, 0.6)
        peak = 2 * cell_mm * amounts[hardship][chosen] * half_width**2 / width
        values = np.array([u, v, np.cos(angle), np.sin(angle), aside, bend, 1 / width, 1 / half_length, peak])
        index, values_ = to_device(integrals.device, chosen, values[..., None, None])
        u_, v_, cos, sin, aside_, bend_, per_width, per_length, peak_ = values_
        along = (columns - u_) * cos + (rows[:, None] - v_) * sin
        across = (rows[:, None] - v_) * cos - ((columns - u_) * sin + aside_) - bend_ * along.square()
        spread = (along * per_length).square_() + (across * per_width).square_()
        chords = (1 - spread).clamp_(min=0).sqrt_()
        if kind.core[1]:
            chords += kind.core[1] * (kind.core[0] ** 2 - spread).clamp_(min=0).sqrt_()
        integrals.index_add_(0, index.long(), (peak_ * chords).clamp_(max=OPAQUE))
