"""The update rule of each Keras optimiser. `base_optimizer.py` has all that they share."""

import torch
from torch import Tensor

from repro.keras.base_optimizer import BaseOptimizer, Group
from repro.keras.gradients import Gradient
from repro.keras.releases import Family


class SGD(BaseOptimizer):
    """The rate is inside the velocity, which so keeps the rate of each past step."""

    def _skips_absent_rows(self, group: Group) -> bool:
        return bool(group["momentum"])

    def _update(self, group: Group, weight: Tensor, gradient: Gradient, rate: Tensor) -> None:
        momentum = group["momentum"]
        if not momentum:
            weight.addcmul_(gradient.dense, rate, value=-1)
            return
        velocity = self._slot(weight, "velocity")
        velocity.mul_(momentum).addcmul_(gradient.dense, rate, value=-1)
        if group["nesterov"]:
            weight.add_(velocity, alpha=momentum).addcmul_(gradient.dense, rate, value=-1)
        else:
            weight.add_(velocity)


class Adam(BaseOptimizer):
    """Epsilon is added before the bias correction, so at the first step it weighs 32 times more than in torch."""

    def _corrected(self, group: Group, rate: Tensor) -> Tensor:
        beta_1, beta_2 = group["betas"]
        count = group["iterations"].to(rate)
        correction: Tensor = (1 - beta_2**count).sqrt() / (1 - beta_1**count)
        return rate * correction

    def _update(self, group: Group, weight: Tensor, gradient: Gradient, rate: Tensor) -> None:
        beta_1, beta_2 = group["betas"]
        mean = self._slot(weight, "mean").lerp_(gradient.dense, 1 - beta_1)
        square = gradient.add_square_to(self._slot(weight, "square").mul_(beta_2), 1 - beta_2)
        if group["amsgrad"]:
            square = self._slot(weight, "largest_square").clamp_(min=square)
        weight.addcmul_(mean / square.sqrt().add_(group["eps"]), rate, value=-1)


class Adamax(BaseOptimizer):
    """Adam with a fading maximum of the gradient in place of its root mean square."""

    def _skips_absent_rows(self, group: Group) -> bool:
        return True

    def _corrected(self, group: Group, rate: Tensor) -> Tensor:
        correction: Tensor = 1 - group["betas"][0] ** group["iterations"].to(rate)
        return rate / correction

    def _update(self, group: Group, weight: Tensor, gradient: Gradient, rate: Tensor) -> None:
        beta_1, beta_2 = group["betas"]
        mean = self._slot(weight, "mean").lerp_(gradient.dense, 1 - beta_1)
        largest = self._slot(weight, "largest").mul_(beta_2).clamp_(min=gradient.magnitude())
        weight.addcmul_(mean / (largest + group["eps"]), rate, value=-1)


class NAdam(BaseOptimizer):
    """Adam with Nesterov momentum, which rises on a schedule."""

    def _update_all(self, group: Group, gradients: dict[Tensor, Gradient], rate: Tensor) -> None:
        beta_1, beta_2 = group["betas"]
        count = group["iterations"].to(rate)
        momentum = beta_1 * (1 - 0.5 * 0.96 ** (count * group["schedule_decay"]))
        next_momentum = beta_1 * (1 - 0.5 * 0.96 ** ((count + 1) * group["schedule_decay"]))
        root_of_correction = (1 - beta_2**count).sqrt()
        if "product" not in group:
            group["product"] = torch.ones_like(rate)
        product = group["product"]
        # Keras 2.11 to 2.15 mean to extend the product of momenta once a step, and in `fit` do so for each weight.
        # The Python counter that should prevent this is frozen when the step is traced, and skips each weight once.
        for_each_weight = self.common.family is Family.KERAS_2_15
        for place, (weight, gradient) in enumerate(gradients.items()):
            if for_each_weight or place == 0:
                product.mul_(torch.where(count == len(gradients) + place, 1, momentum) if for_each_weight else momentum)
                share_of_mean = rate * next_momentum / (1 - product * next_momentum)
                share_of_gradient = rate * (1 - momentum) / (1 - product)
            mean = self._slot(weight, "mean").lerp_(gradient.dense, 1 - beta_1)
            square = gradient.add_square_to(self._slot(weight, "square").mul_(beta_2), 1 - beta_2)
            ahead = (mean * share_of_mean).addcmul_(gradient.dense, share_of_gradient)
            if self.common.family is Family.TF_2_0 and gradient.is_of_rows:
                ahead = ahead.where(gradient.present_rows(), 0)
            weight.addcdiv_(ahead, square.sqrt().div_(root_of_correction).add_(group["eps"]), value=-1)


class RMSprop(BaseOptimizer):
    """The rate is inside the momentum. Epsilon is inside the root from Keras 2.11, and before that with momentum."""

    def _skips_absent_rows(self, group: Group) -> bool:
        return bool(group["momentum"])

    def _update(self, group: Group, weight: Tensor, gradient: Gradient, rate: Tensor) -> None:
        rho, momentum = group["rho"], group["momentum"]
        square = gradient.add_square_to(self._slot(weight, "square").mul_(rho), 1 - rho)
        if group["centered"]:
            mean = self._slot(weight, "mean").lerp_(gradient.dense, 1 - rho)
            square = square.addcmul(mean, mean, value=-1)
        is_inside = self.common.family.has_new_optimizers or bool(momentum)
        direction = _over_root(gradient.dense, square, group["eps"], is_inside)
        if momentum:
            weight.sub_(self._slot(weight, "velocity").mul_(momentum).addcmul_(direction, rate))
        else:
            weight.addcmul_(direction, rate, value=-1)


class Adadelta(BaseOptimizer):
    """Epsilon is inside both roots."""

    def _skips_absent_rows(self, group: Group) -> bool:
        return True

    def _update(self, group: Group, weight: Tensor, gradient: Gradient, rate: Tensor) -> None:
        rho, eps = group["rho"], group["eps"]
        square = gradient.add_square_to(self._slot(weight, "square").mul_(rho), 1 - rho)
        square_of_change = self._slot(weight, "square_of_change")
        change = gradient.times(square_of_change.add(eps).sqrt_().div_(square.add(eps).sqrt_()))
        change.add_square_to(square_of_change.mul_(rho), 1 - rho)
        weight.addcmul_(change.dense, rate, value=-1)


class Adagrad(BaseOptimizer):
    """Epsilon is inside the root from Keras 2.11."""

    def _update(self, group: Group, weight: Tensor, gradient: Gradient, rate: Tensor) -> None:
        square = gradient.add_square_to(self._slot(weight, "square", group["initial_accumulator_value"]), 1)
        direction = _over_root(gradient.dense, square, group["eps"], self.common.family.has_new_optimizers)
        weight.addcmul_(direction, rate, value=-1)


def _over_root(gradient: Tensor, square: Tensor, eps: float, eps_is_inside: bool) -> Tensor:
    if eps_is_inside:
        return square.add(eps).rsqrt_().mul_(gradient)
    return gradient / square.sqrt().add_(eps)
