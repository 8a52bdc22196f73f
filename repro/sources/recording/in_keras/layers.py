"""A model as a flat list of layers, each with its own variables."""

from typing import Any, Dict, List, NamedTuple, Set

from .library import Library, is_from_keras

_NOT_COMPUTING = ("InputLayer", "AddLoss", "AddMetric")


class Leaf(NamedTuple):
    layer: Any
    variables: List[Any]


def leaves_of(library: Library, model: Any) -> List[Leaf]:
    """Models and the source's own blocks are opened. One that has variables of its own also comes after its parts."""
    found: Dict[int, Leaf] = {}
    seen: Set[int] = set()

    def visit(layer: Any) -> None:
        if id(layer) in found or type(layer).__name__ in _NOT_COMPUTING:
            return
        is_whole = is_from_keras(layer) and not isinstance(layer, library.keras.Model)
        parts = [] if is_whole else _parts(layer)
        for part in parts:
            visit(part)
        own = {id(variable): variable for variable in _weights(layer) if id(variable) not in seen}
        seen.update(own)
        if own or not parts:
            found[id(layer)] = Leaf(layer, list(own.values()))

    visit(model)
    return list(found.values())


def all_layers(layer: Any) -> List[Any]:
    """The layer and all that are inside it, at any depth."""
    return [layer, *(inner for part in _parts(layer) for inner in all_layers(part))]


def variable_name(variable: Any) -> str:
    return str(variable.name).split("/")[-1].split(":")[0]


def _parts(layer: Any) -> List[Any]:
    if hasattr(layer, "_flatten_layers"):
        parts = layer._flatten_layers(include_self=False, recursive=False)
    else:
        parts = getattr(layer, "layers", None) or _in_containers(getattr(layer, "_layers", []))
    return [part for part in parts if not _is_metric(part)]


def _in_containers(items: Any) -> List[Any]:
    """TensorFlow 2.0 lists a list of layers as if it were one."""
    return [layer for item in items for layer in ([item] if hasattr(item, "call") else getattr(item, "layers", []))]


def _is_metric(layer: Any) -> bool:
    return hasattr(layer, "update_state") and hasattr(layer, "result")  # a preprocessing layer has the first too


def _weights(layer: Any) -> List[Any]:
    """Keras 2 counts the variables of a metric among the weights, and Keras 3 the state of a recurrent layer."""
    metrics = [metric for metric in getattr(layer, "metrics", None) or [] if _is_metric(metric)]
    counters = {id(variable) for metric in metrics for variable in getattr(metric, "variables", [])}
    return [
        variable
        for variable in layer.weights
        if id(variable) not in counters and variable_name(variable) not in ("rnn_state", "seed_generator_state")
    ]
