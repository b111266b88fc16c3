import numpy as np
import pytest

from tidaltrack.runtime.imaging.scores import read_scores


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


@pytest.mark.parametrize("peak", [(30, 12, -3), (1, 12, 10), (30, 12, np.nan)], ids=["faint", "at the edge", "NaN"])
def test_a_doubtful_peak_gives_no_position(peak):
    assert read_scores(peaks(peak), "default").cell is None


def test_the_paper_takes_the_centroid_of_scores_above_a_half():
    scores = np.zeros((2, 20, 30), "f4")
    scores[1] = -0.1
    scores[1, 4, 10], scores[1, 4, 17] = np.log(0.6 / 0.4), np.log(0.8 / 0.2)
    assert read_scores(scores, "paper").cell == pytest.approx((14, 4))
