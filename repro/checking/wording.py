"""Values and layers in words, for a row of the step check."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from repro.sources.recording.format import RecordedFit, RecordedLayer

# The arguments of a layer that change what it computes.
_SHOWN_SETTINGS = (
    *("units", "filters", "kernel_size", "pool_size", "size", "strides", "padding", "dilation_rate", "axis"),
    *("activation", "recurrent_activation", "reset_after", "go_backwards", "merge_mode", "mask_zero"),
    *("negative_slope", "alpha", "max_value", "momentum", "epsilon", "interpolation", "num_heads", "key_dim", "rate"),
    *("scale", "offset"),
)


def number_pair(keras: float, ours: float, are_same: bool = False) -> tuple[str, str]:
    return _told_apart("{0}", [keras], [ours], are_same)


def furthest_pair(keras: ArrayLike, ours: ArrayLike, are_same: bool) -> tuple[str, str]:
    """The two values that lie furthest apart."""
    first, second = np.ravel(keras), np.ravel(ours)
    place = np.nan_to_num(np.abs(first - second), nan=np.inf).argmax()
    return number_pair(float(first[place]), float(second[place]), are_same)


def range_pair(keras: ArrayLike, ours: ArrayLike, are_same: bool = False) -> tuple[str, str]:
    """From order statistics."""
    first, second = (np.quantile(values, [0, 1, 0.5]).tolist() for values in (np.ravel(keras), np.ravel(ours)))
    return _told_apart("{0} to {1} (median {2})", first, second, are_same)


def _told_apart(pattern: str, keras: list[float], ours: list[float], are_same: bool) -> tuple[str, str]:
    """With four digits, or as many as it takes to show a difference."""
    for digits in range(4, 9):
        first, second = (pattern.format(*(f"{value:.{digits}g}" for value in values)) for values in (keras, ours))
        if are_same or first != second:
            break
    return first, second


def layer_title(layer: RecordedLayer) -> str:
    return f"{layer.name} ({layer.kind})"


def layer_call(layer: RecordedLayer) -> str:
    """As the source could have written it."""
    return call_text(layer.kind, {name: layer.config[name] for name in _SHOWN_SETTINGS if name in layer.config})


def call_text(name: str, settings: dict[str, Any]) -> str:
    arguments = [f"{key}={setting_text(value)}" for key, value in settings.items() if value is not None]
    return f"{name}({', '.join(arguments)})"


def setting_text(value: Any) -> str:
    if isinstance(value, float):  # Keras keeps some in float32
        return f"{value:.6g}"
    if isinstance(value, dict):
        return call_text(
            str(value.get("class_name", "")), value["config"] if isinstance(value.get("config"), dict) else {}
        )
    return repr(tuple(value) if isinstance(value, list) else value)


def layer_of(fit: RecordedFit, weight: int) -> RecordedLayer:
    return next(layer for layer in fit.layers if weight in layer.weights)


def weight_title(fit: RecordedFit, weight: int) -> str:
    return f"{layer_of(fit, weight).name}'s {fit.weights[weight].name}"
