"""Even out the ranges of a graph's channels without changing what it computes.

INT8 has one scale for all the channels of an activation, so a faint channel gets few of its levels.
A ReLU passes a positive gain through, so one convolution can raise that channel and the next lower it again.
"""

import numpy as np
import onnx
from onnx import numpy_helper

from tidaltrack.runtime.backends import Image
from tidaltrack.runtime.backends.cpu import cpu_session

MAX_GAIN = 8  # more would round away the next convolution's weights


def equalise(model: onnx.ModelProto, calibration: Image) -> None:
    stored = {tensor.name: tensor for tensor in model.graph.initializer}

    def scale(name: str, gains: Image, axis: int) -> None:
        values = numpy_helper.to_array(stored[name]).swapaxes(axis, -1) * gains
        stored[name].CopyFrom(numpy_helper.from_array(values.swapaxes(axis, -1), name))

    pairs = _pairs(model.graph)
    if not pairs:
        return
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    names = [second.input[0] for _, second in pairs]
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = cpu_session(probe.SerializeToString())
    peaks = [
        [each.max((0, 2, 3)) for each in session.run(names, {"image": image[None, None]})] for image in calibration
    ]
    for (first, second), by_image in zip(pairs, zip(*peaks, strict=True), strict=True):
        peak = np.max(by_image, axis=0)
        gains = (peak.max() / np.maximum(peak, 1e-9)).clip(1, MAX_GAIN)
        for name in first.input[1:]:  # weights and bias
            scale(name, gains, 0)
        scale(second.input[1], 1 / gains, 1)


def _pairs(graph: onnx.GraphProto) -> list[tuple[onnx.NodeProto, onnx.NodeProto]]:
    """The convolutions of each Conv, Relu, Conv that has no branch."""

    def only_reader(node: onnx.NodeProto, kind: str) -> onnx.NodeProto | None:
        readers = [each for each in graph.node if node.output[0] in each.input]
        return readers[0] if [each.op_type for each in readers] == [kind] else None

    return [
        (first, second)
        for first in graph.node
        if first.op_type == "Conv" and (relu := only_reader(first, "Relu")) and (second := only_reader(relu, "Conv"))
    ]
