import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from tidaltrack.runtime.imaging.prepare import cells_from_pixels, normalise


def test_dead_and_hot_pixels_are_mended_in_a_message_that_is_not_aligned():
    pixels = np.repeat([[1000] * 8 + [1400] * 4], 8, axis=0).astype("<u2")
    pixels[2, 5], pixels[5, 1] = 0, 60_000
    sent = np.frombuffer(b"\n" + pixels.tobytes(), "<u2", offset=1).reshape(pixels.shape)
    assert cells_from_pixels(sent, 4).tolist() == [[1000, 1000, 1400]] * 2


def test_normalising_agrees_with_a_plain_gaussian():
    def blurred(image):
        return gaussian_filter(image, 10, mode="constant", radius=39) / gaussian_filter(
            np.ones_like(image), 10, mode="constant", radius=39
        )

    image = np.random.default_rng(0).normal(0, 0.05, (120, 96)) + np.linspace(-8, -6, 96)
    local = blurred(abs(detail := image - blurred(image)))
    assert normalise(image.astype(np.float32)) == pytest.approx(detail / (local + local.mean() / 2), abs=0.002)
