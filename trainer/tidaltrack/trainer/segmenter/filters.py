"""Fixed filters. A tumour shows by its rim, which is far weaker than the broad shapes and the stripes around it."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from tidaltrack.protocol.geometry import Floats
from tidaltrack.runtime.imaging.prepare import blur_matrix

STRIPE_CELLS = 1.6  # what runs right across the image and is finer than this is no anatomy


def derivatives(taps: int, sigma: float, orders: int) -> Floats:
    """[order, tap]: a smoothing filter, then its first derivative and so on. Only the first sees an even grey."""
    steps = np.arange(taps) - (taps - 1) / 2
    window = np.exp(-0.5 * (steps / sigma) ** 2)
    bank = np.linalg.qr(np.vander(steps, orders, increasing=True) * window[:, None])[0].T
    bank[1:] -= np.outer(bank[1:].sum(axis=1) / bank[0].sum(), bank[0])
    return np.asarray(bank)


def without_stripes(images: Tensor) -> Tensor:
    """Of [n, 1, rows, columns]. The treatment beam's pulses, a grid and a panel's faults all draw whole lines."""
    down, across = (_fine_part(int(size), images.device) for size in images.shape[2:])
    return images - down @ images.mean(dim=3, keepdim=True) - images.mean(dim=2, keepdim=True) @ across.T


@cache
def _fine_part(size: int, device: torch.device) -> Tensor:
    return torch.from_numpy(np.eye(size) - blur_matrix(size, STRIPE_CELLS)).float().to(device)
