"""The source goes on as if its fits had trained. This gives it what it expects, and tracks what is not real."""

import os
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Dict, Iterator, List, Optional, Set, Tuple

import numpy as np

from . import data, probes
from .job import Log
from .layers import leaves_of
from .library import Library, arguments_of, flattened, mapped, wrap, wrap_everywhere
from .mirror import Mirror
from .probes import NDArray
from .report import Document, Report, name_of
from .runner import Runner
from .weights import Origins

PREDICTED_ROWS = 32
STAND_IN = 0.5  # for a metric that nothing printed
_OTHER_NAMES = {"acc": "accuracy", "mae": "mean_absolute_error", "mse": "mean_squared_error", "lr": "learning_rate"}


class _Metrics(Dict[str, Any]):
    """A history that also answers to the names of other releases, such as "acc"."""

    def __missing__(self, key: str) -> Any:
        prefix = "val_" if key.startswith("val_") else ""
        name = key[len(prefix) :]
        for pair in _OTHER_NAMES.items():
            for other in pair if name in pair else ():
                if prefix + other in self:
                    return self[prefix + other]
        raise KeyError(key)


class Untrained:
    def __init__(self, library: Library, runner: Runner, mirror: Mirror, report: Report, origins: Origins) -> None:
        self.is_allowed = False
        self.variables: Dict[int, Tuple[Any, int]] = {}  # by id: each with the last call that should have trained it
        self._library = library
        self._runner = runner
        self._mirror = mirror
        self._report = report
        self._origins = origins
        self._files: Dict[str, Tuple[int, bool]] = {}  # the call whose weights each holds, and if as a checkpoint
        self._from_checkpoint: Set[int] = set()  # the ids of the variables that hold a checkpoint's values
        self._left_as: Dict[int, NDArray] = {}  # by id, a sample of each trained variable as the source got it
        self._replaced: Set[int] = set()  # the ids of trained variables that the source has given other values
        self._saved_optimizers: Dict[str, Any] = {}  # by file
        self._loaded_optimizers: List[Tuple[Any, Any]] = []  # each with the one that was saved
        self._metric_names: Dict[int, List[str]] = {}  # by the model's id

        keras = library.keras
        layer = keras.layers.Layer
        wrap_everywhere(keras.models.load_model, self._load_model)
        wrap_everywhere(keras.models.save_model, self._save)
        wrappers: Dict[str, Any] = {
            "get_weights": self._get_weights,
            "set_weights": self._set_weights,
            "predict": self._predict,
            "predict_on_batch": self._predict,
            "evaluate": self._evaluate,
            "save": self._save,
            "save_weights": self._save,
            "load_weights": self._load_weights,
        }
        for kind in (layer, keras.Model, keras.Sequential):
            for name, wrapper in wrappers.items():
                if name in vars(kind) or (kind is keras.Model and not _has_wrapped(kind, layer, name)):
                    wrap(kind, name, wrapper)
        if not library.builds_graphs:
            wrap(layer, "__call__", self._call)

    @contextmanager
    def allowed(self) -> Iterator[None]:
        """Keras does what it really does in here."""
        before, self.is_allowed = self.is_allowed, True
        try:
            yield
        finally:
            self.is_allowed = before

    def fits_of(self, layer: Any) -> List[int]:
        """The calls that should have trained its weights."""
        return sorted(
            {self.variables[id(weight)][1] for weight in self._weights(layer) if id(weight) in self.variables}
        )

    def holds_checkpoint(self, model: Any) -> bool:
        return any(id(weight) in self._from_checkpoint for weight in self._weights(model))

    def is_changed_by_hand(self, model: Any) -> bool:
        """Whether the source has set trained weights, other than by starting the whole model anew."""
        weights = self._weights(model)
        trained = [weight for weight in weights if id(weight) in self.variables]
        if trained and self._replaced.intersection(map(id, weights)):
            return True
        samples = zip(trained, self._samples(trained))
        return any(sample.tobytes() != self._left_as[id(weight)].tobytes() for weight, sample in samples)

    def optimizer_of(self, model: Any) -> Any:
        """One that was loaded with its model goes on from the state of the one that was saved, and stands for it."""
        optimizer = getattr(model, "optimizer", None)
        return next((saved for loaded, saved in self._loaded_optimizers if loaded is optimizer), optimizer)

    def note_fit(self, model: Any, index: int) -> None:
        self._replaced -= {id(weight) for weight in self._weights(model)}
        self._note_values(self._weights(model))
        self._from_checkpoint -= {id(weight) for weight in self._weights(model)}
        for leaf in leaves_of(self._library, model):
            if getattr(leaf.layer, "trainable", True):
                self.variables.update((id(variable), (variable, index)) for variable in leaf.variables)

    def write_checkpoints(self, model: Any, callbacks: List[Any], log: Optional[Log]) -> bool:
        checkpoints = [callback for callback in callbacks if name_of(callback) == "ModelCheckpoint"]
        last_values = {name: values[-1] for name, values in (log.series if log else {}).items()}
        for callback in checkpoints:
            with suppress(Exception):  # a later statement that needs the file fails, and says so
                path = str(callback.filepath).format(epoch=log.epochs if log else 1, **last_values)
                Path(path).parent.mkdir(parents=True, exist_ok=True)
                save = model.save_weights if callback.save_weights_only else model.save
                save(path)
                self._files[os.path.realpath(path)] = self.fits_of(model)[-1], True
        return bool(checkpoints)

    def history(self, model: Any, call: Dict[str, Any], log: Optional[Log], fit: Optional[Document]) -> Any:
        """What the fit printed, or else made-up numbers for each epoch."""
        first = int(call.get("initial_epoch", 0))
        count = log.epochs if log else int(call.get("epochs", 1)) - first
        printed = log.series if log else {}
        names = list(fit["steps"]["metrics"]) if fit else [name for name in printed if not name.startswith("val_")]
        names = sorted(names or ["loss", *self._compiled_metrics(model)], key=lambda name: name != "loss")
        self._metric_names[id(model)] = [name for name in names if name not in ("lr", "learning_rate")]
        if call.get("validation_split") or call.get("validation_data") is not None:
            names += [f"val_{name}" for name in names]
        if any("LearningRate" in name_of(item) or "LROn" in name_of(item) for item in flattened(call.get("callbacks"))):
            names.append("lr")
        metrics = _Metrics(printed or {name: [STAND_IN] * count for name in names})
        runner = self._runner

        def read(history: Any) -> _Metrics:
            if not printed:
                runner.note_made_up("the history")
            return metrics

        base = self._library.keras.callbacks.History
        history = type("History", (base,), {"history": property(read, lambda history, value: None)})()
        history.set_model(model)
        history.epoch = list(range(first, first + count))
        history.params = {"epochs": first + count, "steps": fit["steps_per_epoch"] if fit else None, "verbose": 1}
        vars(model)["history"] = history
        return history

    def _compiled_metrics(self, model: Any) -> List[str]:
        holder = getattr(model, "_compile_metrics", None) or getattr(model, "compiled_metrics", None)
        metrics = flattened(getattr(holder, "_user_metrics", None)) or getattr(model, "metrics_names", [])[1:]
        return [metric if isinstance(metric, str) else getattr(metric, "name", name_of(metric)) for metric in metrics]

    def _weights(self, layer: Any) -> List[Any]:
        return [variable for leaf in leaves_of(self._library, layer) for variable in leaf.variables]

    def _samples(self, variables: List[Any]) -> List[NDArray]:
        return [probes.sample_of(values).copy() for values in self._library.values(variables)]

    def _note_values(self, variables: List[Any]) -> None:
        self._left_as.update(zip(map(id, variables), self._samples(variables)))

    def _is_made_up(self, layer: Any, what: str) -> bool:
        if self.is_allowed or not self.variables or not self.fits_of(layer):
            return False
        self._runner.note_made_up(what)
        return True

    def _call(self, real: Any, layer: Any, *args: Any, **kwargs: Any) -> Any:
        if self.is_allowed or not self.variables:
            return real(layer, *args, **kwargs)
        if any(isinstance(item, np.ndarray) or hasattr(item, "_numpy") for item in flattened(args)):
            self._is_made_up(layer, "the output")
        return real(layer, *args, **kwargs)

    def _get_weights(self, real: Any, layer: Any) -> Any:
        self._is_made_up(layer, "the weights")
        with self.allowed():
            return real(layer)

    def _set_weights(self, real: Any, layer: Any, *args: Any, **kwargs: Any) -> Any:
        result = real(layer, *args, **kwargs)
        if not self.is_allowed:
            self._note_loaded(layer, None)
        return result

    def _predict(self, real: Any, model: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
        """The values are not real anyway, so a few rows stand in for all."""
        if not self._is_made_up(model, "the predictions") or data.is_stream(self._library, x):
            with self.allowed():
                return real(model, x, *args, **kwargs)
        arrays = data.as_arrays(x)
        size = arguments_of(real, (model, x, *args), kwargs).get("batch_size") or PREDICTED_ROWS
        with self.allowed():
            some = real(model, data.taken(arrays, slice(size)), *args, **kwargs)
        return mapped(lambda part: np.resize(part, (data.row_count(arrays), *part.shape[1:])), some)

    def _evaluate(self, real: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        if not self.is_allowed and self.fits_of(model):
            with self.allowed():
                self._runner.note_evaluation(self.fits_of(model)[-1], model, arguments_of(real, (model, *args), kwargs))
        if not self._is_made_up(model, "an evaluation"):
            with self.allowed():
                return real(model, *args, **kwargs)
        names = self._metric_names.get(id(model)) or ["loss", *self._compiled_metrics(model)]
        if kwargs.get("return_dict"):
            return _Metrics(dict.fromkeys(names, STAND_IN))
        return [STAND_IN] * len(names) if len(names) > 1 else STAND_IN

    def _save(self, real: Any, model: Any, filepath: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(filepath, (str, os.PathLike)):  # an open file
            return real(model, filepath, *args, **kwargs)
        self._mirror.prepare_tree(filepath)
        with self.allowed():
            result = real(model, filepath, *args, **kwargs)
        self._files.pop(os.path.realpath(filepath), None)
        self._saved_optimizers[os.path.realpath(filepath)] = self.optimizer_of(model)
        for index in self.fits_of(model)[-1:]:
            self._files[os.path.realpath(filepath)] = index, False
        return result

    def _load_weights(self, real: Any, model: Any, filepath: Any, *args: Any, **kwargs: Any) -> Any:
        with self.allowed():
            result = real(model, filepath, *args, **kwargs)
        self._note_loaded(model, filepath)
        return result

    def _load_model(self, real: Any, filepath: Any, *args: Any, **kwargs: Any) -> Any:
        with self.allowed():
            model = real(filepath, *args, **kwargs)
        self._note_loaded(model, filepath)
        if self.fits_of(model) and getattr(model, "optimizer", None) is not None:
            self._loaded_optimizers.append((model.optimizer, self._saved_optimizers.get(os.path.realpath(filepath))))
        return model

    def _note_loaded(self, layer: Any, path: Any) -> None:
        weights = self._weights(layer)
        self._origins.note_set_by_hand(weights)
        written = self._files.get(os.path.realpath(path)) if isinstance(path, (str, os.PathLike)) else None
        self._replaced.update(id(weight) for weight in weights if id(weight) in self.variables)
        for weight in weights:
            self.variables.pop(id(weight), None)
            self._from_checkpoint.discard(id(weight))
        if written:
            index, is_checkpoint = written
            self._replaced -= set(map(id, weights))
            self._note_values(weights)
            self.variables.update((id(weight), (weight, index)) for weight in weights)
            if is_checkpoint:
                self._from_checkpoint.update(map(id, weights))
                self._report.send("reloads", index=index)


def _has_wrapped(kind: Any, base: Any, name: str) -> bool:
    """Whether the class takes this method from a base that is wrapped already."""
    return getattr(kind, name, None) is getattr(base, name, None)
