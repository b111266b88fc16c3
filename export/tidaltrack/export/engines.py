"""Build TensorRT engines, on the GPU that will run them."""

from pathlib import Path

import tensorrt

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.manifest import ENGINE, SEGMENTER, EngineBuild
from tidaltrack.runtime.backends.cuda import open_gpu
from tidaltrack.runtime.backends.engines import LOGGER, engine_build, start_tensorrt


def write_engine(folder: Path, gpu_number: int) -> EngineBuild:
    """Build the graph in a view's folder, and put the engine beside it."""
    gpu = open_gpu(gpu_number)
    with gpu.current():
        (folder / ENGINE).write_bytes(build_plan((folder / SEGMENTER).read_bytes()))
    return engine_build(gpu)


def build_plan(graph: bytes) -> bytes:
    """The precision comes from the graph alone: TensorRT 11 has no flags for it."""
    cure = "Try another --precision, or --backend cpu."
    builder = start_tensorrt(tensorrt.Builder)
    network = builder.create_network(1 << int(tensorrt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = tensorrt.OnnxParser(network, LOGGER)
    if not parser.parse(graph):
        errors = "; ".join(parser.get_error(number).desc() for number in range(parser.num_errors))
        raise InputError(f"TensorRT {tensorrt.__version__} cannot read the graph: {errors}. {cure}")
    config = builder.create_builder_config()
    config.clear_flag(tensorrt.BuilderFlag.TF32)  # or FP32 would be rounded to ten bits without a word
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise InputError(f"TensorRT {tensorrt.__version__} cannot build the graph; its log has the cause. {cure}")
    return bytes(plan)
