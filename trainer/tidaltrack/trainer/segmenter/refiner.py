"""Place a tumour that has been found to a fraction of a cell, and say how far off that may be."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tidaltrack.trainer.segmenter.rings import COMPARED, FILTERS, SECTORS, Rings
from tidaltrack.trainer.segmenter.scene import Scene

WIDTH, LAYERS = 48, 3
FROM_RIM = range(-24, 8)  # the rings that have weights of their own, in cells; those beyond share the last ones
SIZE_STEP = 0.1  # how far a size usually has to be corrected
PLACE_RATE = 3.0  # each sector and angle is in few of the numbers, so they learn this much faster


class Guess(NamedTuple):
    cells: Tensor  # [n, (u, v)]
    log_errors: Tensor  # in cells
    log_sizes: Tensor
    log_odds: Tensor  # that this is the tumour


class Refiner(nn.Module):
    """Each sector of the rings votes for a move, and says how sure it is. One that a rib crosses counts for less.

    It leaves the odds alone: the rings see too little to tell the tumour from something like it.
    """

    neighbours: Tensor
    columns: Tensor  # of the first layer, which has room for the rings of any tumour

    def __init__(self, scenes: Sequence[Scene], angles: int) -> None:
        super().__init__()
        self.rings = Rings(scenes)
        self.compared = nn.BatchNorm1d(COMPARED, affine=False)
        widths = [COMPARED + FILTERS * len(FROM_RIM)] + [3 * WIDTH] * (LAYERS - 1)
        rings = self.rings.from_rim.clamp(FROM_RIM[0], FROM_RIM[-1]) - FROM_RIM[0]
        seen = COMPARED + len(FROM_RIM) * torch.arange(FILTERS)[:, None] + rings
        self.register_buffer("columns", torch.cat([seen.flatten(), torch.arange(COMPARED)]))
        self.layers = nn.ModuleList(nn.Linear(width, WIDTH, bias=False) for width in widths)
        self.norms = nn.ModuleList(nn.BatchNorm1d(WIDTH) for _ in widths)
        self.by_place = nn.Parameter(torch.zeros(angles, LAYERS * SECTORS * WIDTH))
        self.by_guess = nn.Linear(3, LAYERS * WIDTH, bias=False)
        self.overall = nn.Linear(WIDTH, WIDTH, bias=False)
        # A vote outwards and one round, how sure each is, and corrections of the error and the size.
        self.head = nn.Linear(WIDTH, 6)
        self.head.weight.data *= 0.1
        self.head.bias = nn.Parameter(torch.tensor([0, 0, 0, -1.0, 0, 0]))
        self.register_buffer("neighbours", ((torch.arange(SECTORS)[:, None] + torch.arange(-1, 2)) % SECTORS).flatten())

    def forward(self, images: Tensor, guess: Guess, angles: Tensor, blend: Tensor | None) -> Guess:
        """Each image has the same number of guesses, which follow each other."""
        count, log_sizes = guess.cells.shape[0], guess.log_sizes.clamp(-1, 1)
        if (each := count // images.shape[0]) > 1:
            angles, blend = angles.repeat_interleave(each), None if blend is None else blend.repeat_interleave(each, 0)
        seen, compared = self.rings(images, guess.cells, log_sizes.exp(), angles)
        measures = torch.stack([guess.log_errors, 3 * log_sizes, guess.log_odds.clamp(-9, 9) / 4], dim=1)
        by_place = (self.by_place if blend is None else blend @ self.by_place).view(-1, LAYERS, SECTORS, WIDTH)
        offsets = (PLACE_RATE * by_place + self.by_guess(measures).view(count, LAYERS, 1, WIDTH)).unbind(dim=1)

        def layer(number: int, inputs: Tensor) -> Tensor:
            weights: Tensor = self.layers[number].get_parameter("weight")
            weights = weights if number else weights.index_select(1, self.columns)
            outputs: Tensor = self.norms[number](nn.functional.linear(inputs.reshape(count * SECTORS, -1), weights))
            return torch.add(outputs.view(count, SECTORS, WIDTH), offsets[number])

        features = layer(0, torch.cat([seen.flatten(0, 1), self.compared(compared.flatten(0, 1))], dim=1)).relu()
        features = features + layer(1, features.index_select(1, self.neighbours)).relu()
        overall = self.overall(features.mean(dim=1, keepdim=True))
        features = features + (layer(2, features.index_select(1, self.neighbours)) + overall).relu()
        votes, sureness, corrections = self.head(features).chunk(3, dim=2)
        move = _agreed(self.rings.axes.flatten(0, 1), votes.flatten(1), nn.functional.softplus(2 * sureness).flatten(1))
        error, size = corrections.mean(dim=1).unbind(dim=1)
        return Guess(guess.cells + move, guess.log_errors + error, guess.log_sizes + SIZE_STEP * size, guess.log_odds)


def _agreed(axes: Tensor, votes: Tensor, weights: Tensor) -> Tensor:
    """The move that best fits votes along `axes` by least squares, with one more vote for staying."""
    uu, uv, _, vv = (weights @ (axes[:, :, None] * axes[:, None]).flatten(1)).unbind(dim=1)
    uu, vv, (u, v) = uu + 1, vv + 1, ((weights * votes) @ axes).unbind(dim=1)
    return torch.stack([vv * u - uv * v, uu * v - uv * u], dim=1) / (uu * vv - uv * uv)[:, None]
