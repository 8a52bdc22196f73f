"""The update rules that no stock torch optimiser has."""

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
            count = _counted(self, weights[0])
            rate = (group["lr"] * (1 - beta_2**count).sqrt() / (1 - beta_1**count)).float()
            for weight, gradient, mean, square in zip(weights, gradients, means, squares, strict=True):
                mean.lerp_(gradient, 1 - beta_1)
                square.mul_(beta_2).addcmul_(gradient, gradient, value=1 - beta_2)
                weight.addcmul_(mean / square.sqrt().add_(group["eps"]), rate, value=-1)


class NAdam(Optimizer):
    """Keras 2.11 to 2.15, in `fit`. It means to extend the product of momenta once a step, and does so for each weight.

    The Python counter that should prevent this is frozen when the step is traced, and so skips each weight only once.
    """

    def __init__(self, params: ParamsT, lr: float, betas: tuple[float, float], eps: float) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group, weights, gradients, (means, squares) in _groups(self, "mean", "square"):
            (beta_1, beta_2), shared = group["betas"], self.state[weights[0]]
            count = _counted(self, weights[0])
            product = shared.setdefault("product", torch.ones_like(count))
            now, following = (beta_1 * (1 - 0.5 * 0.96 ** (count + ahead)) for ahead in (0, 1))
            for place, (weight, gradient, mean, square) in enumerate(
                zip(weights, gradients, means, squares, strict=True)
            ):
                product.mul_(torch.where(count == len(weights) + place, 1, now))
                mean.lerp_(gradient, 1 - beta_1)
                square.mul_(beta_2).addcmul_(gradient, gradient, value=1 - beta_2)
                ahead = mean * (following / (1 - product * following)) + gradient * ((1 - now) / (1 - product))
                weight.addcdiv_(ahead, (square / (1 - beta_2**count)).sqrt_().add_(group["eps"]), value=-group["lr"])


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


def _counted(optimizer: Optimizer, weight: Tensor) -> Tensor:
    """This step's number, from 1. It is a tensor, so that a traced step keeps counting."""
    count: Tensor = optimizer.state[weight].setdefault("step", weight.new_zeros((), dtype=torch.float64))
    return count.add_(1)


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
