"""Turn a trained network into an ONNX graph."""

import io
import warnings

import onnx
import torch
from onnxscript import optimizer
from torch import Tensor, nn


def onnx_graph(network: nn.Module, example: Tensor, input_name: str, output_name: str) -> bytes:
    """For inputs of the example's shape only."""
    file = io.BytesIO()
    # torch's newer exporter takes ten times as long. This one warns that it is the older, and that shapes are fixed.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network.eval(),
            (example,),
            file,  # type: ignore[arg-type]
            input_names=[input_name],
            output_names=[output_name],
            opset_version=18,
            dynamo=False,
        )
    graph = onnx.load_from_string(file.getvalue())
    optimizer.fold_constants(graph, onnx_shape_inference=True)
    optimizer.remove_unused_nodes(graph)
    onnx.checker.check_model(graph, full_check=True)
    return bytes(graph.SerializeToString())
