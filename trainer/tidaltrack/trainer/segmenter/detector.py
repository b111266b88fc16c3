"""Make line integrals look as an imager would give them: hardened, scattered, blurred, noisy and part hidden."""

import numpy as np
import torch
from torch import Tensor

from tidaltrack.protocol.geometry import Floats
from tidaltrack.trainer.segmenter import hardships
from tidaltrack.trainer.segmenter.hardships import Amounts, log_uniform

PHOTONS_PER_MM2 = (3e4, 8e5)  # in air, at the isocentre
MIN_EXIT_PHOTONS = 100.0  # in a cell; an imager raises its dose for a thick patient
SCATTER = (0.0, 1.2)  # to primary
BLEED = (-0.15, 0.25)  # of the noise into each neighbour; a panel that sharpens its images has less than none
GLOW_NOISE = 3.0  # each photon from the treatment beam gives this many times the light
FLARE_MM = (15.0, 60.0)  # the distance in which it falls by e
EDGES = 0.12  # the share of images that a collimator's or a couch's edge crosses


def expose(
    integrals: Tensor, keep_clear: Floats | None, cell_mm: float, amounts: Amounts, rng: np.random.Generator
) -> Tensor:
    """The attenuation that the runtime would read. With `keep_clear`, circles [n, (u, v, radius)], edges are added."""
    count, device = len(integrals), integrals.device
    draws = [
        rng.uniform(0, 0.035, count),
        rng.uniform(*SCATTER, count),
        log_uniform(PHOTONS_PER_MM2, count, rng) * cell_mm**2,
        rng.uniform(0, 1, count),
        *rng.uniform(-0.35, 0.25, count) + rng.uniform(-0.05, 0.05, (2, count)),
        rng.uniform(*BLEED, count) * (rng.random(count) < 0.5),
        amounts[hardships.STARVED] * cell_mm**2,
    ]
    hardening, scatter, photons, spread, down, across, bleed, starved = to_device(np.array(draws), device)[
        ..., None, None
    ]

    # A CT is softer than an X-ray image, and movement softens both, so some images are sharpened and some blurred.
    integrals = _blur(integrals, down, across)
    primary = torch.exp(-integrals / (1 + hardening * integrals.clamp(min=0)))
    level = primary.mean(dim=(1, 2), keepdim=True)
    intensity = primary + scatter * torch.lerp(level, _haze(primary), spread)
    _add_lag(intensity, amounts[hardships.LAG], rng)
    _add_flare(intensity, amounts[hardships.FLARE], cell_mm, rng)
    if keep_clear is not None:
        _shade_edges(intensity, keep_clear, rng)
    exit_photons = torch.where(starved > 0, starved, (photons * level).clamp(min=MIN_EXIT_PHOTONS))
    counts, glow = intensity * (exit_photons / level), _glow(integrals, amounts[hardships.GLOW], rng) * exit_photons
    noise = torch.add(counts, glow, alpha=GLOW_NOISE).sqrt_().mul_(standard_noise(counts, rng))
    counts.add_(glow).add_(_blur(noise, bleed, bleed)).mul_(_line_gains(integrals, amounts, rng))
    return torch.log(counts.clamp_(min=0.5)).neg_()


def standard_noise(like: Tensor, rng: np.random.Generator) -> Tensor:
    generator = torch.Generator(like.device).manual_seed(int(rng.integers(2**62)))
    return torch.randn(like.shape, generator=generator, device=like.device)


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(array).float().to(device, non_blocking=True)


def _add_lag(intensity: Tensor, shares: Floats, rng: np.random.Generator) -> None:
    """One step serves all the images of a call."""
    chosen, (down, across) = np.flatnonzero(shares), rng.integers(-2, 3, 2).tolist()
    now = intensity[chosen]
    mixed = now.lerp(now.roll((down, across), (1, 2)), to_device(shares[chosen, None, None], intensity.device))
    intensity[chosen, 2:-2, 2:-2] = mixed[:, 2:-2, 2:-2]


def _add_flare(intensity: Tensor, strengths: Floats, cell_mm: float, rng: np.random.Generator) -> None:
    """Scatter from the bare panel beside the patient, which washes out a thick part from one side."""
    chosen, (rows, columns) = np.flatnonzero(strengths), intensity.shape[1:]
    per_cell, angle = cell_mm / log_uniform(FLARE_MM, len(chosen), rng), rng.uniform(0, 7, len(chosen))
    down, across = (
        to_device(np.exp(np.minimum(np.outer(per_cell * along, np.arange(size) - size / 2), 3)), intensity.device)
        for size, along in ((rows, np.sin(angle)), (columns, np.cos(angle)))
    )
    middle = intensity[chosen, rows // 2, columns // 2] * to_device(strengths[chosen], intensity.device)
    intensity[chosen] += (middle[:, None] * down)[:, :, None] * across[:, None]


def _glow(like: Tensor, level: Floats, rng: np.random.Generator) -> Tensor:
    """The treatment beam's scatter. Each pulse brightens the lines that are being read, along rows or columns."""
    count, by_axis = len(like), []
    read_along = rng.integers(2, size=count)
    period, width, height, start = rng.uniform((5, 0.5, -0.2, 0), (40, 2.5, 0.7, 40), (count, 1, 4)).transpose(2, 0, 1)
    for axis, size in enumerate(like.shape[1:]):
        from_pulse = abs((np.arange(size) + start) % period - period / 2)
        pulses = np.maximum(height, 0) * np.clip(width / 2 + 0.5 - from_pulse, 0, 1)
        by_axis.append(to_device((level * (read_along == axis))[:, None] * (1 + pulses), like.device))
    return by_axis[0][:, :, None] + by_axis[1][:, None]


def _line_gains(like: Tensor, amounts: Amounts, rng: np.random.Generator) -> Tensor:
    """The gain of each row, times that of each column."""
    count, by_axis = len(like), []
    stripes, grid, dead = (amounts[each][:, None] for each in (hardships.STRIPES, hardships.GRID, hardships.DEAD_LINE))
    grid_along, dead_along = rng.integers(2, size=(2, count, 1))
    for axis, size in enumerate(like.shape[1:]):
        lines, per_line = np.arange(size), rng.uniform(0.4, np.pi, (count, 1))
        gains = 1 + stripes * rng.standard_normal((count, size))
        gains += (grid_along == axis) * grid * np.sin(per_line * lines + rng.uniform(0, 7, (count, 1)))
        gains *= 1 - (dead_along == axis) * dead * (lines == rng.integers(size, size=(count, 1)))
        by_axis.append(to_device(gains, like.device))
    return by_axis[0][:, :, None] * by_axis[1][:, None]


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
    chosen = np.flatnonzero(rng.random(len(intensity)) < EDGES)
    count, (u, v, radius) = len(chosen), keep_clear[chosen].T
    angle, faint, width = rng.uniform(0, 2 * np.pi, count), rng.random(count) < 0.5, rng.uniform(1, 5, count)
    distance = u * np.cos(angle) + v * np.sin(angle) + rng.uniform(0, 30, count) + np.where(faint, 0, radius + 4)
    darkening = np.where(faint, rng.uniform(0.05, 0.3, count), rng.uniform(0.6, 0.98, count))
    values = np.array([np.cos(angle) / width, np.sin(angle) / width, 0.5 - distance / width, darkening])
    across, down, start, depth = to_device(values, intensity.device)[..., None, None]
    rows, columns = (torch.arange(size, device=intensity.device) for size in intensity.shape[1:])
    intensity[chosen] *= 1 - depth * (columns * across + (rows[:, None] * down + start)).clamp_(0, 1)
