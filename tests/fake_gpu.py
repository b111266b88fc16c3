"""Stand-ins for TensorRT and pycuda. They compute with onnxruntime, and enforce the rules of the real ones.

Work on a stream happens only when it is synchronised, memory belongs to one GPU, transfers need pinned memory,
and nearly every call needs the right context on the calling thread. CUDA numbers the fastest card first.
A primary context is reset when the last reference to it goes, and takes with it all that was on its GPU.
"""

import sys
import threading
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from types import SimpleNamespace

import numpy as np

from tidaltrack.runtime.backends.cpu import cpu_session

USERS = ["tidaltrack.runtime.backends.cuda", "tidaltrack.runtime.backends.engines", "tidaltrack.export.engines"]


@dataclass
class Machine:
    """What is installed, what is broken, and what has happened."""

    gpus: list = field(default_factory=lambda: [("RTX A4000", (8, 6)), ("RTX A4000", (8, 6))])  # by PCI bus
    driver_cuda: int = 13000  # the newest CUDA that the driver runs, as 1000 * major + 10 * minor
    tensorrt_cuda: int = 13000  # the one that TensorRT was built for
    failing: set = field(default_factory=set)  # names of calls that report failure
    on_execute: object = lambda scores: None
    memory: dict = field(default_factory=dict)  # address: (GPU, bytes)
    pinned: list = field(default_factory=list)
    streams: list = field(default_factory=list)
    executions: set = field(default_factory=set)  # (GPU, thread, stream)
    contexts: dict = field(default_factory=dict)  # each thread's stack
    retained: Counter = field(default_factory=Counter)  # references to each GPU's primary context
    kernels: dict = field(default_factory=dict)  # GPU: whether those that TensorRT once loaded there still exist


machine = Machine()


def _stack():
    return machine.contexts.setdefault(threading.current_thread(), [])


def _gpu():
    assert _stack(), "no context is current on this thread"
    return _stack()[-1]


def _memory(address):
    gpu, data = machine.memory[int(address)]
    assert gpu == _gpu(), "the memory is on another GPU"
    return data


class Error(Exception):
    pass


class Device:
    def __init__(self, number):
        fastest_first = sorted(range(len(machine.gpus)), key=lambda gpu: machine.gpus[gpu][1], reverse=True)
        self._number = fastest_first[number]

    @staticmethod
    def count():
        return len(machine.gpus)

    def name(self):
        return machine.gpus[self._number][0]

    def compute_capability(self):
        return machine.gpus[self._number][1]

    def pci_bus_id(self):
        return f"0000:{9 + self._number:02X}:00.0"

    def retain_primary_context(self):
        if "retain_primary_context" in machine.failing:
            raise Error("cuDevicePrimaryCtxRetain failed: out of memory")
        return Context(self._number)


class Context:
    def __init__(self, gpu):
        self._gpu, self._machine = gpu, machine
        machine.retained[gpu] += 1

    def __del__(self):
        gpu, machine = self._gpu, self._machine
        machine.retained[gpu] -= 1
        if not machine.retained[gpu]:
            machine.memory = {address: held for address, held in machine.memory.items() if held[0] != gpu}
            if gpu in machine.kernels:
                machine.kernels[gpu] = False

    def push(self):
        _stack().append(self._gpu)

    @staticmethod
    def pop():
        _stack().pop()


class Stream:
    def __init__(self):
        self._gpu, self._queue = _gpu(), []
        machine.streams.append(self)

    @property
    def handle(self):
        return machine.streams.index(self) + 1

    def synchronize(self):
        assert self._gpu == _gpu(), "the stream is on another GPU"
        while self._queue:
            self._queue.pop(0)()


def init():
    if not machine.gpus:
        raise Error("cuInit failed: no CUDA-capable device is detected")


def get_driver_version():
    return machine.driver_cuda


def pagelocked_empty(shape, dtype):
    _gpu()
    machine.pinned.append(np.full(shape, np.nan, dtype))
    return machine.pinned[-1]


def mem_alloc(size):
    address = max(machine.memory, default=0) + 4096
    machine.memory[address] = _gpu(), np.zeros(size, np.uint8)
    return address


def _pinned(array):
    assert any(array is each for each in machine.pinned), "an asynchronous copy needs pinned memory"
    return array.reshape(-1).view(np.uint8)


def memcpy_htod_async(dest, src, stream):
    stream._queue.append(lambda: np.copyto(_memory(dest), _pinned(src)))


def memcpy_dtoh_async(dest, src, stream):
    stream._queue.append(lambda: np.copyto(_pinned(dest), _memory(src)))


def _start_tensorrt():
    if machine.driver_cuda < machine.tensorrt_cuda or "start_tensorrt" in machine.failing:
        raise TypeError("pybind11::init(): factory function returned nullptr")
    assert machine.kernels.setdefault(_gpu(), True), "TensorRT's kernels went with the primary context"


class Logger:
    WARNING = 2

    def __init__(self, min_severity):
        pass


class NetworkDefinitionCreationFlag(IntEnum):
    STRONGLY_TYPED = 0


class BuilderFlag(IntEnum):
    TF32 = 6


class IBuilderConfig:
    def clear_flag(self, flag):
        pass


class Builder:
    def __init__(self, logger):
        _start_tensorrt()

    def create_network(self, flags):
        assert flags & 1 << NetworkDefinitionCreationFlag.STRONGLY_TYPED
        return bytearray()

    def create_builder_config(self):
        return IBuilderConfig()

    def build_serialized_network(self, network, config):
        return None if "build_serialized_network" in machine.failing else network


class OnnxParser:
    def __init__(self, network, logger):
        self._network = network

    def parse(self, model):
        self._network += model
        return True


class Runtime:
    def __init__(self, logger):
        _start_tensorrt()

    def deserialize_cuda_engine(self, serialized_engine):
        return None if "deserialize_cuda_engine" in machine.failing else ICudaEngine(serialized_engine)


class ICudaEngine:
    def __init__(self, plan):
        self._gpu, self._session = _gpu(), cpu_session(plan)

    def get_tensor_shape(self, name):
        tensors = [*self._session.get_inputs(), *self._session.get_outputs()]
        return next(tensor.shape for tensor in tensors if tensor.name == name)

    def create_execution_context(self):
        return None if "create_execution_context" in machine.failing else IExecutionContext(self)


class IExecutionContext:
    def __init__(self, engine):
        self._engine, self._addresses = engine, {}

    def set_tensor_address(self, name, memory):
        self._addresses[name] = memory
        return "set_tensor_address" not in machine.failing

    def execute_async_v3(self, stream_handle):
        assert self._engine._gpu == _gpu(), "the engine is on another GPU"
        if "execute_async_v3" in machine.failing:
            return False
        machine.executions.add((_gpu(), threading.current_thread(), stream_handle))
        machine.streams[stream_handle - 1]._queue.append(self._compute)
        return True

    def _compute(self):
        image, scores = (
            _memory(self._addresses[name]).view(np.float32).reshape(self._engine.get_tensor_shape(name))
            for name in ("image", "scores")
        )
        scores[...] = self._engine._session.run(None, {"image": image})[0]
        machine.on_execute(scores)


def _module(*members, **more):
    return SimpleNamespace(**{member.__name__: member for member in members}, **more)


RUNNING = [Logger, Runtime, ICudaEngine, IExecutionContext]
BUILDING = [Builder, BuilderFlag, IBuilderConfig, NetworkDefinitionCreationFlag, OnnxParser]
CUDA = [Error, Device, Context, Stream, init, get_driver_version]
CUDA += [pagelocked_empty, mem_alloc, memcpy_htod_async, memcpy_dtoh_async]


@contextmanager
def installed(tensorrt=None):
    """Make `tensorrt` and `pycuda` importable, on a fresh machine. Pass real bindings to build with those."""
    global machine
    machine = Machine()
    fakes = {
        "tensorrt": tensorrt or _module(*RUNNING, *BUILDING, __version__="11.4.0"),
        "pycuda": _module(driver=_module(*CUDA)),
    }
    # Not patch.dict: it would also forget compiled modules first imported meanwhile, which cannot load twice.
    before = {name: sys.modules.pop(name, None) for name in [*fakes, *USERS]}
    sys.modules.update(fakes)
    try:
        yield machine
    finally:
        for name, module in before.items():
            sys.modules.pop(name, None)
            if module:
                sys.modules[name] = module
    assert not any(machine.contexts.values()), "a context left on a thread's stack aborts the process"
