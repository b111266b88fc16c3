"""The segmenter: a small fully convolutional network with a pixel-shuffle output."""

from pathlib import Path

import torch
from torch import Tensor, nn

from tidaltrack.trainer.onnx_graph import onnx_graph

STRIDE = 8  # an image's sides are multiples of this
PLACES, PLACE_LOGITS = 12, 6.0  # along each side of the search area, and the most that a place can count against a peak
ANGLES, ANGLE_FOCUS = 24, 12.0  # how many a gantry's network is tuned at, and how narrowly each is blended in
TUNING_RATE = 3.0  # each angle is in few images, so it learns this much faster than the other weights


class _Layer(nn.Module):
    def __init__(self, inputs: int, outputs: int, *, size: int = 3, stride: int = 1, dilation: int = 1) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(inputs, outputs, size, stride, dilation * (size - 1) // 2, dilation, bias=False)
        self.norm = nn.BatchNorm2d(outputs)
        # For each angle, a gain and an offset for each channel.
        self.by_angle = nn.Parameter(torch.tensor([1 / TUNING_RATE, 0]).repeat_interleave(outputs).repeat(ANGLES, 1))

    def forward(self, image: Tensor, blend: Tensor | None = None) -> Tensor:
        features: Tensor = self.norm(self.convolution(image))
        if blend is not None:
            gain, offset = (TUNING_RATE * blend @ self.by_angle)[:, :, None, None].chunk(2, dim=1)
            features = torch.addcmul(offset, features, gain)
        return features.relu_()


class Segmenter(nn.Module):
    """From [n, 1, rows, columns] to two channels of scores at the same size.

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
        self.first = _Layer(1, 16, size=4, stride=2)
        self.detail = nn.ModuleList([_Layer(16, 32, stride=2), _Layer(32, 32)])
        self.context = nn.ModuleList([_Layer(32, 48, stride=2), _Layer(48, 48), _Layer(48, 48, dilation=2)])
        self.widen = nn.Sequential(nn.Conv2d(48, 4 * 32, 1), nn.PixelShuffle(2))
        self.merge = _Layer(32, 32)
        self.head = nn.Conv2d(32, 2 * 16, 1)
        assert self.head.bias is not None
        self.head.bias.data = torch.tensor(prior_logits).repeat_interleave(16)

    def forward(self, image: Tensor) -> Tensor:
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
        scores = nn.functional.pixel_shuffle(self.head(self.merge(detail + self.widen(context), blend)), 4)
        if image.shape[2:] != self.area_shape:
            return scores
        unlikely = PLACE_LOGITS * torch.sigmoid(4 * self.places)
        against = torch.stack([unlikely, torch.zeros_like(unlikely)])[None]
        return scores - nn.functional.interpolate(against, self.area_shape, mode="bilinear")


def write_onnx(network: Segmenter, shape: tuple[int, int], path: Path) -> None:
    """One file, for one image of `shape`, with the batch norms folded into the convolutions."""
    path.write_bytes(onnx_graph(network, torch.zeros(1, 1, *shape), "image", "scores"))
