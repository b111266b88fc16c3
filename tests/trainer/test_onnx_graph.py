import onnx
import pytest
import torch
from onnxscript import optimizer

from tests.spot import write_spot_model
from tidaltrack.trainer.onnx_graph import onnx_graph


def test_a_graph_that_is_not_valid_never_leaves_training(tmp_path, monkeypatch):
    graph = onnx.load(write_spot_model(tmp_path) / "views/a/segmenter.onnx")
    graph.graph.node.reverse()
    monkeypatch.setattr(optimizer, "remove_unused_nodes", lambda folded: folded.CopyFrom(graph))
    with pytest.raises(onnx.checker.ValidationError, match="sorted"):
        onnx_graph(torch.nn.Identity(), torch.zeros(1), "image", "scores")
