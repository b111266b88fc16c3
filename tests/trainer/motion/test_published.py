import numpy as np
import pytest
import torch

from tests.breaths import record
from tidaltrack.runtime.forecast.rehearsal import Recording
from tidaltrack.trainer.motion.published.examples import pair_up
from tidaltrack.trainer.motion.published.fit import fit_linear, fit_network
from tidaltrack.trainer.motion.published.networks import LSTM, TCN, Tcn


def test_the_tcn_is_causal_and_reaches_over_its_whole_window():
    torch.manual_seed(0)
    markers = torch.randn(8, 2, 15, requires_grad=True)
    Tcn(2).blocks(markers)[:, :, 9].sum().backward()
    assert (markers.grad.abs().sum(dim=(0, 1)) > 0).tolist() == [True] * 10 + [False] * 5


@pytest.mark.parametrize("design", [TCN, LSTM, None], ids=["tcn", "lstm", "linear"])
def test_each_predictor_learns_from_markers_in_any_units(design):
    examples = pair_up(record(0, 60, gain=-0.01, offset=500), 0.4)
    learned, held_out = examples.between(0, 45), examples.between(45, 60)
    predict = fit_network(design, learned, steps=150).predict if design else fit_linear(learned)
    assert np.std(predict(held_out.windows) - held_out.later_mm) < 0.5 * np.std(held_out.later_mm, axis=0).mean()


def test_a_window_ends_a_lead_before_its_position_and_has_no_gap():
    markers_s = np.arange(60) / 10
    ramp = np.where((markers_s > 2.05) & (markers_s < 2.95), np.nan, 10 * markers_s)
    positions_s = np.array([0.5, 1.85, 3.0, 3.9, 5.0, 7.0])
    examples = pair_up(Recording.of(("ramp",), markers_s, ramp, positions_s, np.ones((6, 3))), 0.4)
    assert examples.time_s == pytest.approx([1.45, 4.6])
    assert examples.windows[0, 0, -4:] == pytest.approx([13.3, 13.7, 14, 14])  # the sample at 1.5 s has not come yet


@pytest.mark.parametrize("residual", [True, False])
def test_with_a_filter_of_one_the_tcn_reads_only_the_last_sample(residual):
    torch.manual_seed(0)
    markers = torch.randn(8, 2, 15, requires_grad=True)
    Tcn(2, filter_size=1, residual=residual)(markers).sum().backward()
    assert (markers.grad.abs().sum(dim=(0, 1)) > 0).tolist() == [False] * 14 + [True]
