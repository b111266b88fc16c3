"""Sum warped slabs: with numba on the CPU, and with torch on a GPU."""

from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tidaltrack.protocol.geometry import Floats

Planes = NDArray[np.float32]

_POOL = ThreadPoolExecutor()  # numba's own pool cannot be called from two views' threads at once


def add_warped(images: Tensor, slabs: Tensor, linear: Floats, starts: Floats, gains: Floats) -> None:
    """images[i] at (u, v) gains gains[i] × the sum over d of slabs[d] at linear[i] @ (u, v) + starts[i, d]."""
    if images.is_cuda:
        images += sampled(images.shape[1:], slabs, linear, starts, gains)
        return
    threads = torch.get_num_threads()
    arguments = (images.numpy(), slabs.numpy(), np.ascontiguousarray(linear), np.ascontiguousarray(starts), gains)
    others = [_POOL.submit(_shear_and_warp, *arguments, first, threads) for first in range(1, threads)]
    _shear_and_warp(*arguments, 0, threads)
    for other in others:
        other.result()


def sampled(shape: tuple[int, ...], slabs: Tensor, linear: Floats, starts: Floats, gains: Floats) -> Tensor:
    """The same sum, sampled slab by slab on the slabs' device."""
    half = (np.array(slabs.shape[:0:-1]) - 1) / 2
    arrays = (linear / half[:, None], starts / half - 1, gains)
    scale, start, gain = (torch.from_numpy(array).float().to(slabs.device, non_blocking=True) for array in arrays)
    v, u = (torch.arange(size, device=slabs.device) for size in shape)
    grid = scale[:, None, None, :, 0] * u[:, None] + scale[:, None, None, :, 1] * v[:, None, None]
    grids = (grid + start.transpose(0, 1)[:, :, None, None]).flatten(1, 2)
    samples = torch.nn.functional.grid_sample(slabs[:, None], grids, align_corners=True)
    return samples.sum(dim=0).view(-1, *shape) * gain[:, None, None]


@numba.njit(nogil=True, fastmath=True, cache=True)  # type: ignore[untyped-decorator]
def _shear_and_warp(
    images: Planes, slabs: Planes, linear: Floats, starts: Floats, gains: Floats, first: int, step: int
) -> None:
    """Shifting a slab vectorises and warping it does not, so shift and sum them all, then warp the sum once."""
    for index in range(first, len(images), step):
        if gains[index] == 0:
            continue
        start = starts[index, len(slabs) // 2]
        shifts = starts[index] - start
        left, width = _span(linear[index, 0], start[0], shifts[:, 0], images.shape, slabs.shape[2])
        top, height = _span(linear[index, 1], start[1], shifts[:, 1], images.shape, slabs.shape[1])
        if width < 2 or height < 2:
            continue
        summed = np.zeros((height, width), np.float32)
        for depth in range(len(slabs)):
            _add_shifted(summed, slabs[depth], left + shifts[depth, 0], top + shifts[depth, 1], gains[index])
        _add_turned(images[index], summed, linear[index], start[0] - left, start[1] - top)


@numba.njit(nogil=True, fastmath=True, cache=True)  # type: ignore[untyped-decorator]
def _span(rates: Floats, start: float, shifts: Floats, shape: tuple[int, int, int], size: int) -> tuple[int, int]:
    """Along one axis of the slabs: the first cell and the number of cells that an image needs and some slab has."""
    across, down = rates[0] * (shape[2] - 1), rates[1] * (shape[1] - 1)
    low = max(start + min(across, 0.0) + min(down, 0.0), -shifts.max() - 1)
    high = min(start + max(across, 0.0) + max(down, 0.0), size - shifts.min())
    return int(np.floor(low)) - 1, int(np.floor(high)) - int(np.floor(low)) + 4


@numba.njit(nogil=True, fastmath=True, cache=True)  # type: ignore[untyped-decorator]
def _add_shifted(summed: Planes, slab: Planes, u: float, v: float, gain: float) -> None:
    left, top = int(np.floor(u)), int(np.floor(v))
    u, v = u - left, v - top
    upper_left, upper_right = np.float32(gain * (1 - u) * (1 - v)), np.float32(gain * u * (1 - v))
    lower_left, lower_right = np.float32(gain * (1 - u) * v), np.float32(gain * u * v)
    begin, end = max(0, -left), min(summed.shape[1], slab.shape[1] - 1 - left)
    for row in range(max(0, -top), min(summed.shape[0], slab.shape[0] - 1 - top)):
        # Unsigned indices spare numba its check for negative ones, which would stop the loop from vectorising.
        here, upper, lower = np.uint64(row), np.uint64(row + top), np.uint64(row + top + 1)
        for column in range(begin, end):
            at, after = np.uint64(column + left), np.uint64(column + left + 1)
            value = upper_left * slab[upper, at] + upper_right * slab[upper, after]
            summed[here, np.uint64(column)] += value + lower_left * slab[lower, at] + lower_right * slab[lower, after]


@numba.njit(nogil=True, fastmath=True, cache=True)  # type: ignore[untyped-decorator]
def _add_turned(image: Planes, summed: Planes, linear: Floats, start_u: float, start_v: float) -> None:
    last_u, last_v = np.float32(summed.shape[1] - 1), np.float32(summed.shape[0] - 1)
    step_u, step_v, one = np.float32(linear[0, 0]), np.float32(linear[1, 0]), np.uint32(1)
    for row in range(image.shape[0]):
        row_u, row_v = np.float32(start_u + linear[0, 1] * row), np.float32(start_v + linear[1, 1] * row)
        for column in range(image.shape[1]):
            u, v = row_u + step_u * np.float32(column), row_v + step_v * np.float32(column)
            if 0 <= u < last_u and 0 <= v < last_v:
                i, j = np.uint32(u), np.uint32(v)
                u, v = u - np.float32(i), v - np.float32(j)
                upper = summed[j, i] + u * (summed[j, i + one] - summed[j, i])
                lower = summed[j + one, i] + u * (summed[j + one, i + one] - summed[j + one, i])
                image[row, column] += upper + v * (lower - upper)
