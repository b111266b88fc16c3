"""Sum warped slabs: with numba on the CPU, and with torch on a GPU."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tidaltrack.protocol.geometry import Floats

Planes = NDArray[np.float32]

_POOL = ThreadPoolExecutor()  # numba's own pool cannot be called from two views' threads at once


class Warps(NamedTuple):
    """Image chosen[i] at (u, v) gains gains[i] × the sum over d of slabs[d] at linear[i] @ (u, v) + starts[i, d]."""

    chosen: NDArray[np.intp]
    linear: Floats
    starts: Floats
    gains: Floats


def add_warped(images: Tensor, slabs: Tensor, warps: Warps) -> None:
    if not images.is_cpu:
        add_sampled(images, slabs, warps)
        return
    threads = torch.get_num_threads()
    arguments = (images.numpy(), slabs.numpy(), *map(np.ascontiguousarray, warps))
    others = [_POOL.submit(_shear_and_warp, *arguments, first, threads) for first in range(1, threads)]
    _shear_and_warp(*arguments, 0, threads)
    for other in others:
        other.result()


def add_sampled(images: Tensor, slabs: Tensor, warps: Warps) -> None:
    """The same sum on any device, with one upload and a few launches for all the images and slabs."""
    (chosen, linear, starts, gains), (_, rows, columns) = warps, images.shape
    half = (np.array(slabs.shape[:0:-1]) - 1) / 2
    pairs = [starts.swapaxes(0, 1) / half - 1, linear.transpose(2, 0, 1) / half, [np.column_stack([chosen, gains])]]
    sent = torch.from_numpy(np.concatenate(pairs).astype(np.float32, "C")).to(slabs.device, non_blocking=True)
    start, per_column, per_row, last = sent[:, :, None, None].split([len(slabs), 1, 1, 1])
    steps = torch.arange(max(rows, columns), dtype=torch.float32, device=slabs.device)[:, None]
    grids = start.addcmul(per_column, steps[:columns]).addcmul(per_row, steps[:rows, None])
    samples = torch.nn.functional.grid_sample(slabs[:, None], grids.flatten(1, 2), align_corners=True)
    index, gain = last[0].unbind(dim=3)
    images.index_add_(0, index.flatten().long(), samples.sum(dim=0).view(-1, rows, columns) * gain)


@numba.njit(nogil=True, fastmath=True, cache=True)  # type: ignore[untyped-decorator]
def _shear_and_warp(
    images: Planes,
    slabs: Planes,
    chosen: NDArray[np.intp],
    linear: Floats,
    starts: Floats,
    gains: Floats,
    first: int,
    step: int,
) -> None:
    """Shifting a slab vectorises and warping it does not, so shift and sum them all, then warp the sum once."""
    for index in range(first, len(chosen), step):
        start = starts[index, len(slabs) // 2]
        shifts = starts[index] - start
        left, width = _span(linear[index, 0], start[0], shifts[:, 0], images.shape, slabs.shape[2])
        top, height = _span(linear[index, 1], start[1], shifts[:, 1], images.shape, slabs.shape[1])
        if width < 2 or height < 2:
            continue
        summed = np.zeros((height, width), np.float32)
        for depth in range(len(slabs)):
            _add_shifted(summed, slabs[depth], left + shifts[depth, 0], top + shifts[depth, 1], gains[index])
        _add_turned(images[chosen[index]], summed, linear[index], start[0] - left, start[1] - top)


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
