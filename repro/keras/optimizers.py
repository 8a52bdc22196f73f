"""Keras's optimisers under Keras's argument names, with the defaults of each release."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn, optim

from repro.errors import ReproError, unknown
from repro.keras import updates
from repro.keras.base_optimizer import BaseOptimizer, Common
from repro.keras.optimizer_defaults import defaults_of_release
from repro.keras.releases import Family, Quirk
from repro.keras.schedules import nominal_rate

if TYPE_CHECKING:
    from repro.keras.interface import Keras

RULES: dict[str, type[BaseOptimizer]] = {
    "sgd": updates.SGD,
    "adam": updates.Adam,
    "adamw": updates.Adam,
    "adamax": updates.Adamax,
    "nadam": updates.NAdam,
    "rmsprop": updates.RMSprop,
    "adadelta": updates.Adadelta,
    "adagrad": updates.Adagrad,
}
NAMES = tuple(RULES)
_CLIPPING = ("clipnorm", "global_clipnorm", "clipvalue")
# What an update rule uses in a release that lacks the setting.
_FIXED: dict[str, dict[str, Any]] = {
    "nadam": {"schedule_decay": 1.0},
    "rmsprop": {"momentum": 0.0, "centered": False},
    "adagrad": {"initial_accumulator_value": 0.0},
}


def configured(keras: "Keras", name: str, given: Mapping[str, Any]) -> "Optimizer":
    """The release's defaults, with the given settings in their place."""
    known = defaults_of_release(name, keras.release)
    settings = dict(given)
    if "learning_rate" in settings:
        settings["lr"] = settings.pop("learning_rate")
    for setting in settings.keys() - known.keys():
        raise unknown(f"setting of {name} in Keras {keras.release}", setting, known)
    if "epsilon" in settings and settings["epsilon"] is None:
        del settings["epsilon"]
    _check_clipping(keras, [setting for setting in _CLIPPING if settings.get(setting)])
    return Optimizer(keras, name, known | settings)


def _check_clipping(keras: "Keras", used: list[str]) -> None:
    if used and keras.has(Quirk.IGNORES_CLIPPING):
        raise ReproError(
            f"`fit` ignores {used[0]} in {keras.release}. Leave it out, or name a later release if the source used one."
        )
    if "global_clipnorm" in used and keras.has(Quirk.CLIPS_NORM_FIRST):
        raise ReproError(f"global_clipnorm came with TensorFlow 2.4, and {keras.release} lacks it.")
    if len(used) > 1 and (keras.family.has_new_optimizers or used[1] == "global_clipnorm"):
        raise ReproError(f"Keras {keras.release} does not apply both {used[0]} and {used[1]}. Keep only {used[0]}.")


@dataclass(frozen=True)
class Optimizer:
    """A value that builds the torch optimiser when it is called with parameters."""

    keras: "Keras"
    name: str
    settings: Mapping[str, Any]

    def __call__(self, parameters: Iterable[nn.Parameter]) -> optim.Optimizer:
        family = self.keras.family
        own = _FIXED.get(self.name, {}) | dict(self.settings)
        common = {setting: own.pop(setting, None) for setting in ("decay", "weight_decay", *_CLIPPING)}
        if family is Family.KERAS_2_1:  # whose clipnorm is over all gradients
            common["global_clipnorm"] = common.pop("clipnorm")
        if callable(own["lr"]):
            common["schedule"] = own["lr"]
            own["lr"] = nominal_rate(own["lr"])
        if "epsilon" in own:
            own["eps"] = own.pop("epsilon")
        if "beta_1" in own:
            own["betas"] = self._beta(own.pop("beta_1")), self._beta(own.pop("beta_2"))
        values_first = not self.keras.has(Quirk.CLIPS_NORM_FIRST)
        return RULES[self.name](parameters, Common(family, clips_values_first=values_first, **common), **own)

    def _beta(self, beta: float) -> float:
        """Where Keras rounds it to float32 first, 1 - beta differs in the fifth digit."""
        if self.keras.family.has_new_optimizers and self.name != "nadam":
            return beta
        return float(np.float32(beta))


def learning_rate_of(optimizer: optim.Optimizer) -> float:
    return float(optimizer.param_groups[0]["lr"])


def set_learning_rate(optimizer: optim.Optimizer, rate: float, only: dict[str, Any] | None = None) -> None:
    """For every group of weights, or `only` one. A tensor is changed in place, since a compiled step reads it."""
    for group in [only] if only else optimizer.param_groups:
        if isinstance(group["lr"], torch.Tensor):
            group["lr"].fill_(rate)
        else:
            group["lr"] = rate


@contextmanager
def rate_multiplied(optimizer: optim.Optimizer, factor: float) -> Iterator[None]:
    """Around steps, so that it holds whatever a callback sets between them. A power of 2 is undone exactly."""
    groups = optimizer.param_groups if factor != 1 else []
    for group in groups:
        group["lr"] *= factor
    yield
    for group in groups:
        group["lr"] /= factor
