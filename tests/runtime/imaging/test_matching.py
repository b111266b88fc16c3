import cv2
import numpy as np
import pytest

from tidaltrack.runtime.imaging.matching import PLAY, Matcher, best

REACH = 10


def images(shape, down=7, across=2):
    """The seen image lies at this place in the expected one."""
    expected = np.random.default_rng(0).normal(0.3, 1, np.add(shape, REACH)).astype(np.float32)
    return expected, expected[down : down + shape[0], across : across + shape[1]].copy()


def correlations(expected, seen):
    matcher = Matcher(seen.shape, REACH)
    return matcher.correlations(matcher.expected(expected), matcher.seen(seen))


@pytest.mark.parametrize("shape", [(60, 56), (39, 47)])
def test_each_patch_correlates_as_in_opencv(shape):
    expected, seen = images(shape)
    found, height, width = correlations(expected, seen), shape[0] // 3, shape[1] // 3
    for patch, (top, left) in enumerate(np.argwhere(np.ones((3, 3))) * (height, width)):
        around = expected[top : top + height + REACH, left : left + width + REACH]
        plain = cv2.matchTemplate(around, seen[top : top + height, left : left + width], cv2.TM_CCOEFF_NORMED)
        assert found[:, patch, PLAY:-PLAY] == pytest.approx(plain, abs=1e-4)


@pytest.mark.parametrize(("slide", "score"), [(2 * PLAY, 1), (2 * PLAY + 1, 0.9)])
def test_a_patch_may_slide_only_within_its_play(slide, score):
    expected, seen = images((60, 57))
    seen[:20, :19] = expected[7:27, 2 + slide : 21 + slide]
    assert best(correlations(expected, seen)) == pytest.approx(score, abs=0.02)


def test_what_is_flat_matches_nothing():
    expected, seen = images((60, 56))
    assert best(correlations(expected, 0 * seen)) == best(correlations(0 * expected + 2, seen)) == 0
