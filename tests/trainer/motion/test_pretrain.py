import numpy as np
import pytest
import torch

from tidaltrack.runtime.forecast import tcn
from tidaltrack.trainer.motion.examples import examples
from tidaltrack.trainer.motion.learn import batches, loss
from tidaltrack.trainer.motion.made_up import made_up_motion
from tidaltrack.trainer.motion.pretrain import pretrain


@pytest.fixture(scope="module")
def unseen():
    rng = np.random.default_rng(99)
    torch.manual_seed(0)
    return next(batches(iter(lambda: examples(rng, made_up_motion(rng)), None), patients=60, size=3000))


def tensors(weights):
    return {name: torch.tensor(values) for name, values in weights.items()}


def test_training_lowers_the_loss_and_the_shipped_weights_are_far_better(unseen):
    begun, brief, shipped = (loss(tensors(each), unseen) for each in (pretrain(1), pretrain(25), tcn.shipped_weights()))
    assert shipped < 0.7 * brief < 0.7 * 0.9 * begun


def test_the_shipped_bound_holds_on_the_made_up_patients_of_todays_code(unseen):
    patches, summaries, moves, _ = (each.numpy() for each in unseen)
    given, log_bounds, _ = tcn.run(tcn.shipped_weights(), patches, summaries)
    assert 0.92 < np.mean(np.linalg.norm(given - moves, axis=2) <= np.exp(log_bounds)) < 0.975
