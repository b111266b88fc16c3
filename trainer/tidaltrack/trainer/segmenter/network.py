"""The segmenter: a small fully convolutional network with a pixel-shuffle output."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tidaltrack.trainer.onnx_graph import onnx_graph

STRIDE = 8  # an image's sides are multiples of this
COARSE = 4  # cells along the side of each place at which the heads answer
FILTER_CELLS = 8
FILTER_ORDERS = sorted(np.ndindex(4, 4), key=sum)[:12]  # of the derivative, down and across; higher ones see only noise
PLACES, PLACE_LOGITS = 12, 6.0  # along each side of the search area, and the most that a place can count against a peak
ANGLES, ANGLE_FOCUS = 24, 12.0  # how many a gantry's network is tuned at, and how narrowly each is blended in
SIZE_STEP = 0.3  # sizes differ less than errors do, so they are learned in finer steps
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
    """A fixed bank of derivatives, each brought to the same strength.

    A tumour shows by its rim, which is far weaker than the broad shapes around it. Learned filters are slow to find it.
    """

    def __init__(self) -> None:
        super().__init__()
        steps = np.arange(FILTER_CELLS) - (FILTER_CELLS - 1) / 2
        window = np.exp(-0.5 * (4.5 * steps / FILTER_CELLS) ** 2)
        by_order = np.linalg.qr(np.vander(steps, 4, increasing=True) * window[:, None])[0].T
        by_order[2] -= by_order[0] * by_order[2].sum() / by_order[0].sum()
        bank = torch.tensor(np.array([np.outer(by_order[down], by_order[across]) for down, across in FILTER_ORDERS]))
        self.convolution = nn.Conv2d(1, 2 * len(bank), FILTER_CELLS, 2, FILTER_CELLS // 2 - 1, bias=False)
        self.convolution.weight = nn.Parameter(torch.cat([bank, -bank])[:, None].float(), requires_grad=False)
        self.norm = nn.BatchNorm2d(2 * len(bank))
        self.norm.weight.data *= 1.5

    def forward(self, image: Tensor) -> Tensor:
        # The limit keeps a wire or a stripe from drowning the rest.
        return torch.tanh(self.norm(self.convolution(image))).relu()


class Heads(NamedTuple):
    """The scores, of which all but the first are still folded into squares of COARSE cells."""

    peak: Tensor  # [n, 1, rows, columns]
    outline: Tensor  # a channel for each cell of a square
    measures: Tensor  # the logarithms of the position's error in cells, and of the tumour's size

    @property
    def scores(self) -> Tensor:
        measures = nn.functional.interpolate(self.measures, self.peak.shape[2:])
        return torch.cat([self.peak, nn.functional.pixel_shuffle(self.outline, COARSE), measures], dim=1)


class Segmenter(nn.Module):
    """From [n, 1, rows, columns] to four channels of scores at the same size, which runtime.imaging.scores reads.

    Nearly all the work is done at a quarter and an eighth of the resolution, which is what makes it quick to train.
    An image of `area_shape` is the whole search area. There it also learns where the first channel's peak tends to
    be, which tells the target from a look-alike that lies where the target seldom does.
    One that `turns` reads the angle that `mark_angle` wrote, and tunes its channels to what is seen from there.
    """

    def __init__(
        self, prior_logits: tuple[float, float], area_shape: tuple[int, int] | None = None, turns: bool = False
    ) -> None:
        super().__init__()
        self.area_shape, self.turns = area_shape, turns
        self.places = nn.Parameter(torch.full((PLACES, PLACES), -0.5))
        self.first = _Filters()
        self.detail = nn.ModuleList([_Layer(2 * len(FILTER_ORDERS), 32, stride=2), _Layer(32, 32)])
        self.context = nn.ModuleList([_Layer(32, 48, stride=2), _Layer(48, 48), _Layer(48, 48, dilation=2)])
        self.widen = nn.Sequential(nn.Conv2d(48, 4 * 32, 1), nn.PixelShuffle(2))
        self.merge = _Layer(32, 32)
        self.head = nn.Conv2d(32, 2 * COARSE**2 + 2, 1)
        self.head.weight.data *= 0.3
        self.head.bias = nn.Parameter(torch.tensor([*np.repeat(prior_logits, COARSE**2), -0.7, 0]).float())

    def forward(self, image: Tensor) -> Tensor:
        return self.heads(image).scores

    def heads(self, image: Tensor) -> Heads:
        blend = None
        if self.turns:
            tuned_at = torch.arange(ANGLES, device=image.device) * (2 * torch.pi / ANGLES)
            blend = torch.softmax(ANGLE_FOCUS * torch.cos(image[:, 0, 0, :1] - tuned_at), dim=1)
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
            unlikely = PLACE_LOGITS * torch.sigmoid(4 * self.places)
            peak = peak - nn.functional.interpolate(unlikely[None, None], self.area_shape, mode="bilinear")
        return Heads(peak, outline, torch.cat([error, SIZE_STEP * size], dim=1))


def write_onnx(network: Segmenter, shape: tuple[int, int], path: Path) -> None:
    """One file, for one image of `shape`, with the batch norms folded into the convolutions."""
    path.write_bytes(onnx_graph(network, torch.zeros(1, 1, *shape), "image", "scores"))
