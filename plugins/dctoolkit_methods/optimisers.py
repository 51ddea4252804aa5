"""Adam and SGD for tensors that all get a gradient in every step.

torch's own take over a second to import torch.compile's machinery, and a twentieth of a narrow
network's step to prepare.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor


class _Optimiser(torch.optim.Optimizer):
    def __init__(self, tensors: Iterable[Tensor], lr: float, moments: int) -> None:
        self.tensors = list(tensors)
        self.param_groups = [{"params": self.tensors, "lr": lr}]
        self.moments = [[torch.zeros_like(x) for x in self.tensors] for _ in range(moments)]
        self.steps = 0

    def apply(self, gradients: Sequence[Tensor], lr: float) -> None:
        raise NotImplementedError

    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        self.steps += 1
        self.apply([x.grad for x in self.tensors], self.param_groups[0]["lr"])  # type: ignore[misc]

    def zero_grad(self, set_to_none: bool = True) -> None:
        for tensor in self.tensors:
            tensor.grad = None

    def state_dict(self) -> dict[str, Any]:
        return {"moments": self.moments, "steps": self.steps}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.steps = state_dict["steps"]
        for own, saved in zip(self.moments, state_dict["moments"], strict=True):
            for moment, values in zip(own, saved, strict=True):
                moment.copy_(values)


class SGD(_Optimiser):
    def __init__(self, tensors: Iterable[Tensor], lr: float, momentum: float) -> None:
        super().__init__(tensors, lr, moments=1)
        self.momentum = momentum

    @torch.no_grad()
    def apply(self, gradients: Sequence[Tensor], lr: float) -> None:
        (velocities,) = self.moments
        torch._foreach_mul_(velocities, self.momentum)
        torch._foreach_add_(velocities, list(gradients))
        torch._foreach_add_(self.tensors, velocities, alpha=-lr)

    def reset(self) -> None:
        torch._foreach_zero_(self.moments[0])


class Adam(_Optimiser):
    def __init__(self, tensors: Iterable[Tensor], lr: float, betas: tuple[float, float]) -> None:
        super().__init__(tensors, lr, moments=2)
        self.betas = betas

    @torch.no_grad()
    def apply(self, gradients: Sequence[Tensor], lr: float) -> None:
        first, second = self.betas
        root = (1 - second**self.steps) ** 0.5
        rate = lr * root / (1 - first**self.steps)
        for x, g, mean, square in zip(self.tensors, gradients, *self.moments, strict=True):
            square.mul_(second).addcmul_(g, g, value=1 - second)
            x.addcdiv_(mean.lerp_(g, 1 - first), square.sqrt().add_(1e-8 * root), value=-rate)
