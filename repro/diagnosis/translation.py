"""A port's optimiser in the terms of the stated Keras release, with nothing lost that the user set."""

import inspect
from dataclasses import dataclass
from typing import Any

from repro.diagnosis.construction import TORCH_OPTIMIZERS, TorchDefault
from repro.diagnosis.probe import Probe
from repro.errors import ReproError
from repro.keras import optimizers
from repro.keras.optimizer_defaults import defaults

_KERAS_NAMES = {"eps": "epsilon", "alpha": "rho"}
_SPEED_ONLY = {"params", "foreach", "fused", "capturable", "differentiable"}


@dataclass(frozen=True)
class KerasOptimizer:
    name: str
    settings: dict[str, Any]  # only those that have to be written out


def as_keras(probe: Probe) -> KerasOptimizer | None:
    """None where `keras.optimizer` cannot express all that the user set."""
    given = probe.fit.optimizer
    settings: dict[str, Any] | None
    if isinstance(given, optimizers.Optimizer):
        name = given.name
        settings = _settings_of_keras_optimizer(probe, given)
    else:
        name = type(probe.optimizer).__name__.lower()
        settings = _settings_of_torch_optimizer(probe)
    defaults = _keras_defaults(probe, name)
    if settings is None or not defaults or not settings.keys() <= defaults.keys():
        return None
    if any(map(callable, settings.values())):  # a schedule cannot be written back
        return None
    return KerasOptimizer(name, settings)


def left_at_torch_defaults(probe: Probe) -> dict[str, float]:
    """Keras's default for each setting that the port leaves to torch, where the two differ. The names are torch's."""
    optimizer = probe.optimizer
    if isinstance(probe.fit.optimizer, optimizers.Optimizer) or type(optimizer) not in TORCH_OPTIMIZERS:
        return {}
    defaults = _keras_defaults(probe, type(optimizer).__name__.lower())
    left = {}
    for setting in _torch_defaults(probe):
        keras_default = defaults.get(_KERAS_NAMES.get(setting, setting))
        if keras_default is None or _is_set(probe, setting):
            continue
        if setting == "lr" and not probe.uses_initial_rate:
            continue
        if optimizer.defaults[setting] != keras_default:
            left[setting] = keras_default
    return left


def _settings_of_keras_optimizer(probe: Probe, given: optimizers.Optimizer) -> dict[str, Any]:
    """A value is written out unless it is the default both in the optimiser's release and in the stated one."""
    own = defaults(given.name, given.keras.family)
    stated = _keras_defaults(probe, given.name)
    return {
        setting: value
        for setting, value in given.settings.items()
        if value != own.get(setting) or value != stated.get(setting, value)
    }


def _settings_of_torch_optimizer(probe: Probe) -> dict[str, Any] | None:
    optimizer = probe.optimizer
    if type(optimizer) not in TORCH_OPTIMIZERS or len(optimizer.param_groups) > 1:
        return None
    group = optimizer.param_groups[0]
    if len(group["params"]) != len(list(probe.model.parameters())):
        return None
    keras_defaults = _keras_defaults(probe, type(optimizer).__name__.lower())
    settings = {}
    for setting, default in _torch_defaults(probe).items():
        value = group[setting]
        is_off_everywhere = not (value or default or keras_defaults.get(setting))
        if not _is_set(probe, setting) or is_off_everywhere:
            continue
        if setting == "betas":
            settings["beta_1"], settings["beta_2"] = value
        elif setting == "weight_decay" and not group.get("decoupled_weight_decay"):
            return None  # Keras's weight decay is always decoupled
        elif setting != "decoupled_weight_decay":
            settings[_KERAS_NAMES.get(setting, setting)] = value
    return settings


def _is_set(probe: Probe, setting: str) -> bool:
    """Whether the user wrote it out for every parameter group. A switch or a pair counts only if it is changed."""
    default = _torch_defaults(probe)[setting]
    values = [group[setting] for group in probe.optimizer.param_groups]
    if type(default) in (int, float):
        return not any(isinstance(value, TorchDefault) for value in values)
    return any(value != default for value in values)


def _torch_defaults(probe: Probe) -> dict[str, Any]:
    parameters = inspect.signature(type(probe.optimizer)).parameters
    return {name: parameter.default for name, parameter in parameters.items() if name not in _SPEED_ONLY}


def _keras_defaults(probe: Probe, name: str) -> dict[str, Any]:
    """Empty where no release is stated, or the release has no such optimiser."""
    if not probe.keras:
        return {}
    try:
        return defaults(name, probe.keras.family)
    except ReproError:
        return {}
