import numpy as np
import pytest

from tests.breaths import tumour_mm
from tidaltrack.runtime.forecast import prior
from tidaltrack.runtime.forecast.features import GRID_S, ORIGIN
from tidaltrack.trainer.motion.prior import train_prior


def ratio():
    """400 ms ahead, as a share of not predicting."""
    time_s = np.arange(10, 20, 0.3)
    recent_mm = tumour_mm(time_s[:, None] - GRID_S)[..., 1]
    later_mm = recent_mm @ ORIGIN + prior.expected_moves_mm(recent_mm, 9, 1 / 30)[:, 4]
    true_mm = tumour_mm(time_s + 0.4)[:, 1]
    return np.linalg.norm(later_mm - true_mm) / np.linalg.norm(recent_mm[:, 0] - true_mm)


def test_the_runtime_runs_both_the_shipped_weights_and_a_short_training(tmp_path, monkeypatch):
    shipped = ratio()
    train_prior(tmp_path / "prior.npz", signals=100, steps=400)
    monkeypatch.setattr(prior, "WEIGHTS", tmp_path / "prior.npz")
    monkeypatch.setattr(prior, "_layers", prior._layers.__wrapped__)
    assert shipped < 0.3
    assert shipped < ratio() < 0.7


def test_it_reads_nothing_from_before_a_gap_and_follows_a_mirror_and_a_shift():
    recent_mm = tumour_mm(11 - GRID_S).T
    moved_mm = np.where(GRID_S > 4, 99, 7 - recent_mm)
    expected_mm = -prior.expected_moves_mm(recent_mm, 4, 1 / 15)
    assert prior.expected_moves_mm(moved_mm, 4, 1 / 15) == pytest.approx(expected_mm, abs=1e-3)
