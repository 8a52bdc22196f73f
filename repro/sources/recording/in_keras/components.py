"""The losses, metrics and callbacks of a fit."""

import inspect
from typing import Any, Dict, List, Set, Tuple

from .data import output_names
from .library import flattened, is_from_keras
from .own_code import words_in
from .report import Document, config_of, name_of, plain

_ONLY_REPORTING = (
    "TensorBoard",
    "CSVLogger",
    "History",
    "ProgbarLogger",
    "BaseLogger",
    "RemoteMonitor",
    "BackupAndRestore",
    "TqdmCallback",
)
_CALLBACK_SETTINGS = {
    "EarlyStopping": (
        "monitor",
        "min_delta",
        "patience",
        "mode",
        "baseline",
        "restore_best_weights",
        "start_from_epoch",
    ),
    "ReduceLROnPlateau": ("monitor", "factor", "patience", "mode", "min_delta", "cooldown", "min_lr"),
    "ModelCheckpoint": ("monitor", "mode", "save_best_only", "save_weights_only"),
}
_STEERING_KINDS = ("EarlyStopping", "ReduceLROnPlateau", "LearningRateScheduler")
# A callback of the source's own steers the fit if its code has any of these names, or sets one of an optimiser's below.
_STEERING = {
    "stop_training",
    "_set_hyper",
    "compile",
    "apply_gradients",
    "set_value",
    "assign",
    "set_weights",
    "load_weights",
    "trainable",
    "reset_states",
    "reset_state",
}
_OF_OPTIMIZER = {"optimizer", "lr", "learning_rate", "momentum", "beta_1", "beta_2", "rho", "decay", "weight_decay"}


def describe_losses(model: Any, compiled: Dict[str, Any]) -> List[Document]:
    return [_component(loss, output) for output, loss in _by_output(model, compiled.get("loss"))]


def describe_loss_weights(model: Any, compiled: Dict[str, Any]) -> List[float]:
    weights = compiled.get("loss_weights")
    if isinstance(weights, dict):
        return [float(plain(weights.get(output, 1.0))) for output, _ in _by_output(model, compiled.get("loss"))]
    return [float(plain(weight)) for weight in flattened(weights)]


def describe_metrics(model: Any, compiled: Dict[str, Any]) -> List[Document]:
    found = []
    for output, metric, is_weighted in _metrics(model, compiled):
        found.append(_component(metric, output))
        if is_weighted:
            found[-1]["config"]["weighted"] = True
    return found


def losses_and_metrics(model: Any, compiled: Dict[str, Any]) -> Tuple[List[Any], List[Any]]:
    """The objects themselves, in the order of their descriptions. Each comes with the name of its output."""
    return _by_output(model, compiled.get("loss")), [(output, item) for output, item, _ in _metrics(model, compiled)]


def _metrics(model: Any, compiled: Dict[str, Any]) -> List[Tuple[str, Any, bool]]:
    found = []
    for argument in ("metrics", "weighted_metrics"):
        given = compiled.get(argument) or []
        is_by_output = isinstance(given, dict) or any(isinstance(item, (list, tuple)) for item in _as_list(given))
        for output, metrics in _by_output(model, given) if is_by_output else [("", given)]:
            found += [(output, metric, argument == "weighted_metrics") for metric in flattened(metrics)]
    return found


def _as_list(given: Any) -> List[Any]:
    return list(given) if isinstance(given, (list, tuple)) else [given]


def _by_output(model: Any, given: Any) -> List[Tuple[str, Any]]:
    outputs = output_names(model)
    if isinstance(given, dict):
        pairs = [(name, given[name]) for name in [name for name in outputs if name in given] or given]
    elif isinstance(given, (list, tuple)):
        pairs = list(zip(outputs or [f"output_{index}" for index in range(len(given))], given))
    else:
        pairs = [(name, given) for name in outputs or [""]]
    return [(name if len(pairs) > 1 or len(outputs) > 1 else "", item) for name, item in pairs if item is not None]


def _component(thing: Any, output: str) -> Document:
    if isinstance(thing, str):
        return {"kind": thing, "config": {}, "output": output}
    return {"kind": name_of(thing), "config": config_of(thing), "is_custom": not is_from_keras(thing), "output": output}


def is_custom(callback: Any) -> bool:
    return not is_from_keras(callback) or name_of(callback) == "LambdaCallback"


def describe_callback(callback: Any) -> Document:
    kind, settings = name_of(callback), vars(callback)
    names = _CALLBACK_SETTINGS.get(kind) or [
        name for name in settings if isinstance(settings[name], (bool, int, float, str)) and name[0] != "_"
    ]
    config = {name: plain(settings[name]) for name in names if name in settings}
    if kind == "ReduceLROnPlateau" and "epsilon" in settings:  # its name up to Keras 2.1.5
        config["min_delta"] = settings["epsilon"]
    if "min_delta" in config:
        config["min_delta"] = abs(config["min_delta"])  # Keras 2 turns its sign for a loss
    if kind in _CALLBACK_SETTINGS and "mode" not in config and "monitor_op" in settings:
        config["mode"] = "max" if settings["monitor_op"](1, 0) else "min"
    return {"kind": kind, "config": config, "is_custom": is_custom(callback)}


def steers(callback: Any) -> bool:
    """Whether it may do more than write or print."""
    if name_of(callback) in _ONLY_REPORTING:
        return False
    kinds = type(callback).__mro__
    if not is_custom(callback) or any(is_from_keras(kind) and kind.__name__ in _STEERING_KINDS for kind in kinds):
        return True
    words, stored = words_of(callback)
    sets_optimizer = "optimizer" in words and ("setattr" in words or stored & _OF_OPTIMIZER)
    return bool(words & _STEERING or sets_optimizer)


def words_of(callback: Any) -> Tuple[Set[str], Set[str]]:
    """The names that the source's code in it uses, and the attributes that it assigns."""
    owners = [callback, *(kind for kind in type(callback).__mro__ if not is_from_keras(kind))]
    members = [getattr(value, "__func__", value) for owner in owners for value in vars(owner).values()]
    return words_in([member for member in members if inspect.isfunction(member)])


def epoch_rates(callbacks: List[Any], rate: Any, epochs: range) -> List[float]:
    """What a LearningRateScheduler sets. Its function may take the rate before as well as the epoch."""
    schedules = [callback.schedule for callback in callbacks if name_of(callback) == "LearningRateScheduler"]
    rates = []
    for epoch in epochs if schedules else ():
        for schedule in schedules:
            try:
                rate = float(schedule(epoch, rate))
            except TypeError:
                rate = float(schedule(epoch))
        rates.append(rate)
    return rates
