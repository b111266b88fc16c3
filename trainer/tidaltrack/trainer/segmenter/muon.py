"""The Muon optimiser (Jordan et al., 2024) for convolution kernels.

torch's own takes only matrices and computes in bfloat16, which on most CPUs costs more than the network does.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM = 0.9
DECAY = 0.02
_QUINTIC = (3.4445, -4.7750, 2.0315)


class Muon(torch.optim.Optimizer):
    def __init__(self, kernels: Iterable[Tensor], lr: float) -> None:
        super().__init__(kernels, {"lr": lr})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for kernel in group["params"]:
                velocity = self.state[kernel].setdefault("velocity", torch.zeros_like(kernel))
                ahead = kernel.grad.lerp(velocity.lerp_(kernel.grad, 1 - MOMENTUM), MOMENTUM).flatten(1)
                rows, columns = ahead.shape
                update = _orthogonal(ahead) if rows <= columns else _orthogonal(ahead.T).T * (rows / columns) ** 0.5
                kernel.mul_(1 - group["lr"] * DECAY).sub_(update.reshape(kernel.shape), alpha=group["lr"])


def _orthogonal(wide: Tensor) -> Tensor:
    """Newton–Schulz steps, which bring every singular value near to 1."""
    a, b, c = _QUINTIC
    wide = wide / (wide.norm() + 1e-7)
    for _ in range(5):
        gram = wide @ wide.T
        wide = torch.addmm(wide, torch.addmm(gram, gram, gram, beta=b, alpha=c), wide, beta=a)
    return wide
