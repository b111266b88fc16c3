"""Look at an image along rings around a tumour, and compare it with the plan's image there.

The rings follow the planned outline at the tumour's present size. So its rim always lies on the same ring, and a
small move shows as the rim lying further out in some sectors and further in in the opposite ones.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from tidaltrack.trainer.drr.camera import Poses
from tidaltrack.trainer.drr.slabs import paint
from tidaltrack.trainer.segmenter.filters import derivatives
from tidaltrack.trainer.segmenter.scene import Scene

SECTORS, SPOKES_A_SECTOR = 24, 4
SPOKES = SECTORS * SPOKES_A_SECTOR
INNERMOST, OUTERMOST, BEYOND_CELLS = 0.2, 1.3, 4.0  # two shares of the outline's radius, and what is added to the last
MIN_RADIUS_CELLS = 5.0
HARMONICS = 2  # of the outline that the rings follow, which makes them ovals
ROUND_ORDERS, OUTWARD_ORDERS, OUTWARD_TAPS = 3, 4, 6  # of the derivatives
FILTERS = ROUND_ORDERS * OUTWARD_ORDERS
BANDS = 4  # of rings, over each of which a comparison with the plan is summed
PATTERNS = 6  # the tumour and the lung: as planned, moved outwards and moved round
COMPARED = 2 * PATTERNS * BANDS  # numbers for each sector
PLAN_CELLS = 129  # the side of the plan's images


class Rings(nn.Module):
    """It has nothing to learn but how strong each filter's answer usually is."""

    angles: Tensor  # [pose]
    spokes: Tensor  # [pose, spoke, (u, v)]: from the centroid to the outline
    shares: Tensor  # [ring] of a spoke's length
    along: Tensor  # takes a spoke and its centre to its point on each ring
    round: Tensor  # the filters, as matrices
    outward: Tensor
    axes: Tensor  # [sector, outwards or round, (u, v)]
    bands: Tensor
    planned: Tensor  # [pose, sector, pattern, filter, ring]
    strengths: Tensor  # [pose, sector, pattern, band]

    def __init__(self, scenes: Sequence[Scene]) -> None:
        super().__init__()
        plans = torch.stack([_planned_layers(scene) for scene in scenes])
        directions = _directions(torch.arange(SPOKES))
        radii = _outline_radii(plans[:, :1], directions)
        radius = float(radii.mean())
        from_rim = torch.arange(round((INNERMOST - 1) * radius), round((OUTERMOST - 1) * radius + BEYOND_CELLS + 0.5))
        shares = 1 + from_rim / radius
        normals = _directions(SPOKES_A_SECTOR * (torch.arange(SECTORS) + 0.5) - 0.5)
        rings = len(shares) - OUTWARD_TAPS + 1
        fixed = {
            "angles": torch.tensor([math.radians(scene.gantry_deg or 0) for scene in scenes]),
            "spokes": radii[:, :, None] * directions,
            "shares": shares,
            "along": torch.kron(torch.stack([shares, torch.ones_like(shares)]), torch.eye(2)),
            "round": _round_filters(),
            "outward": _outward_filters(len(shares)),
            "axes": torch.stack([normals, normals.flip(1) * torch.tensor([-1, 1])], dim=1),
            "bands": (torch.arange(rings)[:, None] * BANDS // rings == torch.arange(BANDS)).float().repeat(FILTERS, 1),
        }
        for name, tensor in fixed.items():
            self.register_buffer(name, tensor)
        self.register_buffer("planned", self._patterns(plans[:, 1:]))
        self.register_buffer("strengths", self.planned.square().flatten(3) @ self.bands)
        self.norm = nn.BatchNorm1d(FILTERS, affine=False)
        self.from_rim = from_rim[:rings]  # in cells, the first ring that each filter's answer rests on

    def forward(self, images: Tensor, cells: Tensor, sizes: Tensor, angles: Tensor) -> tuple[Tensor, Tensor]:
        """For each sector around each of the cells: what the filters saw, and how that compares with the plan."""
        poses = torch.cos(angles[:, None] - self.angles).argmax(dim=1) if len(self.angles) > 1 else slice(1)
        # Products of matrices, because a runtime is slow to broadcast and to sum along axes as short as these.
        half = _half(images)
        spokes, centres = (sizes[:, None] / half)[:, None] * self.spokes[poses], (cells / half - 1)[:, None]
        grid = torch.cat([spokes, centres.expand(spokes.shape)], dim=2) @ self.along
        samples = nn.functional.grid_sample(
            images, grid.view(images.shape[0], -1, len(self.shares), 2), align_corners=True
        )
        filtered = self._filtered(samples.view(-1, 1, SPOKES, len(self.shares)))[:, 0]
        # The limit keeps a wire or a rib from dominating the rest.
        seen = torch.tanh(self.norm(filtered.flatten(0, 1))).view(filtered.shape)
        matches = (seen.flatten(2)[:, :, None] * self.planned[poses].flatten(3)) @ self.bands
        return seen.flatten(2), torch.cat([matches, self.strengths[poses].expand(matches.shape)], dim=2).flatten(2)

    def _filtered(self, samples: Tensor) -> Tensor:
        """From [..., spoke, ring] to [..., sector, filter, ring]."""
        return (self.round @ samples @ self.outward).view(*samples.shape[:2], SECTORS, FILTERS, -1)

    def _patterns(self, layers: Tensor) -> Tensor:
        """What the filters see of the tumour and of the lung, and how that changes as each moves outwards or round."""
        points = PLAN_CELLS // 2 + self.spokes[:, :, None] * self.shares[:, None]
        still = self._filtered(_sampled(layers, points))
        changes = [_sampled(layers, points + step) - _sampled(layers, points - step) for step in torch.eye(2) / 2]
        moved = torch.einsum("sax,xplsfr->palsfr", self.axes, torch.stack(list(map(self._filtered, changes))))
        usual = still.sum(dim=1).square().mean(dim=(0, 1, 3)).sqrt()[:, None] + 1e-9
        return (torch.cat([still, moved.flatten(1, 2)], dim=1) / usual).transpose(1, 2).contiguous()


def _planned_layers(scene: Scene) -> Tensor:
    """The contour's thickness, the tumour and the lung as planned, with the centroid in the middle cell."""
    phase, layers = scene.phases[0], torch.zeros(3, 1, PLAN_CELLS, PLAN_CELLS, device=scene.device)
    corner = scene.view.pixel_from_room(phase.centroid_mm[None]) - PLAN_CELLS // 2
    unmoved = Poses(phase.centroid_mm, np.zeros((1, 3)), np.eye(3)[None])
    for layer, stack in zip(layers, (phase.contour, phase.tumour, phase.lung), strict=True):
        paint(layer, scene.view, corner, stack, unmoved, np.ones(1))
    return layers[:, 0].cpu()


def _outline_radii(thickness: Tensor, directions: Tensor) -> Tensor:
    """[pose, spoke]: how much of each spoke the contour covers, smoothed."""
    points = PLAN_CELLS // 2 + directions[:, None] * torch.arange(0, PLAN_CELLS // 2, 0.25)[:, None]
    along = _sampled(thickness, points.expand(len(thickness), -1, -1, -1))[:, 0]
    covered = (4 * along / thickness.amax(dim=(2, 3))[..., None]).clamp(max=1).sum(dim=2) / 4
    smoothed: Tensor = torch.fft.irfft(torch.fft.rfft(covered)[:, : HARMONICS + 1], SPOKES)
    return smoothed.clamp(min=MIN_RADIUS_CELLS)


def _directions(spokes: Tensor) -> Tensor:
    return torch.view_as_real(torch.exp(2j * torch.pi * spokes / SPOKES))


def _sampled(images: Tensor, points: Tensor) -> Tensor:
    return nn.functional.grid_sample(images, points / _half(images) - 1, align_corners=True)


def _half(images: Tensor) -> Tensor:
    """The middle cell's (u, v), made without a copy from the host."""
    rows, columns = images.shape[2:]
    return (columns - 1 + (rows - columns) * torch.arange(2, device=images.device)) / 2


def _round_filters() -> Tensor:
    """[(sector, order), spoke]. Each reaches half way into the next sectors."""
    bank = derivatives(2 * SPOKES_A_SECTOR, SPOKES_A_SECTOR / 2, ROUND_ORDERS)
    padded = np.pad(bank, ((0, 0), (0, SPOKES - bank.shape[1])))
    starts = np.arange(0, SPOKES, SPOKES_A_SECTOR) - SPOKES_A_SECTOR // 2
    return torch.from_numpy(np.concatenate([np.roll(padded, start, axis=1) for start in starts])).float()


def _outward_filters(rings: int) -> Tensor:
    """[ring, (order, first ring)]."""
    padded = np.pad(derivatives(OUTWARD_TAPS, 1.4, OUTWARD_ORDERS), ((0, 0), (0, rings - OUTWARD_TAPS)))
    by_start = np.stack([np.roll(padded, start, axis=1) for start in range(rings - OUTWARD_TAPS + 1)], axis=1)
    return torch.from_numpy(by_start.reshape(-1, rings).T.copy()).float()
