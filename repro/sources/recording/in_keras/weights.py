"""Where each weight came from, and the probe values that stand in for it."""

import inspect
import math
import re
from typing import Any, Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from . import probes
from .layers import variable_name
from .library import Library, arguments_of, is_from_keras, wrap
from .probes import NDArray
from .report import Document, config_of, name_of, stored

ENOUGH_VALUES = 2000
MOST_DRAWS = 200
_SCALINGS = {(1.0, "fan_avg"): "glorot", (2.0, "fan_in"): "he", (1.0, "fan_in"): "lecun"}


class Origin(NamedTuple):
    variable: Any  # kept alive, so that no other takes its id
    name: str
    initializer: Any
    is_data: bool  # no optimiser was ever meant to change it
    rules: List[str]  # of "regularizer" and "constraint", those that it has
    first_values: Optional[NDArray]  # a sample, where a variable has values as soon as it is made


class Origins:
    """Watches weights being made, since a variable does not remember its initialiser."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._origins: Dict[int, Origin] = {}
        self._set_by_hand: Dict[int, Any] = {}
        wrap(library.keras.layers.Layer, "add_weight", self._add_weight)

    def _add_weight(self, real: Any, *args: Any, **kwargs: Any) -> Any:
        variable = real(*args, **kwargs)
        given = arguments_of(real, args, kwargs)
        name = given.get("name") or variable_name(variable)
        is_data = given.get("trainable") is False and not name.startswith("moving_")
        initializer = given.get("initializer") or "glorot_uniform"
        rules = [rule for rule in ("regularizer", "constraint") if given.get(rule)]
        self._origins[id(variable)] = Origin(variable, name, initializer, is_data, rules, self._first_values(variable))
        return variable

    def _first_values(self, variable: Any) -> Optional[NDArray]:
        if self._library.builds_graphs or not self._library.tf.executing_eagerly():
            return None
        if getattr(variable, "_value", True) is None:  # Keras 3 has put off the drawing
            return None
        return probes.sample_of(variable.numpy()).copy()

    def note_set_by_hand(self, variables: Sequence[Any]) -> None:
        self._set_by_hand.update((id(variable), variable) for variable in variables)

    def describe(self, variable: Any, values: NDArray, is_trained: bool) -> Document:
        """A `Weight` of the format, less what the steps show."""
        origin = self._origins.get(id(variable))
        name = origin.name if origin else variable_name(variable)
        weight = {"name": name, "shape": list(values.shape)}
        is_data = origin.is_data if origin else not getattr(variable, "trainable", True)
        if is_data or values.dtype.kind != "f":
            return dict(weight, probe=None, values=stored(values), initial=_distribution("", [values]))
        if origin and self._is_as_drawn(origin, values):
            initializer = self._library.keras.initializers.get(origin.initializer)
            initial = _distribution(_initializer_name(initializer), self._draws(initializer, values))
        else:
            initial = _distribution("", [values])
        probe = _probe(name, values.shape, initial["mean"], initial["std"])
        return dict(weight, probe=probe, initial=None if is_trained else initial)

    def initializer_of(self, variable: Any, values: NDArray) -> Optional[Document]:
        """Its class and its config, unless the source has set the weight by hand."""
        origin = self._origins.get(id(variable))
        if not origin or not self._is_as_drawn(origin, values):
            return None
        initializer = self._library.keras.initializers.get(origin.initializer)
        kind = re.sub(r"V2$", "", name_of(initializer))
        return {"class_name": kind, "config": config_of(initializer), "is_custom": not is_from_keras(initializer)}

    def rules_of(self, variable: Any) -> List[str]:
        return self._origins[id(variable)].rules if id(variable) in self._origins else []

    def _is_as_drawn(self, origin: Origin, values: NDArray) -> bool:
        if origin.first_values is None:
            return id(origin.variable) not in self._set_by_hand
        return bool(np.array_equal(origin.first_values, probes.sample_of(values)))

    def _draws(self, initializer: Any, values: NDArray) -> List[NDArray]:
        config = config_of(initializer)
        is_function = inspect.isroutine(initializer)
        if not values.size or (not is_function and "seed" not in config and np.ptp(values) == 0 and values.size > 1):
            return [values]
        count = min(math.ceil(ENOUGH_VALUES / values.size), MOST_DRAWS)

        def drawn(seed: int) -> Any:
            # An initialiser gives the same values each time that it is called.
            fresh = type(initializer).from_config(dict(config, seed=seed)) if "seed" in config else initializer
            try:
                return fresh(values.shape)
            except TypeError:
                return fresh(values.shape, dtype="float32")

        if self._library.builds_graphs:
            tensor = drawn(1)
            if isinstance(tensor, np.ndarray):
                return [tensor, *(drawn(seed) for seed in range(2, count + 1))]
            run = self._library.keras.backend.function([], [tensor])
            return [run([])[0] for _ in range(count)]
        draws = [np.asarray(drawn(seed)) for seed in range(1, min(count, 2) + 1)]
        if np.array_equal(draws[0], draws[-1]):
            return draws[:1]
        return draws + [np.asarray(drawn(seed)) for seed in range(3, count + 1)]


def _initializer_name(initializer: Any) -> str:
    config = config_of(initializer)
    if name_of(initializer) == "VarianceScaling" and (config["scale"], config["mode"]) in _SCALINGS:
        shape = "uniform" if config["distribution"] == "uniform" else "normal"
        return f"{_SCALINGS[config['scale'], config['mode']]}_{shape}"
    if name_of(initializer) == "bias_initializer":  # the function in which an LSTM opens its forget gate
        return "unit_forget_bias"
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", re.sub(r"(Initializer|V2)$", "", name_of(initializer))).lower()


def _distribution(initializer: str, draws: List[NDArray]) -> Document:
    values = np.concatenate([np.ravel(draw) for draw in draws]).astype("float64")
    return {
        "initializer": initializer,
        "count": values.size,
        "mean": float(values.mean()),
        "std": float(values.std()),
        "quantiles": stored(probes.order_statistics(values, probes.QUANTILES)),
        "is_orthogonal": initializer == "orthogonal",
    }


def _probe(name: str, shape: Sequence[int], mean: float, std: float) -> Tuple[float, float]:
    """A centre and a width near those of the real start, with nothing constant or zero."""
    if name == "moving_variance":
        centre = mean if mean > 0 else 1.0
        width = centre / 4
    elif name == "gamma":
        centre, width = 1.0, 0.25
    elif std > 1e-6 * abs(mean):
        centre = mean if abs(mean) > std / 4 else 0.0
        width = std * math.sqrt(3)
    elif len(shape) >= 2 and name != "bias":
        fans = int(np.prod(shape[:-2])) * (shape[-2] + shape[-1])
        centre, width = mean, math.sqrt(6 / fans)
    else:
        centre, width = mean, 0.1
    return float(f"{centre:.3g}"), float(f"{width:.3g}")
