"""The two update rules that no stock torch optimiser has."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, ParamsT


class Adam(Optimizer):
    """Epsilon is added before the bias correction, so at the first step it weighs 32 times more than in torch."""

    def __init__(self, params: ParamsT, lr: float, betas: tuple[float, float], eps: float) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group, weights, gradients, (means, squares) in _groups(self, "mean", "square"):
            beta_1, beta_2 = group["betas"]
            # A tensor, so that a traced step keeps counting.
            count = self.state[weights[0]].setdefault("step", weights[0].new_zeros((), dtype=torch.float64)).add_(1)
            rate = (group["lr"] * (1 - beta_2**count).sqrt() / (1 - beta_1**count)).float()
            for weight, gradient, mean, square in zip(weights, gradients, means, squares, strict=True):
                mean.lerp_(gradient, 1 - beta_1)
                square.mul_(beta_2).addcmul_(gradient, gradient, value=1 - beta_2)
                weight.addcmul_(mean / square.sqrt().add_(group["eps"]), rate, value=-1)


class RMSprop(Optimizer):
    """Epsilon is inside the root, and the rate is inside the momentum."""

    def __init__(self, params: ParamsT, lr: float, alpha: float, momentum: float, eps: float) -> None:
        super().__init__(params, {"lr": lr, "alpha": alpha, "momentum": momentum, "eps": eps})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group, weights, gradients, (squares, velocities) in _groups(self, "square", "velocity"):
            for weight, gradient, square, velocity in zip(weights, gradients, squares, velocities, strict=True):
                square.mul_(group["alpha"]).addcmul_(gradient, gradient, value=1 - group["alpha"])
                velocity.mul_(group["momentum"]).addcmul_(gradient, (square + group["eps"]).rsqrt_(), value=group["lr"])
                weight.sub_(velocity)


def _groups(
    optimizer: Optimizer, *slots: str
) -> Iterator[tuple[dict[str, Any], list[Tensor], list[Tensor], list[list[Tensor]]]]:
    """For each group: the weights that have a gradient, the gradients, and their state, which starts at zero."""
    for group in optimizer.param_groups:
        if weights := [weight for weight in group["params"] if weight.grad is not None]:
            for weight in weights:
                if not optimizer.state[weight]:
                    optimizer.state[weight].update({slot: torch.zeros_like(weight) for slot in slots})
            state = [[optimizer.state[weight][slot] for weight in weights] for slot in slots]
            yield group, weights, [weight.grad for weight in weights], state
