"""A GPU replays a step as a graph. This stands in for CUDA's: it too reruns only operations, on the same memory."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tidaltrack.trainer.segmenter import default_recipe, paper_recipe
from tidaltrack.trainer.segmenter.scenes import prepare
from tidaltrack.trainer.segmenter.step import Step
from tidaltrack.workbench.simulate.demo_room import DEMO_ROOM

WAITS_OR_COPIES = {"aten::_local_scalar_dense", "aten::nonzero", "aten::lift_fresh"}


class Graph(TorchDispatchMode):
    def capture_begin(self, capture_error_mode):
        self.operations, self._before = [], {}
        self.__enter__()

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        assert operation.name() not in WAITS_OR_COPIES
        for each in tree_leaves((arguments, options)):
            if isinstance(each, torch.Tensor) and each.untyped_storage().data_ptr() not in self._before:
                self._before[each.untyped_storage().data_ptr()] = each.untyped_storage(), each.untyped_storage().clone()
        results = operation(*arguments, **(options or {}))
        if operation.namespace == "aten" and not operation.is_view:
            self.operations.append((operation, arguments, options or {}, results))
        return results

    def capture_end(self):
        """A capture computes nothing, so what this one changed is put back."""
        self.__exit__(None, None, None)
        for storage, before in self._before.values():
            storage.copy_(before)

    @torch.no_grad()
    def replay(self):
        for operation, arguments, options, results in self.operations:
            for kept, new in zip(tree_leaves(results), tree_leaves(operation(*arguments, **options)), strict=True):
                if kept is not None and kept.data_ptr() != new.data_ptr():
                    kept.data.copy_(new)


@pytest.mark.parametrize("recipe", [default_recipe, paper_recipe], ids=["default", "paper"])
def test_replayed_steps_learn_what_ordinary_ones_do(chest, monkeypatch, recipe):
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    scenes, rng = prepare(chest, {"a": DEMO_ROOM["a"]}, torch.device("cpu")).scenes["a"], np.random.default_rng(0)
    shapes = [(48, 48), scenes[0].view.shape] * 4
    batches = [recipe.draw(scenes[0], 4, shape, rng) for shape in shapes]

    def weights(as_graphs):
        torch.manual_seed(0)
        step = Step(network := recipe.new_network(scenes), recipe, as_graphs)
        for number, batch in enumerate(batches):
            network.train(number < 5)
            step(batch, 1 / (number + 1))
        return torch.cat([each.flatten().float() for each in network.state_dict().values()])

    assert torch.allclose(weights(True), weights(False), atol=1e-5)


def test_a_step_in_halves_adds_their_gradients_and_only_the_first_moves_the_batch_norms(scene):
    batch = default_recipe.draw(scene, 16, (48, 48), np.random.default_rng(0))
    first, second = batch.split(8)
    threaded, plain, other = (default_recipe.new_network([scene]) for _ in range(3))
    step = Step(threaded, default_recipe, as_graphs=False, in_halves=True)
    plain_step = Step(plain, default_recipe, as_graphs=False)
    for training in (True, True, False):
        for network in (threaded, plain, other):
            network.train(training)
        step(batch, 1.0)
        other.load_state_dict(plain.state_dict())
        default_recipe.loss(other, second).backward()
        for own, others in zip(plain.parameters(), other.parameters(), strict=True):
            own.grad, others.grad = others.grad, None
        plain_step(first, 1.0)
    torch.testing.assert_close(threaded.state_dict(), plain.state_dict(), rtol=0, atol=0)
