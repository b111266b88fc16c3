"""Make line integrals look as an imager would give them: hardened, scattered, blurred, noisy and part hidden."""

import numpy as np
import torch
from torch import Tensor

from tidaltrack.protocol.geometry import Floats
from tidaltrack.trainer.device import to_device
from tidaltrack.trainer.segmenter import hardships
from tidaltrack.trainer.segmenter.hardships import Amounts, log_uniform

PHOTONS_PER_MM2 = (3e4, 8e5)  # in air, at the isocentre
MIN_EXIT_PHOTONS = 100.0  # in a cell; an imager raises its dose for a thick patient
SCATTER = (0.0, 1.2)  # to primary
BLEED = (-0.15, 0.25)  # of the noise into each neighbour; a panel that sharpens its images has less than none
BEAM_SCATTER_NOISE = 3.0  # each photon from the treatment beam gives this many times the light
USUAL_LEVEL, MAX_THICKNESS_GAIN = 0.03, 8.0  # the share of an imaging beam that gets through a chest
FLARE_MM = (15.0, 60.0)  # the distance in which it falls by e
EDGES = 0.12  # the share of images that a collimator's or a couch's edge crosses


def expose(
    integrals: Tensor,
    keep_clear: Floats | None,
    cell_mm: float,
    amounts: Amounts,
    rng: np.random.Generator,
    one_imager: bool = False,
) -> Tensor:
    """The attenuation that the runtime would read. With `keep_clear`, circles [n, (u, v, radius)], edges are added.

    Each image has a dose, a blur and a scatter of its own, unless they are all of `one_imager`.
    """
    count, device = len(integrals), integrals.device
    draws = [
        rng.uniform(0, 0.035, count),
        rng.uniform(*SCATTER, count),
        log_uniform(PHOTONS_PER_MM2, count, rng) * cell_mm**2,
        rng.uniform(0, 1, count),
        *rng.uniform(-0.35, 0.25, count) + rng.uniform(-0.05, 0.05, (2, count)),
        rng.uniform(*BLEED, count) * (rng.random(count) < 0.5),
        amounts[hardships.STARVED] * cell_mm**2,
        rng.uniform(0, 1.5, count).clip(max=1),
    ]
    hardening, scatter, photons, spread, down, across, bleed, starved, unshielded = to_device(
        device, np.array(draws)[:, : 1 if one_imager else None]
    )[0][..., None, None]

    # A CT is softer than an X-ray image, and movement softens both, so some images are sharpened and some blurred.
    integrals = _blur(integrals, down, across)
    primary = torch.exp(-integrals / (1 + hardening * integrals.clamp(min=0)))
    level = primary.mean(dim=(1, 2), keepdim=True)
    intensity = primary + scatter * torch.lerp(level, _wide_blur(primary), spread)
    _add_lag(intensity, amounts[hardships.LAG], rng)
    _add_flare(intensity, amounts[hardships.FLARE], cell_mm, rng)
    if keep_clear is not None:
        _shade_edges(intensity, keep_clear, rng)
    exit_photons = torch.where(starved > 0, starved, (photons * level).clamp(min=MIN_EXIT_PHOTONS))
    # The treatment beam's scatter does not pass through the patient as the image does, so it dominates a thick part.
    thickness_gain = (USUAL_LEVEL / level).clamp(1, MAX_THICKNESS_GAIN) ** unshielded
    counts = intensity * (exit_photons / level)
    beam_scatter = _beam_scatter(integrals, amounts[hardships.BEAM_SCATTER], rng) * (exit_photons * thickness_gain)
    noise = torch.add(counts, beam_scatter, alpha=BEAM_SCATTER_NOISE).sqrt_().mul_(standard_noise(counts, rng))
    counts.add_(beam_scatter).add_(_blur(noise, bleed, bleed)).mul_(_line_gains(integrals, amounts, rng))
    return torch.log(counts.clamp_(min=0.5)).neg_()


def standard_noise(like: Tensor, rng: np.random.Generator) -> Tensor:
    generator = torch.Generator(like.device).manual_seed(int(rng.integers(2**62)))
    return torch.randn(like.shape, generator=generator, device=like.device)


def _add_lag(intensity: Tensor, shares: Floats, rng: np.random.Generator) -> None:
    """One step serves all the images of a call."""
    chosen, (down, across) = np.flatnonzero(shares), rng.integers(-2, 3, 2).tolist()
    index, share = to_device(intensity.device, chosen, shares[chosen, None, None])
    now = intensity.index_select(0, index.long())
    change = (now.roll((down, across), (1, 2)) - now) * share
    intensity[:, 2:-2, 2:-2].index_add_(0, index.long(), change[:, 2:-2, 2:-2])


def _add_flare(intensity: Tensor, strengths: Floats, cell_mm: float, rng: np.random.Generator) -> None:
    """Scatter from the bare panel beside the patient, which washes out a thick part from one side."""
    chosen, (rows, columns) = np.flatnonzero(strengths), intensity.shape[1:]
    per_cell, angle = cell_mm / log_uniform(FLARE_MM, len(chosen), rng), rng.uniform(0, 7, len(chosen))
    values = np.array([chosen, per_cell * np.sin(angle), per_cell * np.cos(angle), strengths[chosen]])
    index, per_row, per_column, strength = to_device(intensity.device, values)[0][..., None]
    down, across = (
        (rate * (_lines(size, intensity) - size / 2)).clamp(max=3).exp()
        for size, rate in ((rows, per_row), (columns, per_column))
    )
    middle = intensity[:, rows // 2, columns // 2][index.long()] * strength
    intensity.index_add_(0, index[:, 0].long(), (middle * down)[:, :, None] * across[:, None])


def _beam_scatter(like: Tensor, level: Floats, rng: np.random.Generator) -> Tensor:
    """The treatment beam's scatter. Each pulse brightens the lines that are being read, along rows or columns."""
    drawn = rng.uniform((5, 0.5, -0.2, 0), (40, 2.5, 0.7, 40), (len(like), 4)).T
    by_axis = level * (rng.integers(2, size=len(like)) == np.arange(2)[:, None])
    (period, width, height, start), levels = to_device(like.device, drawn[..., None], by_axis[..., None])
    from_pulse = ((_lines(max(like.shape[1:]), like) + start) % period - period / 2).abs()
    down, across = levels * (1 + height.clamp(min=0) * (width / 2 + 0.5 - from_pulse).clamp(0, 1))
    return torch.add(down[:, : like.shape[1], None], across[:, None, : like.shape[2]])


def _line_gains(like: Tensor, amounts: Amounts, rng: np.random.Generator) -> Tensor:
    """The gain of each row, times that of each column."""
    count, rows, columns = like.shape
    grid_along, dead_along = rng.integers(2, size=(2, 1, count)) == np.arange(2)[:, None]
    drawn = [
        np.tile(amounts[hardships.STRIPES], (2, 1)),
        grid_along * amounts[hardships.GRID],
        rng.uniform(0.4, np.pi, (2, count)),
        rng.uniform(0, 7, (2, count)),
        dead_along * amounts[hardships.DEAD_LINE],
        rng.integers([[rows], [columns]], size=(2, count)),
    ]
    stripes, grid, per_line, phase, dead, dead_line = to_device(like.device, np.array(drawn))[0][..., None]
    lines = _lines(max(rows, columns), like)
    gains = 1 + grid * (per_line * lines + phase).sin()
    down, across = (gains + stripes * standard_noise(gains, rng)) * (1 - dead * (lines == dead_line))
    return torch.mul(down[:, :rows, None], across[:, None, :columns])


def _lines(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, dtype=like.dtype, device=like.device)


def _blur(images: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """Give each neighbour this weight. A negative one sharpens."""
    blurred = images.clone()
    blurred[:, 1:-1].addcmul_(images.diff(n=2, dim=1), down)
    blurred[:, :, 1:-1].addcmul_(blurred.diff(n=2, dim=2), across)
    return blurred


def _wide_blur(images: Tensor) -> Tensor:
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
    index, (across, down, start, depth) = to_device(intensity.device, chosen, values[..., None, None])
    rows, columns = (_lines(size, intensity) for size in intensity.shape[1:])
    intensity[index.long()] *= 1 - depth * (columns * across + (rows[:, None] * down + start)).clamp_(0, 1)
