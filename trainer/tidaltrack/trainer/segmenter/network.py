"""The segmenter: a small fully convolutional network with a pixel-shuffle output."""

from pathlib import Path

import torch
from torch import Tensor, nn

from tidaltrack.trainer.onnx_graph import onnx_graph

STRIDE = 8  # an image's sides are multiples of this
PLACES, PLACE_LOGITS = 12, 6.0  # along each side of the search area, and the most that a place can count against a peak


def _layer(inputs: int, outputs: int, *, size: int = 3, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    padding = dilation * (size - 1) // 2
    convolution = nn.Conv2d(inputs, outputs, size, stride, padding, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Segmenter(nn.Module):
    """From [n, 1, rows, columns] to two channels of scores at the same size.

    Nearly all the work is done at a quarter and an eighth of the resolution, which is what makes it quick to train.
    An image of `area_shape` is the whole search area. There it also learns where the first channel's peak tends to
    be, which tells the target from a look-alike that lies where the target seldom does.
    """

    def __init__(self, prior_logits: tuple[float, float], area_shape: tuple[int, int] | None = None) -> None:
        super().__init__()
        self.area_shape, self.places = area_shape, nn.Parameter(torch.full((PLACES, PLACES), -0.5))
        self.detail = nn.Sequential(_layer(1, 16, size=4, stride=2), _layer(16, 32, stride=2), _layer(32, 32))
        self.context = nn.Sequential(
            _layer(32, 48, stride=2),
            _layer(48, 48),
            _layer(48, 48, dilation=2),
            nn.Conv2d(48, 4 * 32, 1),
            nn.PixelShuffle(2),
        )
        self.merge = _layer(32, 32)
        self.head = nn.Conv2d(32, 2 * 16, 1)
        assert self.head.bias is not None
        self.head.bias.data = torch.tensor(prior_logits).repeat_interleave(16)

    def forward(self, image: Tensor) -> Tensor:
        detail = self.detail(image)
        scores = nn.functional.pixel_shuffle(self.head(self.merge(detail + self.context(detail))), 4)
        if image.shape[2:] != self.area_shape:
            return scores
        unlikely = PLACE_LOGITS * torch.sigmoid(4 * self.places)
        against = torch.stack([unlikely, torch.zeros_like(unlikely)])[None]
        return scores - nn.functional.interpolate(against, self.area_shape, mode="bilinear")


def write_onnx(network: Segmenter, shape: tuple[int, int], path: Path) -> None:
    """One file, for one image of `shape`, with the batch norms folded into the convolutions."""
    path.write_bytes(onnx_graph(network, torch.zeros(1, 1, *shape), "image", "scores"))
