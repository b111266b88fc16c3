"""Turn a trained network into an ONNX graph."""

import logging
import warnings

import onnx
import torch
from torch import Tensor, nn


def onnx_graph(network: nn.Module, example: Tensor, input_name: str, output_name: str) -> bytes:
    """For inputs of the example's shape only."""
    for name in ("torch.onnx", "onnxscript"):  # they list the optional operators and foldings that they skip
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            network.eval(),
            (example,),
            input_names=[input_name],
            output_names=[output_name],
            opset_version=18,
            verbose=False,
        )
    assert program is not None
    graph = program.model_proto
    for node in graph.graph.node:
        node.ClearField("metadata_props")  # stack traces, with the planning server's paths
    onnx.checker.check_model(graph, full_check=True)
    return bytes(graph.SerializeToString())
