"""The plain ray caster: slow, exact, and the reference for the fast path. All in patient millimetres."""

from dataclasses import replace

import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray

from tidaltrack.protocol.geometry import Floats
from tidaltrack.trainer.planning.patient import Volume
from tidaltrack.trainer.threads import CORES, in_parallel

WATER_PER_MM = 0.02  # at about 60 keV, the mean energy of a 110 kV beam
EVERY_DEPTH_MM = np.array([0, 1e6])
MIN_RAYS = 2000  # that are worth waking a thread for

_Singles = tuple[np.float32, np.float32, np.float32]


def attenuation(hu: Volume) -> Volume:
    """Linear attenuation, per millimetre."""
    return replace(hu, values=(np.maximum(hu.values, -1000) + 1000) * np.float32(WATER_PER_MM / 1000))


def line_integrals(mu: Volume, source_mm: ArrayLike, directions: ArrayLike) -> NDArray[np.float32]:
    """The integral of `mu` along each unit direction [..., 3] from the source."""
    return np.asarray(slab_integrals(mu, source_mm, directions, EVERY_DEPTH_MM)[0])


def slab_integrals(mu: Volume, source_mm: ArrayLike, directions: ArrayLike, edges_mm: Floats) -> NDArray[np.float32]:
    """[slab, ...]: the integrals between each pair of evenly spaced distances from the source."""
    rays = np.asarray(directions, float)
    start = (np.asarray(source_mm, float) - mu.origin_mm) / mu.spacing_mm
    step_mm = float(np.clip(mu.spacing_mm.min(), 0.5, 1.5))
    steps = np.ascontiguousarray(rays.reshape(-1, 3) / mu.spacing_mm)
    values = np.ascontiguousarray(mu.values, np.float32)
    depths = float(edges_mm[0]), float(edges_mm[-1]), len(edges_mm) - 1, step_mm
    parts = np.array_split(steps, min(4 * CORES, 1 + len(steps) // MIN_RAYS))
    sums = np.concatenate(in_parallel(lambda part: _march(values, start, part, *depths), parts))
    return np.ascontiguousarray(sums.T).reshape(-1, *rays.shape[:-1])


@numba.njit(nogil=True, fastmath=True, cache=True)  # type: ignore[untyped-decorator]
def _march(
    values: NDArray[np.float32], start: Floats, per_mm: Floats, near: float, far: float, slabs: int, step_mm: float
) -> NDArray[np.float32]:
    """Sample each ray at even steps with trilinear interpolation. `start` and `per_mm` are in voxels (x, y, z)."""
    sums = np.zeros((len(per_mm), slabs), np.float32)
    for ray in range(len(per_mm)):
        enter, leave = near, far
        for axis in range(3):
            rate = per_mm[ray, axis] if abs(per_mm[ray, axis]) > 1e-12 else 1e-12
            first, last = -start[axis] / rate, (values.shape[2 - axis] - 1 - start[axis]) / rate
            enter, leave = max(enter, min(first, last)), min(leave, max(first, last))
        if leave <= enter:
            continue
        count = int((leave - enter) / step_mm) + 1
        length = (leave - enter) / count
        at = enter + length / 2
        x, y, z = start[0] + at * per_mm[ray, 0], start[1] + at * per_mm[ray, 1], start[2] + at * per_mm[ray, 2]
        origin = np.float32(x), np.float32(y), np.float32(z)
        x, y, z = length * per_mm[ray, 0], length * per_mm[ray, 1], length * per_mm[ray, 2]
        step, end = (np.float32(x), np.float32(y), np.float32(z)), 0
        for slab in range(slabs):
            edge = near + (far - near) * (slab + 1) / slabs
            begin, end = end, max(0, min(count, int(np.ceil((edge - at) / length))))
            sums[ray, slab] = length * _sum_samples(values, origin, step, begin, end)
    return sums


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _sum_samples(values: NDArray[np.float32], origin: _Singles, step: _Singles, begin: int, end: int) -> np.float32:
    """In single precision, and with unsigned indices, which numba need not check."""
    (planes, rows, columns), flat, total = values.shape, values.ravel(), np.float32(0)
    column, row, plane = np.uint64(1), np.uint64(columns), np.uint64(rows * columns)
    for sample in range(np.int32(begin), np.int32(end)):
        steps = np.float32(sample)
        x, y, z = origin[0] + steps * step[0], origin[1] + steps * step[1], origin[2] + steps * step[2]
        i, j = np.uint32(min(x, np.float32(columns - 2))), np.uint32(min(y, np.float32(rows - 2)))
        k = np.uint32(min(z, np.float32(planes - 2)))
        x, y, z = x - np.float32(i), y - np.float32(j), z - np.float32(k)
        a = k * plane + j * row + i
        b, c, d = a + row, a + plane, a + row + plane
        below = _between(_between(flat[a], flat[a + column], x), _between(flat[b], flat[b + column], x), y)
        above = _between(_between(flat[c], flat[c + column], x), _between(flat[d], flat[d + column], x), y)
        total += _between(below, above, z)
    return total


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _between(first: np.float32, second: np.float32, share: np.float32) -> np.float32:
    return first + share * (second - first)
