"""The trainer's own networks, in every form that export gives them."""

import numpy as np
import onnx
import pytest
import tensorrt_rtx
import torch

from tests import fake_gpu
from tidaltrack.export.equalise import equalise
from tidaltrack.export.precision import convert
from tidaltrack.export.turning import turned_graph
from tidaltrack.protocol.errors import InputError
from tidaltrack.runtime.backends.cpu import cpu_session, segment
from tidaltrack.trainer.segmenter.finder import Finder, write_onnx

IMAGES = np.random.default_rng(0).standard_normal((8, 48, 64), "f4")


@pytest.fixture(scope="module", params=[False, True], ids=["fixed", "gantry"])
def graph(request, tmp_path_factory):
    torch.manual_seed(0)
    network = Finder((0.0, 0.0), IMAGES.shape[1:], turns=request.param)
    path = tmp_path_factory.mktemp("graph") / "segmenter.onnx"
    with torch.no_grad():
        for _ in range(40):  # settle the batch norms, so that every layer has a say
            network(torch.from_numpy(IMAGES[:, None]))
    write_onnx(network, IMAGES.shape[1:], path)
    return path


@pytest.fixture
def build_plan():
    """The product's builder, on the real bindings of TensorRT for RTX, which need no GPU."""
    with fake_gpu.installed(tensorrt_rtx):
        from tidaltrack.export.engines import build_plan

        yield build_plan


@pytest.mark.parametrize("backend", ["cpu", "tensorrt"])
@pytest.mark.parametrize(
    ("precision", "stored", "kept", "limit"),
    [("fp16", onnx.TensorProto.FLOAT16, 0, 0.003), ("int8", onnx.TensorProto.INT8, 2, 0.08)],
)
def test_the_weights_have_the_precision_and_the_scores_stay_close(graph, precision, stored, kept, limit, backend):
    converted = convert(graph, precision, backend, IMAGES)
    onnx.checker.check_model(converted, full_check=True)
    constants = onnx.load_from_string(converted).graph.initializer
    weights = [each for each in constants if len(each.dims) == 4 and each.dims[0] > 1]  # not the map of places
    assert sum(each.data_type == stored for each in weights) == len(weights) - kept > 0
    before, after = (segment(cpu_session(each), IMAGES[0]) for each in (graph, converted))
    assert after.dtype == np.float32
    assert 0 < (after - before).std() / before.std() < limit


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_a_turned_graph_gives_turned_scores_and_still_reads_the_angle(graph, precision):
    converted = convert(graph, precision, "cpu", IMAGES)
    turned = turned_graph(converted, "turned by 90° anticlockwise")
    onnx.checker.check_model(turned, full_check=True)
    image = IMAGES[0].copy()
    today = np.rot90(image).copy()
    image[0, 0] = today[0, 0] = 2.0  # the angle is in the first cell, whichever way the image is
    today[-1, 0] = image[0, -1]
    before, after = segment(cpu_session(converted), image), segment(cpu_session(turned), today)
    np.testing.assert_allclose(after, np.rot90(before, axes=(1, 2)), atol=1e-5)


def test_tensorrt_rtx_builds_a_turned_graph(graph, build_plan):
    assert len(build_plan(turned_graph(graph.read_bytes(), "transposed"))) > 50_000


@pytest.mark.parametrize("graph", [False], indirect=True)  # a gantry tunes each layer between its convolutions
def test_equalising_changes_the_weights_and_not_the_scores(graph):
    model = onnx.load(graph)
    equalise(model, IMAGES)
    assert model != onnx.load(graph)
    before, after = (segment(cpu_session(each), IMAGES[0]) for each in (graph, model.SerializeToString()))
    np.testing.assert_allclose(after, before, atol=1e-4)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_tensorrt_rtx_builds_the_segmenter(graph, build_plan, precision):
    assert len(build_plan(convert(graph, precision, "tensorrt", IMAGES))) > 50_000


def test_a_graph_that_tensorrt_rejects_is_refused_with_its_reason(graph, build_plan):
    with pytest.raises(InputError, match=r"cannot read the graph: \w"):
        build_plan(convert(graph, "int8", "cpu", IMAGES))
