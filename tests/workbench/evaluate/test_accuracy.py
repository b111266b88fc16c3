import numpy as np
import pytest

from tidaltrack.workbench.evaluate.accuracy import accuracy

NAN = [np.nan] * 3


def test_no_answer_is_a_miss_and_no_truth_is_not_counted():
    measured = [[1.3, 2.4, 3], [1, 0.5, 3], [1, 2, 6], NAN, [9, 9, 9]]
    found = accuracy(measured, [[1, 2, 3]] * 4 + [NAN])
    assert (found.count, found.coverage, found.within_1mm, found.within_2mm) == (4, 0.75, 0.25, 0.5)
    distance = found.distance_mm
    assert [distance.mean, distance.median, distance.p95] == pytest.approx([5 / 3, 1.5, 2.85])
    assert [axis.worst for axis in found.axes_mm] == pytest.approx([0.3, -1.5, 3])
    assert [found.axes_mm[2].mean, found.axes_mm[2].sd] == pytest.approx([1, 3**0.5])


def test_a_tumour_that_was_never_found_has_no_error_figure():
    found = accuracy([NAN], [[1, 2, 3]])
    assert found.within_2mm == 0
    assert np.isnan(found.distance_mm.mean)
