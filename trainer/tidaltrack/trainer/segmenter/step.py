"""One step of learning. A GPU replays it as a CUDA graph, since launching its operations takes longer than they do."""

from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from threading import Lock

import torch

from tidaltrack.trainer.segmenter.finder import Finder
from tidaltrack.trainer.segmenter.recipe import Batch, Recipe
from tidaltrack.trainer.segmenter.weights import sharing_weights

_GRAPHS = Lock()  # all graphs share torch's random state, so none may run or be captured beside a capture


Input = tuple[Finder, Batch]


class Step:
    def __init__(self, network: Finder, recipe: Recipe, as_graphs: bool, in_halves: bool = False) -> None:
        """`in_halves` gives half of each batch to a second thread."""
        self._as_graphs, self._copy = as_graphs, sharing_weights(deepcopy(network), network) if in_halves else None
        self._second_thread = ThreadPoolExecutor(1, "learn", torch.set_num_threads, (1,))
        self._network, self._recipe, self._optimisers = network, recipe, recipe.optimisers(network)
        self._groups = groups = [group for optimiser in self._optimisers for group in optimiser.param_groups]
        # A graph keeps a number as it was at the capture, but reads a tensor afresh.
        self._full_rates = torch.tensor([group["lr"] for group in groups], device=next(network.parameters()).device)
        self._rates = self._full_rates.clone()
        for group, rate in zip(groups, self._rates, strict=True):
            group["lr"] = rate
        self._graphs: dict[tuple[torch.Size, bool], tuple[torch.cuda.CUDAGraph, Batch]] = {}

    def __call__(self, batch: Batch, rate: float) -> None:
        """`rate` is a share of the optimisers' own."""
        torch.mul(self._full_rates, rate, out=self._rates)
        if captured := self._graphs.get(kind := (batch.images.shape, self._network.training)):
            graph, inputs = captured
            for kept, new in zip(inputs, batch, strict=True):
                kept.copy_(new)
            with _GRAPHS:
                graph.replay()
            return
        self._learn(batch)  # which also lets the libraries set themselves up for this shape
        if self._as_graphs:
            self._graphs[kind] = self._captured(Batch(*(each.clone() for each in batch)))

    def on_both(self, first: Input, second: Input, rate: float) -> None:
        """Each of the two networks shares this one's weights."""
        torch.mul(self._full_rates, rate, out=self._rates)
        self._learn_both(first, second)

    def _learn(self, batch: Batch) -> None:
        if self._copy is None:
            self._add_gradients(self._network, batch)
            self._update()
        else:
            first, second = batch.split(len(batch.images) // 2)
            # Two threads must not both update the batch norms' statistics.
            self._learn_both((self._network, first), (self._copy if self._network.training else self._network, second))

    def _learn_both(self, first: Input, second: Input) -> None:
        """The sum of two gradients is the same whichever comes first, so the seed still decides the result."""
        other = self._second_thread.submit(self._add_gradients, *second)
        self._add_gradients(*first)
        other.result()
        self._update()

    def _add_gradients(self, network: Finder, batch: Batch) -> None:
        self._recipe.loss(network, batch).backward()

    def _update(self) -> None:
        for optimiser in self._optimisers:
            optimiser.step()
        self._network.zero_grad()

    def _captured(self, inputs: Batch) -> tuple[torch.cuda.CUDAGraph, Batch]:
        """Not by `torch.cuda.graph`, which stops the whole GPU, and with it the other views."""
        graph = torch.cuda.CUDAGraph()
        with _GRAPHS:
            self._set_capturable(True)
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                self._learn(inputs)
            finally:
                graph.capture_end()
                self._set_capturable(False)
        return graph, inputs

    def _set_capturable(self, capturable: bool) -> None:
        """An optimiser refuses a capture without this, and warns of an ordinary step with it."""
        for group in self._groups:
            group["capturable"] = capturable
