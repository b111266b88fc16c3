"""Run ONNX graphs on the CPU."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import onnxruntime

from tidaltrack.protocol.manifest import SEGMENTER, view_folder
from tidaltrack.runtime.backends import Image


def cpu_session(graph: Path | bytes) -> onnxruntime.InferenceSession:
    """One thread: the graphs are small, and a spinning thread pool would starve the sockets."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    # Without VNNI, the fast INT8 kernels overflow. This takes the exact ones there, so a bundle can change machines.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def segment(session: onnxruntime.InferenceSession, image: Image) -> Image:
    scores: Image = session.run(None, {"image": image[None, None]})[0][0]
    return scores


class CpuBackend:
    def __init__(self, folder: Path, views: Iterable[str]) -> None:
        self._sessions = {view: cpu_session(view_folder(folder, view) / SEGMENTER) for view in views}

    def run(self, images: Mapping[str, Image]) -> dict[str, Image]:
        return {view: segment(self._sessions[view], image) for view, image in images.items()}

    def close(self) -> None:
        self._sessions.clear()
