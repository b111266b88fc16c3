"""Our segmenter: the finder, then the refiner at the likeliest places."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tidaltrack.runtime.imaging.scores import CANDIDATES, PEAK_RADIUS
from tidaltrack.trainer.segmenter.filters import without_stripes
from tidaltrack.trainer.segmenter.finder import ANGLES, Finder, Heads
from tidaltrack.trainer.segmenter.refiner import Guess, Refiner
from tidaltrack.trainer.segmenter.scene import Scene

PRIOR_LOGITS = (-8.0, -3.0)
DRAWN_SIGMA_CELLS = 0.65  # narrow enough to lie within what the runtime reads, and wide enough to have a true centroid
MIN_OTHER_ODDS = 1e-4


class Segmenter(Finder):
    def __init__(self, scenes: Sequence[Scene]) -> None:
        view, turns = scenes[0].view, scenes[0].gantry_deg is not None
        super().__init__(PRIOR_LOGITS, view.shape, turns, scenes[0].path.radius_mm / view.mm_per_px)
        self.refiner = Refiner(scenes, ANGLES if self.turns else 1)

    def forward(self, image: Tensor) -> Tensor:
        """The answers, drawn as the finder's scores would be if it were that precise. So they flip with an image.

        The odds that lie at none of them are spread evenly.
        """
        heads, _, answers, log_rest = self.stages(image)
        count, _, rows, columns = image.shape
        cells, log_errors, log_sizes, log_odds = (each.view(count, CANDIDATES, -1, 1) for each in answers)
        down, across = _log_gaussian(cells[:, :, 1], rows), _log_gaussian(cells[:, :, 0], columns)
        gaussians = (log_odds + down[..., None] + across[:, :, None]).split(1, dim=1)
        own = torch.cat([log_errors, log_sizes], dim=2)[..., None].unbind(dim=1)
        peak, measures = gaussians[0], own[0]
        for gaussian, its_measures in zip(gaussians[1:], own[1:], strict=True):
            peak, measures = torch.maximum(peak, gaussian), torch.where(gaussian > peak, its_measures, measures)
        floor = (log_rest.exp() / (rows * columns) + 1e-30).log()[..., None, None]
        return heads._replace(peak=torch.maximum(peak, floor), measures=measures).scores

    def stages(self, image: Tensor, near: Tensor | None = None) -> tuple[Heads, Guess, Guess, Tensor]:
        """The finder's scores, its guesses, what the refiner makes of them, and the log-odds of any other place.

        Each image's guesses follow each other. With cells to be `near`, it has only the nearest.
        """
        clear, angles = without_stripes(image), self.angles(image)
        blend = self.blend(angles)
        heads = self.heads(clear, blend)
        with torch.no_grad():
            cells, measures, log_odds = heads.around(_peaks(heads.peak[:, 0]))
            first = log_odds[:, :1]  # the other odds are shares of these, which cannot overflow
            total = (heads.peak.flatten(1) - first).exp().sum(dim=1, keepdim=True)
            rest = total - (log_odds - first).exp().sum(dim=1, keepdim=True)
            found = torch.cat([cells, measures, log_odds[..., None]], dim=2)
            if near is not None:
                nearest = (cells - near[:, None]).square().sum(dim=2, keepdim=True).argmin(dim=1, keepdim=True)
                found = found.take_along_dim(nearest, dim=1)
            found = found.flatten(0, 1)
            guess = Guess(found[:, :2], found[:, 2], found[:, 3], found[:, 4])
        answer = self.refiner(clear, guess, angles, blend)
        return heads, guess, answer, first + rest.clamp(min=MIN_OTHER_ODDS).log()


def _peaks(logits: Tensor) -> Tensor:
    """[n, CANDIDATES, (u, v)]: the best cells that lie so far apart that their peaks share none."""
    (_, rows, columns), peaks = logits.shape, []
    down, across = (torch.arange(size, device=logits.device).float() for size in (rows, columns))
    while True:
        best = logits.flatten(1).argmax(dim=1, keepdim=True)
        u, v = best % columns, best // columns
        peaks.append(torch.stack([u, v], dim=2))
        if len(peaks) == CANDIDATES:
            return torch.cat(peaks, dim=1)
        near_v, near_u = ((steps - at.float()).abs() <= 2 * PEAK_RADIUS for steps, at in ((down, v), (across, u)))
        logits = logits - (1e3 * near_v.float())[:, :, None] * near_u.float()[:, None]


def _log_gaussian(centres: Tensor, size: int) -> Tensor:
    distances = (torch.arange(size, device=centres.device).float() - centres) / DRAWN_SIGMA_CELLS
    return (-0.5 * distances**2).log_softmax(dim=2)
