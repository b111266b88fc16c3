import numpy as np
import pytest
from msgspec.structs import replace

from tests.spot import GOOD, ROOM
from tidaltrack.protocol.decision import Hold
from tidaltrack.protocol.manifest import SearchArea, TrainedView
from tidaltrack.runtime.imaging.scores import read_scores

# Its cells are 2 pixels of 0.4 mm.
VIEW = TrainedView(ROOM["a"], SearchArea(0, 0, 2, (40, 48)), replace(GOOD, size_ratios=(0.5, 1.6)))


def peaks(*found):
    v, u = np.indices((40, 48))
    logits = np.max([height - ((u - at_u) ** 2 + (v - at_v) ** 2) / 2 for at_u, at_v, height in found], axis=0)
    return np.array([logits, logits], "f4")


def test_a_peak_is_read_between_cells():
    reading = read_scores(peaks((30.3, 11.8, 10)), "default")
    assert reading.cell == pytest.approx((30.3, 11.8), abs=0.01)
    assert reading.confidence > 0.99


def test_two_like_peaks_halve_the_confidence_and_give_no_position():
    reading = read_scores(peaks((30, 12, 10), (10, 25, 10)), "default")
    assert reading.cell is None
    assert reading.confidence == pytest.approx(0.5, abs=0.01)


def test_each_peak_has_its_own_probability_and_the_rest_is_absent():
    reading = read_scores(peaks((10, 25, np.log(1 / np.pi)), (30, 12, np.log(2.5 / np.pi))), "default")
    assert [(*each.cell, each.probability) for each in reading.peaks] == [
        pytest.approx((30, 12, 5 / 8), abs=0.002),
        pytest.approx((10, 25, 2 / 8), abs=0.002),
    ]
    assert reading.absent == pytest.approx(1 / 8, abs=0.002)


@pytest.mark.parametrize("peak", [(30, 12, -3), (1, 12, 10), (30, 12, np.nan)], ids=["faint", "at the edge", "NaN"])
def test_a_doubtful_peak_gives_no_position(peak):
    assert read_scores(peaks(peak), "default").cell is None


def measured(height, error_cells, size_ratio):
    """Only the measures around the peak are these."""
    measures = np.full((2, 40, 48), 3, "f4")
    measures[:, 8:16, 26:34] = np.log([error_cells, size_ratio])[:, None, None]
    return read_scores(np.concatenate([peaks((30, 12, height)), measures]), "default")


def test_the_error_and_the_size_are_read_at_the_peak():
    reading = measured(10, error_cells=0.25, size_ratio=1.3)
    assert (reading.peaks[0].error_mm(VIEW), reading.peaks[0].size_ratio) == pytest.approx((0.2, 1.3), abs=1e-4)


@pytest.mark.parametrize(
    ("height", "error_cells", "size_ratio", "fault"),
    [
        (10, 0.8, 1.55, None),
        (10, 0.3, 0.45, Hold.TUMOUR_CHANGED),
        (10, 0.3, 1.7, Hold.TUMOUR_CHANGED),
        (10, 0.9, 1.0, Hold.POOR_IMAGE),
        (10, np.nan, 1.0, Hold.POOR_IMAGE),
        (10, 0.3, np.nan, Hold.TUMOUR_CHANGED),
        (-1.5, 0.3, 1.0, Hold.LOW_CONFIDENCE),
        (-1.5, 0.3, 2.0, Hold.TUMOUR_CHANGED),
        (-4, 0.3, 2.0, Hold.LOW_CONFIDENCE),
    ],
)
def test_a_reading_past_what_was_trained_is_refused_with_its_cause(height, error_cells, size_ratio, fault):
    assert measured(height, error_cells, size_ratio).fault(VIEW) == fault


def test_the_paper_takes_the_centroid_of_scores_above_a_half():
    scores = np.zeros((2, 20, 30), "f4")
    scores[1] = -0.1
    scores[1, 4, 10], scores[1, 4, 17] = np.log(0.6 / 0.4), np.log(0.8 / 0.2)
    assert read_scores(scores, "paper").cell == pytest.approx((14, 4))
