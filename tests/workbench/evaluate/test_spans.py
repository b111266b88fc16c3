import numpy as np

from tidaltrack.workbench.evaluate.spans import joined, without


def test_spans_that_overlap_join_and_empty_ones_go():
    assert joined(np.array([[1, 5], [2, 3], [4, 6], [7, 6.5], [8, 9]])).tolist() == [[1, 6], [8, 9]]
    assert joined(np.empty((0, 2))).shape == (0, 2)


def test_what_lies_in_none_of_the_others():
    spans = np.array([[0, 2], [3.5, 6.5]])
    assert without(spans, np.array([[1, 4], [6, 7]])).tolist() == [[0, 1], [4, 6]]
    assert without(spans, np.empty((0, 2))).tolist() == spans.tolist()
    assert without(np.empty((0, 2)), np.empty((0, 2))).shape == (0, 2)
