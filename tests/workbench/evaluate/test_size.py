import numpy as np
import pytest
from msgspec.structs import replace

from tests.workbench.evaluate.test_report import decisions, report, save_track
from tidaltrack.protocol.decision import Sighting


@pytest.mark.parametrize(
    ("ratios", "size", "finding"),
    [
        ([0.7] * 100, "70%", "30% narrower"),
        ([1.3] * 100, "130%", "30% wider"),
        ([1.1] * 70 + [1.5] * 30, "110%", None),  # for 3 s
        ([1.5] * 30 + [np.nan] * 70, "–", None),
    ],
)
def test_only_a_lasting_change_of_size_calls_for_a_new_ct(tmp_path, ratios, size, finding):
    made = [
        replace(each, sightings={"a": Sighting(pixel=(1, 2), size_ratio=ratio)})
        for each, ratio in zip(decisions(), ratios, strict=True)
    ]
    lines, _ = report(save_track(tmp_path, made))
    assert f"Tumour size: {size}" in lines
    assert f"{finding} than on the planning CT. Consider a new CT" in lines if finding else "new CT" not in lines
