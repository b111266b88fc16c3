"""Share work out over the cores.

The libraries' own pools spin while they wait, so several trainings on one server would starve each other. These threads
sleep.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import cv2
from threadpoolctl import threadpool_limits

Item = TypeVar("Item")
Result = TypeVar("Result")

CORES = len(os.sched_getaffinity(0))
_POOL = ThreadPoolExecutor(CORES, "trainer")


def in_parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """For work that releases the interpreter's lock. `function` must not itself call this."""
    items = list(items)
    return list(_POOL.map(function, items) if len(items) > 1 else map(function, items))


@contextmanager
def without_library_pools() -> Iterator[None]:
    import torch  # here, so that a simulation does not wait seconds for it

    threads = torch.get_num_threads(), cv2.getNumThreads()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    try:
        with threadpool_limits(1, "blas"):
            yield
    finally:
        torch.set_num_threads(threads[0])
        cv2.setNumThreads(threads[1])
