"""Make line integrals look as an imager would give them: hardened, scattered, blurred, noisy and part hidden."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tidaltrack.protocol.geometry import Floats

MIN_EXIT_PHOTONS = 100.0  # in a cell; an imager raises its dose for a thick patient
EDGES = 0.12  # the share of images that a collimator's or a couch's edge crosses


@dataclass(frozen=True)
class Imagers:
    """The ranges that each image's conditions are drawn from."""

    photons_per_mm2: tuple[float, float]  # in air, at the isocentre
    scatter: tuple[float, float]  # to primary


ANY_IMAGER = Imagers((3e4, 8e5), (0.0, 1.2))
USUAL_IMAGER = Imagers((8e4, 3e5), (0.2, 0.7))


def expose(
    integrals: Tensor, keep_clear: Floats | None, cell_mm: float, imagers: Imagers, rng: np.random.Generator
) -> Tensor:
    """The attenuation that the runtime would read. With `keep_clear`, circles [n, (u, v, radius)], edges are added."""
    count, device = len(integrals), integrals.device
    draws = [
        rng.uniform(0, 0.035, count),
        rng.uniform(*imagers.scatter, count),
        log_uniform(imagers.photons_per_mm2, count, rng) * cell_mm**2,
        rng.uniform(0, 1, count),
        *rng.uniform(-0.35, 0.25, count) + rng.uniform(-0.05, 0.05, (2, count)),
        rng.uniform(0, 0.15, count) * (rng.random(count) < 0.4),
    ]
    hardening, scatter, photons, spread, down, across, glow = to_device(np.array(draws), device)[..., None, None]

    # A CT is softer than an X-ray image, and movement softens both, so some images are sharpened and some blurred.
    integrals = _blur(integrals, down, across)
    primary = torch.exp(-integrals / (1 + hardening * integrals.clamp(min=0)))
    level = primary.mean(dim=(1, 2), keepdim=True)
    intensity = primary + scatter * torch.lerp(level, _haze(primary), spread)
    if keep_clear is not None:
        _shade_edges(intensity, keep_clear, rng)
    counts = intensity * torch.maximum(photons, MIN_EXIT_PHOTONS / level)
    counts = _blur(torch.addcmul(counts, counts.sqrt(), standard_noise(counts, rng)), glow, glow)
    return -counts.clamp(min=0.5).log()


def log_uniform(limits: tuple[float, float], count: int, rng: np.random.Generator) -> Floats:
    return np.asarray(limits[0] * (limits[1] / limits[0]) ** rng.random(count))


def standard_noise(like: Tensor, rng: np.random.Generator) -> Tensor:
    generator = torch.Generator(like.device).manual_seed(int(rng.integers(2**62)))
    return torch.randn(like.shape, generator=generator, device=like.device)


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(array).float().to(device, non_blocking=True)


def _blur(images: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """Give each neighbour this weight. A negative one sharpens."""
    blurred = images.clone()
    blurred[:, 1:-1].addcmul_(images.diff(n=2, dim=1), down)
    blurred[:, :, 1:-1].addcmul_(blurred.diff(n=2, dim=2), across)
    return blurred


def _haze(images: Tensor) -> Tensor:
    coarse = torch.nn.functional.adaptive_avg_pool2d(images[:, None], 2)[:, 0]
    down, across = (torch.linspace(0, 1, size, device=images.device) for size in images.shape[1:])
    return torch.stack([1 - down, down], dim=1) @ coarse @ torch.stack([1 - across, across])


def _shade_edges(intensity: Tensor, keep_clear: Floats, rng: np.random.Generator) -> None:
    """A couch's faint edge may cross anything. A collimator's dark one stays off the target."""
    for index in np.flatnonzero(rng.random(len(intensity)) < EDGES):
        (u, v, radius), angle = keep_clear[index], rng.uniform(0, 2 * np.pi)
        faint = rng.random() < 0.5
        distance = rng.uniform(0, 30) + (0 if faint else radius + 4)
        rows, columns = (torch.arange(size, device=intensity.device) for size in intensity.shape[1:])
        beyond = (columns - u) * np.cos(angle) + (rows[:, None] - v) * np.sin(angle) - distance
        darkening = rng.uniform(0.05, 0.3) if faint else rng.uniform(0.6, 0.98)
        intensity[index] *= 1 - darkening * (beyond / rng.uniform(1, 5) + 0.5).clamp(0, 1)
