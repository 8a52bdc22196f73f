"""What all Keras optimisers share: the count of steps, the learning rate, clipping and weight decay."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import Optimizer, ParamsT

from repro.keras.gradients import Gradient, Lookups
from repro.keras.releases import Family
from repro.keras.schedules import Schedule, nominal_rate

Group = dict[str, Any]


@dataclass(frozen=True)
class Common:
    """The settings that do not depend on the update rule."""

    family: Family
    schedule: Callable[[int], float] | None = None
    decay: float | None = None
    weight_decay: float | None = None
    clipnorm: float | None = None
    global_clipnorm: float | None = None
    clipvalue: float | None = None
    clips_values_first: bool = False


class BaseOptimizer(Optimizer):
    """Each group's `lr` and `iterations` are tensors, so that a compiled step reads their present values.

    As in Keras, `lr` is the rate before `decay`. Setting it scales a schedule.
    """

    def __init__(self, params: ParamsT, common: Common, **defaults: Any) -> None:
        self.common = common
        self._lookups = Lookups()
        super().__init__(params, defaults)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"common": self.common, "_lookups": self._lookups}

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        group = self.param_groups[-1]
        device = group["params"][0].device if group["params"] else None
        group["lr"] = torch.tensor(float(group["lr"]), dtype=torch.float64, device=device)
        group["iterations"] = torch.tensor(int(self.param_groups[0].get("iterations", 0)), device=device)

    def watching(self, embeddings: Sequence[nn.Embedding]) -> AbstractContextManager[None]:
        """Around a forward pass, its backward pass and `step`, this has embeddings updated as TensorFlow does."""
        if self.common.family is Family.KERAS_2_1:  # which makes every gradient dense
            return nullcontext()
        return self._lookups.watching(embeddings, self._trains)

    def gradient_of(self, weight: Tensor) -> Tensor | None:
        """In place of `weight.grad`, which an embedding does not get while it is watched."""
        gradient = self._lookups.gradient_of(weight, sums_first=True)
        return None if gradient is None else gradient.dense

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> float | None:  # type: ignore[override]
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        by_group = [self._gradients(group) for group in self.param_groups]
        self._clip(by_group)
        for group, gradients in zip(self.param_groups, by_group, strict=True):
            rate = self._rate(group)
            group["iterations"].add_(1)
            if not gradients:
                continue
            rate = rate.to(next(iter(gradients)))
            if self.common.weight_decay:
                for weight in gradients:
                    weight.addcmul_(weight, rate, value=-self.common.weight_decay)
            self._update_all(group, gradients, rate)
        return loss

    def _update(self, group: Group, weight: Tensor, gradient: Gradient, rate: Tensor) -> None:
        """Change one weight and its slots in place."""
        raise NotImplementedError

    def _corrected(self, group: Group, rate: Tensor) -> Tensor:
        """The rate with the rule's bias correction. `iterations` already counts this step."""
        return rate

    def _skips_absent_rows(self, group: Group) -> bool:
        """Whether, up to TensorFlow 2.10, rows of an embedding that a batch lacks keep their values and their slots."""
        return False

    def _update_all(self, group: Group, gradients: dict[Tensor, Gradient], rate: Tensor) -> None:
        rate = self._corrected(group, rate)
        for weight, gradient in gradients.items():
            if gradient.is_of_rows and self.common.family is Family.TF_2_0 and self._skips_absent_rows(group):
                self._update_present_rows(group, weight, gradient, rate)
            else:
                self._update(group, weight, gradient, rate)

    def _update_present_rows(self, group: Group, weight: Tensor, gradient: Gradient, rate: Tensor) -> None:
        # A slot that this step creates starts at zero, and stays there in a row without a gradient.
        before = {tensor: tensor.clone() for tensor in (weight, *self.state[weight].values())}
        self._update(group, weight, gradient, rate)
        present = gradient.present_rows()
        for tensor, old in before.items():
            tensor.copy_(tensor.where(present, old))

    def _slot(self, weight: Tensor, name: str, start: float = 0.0) -> Tensor:
        slots: dict[str, Tensor] = self.state[weight]
        if name not in slots:
            slots[name] = torch.full_like(weight, start)
        return slots[name]

    def _trains(self, weight: Tensor) -> bool:
        return any(weight is trained for group in self.param_groups for trained in group["params"])

    def _gradients(self, group: Group) -> dict[Tensor, Gradient]:
        sums_first = self.common.family is not Family.KERAS_3
        gradients = {}
        for weight in group["params"]:
            gradient = self._lookups.gradient_of(weight, sums_first)
            if gradient is not None:
                gradients[weight] = gradient
        return gradients

    def _rate(self, group: Group) -> Tensor:
        rate: Tensor = group["lr"]
        if not isinstance(rate, Tensor):  # a number was assigned
            rate = torch.tensor(rate, dtype=torch.float64)
        schedule = self.common.schedule
        if schedule is not None:
            if isinstance(schedule, Schedule):
                scheduled = schedule.at(group["iterations"].double())
            else:
                group["steps_done"] = int(group["iterations"])  # state in Python, which keeps the fit eager
                scheduled = rate.new_tensor(float(schedule(group["steps_done"])))
            nominal = nominal_rate(schedule)
            rate = scheduled * (rate / nominal) if nominal else scheduled
        if self.common.decay:
            rate = rate / (1 + self.common.decay * group["iterations"].double())
        return rate

    def _clip(self, by_group: list[dict[Tensor, Gradient]]) -> None:
        common = self.common
        if not (common.clipnorm or common.global_clipnorm or common.clipvalue):
            return
        values = [gradient.values for gradients in by_group for gradient in gradients.values()]
        if common.clipvalue and common.clips_values_first:
            _clip_values(values, common.clipvalue)
        if common.clipnorm:
            for one in values:
                _clip_norm([one], common.clipnorm)
        if common.global_clipnorm and values:
            _clip_norm(values, common.global_clipnorm)
            if common.family is Family.KERAS_3:  # whose scaling makes every gradient dense
                for gradients in by_group:
                    gradients.update({weight: Gradient(gradient.dense) for weight, gradient in gradients.items()})
        if common.clipvalue and not common.clips_values_first:
            _clip_values(values, common.clipvalue)


def _clip_values(tensors: list[Tensor], limit: float) -> None:
    for tensor in tensors:
        tensor.clamp_(-limit, limit)


def _clip_norm(tensors: list[Tensor], limit: float) -> None:
    """Unlike torch's, it adds no epsilon to the norm."""
    norms = [torch.linalg.vector_norm(tensor) for tensor in tensors]
    norm = norms[0] if len(norms) == 1 else torch.linalg.vector_norm(torch.stack(norms))
    factor = limit / norm.clamp(min=limit)
    for tensor in tensors:
        tensor.mul_(factor)
