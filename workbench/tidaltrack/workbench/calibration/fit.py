"""Fit an imager, and a gantry's flex, to balls whose places and pixels are known, and say how well it is determined."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import cv2
import numpy as np
from numpy.typing import NDArray

from tidaltrack.protocol.geometry import Floats, View

REACH_MM = 30.0  # from the isocentre: where the fit must hold
MIN_NOISE_MM = 0.02  # a few balls can agree better than this by chance
# How far the start may be off, as standard deviations. They are so loose that the images decide wherever they can.
_SOURCE_MM, _TURN_RAD, _SHIFT_MM, _SCALE = 30.0, 0.05, 30.0, 0.05
_FLEX_MM = (2.0, 1.0, 0.2, 0.1)  # of the waves that go once, twice, three and four times round the turn
_IMAGER_DOUBTS = np.repeat([_SOURCE_MM, _TURN_RAD, _SHIFT_MM, _SCALE], [3, 3, 2, 1])
_FLEX_DOUBTS = np.repeat(_FLEX_MM, 4)
_MAX_DOUBTS = 4
_ROUNDS = 6
_SIGMAS = 2.5  # two would cover one point 95% of the time, and this must cover the worst of them
_DIRECTIONS = np.array([each for each in product((-1, 0, 1), repeat=3) if any(each)])
AROUND_MM = REACH_MM * _DIRECTIONS / np.linalg.norm(_DIRECTIONS, axis=1, keepdims=True)


@dataclass(frozen=True)
class Places:
    """A row for each ball in each image."""

    points_mm: Floats  # turned back with the gantry, to where the view at 0° would see the same
    gantry_deg: Floats
    stated_px: Floats  # the panel's offset that the image's file gives, less the mean of those

    def __getitem__(self, rows: NDArray[np.intp]) -> "Places":
        return Places(self.points_mm[rows], self.gantry_deg[rows], self.stated_px[rows])


@dataclass(frozen=True)
class Imager:
    """`start`, with a moved source, a turned panel, a shifted and scaled image, and on a gantry with waves of flex."""

    start: View
    changes: Floats  # in units of their doubts

    @classmethod
    def unchanged(cls, start: View) -> "Imager":
        return cls(start, np.zeros(len(_IMAGER_DOUBTS) + start.on_gantry * len(_FLEX_DOUBTS)))

    @property
    def plausible(self) -> bool:
        return bool(abs(self.changes).max() <= _MAX_DOUBTS)

    @cached_property
    def view(self) -> View:
        """Without its flex."""
        source_mm, turn, shift_mm, scale = np.split(self.changes[: len(_IMAGER_DOUBTS)] * _IMAGER_DOUBTS, [3, 6, 8])
        pixel_from_ray = self.start.projection[:, :3] @ cv2.Rodrigues(turn)[0] * np.exp(scale * [[1], [1], [0]])
        matrix = np.column_stack([pixel_from_ray, -pixel_from_ray @ (self.start.source_mm + source_mm)])
        isocentre_px = self.start.pixel_from_room([0, 0, 0]) + shift_mm / self.start.mm_per_px
        matrix[:2] += np.outer(isocentre_px - matrix[:2, 3] / matrix[2, 3], matrix[2])
        return self.start.with_matrix(matrix)

    def flex_mm(self, gantry_deg: Floats) -> Floats:
        """[n, 2] along u and v."""
        if not self.start.on_gantry:
            return np.zeros((len(gantry_deg), 2))
        return np.asarray(_waves(gantry_deg) @ (self.changes[len(_IMAGER_DOUBTS) :] * _FLEX_DOUBTS).reshape(-1, 2))

    def pixels(self, places: Places) -> Floats:
        flex_px = self.flex_mm(places.gantry_deg) / self.view.mm_per_px
        return np.asarray(self.view.pixel_from_room(places.points_mm) + flex_px + places.stated_px)

    def slopes_mm(self, places: Places) -> Floats:
        """[n, 2, changes]: how each pixel moves with each change, at the isocentre's scale."""
        step, scale = 1e-4, self.start.mm_per_px
        steps = step * np.eye(len(_IMAGER_DOUBTS), len(self.changes))
        moved = [Imager(self.start, self.changes + each).pixels(places) for each in steps]
        slopes = np.asarray(np.moveaxis(moved - self.pixels(places), 0, -1) * scale / step)
        if not self.start.on_gantry:
            return slopes
        by_flex = np.kron(_waves(places.gantry_deg)[:, None], np.eye(2)) * _FLEX_DOUBTS
        return np.concatenate([slopes, by_flex * scale / self.view.mm_per_px], axis=2)


def _waves(gantry_deg: Floats) -> Floats:
    """[n, (wave, cosine or sine)]"""
    return np.asarray(np.exp(1j * np.outer(np.radians(gantry_deg), 1 + np.arange(len(_FLEX_MM)))).view(float))


@dataclass(frozen=True)
class Fit:
    imager: Imager
    residuals_mm: Floats  # [n, 2]: found less fitted, at the isocentre's scale
    covariance: Floats  # of the imager's changes

    @property
    def rms_mm(self) -> float:
        return float(np.sqrt((self.residuals_mm**2).sum(axis=1).mean()))

    @cached_property
    def bound95_mm(self) -> float:
        """On the projection of every point within REACH_MM of the isocentre, at any gantry angle."""
        angles_deg = np.arange(0.0, 360, 10 if self.imager.start.on_gantry else 360)
        points_mm = np.tile(AROUND_MM, (len(angles_deg), 1))
        places = Places(points_mm, angles_deg.repeat(len(AROUND_MM)), np.zeros((len(points_mm), 2)))
        slopes = self.imager.slopes_mm(places)
        return _SIGMAS * float(np.sqrt(((slopes @ self.covariance) * slopes).sum(axis=(1, 2)).max()))


def fit(imager: Imager, places: Places, found_px: Floats) -> Fit:
    """Gauss–Newton from `imager`. The balls' noise is estimated along the way, from what the fit leaves."""
    noise_mm, count, mm_per_px = 0.1, len(imager.changes), imager.start.mm_per_px
    for _ in range(_ROUNDS):
        slopes = imager.slopes_mm(places).reshape(-1, count)
        misses_mm = (found_px - imager.pixels(places)).ravel() * mm_per_px
        covariance = np.linalg.inv(slopes.T @ slopes / noise_mm**2 + np.eye(count))
        step = covariance @ (slopes.T @ misses_mm / noise_mm**2 - imager.changes)
        imager = Imager(imager.start, (imager.changes + step).clip(-2 * _MAX_DOUBTS, 2 * _MAX_DOUBTS))
        residuals_mm = (found_px - imager.pixels(places)) * mm_per_px
        # Two fewer than are spare widens the noise as Student's t does, when there are few.
        spare = max(residuals_mm.size - (count - np.trace(covariance)) - 2, 1)
        noise_mm = max(float(np.sqrt((residuals_mm**2).sum() / spare)), MIN_NOISE_MM)
    return Fit(imager, residuals_mm, covariance.astype(float))
