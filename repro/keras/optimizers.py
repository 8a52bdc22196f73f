"""Keras's optimisers under Keras's argument names, as stock torch classes wherever those are exact."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import nn, optim

from repro.errors import unknown
from repro.keras import updates
from repro.keras.releases import Family

if TYPE_CHECKING:
    from repro.keras.interface import Keras

NAMES = ("sgd", "adam", "adamw", "nadam", "rmsprop", "adadelta", "adagrad")


def defaults(name: str, family: Family) -> dict[str, Any]:
    """Every argument that this optimiser takes in this release, with its default."""
    oldest, modern = family is Family.KERAS_2_1, family.has_new_optimizers
    adam = {"lr": 0.001, "beta_1": 0.9, "beta_2": 0.999, "epsilon": 1e-7}
    own: dict[str, dict[str, Any]] = {
        "sgd": {"lr": 0.01, "momentum": 0.0, "nesterov": False},
        "adam": adam,
        "nadam": adam | {"lr": 0.002 if oldest else 0.001},
        "rmsprop": {"lr": 0.001, "rho": 0.9, "epsilon": 1e-7} | ({} if oldest else {"momentum": 0.0}),
        "adadelta": {"lr": 1.0 if oldest else 0.001, "rho": 0.95, "epsilon": 1e-7},
        "adagrad": {"lr": 0.01 if oldest else 0.001, "epsilon": 1e-7}
        | ({} if oldest else {"initial_accumulator_value": 0.1}),
    }
    if modern:
        own["adamw"] = adam | {"weight_decay": 0.004}
    if name not in own:
        raise unknown(f"optimiser of Keras {family}", name, own)
    common: dict[str, Any] = {"weight_decay": None} if modern else {} if name == "nadam" else {"decay": 0.0}
    if family is not Family.TF_2_0:  # whose `fit` ignores them
        common |= {"clipnorm": None, "clipvalue": None}
    return common | own[name]


@dataclass(frozen=True)
class Optimizer:
    """A value that builds the torch optimiser when it is called with parameters."""

    keras: "Keras"
    name: str
    settings: Mapping[str, Any]

    def __call__(self, parameters: Iterable[nn.Parameter]) -> optim.Optimizer:
        settings = self.settings
        schedule = settings["lr"] if callable(settings["lr"]) else None
        optimizer = self._build(parameters, schedule(0) if schedule else settings["lr"])
        hooks: list[Callable[..., None]] = []
        if schedule or settings.get("decay"):
            hooks.append(partial(_set_rate, schedule, settings.get("decay", 0.0)))
        if settings.get("clipnorm") or settings.get("clipvalue"):
            hooks.append(partial(_clip, settings, self.keras.family is Family.KERAS_2_1))
        if settings.get("weight_decay"):
            hooks.append(partial(_shrink_weights, settings["weight_decay"]))
        if self.name == "sgd" and settings["momentum"]:
            hooks.append(_keep_velocity)
        for hook in hooks:
            optimizer.register_step_pre_hook(hook)
        if schedule or settings.get("decay"):
            optimizer.register_step_post_hook(_restore_rate)
        return optimizer

    def _build(self, parameters: Iterable[nn.Parameter], lr: float) -> optim.Optimizer:
        settings, modern = self.settings, self.keras.family.has_new_optimizers
        eps, momentum = settings.get("epsilon", 0.0), settings.get("momentum", 0.0)
        betas = settings.get("beta_1", 0.0), settings.get("beta_2", 0.0)
        match self.name:
            case "sgd":
                return optim.SGD(parameters, lr, momentum, nesterov=bool(settings["nesterov"] and momentum))
            case "adam" | "adamw":
                return updates.Adam(parameters, lr, betas, eps)
            case "nadam" if self.keras.family is Family.KERAS_2_15:
                return updates.NAdam(parameters, lr, betas, eps)
            case "nadam":
                return optim.NAdam(parameters, lr, betas, eps, momentum_decay=1.0 if modern else 0.004)
            case "rmsprop" if modern or momentum:
                return updates.RMSprop(parameters, lr, settings["rho"], momentum, eps)
            case "rmsprop":
                return optim.RMSprop(parameters, lr, settings["rho"], eps)
            case "adadelta":
                return optim.Adadelta(parameters, lr, settings["rho"], eps)
        start = settings.get("initial_accumulator_value", 0.0)
        if modern:  # epsilon inside the root is the same as a higher start
            start, eps = start + eps, 0.0
        return optim.Adagrad(parameters, lr, initial_accumulator_value=start, eps=eps)


def _set_rate(schedule: Callable[[int], float] | None, decay: float, optimizer: optim.Optimizer, *_: object) -> None:
    for group in optimizer.param_groups:
        step = group["steps_done"] = group.get("steps_done", -1) + 1
        group["base_lr"] = group["lr"]
        rate = group["base_lr"] * (schedule(step) / schedule(0) if schedule and schedule(0) else 1)
        if schedule and not schedule(0):
            rate = schedule(step)  # a warm-up from zero has no start to scale
        group["lr"] = rate / (1 + decay * step)


def _restore_rate(optimizer: optim.Optimizer, *_: object) -> None:
    """As in Keras, an epoch's schedule reads and sets the rate before its decay."""
    for group in optimizer.param_groups:
        group["lr"] = group["base_lr"]


def _clip(settings: Mapping[str, Any], jointly: bool, optimizer: optim.Optimizer, *_: object) -> None:
    weights = _trained(optimizer)
    if norm := settings["clipnorm"]:
        for together in [weights] if jointly else [[weight] for weight in weights]:
            nn.utils.clip_grad_norm_(together, norm, foreach=False)
    if value := settings["clipvalue"]:
        nn.utils.clip_grad_value_(weights, value, foreach=False)


@torch.no_grad()
def _shrink_weights(decay: float, optimizer: optim.Optimizer, *_: object) -> None:
    for weight in _trained(optimizer):
        weight.mul_(1 - decay * optimizer.param_groups[0]["lr"])


def _keep_velocity(optimizer: optim.Optimizer, *_: object) -> None:
    """Keras's velocity keeps the rate of each past step. torch's buffer is scaled by today's, so convert it."""
    for group in optimizer.param_groups:
        before = group.setdefault("velocity_lr", group["lr"])
        if group["lr"] and group["lr"] != before:
            for state in optimizer.state.values():
                state["momentum_buffer"].mul_(before / group["lr"])
            group["velocity_lr"] = group["lr"]


def _trained(optimizer: optim.Optimizer) -> list[torch.Tensor]:
    return [weight for group in optimizer.param_groups for weight in group["params"] if weight.grad is not None]


def learning_rate_of(optimizer: optim.Optimizer) -> float:
    return float(optimizer.param_groups[0]["lr"])


def set_learning_rate(optimizer: optim.Optimizer, rate: float, only: dict[str, Any] | None = None) -> None:
    """For every group of weights, or `only` one. A tensor is changed in place, since a compiled step reads it."""
    for group in [only] if only else optimizer.param_groups:
        if isinstance(group["lr"], torch.Tensor):
            group["lr"].fill_(rate)
        else:
            group["lr"] = rate
