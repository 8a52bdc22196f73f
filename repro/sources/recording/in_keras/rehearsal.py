"""Play the scripted fits to copies of the source's own callbacks, with a stand-in for the model."""

import copy
from contextlib import ExitStack
from typing import Any, Dict, List

import numpy as np

from . import scripted
from .own_code import OwnCode
from .report import Document, stored

MOST_LEVELS = 12
_RATE_NAMES = ("lr", "learning_rate")


class _Rate(float):
    """As much of a variable as `get_value` and `set_value` need."""

    dtype = np.dtype("float64")
    optimizer: "_Optimizer"

    def numpy(self) -> float:
        return float(self)

    def assign(self, value: Any) -> None:
        self.optimizer.learning_rate = value


class _Optimizer:
    """It has a rate and nothing else, so a callback that needs more fails."""

    learning_rate: Any

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in _RATE_NAMES:
            raise AttributeError(name)
        rate = _Rate(value)
        rate.optimizer = self
        vars(self).update(dict.fromkeys(_RATE_NAMES, rate))


class _Model:
    __slots__ = ("optimizer", "stop_training")

    def __init__(self, rate: float) -> None:
        self.stop_training = False
        self.optimizer = _Optimizer()
        self.optimizer.learning_rate = rate


def rehearse(
    callbacks: List[Any], described: List[Document], code: OwnCode, names: List[str], fit: Document, rate: float
) -> Document:
    """The recording's `Rehearsal`. `described` has what `code` found for each callback."""
    hooks = {method["name"] for own in described for method in own["methods"]}
    steps = fit["steps_per_epoch"] if hooks.intersection(scripted.BATCH_HOOKS) else 1
    # A threshold is mostly a fraction, and may be written as a percentage.
    numbers = sorted((number for number in code.numbers if 0 < number < 1e9), key=lambda n: (n.is_integer(), n))
    levels = list(dict.fromkeys([*numbers, *(number / 100 for number in numbers if 50 <= number <= 100)]))[:MOST_LEVELS]
    params = {"epochs": fit["epochs"], "steps": fit["steps_per_epoch"]}
    taken, rates = [], []
    with ExitStack() as undo:
        for variables, name in code.model_names:
            undo.callback(variables.__setitem__, name, variables[name])
        for script in scripted.scripts(names, levels, range(fit["initial_epoch"], fit["epochs"]), steps):
            model = _Model(rate)
            for variables, name in code.model_names:
                variables[name] = model
            copies = [_copied(callback, own, model, params) for callback, own in zip(callbacks, described)]
            count, of_epochs = scripted.play(script, names, _player(copies, model))
            taken.append(count)
            rates += of_epochs
    return {
        "names": names,
        "levels": levels,
        "steps": steps,
        "rate": rate,
        "taken": taken,
        "rates": stored(np.array(rates)),
    }


def _copied(callback: Any, own: Document, model: _Model, params: Dict[str, Any]) -> Any:
    fresh = copy.copy(callback)
    for name, meaning in own["attributes"].items():
        if meaning["kind"] == "constant":
            vars(fresh)[name] = copy.deepcopy(getattr(callback, name))
        elif meaning["kind"] == "model":
            vars(fresh)[name] = model
    vars(fresh).update(model=model, _model=model, params=params)
    return fresh


def _player(callbacks: List[Any], model: _Model) -> scripted.Player:
    def call(hook: str, *arguments: Any) -> None:
        for callback in callbacks:
            # Before Keras 2.2.5, the hooks of a batch have only their short names.
            method = getattr(callback, hook, None) or getattr(callback, hook.replace("_train_", "_"))
            method(*arguments)

    return scripted.Player(call, lambda: bool(model.stop_training), lambda: float(model.optimizer.learning_rate))
