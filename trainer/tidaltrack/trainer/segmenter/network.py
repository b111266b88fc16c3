"""Our segmenter: the finder, then the refiner where the finder points."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from tidaltrack.trainer.segmenter.filters import without_stripes
from tidaltrack.trainer.segmenter.finder import ANGLES, Finder, Heads
from tidaltrack.trainer.segmenter.refiner import Guess, Refiner
from tidaltrack.trainer.segmenter.scene import Scene

PRIOR_LOGITS = (-8.0, -3.0)
DRAWN_SIGMA_CELLS = 0.65  # narrow enough to lie within what the runtime reads, and wide enough to have a true centroid
LEAST_DOUBT = 1e-4


class Segmenter(Finder):
    def __init__(self, scenes: Sequence[Scene], views: int = 1) -> None:
        super().__init__(PRIOR_LOGITS, scenes[0].view.shape, turns=scenes[0].gantry_deg is not None, views=views)
        self.refiner = Refiner(scenes, ANGLES if self.turns else 1)

    def forward(self, image: Tensor) -> Tensor:
        """The answer, drawn as the finder's scores would be if it were that precise. So it flips with an image."""
        heads, _, answer = self.stages(image)
        down, across = _bell(answer.cells[:, 1], image.shape[2]), _bell(answer.cells[:, 0], image.shape[3])
        peak = ((answer.log_odds[:, None] + down)[:, :, None] + across[:, None]).clamp(min=-100)[:, None]
        measures = torch.stack([answer.log_errors, answer.log_sizes], dim=1)[:, :, None, None]
        return heads._replace(peak=peak, measures=measures).scores

    def stages(self, image: Tensor) -> tuple[Heads, Guess, Guess]:
        """The finder's scores, its best guess, and what the refiner makes of that."""
        angles, clear = self.angles(image), without_stripes(image)
        blend = self.blend(angles)
        heads = self.heads(clear, angles, blend)
        with torch.no_grad():
            logits, columns = heads.peak.flatten(1), image.shape[3]
            best = logits.argmax(dim=1)
            cells, measures, log_mass = heads.around(torch.stack([best % columns, best // columns], dim=1))
            log_confidence = log_mass - functional.softplus(logits.logsumexp(dim=1))
            log_odds = log_confidence - (1 - log_confidence.exp()).clamp(min=LEAST_DOUBT).log()
            guess = Guess(cells, measures[:, 0], measures[:, 1], log_odds)
        return heads, guess, self.refiner(clear, guess, angles, blend)


def _bell(centres: Tensor, size: int) -> Tensor:
    distances = (torch.arange(size, device=centres.device) - centres[:, None]) / DRAWN_SIGMA_CELLS
    return (-0.5 * distances**2).log_softmax(dim=1)
