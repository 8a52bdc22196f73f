"""Pieces of Python for a fix, in the user's own names and with the user's own settings."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from repro.training.paths import path_of


def layer_paths(model: nn.Module) -> dict[nn.Module, str]:
    return {layer: path_of(model, name) for name, layer in model.named_modules()}


def listed(names: list[str]) -> str:
    """The first few names, for a sentence."""
    if len(names) > 3:
        return f"{', '.join(names[:3])} and {len(names) - 3} more"
    if len(names) > 1:
        return f"{', '.join(names[:-1])} and {names[-1]}"
    return names[0]


def arguments(settings: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={literal(value)}" for name, value in settings.items())


def literal(value: object) -> str:
    if isinstance(value, str):
        return f'"{value}"'
    if isinstance(value, Tensor):
        values = value.detach().numpy()
        # NumPy prints the shortest digits that give the same float32.
        return f"torch.tensor({values.astype(str).astype(float).tolist()})"
    return str(value)


def torch_loss_settings(loss: object) -> dict[str, Any] | None:
    """The arguments of one of torch's own losses that are not at their defaults. None for any other loss."""
    if type(loss).__module__ != torch.nn.MSELoss.__module__:
        return None
    settings = {}
    for name, parameter in inspect.signature(type(loss)).parameters.items():
        value = getattr(loss, name, parameter.default)
        if isinstance(value, Tensor) or value != parameter.default:
            settings[name] = value
    return settings
