"""Look for the tumour everywhere in an image: a small fully convolutional network with a pixel-shuffle output."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tidaltrack.runtime.imaging.scores import PEAK_RADIUS
from tidaltrack.trainer.onnx_graph import onnx_graph
from tidaltrack.trainer.segmenter.filters import derivatives

STRIDE = 8  # an image's sides are multiples of this
COARSE = 4  # cells along the side of each place at which the heads answer
FILTER_CELLS = 8
FILTER_ORDERS = sorted(np.ndindex(4, 4), key=sum)[:12]  # of the derivative, down and across; higher ones see only noise
PLACES, PLACE_LOGITS = 12, 6.0  # along each side of the search area, and the most that a place can count against a peak
ANGLES, ANGLE_FOCUS = 24, 12.0  # how many a gantry's network is tuned at, and how narrowly each is blended in
SIZE_STEP = 0.3  # sizes differ less than errors do, so they are learned in finer steps
USUAL_RADIUS_CELLS = 11.0  # the weights measure a tumour against this, so that they suit any
TUNING_RATE = 3.0  # each angle is in few images, so it learns this much faster than the other weights


class _Layer(nn.Module):
    def __init__(self, inputs: int, outputs: int, *, stride: int = 1, dilation: int = 1) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False)
        self.norm = nn.BatchNorm2d(outputs)
        # For each angle, a gain and an offset for each channel.
        self.by_angle = nn.Parameter(torch.tensor([1 / TUNING_RATE, 0]).repeat_interleave(outputs).repeat(ANGLES, 1))

    def forward(self, image: Tensor, blend: Tensor | None = None) -> Tensor:
        features: Tensor = self.norm(self.convolution(image))
        if blend is not None:
            gain, offset = (TUNING_RATE * blend @ self.by_angle)[:, :, None, None].chunk(2, dim=1)
            features = torch.addcmul(offset, features, gain)
        return features.relu_()


class _Filters(nn.Module):
    """A fixed bank of derivatives, each brought to the same strength. Learned filters are slow to find a rim."""

    def __init__(self) -> None:
        super().__init__()
        by_order = derivatives(FILTER_CELLS, FILTER_CELLS / 4.5, 4)
        bank = torch.tensor(np.array([np.outer(by_order[down], by_order[across]) for down, across in FILTER_ORDERS]))
        self.convolution = nn.Conv2d(1, 2 * len(bank), FILTER_CELLS, 2, FILTER_CELLS // 2 - 1, bias=False)
        self.convolution.weight.data = torch.cat([bank, -bank])[:, None].float()
        self.norm = nn.BatchNorm2d(2 * len(bank))
        self.norm.weight.data *= 3
        self.requires_grad_(False)

    def forward(self, image: Tensor) -> Tensor:
        # The limit keeps a wire or a stripe from dominating the rest.
        filtered: Tensor = self.norm(self.convolution(image))
        return (filtered.sigmoid() - 0.5).relu_()


class Heads(NamedTuple):
    """The scores, of which all but the first are still folded into squares of COARSE cells."""

    peak: Tensor  # [n, 1, rows, columns]
    outline: Tensor  # a channel for each cell of a square
    measures: Tensor  # the logarithms of the position's error in cells, and of the tumour's size

    @property
    def scores(self) -> Tensor:
        measures = nn.functional.interpolate(self.measures, self.peak.shape[2:])
        return torch.cat([self.peak, nn.functional.pixel_shuffle(self.outline, COARSE), measures], dim=1)

    def around(self, cells: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Read the peak around each whole cell of [n, peak, (u, v)]: its centroid, its measures and its log-odds."""
        (rows, columns), side = self.peak.shape[2:], 2 * PEAK_RADIUS + 1
        steps = torch.arange(side**2, device=cells.device)
        u = cells[..., :1].clamp(PEAK_RADIUS, columns - 1 - PEAK_RADIUS) + (steps % side - PEAK_RADIUS)
        v = cells[..., 1:].clamp(PEAK_RADIUS, rows - 1 - PEAK_RADIUS) + (steps // side - PEAK_RADIUS)
        logits = self.peak.flatten(1).gather(1, (v * columns + u).flatten(1)).view(u.shape)
        places = (v // COARSE * (columns // COARSE) + u // COARSE).flatten(1)[:, None].expand(-1, 2, -1)
        weights = logits.softmax(dim=2)
        measures = self.measures.flatten(2).gather(2, places).view(-1, 2, *u.shape[1:]) * weights.detach()[:, None]
        centroids = (weights[:, :, None] * torch.stack([u, v], dim=2)).sum(dim=3)
        return centroids, measures.sum(dim=3).transpose(1, 2), logits.logsumexp(dim=2)


class Finder(nn.Module):
    """From [n, 1, rows, columns] to four channels of scores at the same size, which runtime.imaging.scores reads.

    Nearly all the work is done at a quarter and an eighth of the resolution, which is what makes it quick to train.
    An image of `area_shape` is the whole search area. There it also learns where the first channel's peak tends to
    be, which tells the target from a look-alike that lies where the target seldom does.
    One that `turns` reads the angle that `mark_angle` wrote, and tunes its channels to what is seen from there.
    """

    def __init__(
        self,
        prior_logits: tuple[float, float],
        area_shape: tuple[int, int] | None = None,
        turns: bool = False,
        radius_cells: float = USUAL_RADIUS_CELLS,
    ) -> None:
        super().__init__()
        self.area_shape, self.turns = area_shape, turns
        self.planned_size = math.log(radius_cells / USUAL_RADIUS_CELLS)
        self.places = nn.Parameter(torch.full((1, 1, PLACES, PLACES), -0.5))
        self.first = _Filters()
        self.detail = nn.ModuleList([_Layer(2 * len(FILTER_ORDERS), 32, stride=2), _Layer(32, 32)])
        self.context = nn.ModuleList([_Layer(32, 48, stride=2), _Layer(48, 48), _Layer(48, 48, dilation=2)])
        self.widen = nn.Sequential(nn.Conv2d(48, 4 * 32, 1), nn.PixelShuffle(2))
        self.merge = _Layer(32, 32)
        self.head = nn.Conv2d(32, 2 * COARSE**2 + 2, 1)
        self.head.weight.data *= 0.3
        self.head.bias = nn.Parameter(torch.tensor([*np.repeat(prior_logits, COARSE**2), -0.7, 0]).float())

    def forward(self, image: Tensor) -> Tensor:
        return self.heads(image, self.blend(self.angles(image))).scores

    def angles(self, image: Tensor) -> Tensor:
        return image[:, 0, 0, 0]

    def blend(self, angles: Tensor) -> Tensor | None:
        """[n, ANGLES]: how much each tuned angle counts."""
        if not self.turns:
            return None
        tuned_at = torch.arange(ANGLES, device=angles.device) * (2 * torch.pi / ANGLES)
        return torch.softmax(ANGLE_FOCUS * torch.cos(angles[:, None] - tuned_at), dim=1)

    def heads(self, image: Tensor, blend: Tensor | None) -> Heads:
        detail = self.first(image)
        for layer in self.detail:
            detail = layer(detail, blend)
        context = detail
        for layer in self.context:
            context = layer(context, blend)
        merged = self.merge(detail + self.widen(context), blend)
        folded, outline, error, size = self.head(merged).split([COARSE**2, COARSE**2, 1, 1], dim=1)
        peak = nn.functional.pixel_shuffle(folded, COARSE)
        if image.shape[2:] == self.area_shape:
            unlikely = PLACE_LOGITS * torch.sigmoid(4.0 * self.places)  # with an int, torch 2.9 cannot export it
            peak = peak - nn.functional.interpolate(unlikely, self.area_shape, mode="bilinear")
        return Heads(peak, outline, torch.cat([error, SIZE_STEP * size - self.planned_size], dim=1))


def write_onnx(network: Finder, shape: tuple[int, int], path: Path) -> None:
    """One file, for one image of `shape`, with the batch norms folded into the convolutions."""
    path.write_bytes(onnx_graph(network, torch.zeros(1, 1, *shape), "image", "scores"))
