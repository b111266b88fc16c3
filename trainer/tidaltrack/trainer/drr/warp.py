"""Sum warped slabs: with numba on the CPU, and with torch on a GPU."""

from typing import NamedTuple

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tidaltrack.protocol.geometry import Floats
from tidaltrack.trainer.device import to_device

Planes = NDArray[np.float32]


class Warps(NamedTuple):
    """Image chosen[i] at (u, v) gains gains[i] × the sum over d of slabs[d], each read at

    starts[i, d] + basis[u] @ terms[i, 0] + basis[v] @ terms[i, 1]
    """

    chosen: NDArray[np.intp]
    basis: Floats
    terms: Floats
    starts: Floats
    gains: Floats


def add_warped(images: Tensor, slabs: Tensor, warps: Warps) -> None:
    if images.is_cpu:
        (chosen, basis, terms, starts, gains), arrays = warps, (images.numpy(), slabs.numpy())
        _shear_and_warp(*arrays, chosen, (basis @ terms).astype(np.float32), np.ascontiguousarray(starts), gains)
    else:
        add_sampled(images, slabs, warps)


def add_sampled(images: Tensor, slabs: Tensor, warps: Warps) -> None:
    """The same sum on any device, with a few launches for all the images and slabs."""
    (chosen, basis, terms, starts, gains), (_, rows, columns) = warps, images.shape
    half = (np.array(slabs.shape[:0:-1]) - 1) / 2
    index, gain, basis_, terms_, start = to_device(
        slabs.device, chosen, gains, basis, terms / half, starts.swapaxes(0, 1) / half - 1
    )
    by_column, by_row = (basis_ @ terms_).unbind(dim=1)
    grids = start[:, :, None, None] + (by_column[:, None, :columns] + by_row[:, :rows, None])
    samples = torch.nn.functional.grid_sample(slabs[:, None], grids.flatten(1, 2), align_corners=True)
    images.index_add_(0, index.long(), samples.sum(dim=0).view(-1, rows, columns) * gain[:, None, None])


@numba.njit(nogil=True, fastmath=True, cache=True)  # type: ignore[untyped-decorator]
def _shear_and_warp(
    images: Planes, slabs: Planes, chosen: NDArray[np.intp], steps: Planes, starts: Floats, gains: Floats
) -> None:
    """Shifting a slab vectorises and warping it does not, so shift and sum them all, then warp the sum once."""
    for index in range(len(chosen)):
        start = starts[index, len(slabs) // 2]
        shifts = starts[index] - start
        by_column, by_row = steps[index, 0, : images.shape[2]], steps[index, 1, : images.shape[1]]
        left, width = _span(by_column[:, 0], by_row[:, 0], start[0], shifts[:, 0], slabs.shape[2])
        top, height = _span(by_column[:, 1], by_row[:, 1], start[1], shifts[:, 1], slabs.shape[1])
        if width < 2 or height < 2:
            continue
        summed = np.zeros((height, width), np.float32)
        for depth in range(len(slabs)):
            _add_shifted(summed, slabs[depth], left + shifts[depth, 0], top + shifts[depth, 1], gains[index])
        _add_resampled(images[chosen[index]], summed, by_column, by_row, start[0] - left, start[1] - top)


@numba.njit(nogil=True, fastmath=True, cache=True)  # type: ignore[untyped-decorator]
def _span(by_column: Planes, by_row: Planes, start: float, shifts: Floats, size: int) -> tuple[int, int]:
    """Along one axis of the slabs: the first cell and the number of cells that an image needs and some slab has."""
    low = max(start + by_column.min() + by_row.min(), -shifts.max() - 1)
    high = min(start + by_column.max() + by_row.max(), size - shifts.min())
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
def _add_resampled(image: Planes, summed: Planes, by_column: Planes, by_row: Planes, left: float, top: float) -> None:
    last_u, last_v, one = np.float32(summed.shape[1] - 1), np.float32(summed.shape[0] - 1), np.uint32(1)
    for row in range(image.shape[0]):
        row_u, row_v = np.float32(left + by_row[row, 0]), np.float32(top + by_row[row, 1])
        for column in range(image.shape[1]):
            u, v = row_u + by_column[column, 0], row_v + by_column[column, 1]
            if 0 <= u < last_u and 0 <= v < last_v:
                i, j = np.uint32(u), np.uint32(v)
                u, v = u - np.float32(i), v - np.float32(j)
                upper = summed[j, i] + u * (summed[j, i + one] - summed[j, i])
                lower = summed[j + one, i] + u * (summed[j + one, i + one] - summed[j + one, i])
                image[row, column] += upper + v * (lower - upper)
