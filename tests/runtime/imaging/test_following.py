import pytest

from tests.runtime.imaging.test_scores import VIEW
from tidaltrack.runtime.imaging.following import Following
from tidaltrack.runtime.imaging.scores import Reading


def sure(u, error_cells=0.3, size_ratio=1.0):
    return Reading((u, 9), 0.95, error_cells, size_ratio, (u, 9))


def half_seen(u):
    return Reading(None, 0.6, 0.3, 1.0, (u, 9))


def believed(readings, step_ms=100):
    following = Following(VIEW)
    return [not following.add(10**6 * step_ms * n, each).fault(VIEW) for n, each in enumerate(readings)]


def test_a_half_seen_tumour_is_followed_for_a_second_and_a_half():
    assert believed([sure(10), *(half_seen(10 + step) for step in range(17))]) == [True] * 16 + [False] * 2


@pytest.mark.parametrize(
    ("readings", "step_ms"),
    [
        ([half_seen(10), half_seen(10)], 100),
        ([sure(10), half_seen(15)], 100),
        ([sure(10), half_seen(10)], 300),
        ([sure(10), Reading(None, 0.1), half_seen(10)], 50),
        ([sure(10, error_cells=2), half_seen(10)], 100),
    ],
    ids=["never sure", "elsewhere", "too late", "lost between", "after a poor image"],
)
def test_a_glimpse_that_continues_nothing_is_not_believed(readings, step_ms):
    assert not believed(readings, step_ms)[-1]


def test_the_size_is_a_median_that_counts_a_tumour_past_the_range_and_no_poor_image():
    following, sizes = Following(VIEW), []
    for reading in [sure(1, size_ratio=ratio) for ratio in (1.9, 1.8, 0.9, 1.7)] + [sure(1, 2), sure(1, 0.3, 1.5)]:
        following.add(0, reading)
        sizes.append(following.size_ratio)
    assert sizes == [None] * 5 + [1.7]
