"""Bend a layer smoothly: each point moves across the beam by a sum of waves along the columns, the rows and depth."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tidaltrack.protocol.geometry import Floats

WAVELENGTHS_MM = np.array([170.0, 95.0, 50.0])
SHARES = np.array([0.9, 0.42, 0.12])  # of a bend's root mean square, along each of the three directions
_PER_MM = 2 * np.pi / WAVELENGTHS_MM


@dataclass(frozen=True)
class Bends:
    """One for each of n images. The layer's pivot stays where it is, or the centroid of a ball around it."""

    waves_mm: NDArray[np.complex128]  # [n, (columns, rows, depth), wave, (u, v)], with their phases at the pivot
    radii_mm: Floats  # of that ball

    @classmethod
    def drawn(cls, sizes_mm: Floats, radii_mm: Floats, rng: np.random.Generator) -> Self:
        """`sizes_mm` is the root mean square of each one's move along u, and along v."""
        unit = rng.standard_normal((len(sizes_mm), 3, len(SHARES), 4)).view(complex) * SHARES[:, None] / np.sqrt(3)
        return cls(unit * sizes_mm[:, None, None, None], radii_mm)

    def in_cells(
        self, chosen: NDArray[np.intp], pivots: Floats, depths_mm: Floats, cell_mm: float
    ) -> tuple[Floats, Floats]:
        """The terms of `cell_basis`'s waves, [n, (columns, rows), term, (u, v)], and each slab's shift.

        `pivots` are cells, and `depths_mm` the slabs' distances beyond the pivot.
        """
        across, deep = self.waves_mm[chosen, :2] / cell_mm, self.waves_mm[chosen, 2] / cell_mm
        turned = across * np.exp(-1j * cell_mm * pivots[:, :, None] * _PER_MM)[..., None]
        # A ball's points lie a radius over √5 from its centre along each axis, and it is weighted by its own stretch.
        mean = np.cos(self.radii_mm[chosen, None] / np.sqrt(5) * _PER_MM)[:, None, :, None]
        at_pivot = (across.real * (mean + 2 * (mean - 1) * np.eye(2)[:, None])).sum(axis=(1, 2))
        shifts = ((np.exp(1j * depths_mm[:, None] * _PER_MM) - 1) @ deep).real - at_pivot[:, None]
        return np.concatenate([turned.real, -turned.imag], axis=2), shifts


@lru_cache(64)
def cell_basis(size: int, cell_mm: float) -> Floats:
    """[cell, term]: its number, and the cosine and the sine of each wave."""
    phases = cell_mm * np.arange(size)[:, None] * _PER_MM
    return np.column_stack([np.arange(size), np.cos(phases), np.sin(phases)])
