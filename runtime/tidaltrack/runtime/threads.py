"""Keep the numerical libraries on the calling thread."""

import cv2
from threadpoolctl import threadpool_limits


def use_one_thread() -> None:
    """The images are too small to gain from a pool, whose spinning would starve the sockets and reorder sums."""
    cv2.setNumThreads(1)
    threadpool_limits(1)
