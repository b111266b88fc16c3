"""Run ONNX graphs on the CPU."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import onnxruntime

from tidaltrack.protocol.manifest import SEGMENTER, view_folder
from tidaltrack.runtime.backends import Image


def cpu_session(graph: Path) -> onnxruntime.InferenceSession:
    """One thread: the graphs are small, and a spinning thread pool would starve the sockets."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class CpuBackend:
    def __init__(self, folder: Path, views: Iterable[str]) -> None:
        self._sessions = {view: cpu_session(view_folder(folder, view) / SEGMENTER) for view in views}

    def run(self, images: Mapping[str, Image]) -> dict[str, Image]:
        return {v: self._sessions[v].run(None, {"image": image[None, None]})[0][0] for v, image in images.items()}

    def close(self) -> None:
        self._sessions.clear()
