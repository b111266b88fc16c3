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
            kernels, aheads = group["params"], []
            for kernel in kernels:
                if "velocity" not in (state := self.state[kernel]):
                    state["velocity"] = kernel.grad.clone()
                aheads.append(kernel.grad.lerp(state["velocity"].lerp_(kernel.grad, 1 - MOMENTUM), MOMENTUM).flatten(1))
            wides = [ahead if len(ahead) <= ahead.shape[1] else ahead.T for ahead in aheads]
            rate = torch.as_tensor(group["lr"])
            kept = 1 - rate * DECAY
            for kernel, ahead, wide, update in zip(kernels, aheads, wides, _orthogonal(wides), strict=True):
                update = (update if wide is ahead else update.T).reshape(kernel.shape)
                kernel.mul_(kept).addcmul_(update, rate, value=-((len(ahead) / len(wide)) ** 0.5))


def _orthogonal(wides: list[Tensor]) -> list[Tensor]:
    """Newton–Schulz steps, which bring every singular value near to 1.

    Each step multiplies a matrix by a polynomial of its small Gram matrix. So they are taken on those, all at once.
    """
    a, b, c = _QUINTIC
    identity = torch.eye(max(map(len, wides)), device=wides[0].device)
    grams = identity.new_zeros(len(wides), *identity.shape)
    for gram, wide in zip(grams, wides, strict=True):
        torch.mm(wide, wide.T, out=gram[: len(wide), : len(wide)])
    squared_norms = grams.diagonal(dim1=1, dim2=2).sum(dim=1)[:, None, None] + 1e-14
    grams, factors = grams / squared_norms, identity * squared_norms.rsqrt()
    for steps_left in reversed(range(5)):
        step = torch.baddbmm(grams, grams, grams, beta=b, alpha=c).add_(identity, alpha=a)
        grams, factors = step @ grams @ step if steps_left else grams, step @ factors
    return [factor[: len(wide), : len(wide)] @ wide for factor, wide in zip(factors, wides, strict=True)]
