"""What an optimiser was given, what it runs with, and what it does to a made-up problem."""

from typing import Any, Dict, List, Optional, Tuple

import numpy as np

from . import probes
from .library import Library, arguments_of, is_from_keras, replaced, wrap
from .probes import NDArray
from .report import Document, Refusal, plain, stored

SAMPLED_RATES = 100
DECAY_EXCLUSIONS = tuple(f"_exclude_from_weight_decay{ending}" for ending in ("", "_names", "_pattern"))


class Optimizers:
    """Watches optimisers being made, to tell the settings that the source wrote from the defaults."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._given: Dict[int, Tuple[Any, Document]] = {}
        module = library.keras.optimizers
        kinds = {
            getattr(place, name)
            for place in (module, getattr(module, "legacy", module))
            for name in _KINDS
            if hasattr(place, name)
        }
        for kind in kinds:
            wrap(kind, "__init__", self._construct)

    def _construct(self, real: Any, optimizer: Any, *args: Any, **kwargs: Any) -> None:
        given = arguments_of(real, (optimizer, *args), kwargs)
        given.pop("self", None)
        self._given.setdefault(id(optimizer), (optimizer, plain(given)))  # a subclass's arguments come first
        real(optimizer, *args, **kwargs)

    def describe(self, optimizer: Any, total_steps: Optional[int]) -> Document:
        return {
            "kind": type(optimizer).__name__,
            "config": settings_of(optimizer),
            "given": self._given.get(id(optimizer), (None, {}))[1],
            "path": stored(self._path(renewed(optimizer))),
            "rates": _rates(optimizer, total_steps or probes.OPTIMIZER_STEPS),
        }

    def _path(self, optimizer: Any) -> NDArray:
        start, gradients = probes.optimizer_problem()
        library = self._library
        if library.builds_graphs:
            backend = library.keras.backend
            weight, gradient = backend.variable(start), backend.placeholder(start.shape)
            loss = backend.sum(weight * gradient)
            update = backend.function([gradient], [loss], updates=optimizer.get_updates(loss=loss, params=[weight]))
        else:
            weight = library.keras.Variable(start) if library.is_keras_3 else library.tf.Variable(start)

            def update(values: List[NDArray]) -> None:
                optimizer.apply_gradients([(library.tf.constant(values[0]), weight)])

        path = []
        for values in gradients:
            update([values])
            path += library.values([weight])
        return np.stack(path)


_KINDS = ("SGD", "RMSprop", "Adam", "AdamW", "Adamax", "Nadam", "Adadelta", "Adagrad", "Adafactor", "Ftrl", "Lion")


def renewed(optimizer: Any) -> Any:
    """An optimiser with the same settings that has taken no step."""
    config = _arguments(optimizer)
    if config.get("use_ema"):
        raise Refusal("its optimiser keeps a moving average of the weights (use_ema)")
    schedule = schedule_of(optimizer)
    if schedule is not None:
        config["learning_rate"] = schedule  # one of the source's own may not come back from its config
    fresh = type(optimizer).from_config(config)
    for name in DECAY_EXCLUSIONS:
        if hasattr(optimizer, name):
            setattr(fresh, name, getattr(optimizer, name))
    return fresh


def settings_of(optimizer: Any) -> Document:
    return dict(plain(_arguments(optimizer)))


def _arguments(optimizer: Any) -> Document:
    schedule = schedule_of(optimizer)
    if schedule is None or is_from_keras(schedule):
        config = dict(optimizer.get_config())
    else:  # a schedule of the source's own need not have a config
        with replaced(schedule, "get_config", dict):
            config = dict(optimizer.get_config())
    # Up to TensorFlow 2.10, Nadam's config calls its `schedule_decay` `decay`, though the rate does not decay.
    if type(optimizer).__name__ == "Nadam" and "decay" in config:
        config["schedule_decay"] = config.pop("decay")
    return config


def rate_in(config: Document) -> Any:
    return config.get("learning_rate", config.get("lr"))


def set_rate(library: Library, optimizer: Any, rate: float) -> None:
    if library.builds_graphs:
        library.assign([optimizer.lr], [rate])
    else:
        optimizer.learning_rate = rate


def schedule_of(optimizer: Any) -> Any:
    rate = vars(optimizer).get("_learning_rate", vars(optimizer).get("_hyper", {}).get("learning_rate"))
    return rate if callable(rate) and hasattr(rate, "get_config") else None


def _rates(optimizer: Any, total_steps: int) -> List[Tuple[int, float]]:
    schedule, config = schedule_of(optimizer), settings_of(optimizer)
    decay = config.get("decay") or 0.0
    if schedule is None and not decay:
        return []
    spread = np.linspace(0, total_steps - 1, SAMPLED_RATES).round().astype(int).tolist()
    rates = []
    for step in sorted({*range(min(probes.STEPS, total_steps)), *spread}):
        rate = rate_in(config) if schedule is None else schedule(np.float32(step))
        rates.append((step, float(rate) / (1 + decay * step)))
    return rates
