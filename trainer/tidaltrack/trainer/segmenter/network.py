"""The segmenter: a small fully convolutional network with a pixel-shuffle output."""

from pathlib import Path

import torch
from torch import Tensor, nn

from tidaltrack.trainer.onnx_graph import onnx_graph

STRIDE = 8  # an image's sides are multiples of this


def _layer(inputs: int, outputs: int, *, size: int = 3, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    padding = dilation * (size - 1) // 2
    convolution = nn.Conv2d(inputs, outputs, size, stride, padding, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Segmenter(nn.Module):
    """From [n, 1, rows, columns] to two channels of scores at the same size.

    Nearly all the work is done at a quarter and an eighth of the resolution, which is what makes it quick to train.
    """

    def __init__(self, prior_logits: tuple[float, float]) -> None:
        super().__init__()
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
        return nn.functional.pixel_shuffle(self.head(self.merge(detail + self.context(detail))), 4)


def write_onnx(network: Segmenter, shape: tuple[int, int], path: Path) -> None:
    """One file, for one image of `shape`, with the batch norms folded into the convolutions."""
    path.write_bytes(onnx_graph(network, torch.zeros(1, 1, *shape), "image", "scores"))
