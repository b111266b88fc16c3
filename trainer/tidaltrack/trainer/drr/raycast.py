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
        for sample in range(count):
            distance = enter + (sample + 0.5) * length
            x = start[0] + distance * per_mm[ray, 0]
            y = start[1] + distance * per_mm[ray, 1]
            z = start[2] + distance * per_mm[ray, 2]
            i, j = min(int(x), values.shape[2] - 2), min(int(y), values.shape[1] - 2)
            k = min(int(z), values.shape[0] - 2)
            x, y, z = x - i, y - j, z - k
            below = (1 - y) * ((1 - x) * values[k, j, i] + x * values[k, j, i + 1])
            below += y * ((1 - x) * values[k, j + 1, i] + x * values[k, j + 1, i + 1])
            above = (1 - y) * ((1 - x) * values[k + 1, j, i] + x * values[k + 1, j, i + 1])
            above += y * ((1 - x) * values[k + 1, j + 1, i] + x * values[k + 1, j + 1, i + 1])
            slab = min(int((distance - near) / (far - near) * slabs), slabs - 1)
            sums[ray, slab] += length * ((1 - z) * below + z * above)
    return sums
