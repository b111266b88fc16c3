"""Rewrite an FP32 graph in the precision, and the form, that a backend runs."""

import logging
import tempfile
from pathlib import Path

import onnx
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

from tidaltrack.export.equalise import equalise
from tidaltrack.protocol.manifest import BackendName, Precision
from tidaltrack.runtime.backends import Image


def convert(graph: Path, precision: Precision, backend: BackendName, calibration: Image) -> bytes:
    model = onnx.load(graph)
    for number, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}_{number}"
    logging.disable(logging.WARNING)  # both converters give advice that is no use to a user
    try:
        if precision == "fp16":
            model = _halve(model)
        elif precision == "int8":
            model = _quantise(model, backend, calibration)
    finally:
        logging.disable(logging.NOTSET)
    return bytes(model.SerializeToString())


def _convolving(model: onnx.ModelProto) -> list[str]:
    """The nodes from the first convolution to the last. Those after them hold positions, which must not be rounded."""
    numbers = [number for number, node in enumerate(model.graph.node) if node.op_type == "Conv"]
    return [node.name for node in model.graph.node[numbers[0] : numbers[-1] + 1]]


def _halve(model: onnx.ModelProto) -> onnx.ModelProto:
    kept = {node.name for node in model.graph.node} - set(_convolving(model))
    editor = OnnxModel(convert_float_to_float16(model, keep_io_types=True, node_block_list=kept))
    editor.remove_cascaded_cast_nodes()  # between two nodes that are kept, it rounds and casts back
    editor.topological_sort()
    editor.model.graph.ClearField("value_info")  # it still has the types from before
    halved: onnx.ModelProto = editor.model
    return halved


class _Reader:
    def __init__(self, images: Image) -> None:
        self._feeds = ({"image": image[None, None]} for image in images)

    def get_next(self) -> dict[str, Image] | None:
        return next(self._feeds, None)


def _quantise(model: onnx.ModelProto, backend: BackendName, calibration: Image) -> onnx.ModelProto:
    """The first and the last convolution stay in FP32: they cost little, and rounding them moves positions most."""
    equalise(model, calibration)
    inner = _convolving(model)[1:-1] or _convolving(model)
    signed = backend == "tensorrt"  # it takes neither zero points nor integer biases
    with tempfile.TemporaryDirectory() as scratch:
        quantization.quantize_static(
            model,
            Path(scratch) / "int8.onnx",
            _Reader(calibration),
            per_channel=True,
            op_types_to_quantize=["Conv", "Relu", "Add", "DepthToSpace"],
            activation_type=quantization.QuantType.QInt8 if signed else quantization.QuantType.QUInt8,
            nodes_to_quantize=inner,
            extra_options={
                "ActivationSymmetric": signed,
                "WeightSymmetric": True,
                "QuantizeBias": not signed,
                "OpTypesToExcludeOutputQuantization": ["Conv"],
            },
        )
        return onnx.load(Path(scratch) / "int8.onnx")
