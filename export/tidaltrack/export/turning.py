"""Let a graph read images that are flipped or turned from those that it learned.

The graph turns them back itself, and turns its scores again, so the runtime works on frames as they come.
"""

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from tidaltrack.runtime.backends import Backend, Image
from tidaltrack.runtime.imaging.readings import TURNS

Cells = NDArray[np.int64]


def turned_graph(graph: bytes, turn: str) -> bytes:
    """`turn` names what takes an image of the training to one of today."""
    if not turn:
        return graph
    model = onnx.load_from_string(graph)
    ends = [each for each in (*model.graph.input, *model.graph.output) if each.name in ("image", "scores")]
    rows, columns = (side.dim_value for side in ends[0].type.tensor_type.shape.dim[2:])
    image_cells, score_cells = _cells((rows, columns), turn)
    renamed = {end.name: f"{end.name}_as_trained" for end in ends}
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = [renamed.get(name, name) for name in names]
    for known in model.graph.value_info:
        known.name = renamed.get(known.name, known.name)
    for end in ends:
        for side, size in zip(end.type.tensor_type.shape.dim[2:], score_cells.shape, strict=True):
            side.dim_value = size

    def reorder(source: str, target: str, cells: Cells) -> list[onnx.NodeProto]:
        constants = {f"{target}_flat_shape": np.array([1, -1, cells.size]), f"{target}_cells": cells}
        model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
        return [
            helper.make_node("Reshape", [source, f"{target}_flat_shape"], [f"{target}_flat"]),
            helper.make_node("Gather", [f"{target}_flat", f"{target}_cells"], [target], axis=2),
        ]

    for node in reversed(reorder("image", renamed["image"], np.argsort(image_cells, None).reshape(rows, columns))):
        model.graph.node.insert(0, node)
    model.graph.node.extend(reorder(renamed["scores"], "scores", score_cells))
    return bytes(model.SerializeToString())


def run_as_trained(backend: Backend, view: str, image: Image, turn: str) -> Image:
    """The scores of a turned graph for an image of the training, the same way round as that image."""
    image_cells, score_cells = _cells(image.shape, turn)
    scores = backend.run({view: image.ravel()[image_cells]})[view]
    return scores.reshape(len(scores), -1)[:, np.argsort(score_cells, None).reshape(image.shape)]


def _cells(shape: tuple[int, ...], turn: str) -> tuple[Cells, Cells]:
    """For each cell of today's image, and of today's scores, the number of that cell in the training's."""
    turned = TURNS[turn](np.arange(np.prod(shape), dtype=np.float32).reshape(shape)).astype(np.int64, order="C")
    # The first cell holds a gantry's angle, so it stays first, and changes places with another corner.
    marked = np.where(turned == 0, turned[0, 0], turned)
    marked[0, 0] = 0
    return marked, turned
