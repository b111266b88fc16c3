"""Correlate the patches of an image with what is expected around them, at every shift.

It is OpenCV's TM_CCOEFF_NORMED by Fourier transforms. Each side is transformed once, however many it is matched with,
so the expected side can be ready beforehand. Arrays are [row, patch, column].
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tidaltrack.runtime.backends import Image

PATCHES = 3  # along each side; ribs, lung and diaphragm slide past each other, so each patch finds its own shift
PLAY = 2  # by which that may differ from the common shift
FLAT = 1e-4  # a sum of squares; images are of about unit contrast
_MEAN = np.full(PATCHES**2, 1 / PATCHES**2, np.float32)
_PLAY_KERNEL = np.ones((2 * PLAY + 1, 2 * PLAY + 1), np.uint8)

Spectra = NDArray[np.complex64]


class Expected(NamedTuple):
    spectra: Spectra
    scales: Image  # at each shift, 1 over the spread of what lies under the patch


class Matcher:
    """For seen images of `shape`, and expected ones that are larger by `reach` along each axis."""

    def __init__(self, shape: tuple[int, int], reach: int) -> None:
        self._height, self._width, self._reach = shape[0] // PATCHES, shape[1] // PATCHES, reach
        # The outermost shifts are repeated, so that the play of one patch cannot reach into the next.
        self._shifts = np.arange(-PLAY, reach + PLAY + 1).clip(0, reach)
        rows, columns = self._height + reach, (self._width + reach + 1) // 2 * 2
        # At this size a product with a matrix is quicker than an FFT. Along the columns, a complex number is two reals.
        self._down = np.fft.fft(np.eye(rows)).astype(np.complex64)
        self._across = np.fft.rfft(np.eye(columns)).astype(np.complex64).view(np.float32)
        self._back_down = np.fft.ifft(np.eye(rows))[: reach + 1].astype(np.complex64)
        self._back_across = np.fft.irfft(np.eye(columns + 2).view(complex)).take(self._shifts, 1).astype(np.float32)

    def expected(self, image: Image) -> Expected:
        size, reach = (self._width, self._height), self._reach
        sums, squares = (
            cv2.boxFilter(each, cv2.CV_64F, size, anchor=(0, 0), normalize=False) for each in (image, image**2)
        )
        spreads = np.asarray(squares) - np.square(sums) / (self._height * self._width)
        scales = self._patches(_inverse_root(spreads), reach + 1, reach + 1).take(self._shifts, axis=2)
        return Expected(self._spectra(self._patches(image, self._height + reach, self._width + reach)), scales)

    def seen(self, image: Image) -> Spectra:
        patches = self._patches(image, self._height, self._width)
        patches -= patches.mean(axis=(0, 2), keepdims=True)
        return self._spectra(patches * _inverse_root(np.square(patches).sum(axis=(0, 2), keepdims=True))).conj()

    def correlations(self, expected: Expected, seen: Spectra) -> Image:
        partly = self._back_down @ (expected.spectra * seen)
        products = partly.view(np.float32).reshape(-1, len(self._back_across)) @ self._back_across
        return np.asarray(products.reshape(expected.scales.shape) * expected.scales)

    def _patches(self, image: Image, height: int, width: int) -> Image:
        corners = ((row * self._height, column * self._width) for row in range(PATCHES) for column in range(PATCHES))
        return np.stack([image[top : top + height, left : left + width] for top, left in corners], axis=1)

    def _spectra(self, patches: Image) -> Spectra:
        """[row's frequency, patch × column's frequency]"""
        height, _, width = patches.shape
        partly = (patches.reshape(-1, width) @ self._across[:width]).view(np.complex64)
        return np.asarray(self._down[:, :height] @ partly.reshape(height, -1))


def best(correlations: Image) -> float:
    """The patches' mean correlation at the best common shift."""
    played = cv2.dilate(correlations.reshape(len(correlations), -1), _PLAY_KERNEL).reshape(correlations.shape)
    return float((_MEAN @ played)[:, PLAY:-PLAY].max())


def _inverse_root(spreads: NDArray[np.floating]) -> Image:
    """What is flat matches nothing."""
    return np.asarray((spreads > FLAT) / np.sqrt(np.maximum(spreads, FLAT)), np.float32)
