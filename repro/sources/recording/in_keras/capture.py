"""Turn one call of `fit` into a `RecordedFit`, and leave the model as it was."""

import math
from functools import partial
from typing import Any, Callable, Container, Dict, List, Optional, Tuple

import numpy as np

from . import components, data, probes
from .data import Split
from .graphs import GraphTaps
from .layers import Leaf, leaves_of
from .library import Library, arguments_of, flattened, is_from_keras, wrap
from .noise import Noise
from .optimizers import Optimizers
from .probes import NDArray
from .report import Document, Refusal, config_of, stored
from .steps import FirstBatch, Trial, first_batch_eagerly
from .weights import Origins

SAME_LOSS = 1e-3  # far above the rounding by which an eager pass and a traced one differ


class Capture:
    """Make it before the source runs, since it has to see weights, optimisers and graphs being made."""

    def __init__(self, library: Library) -> None:
        self.origins = Origins(library)
        self._library = library
        self._optimizers = Optimizers(library)
        self._noise = Noise(library)
        self._first_batch: Callable[[Trial], FirstBatch] = partial(first_batch_eagerly, self._noise)
        if library.builds_graphs:
            self._first_batch = GraphTaps(library).first_batch
        self._compiled: Dict[int, Tuple[Any, Dict[str, Any]]] = {}
        self._first_trainable: Dict[int, List[int]] = {}  # by a model's id, in its first fit since it was compiled
        # Keras 3 would not compile a loaded model if `Model` seemed to override the method.
        owner = next(kind for kind in library.keras.Model.__mro__ if "compile" in vars(kind))
        wrap(owner, "compile", self._compile)

    def _compile(self, real: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        self._first_trainable.pop(id(model), None)
        self._compiled[id(model)] = model, arguments_of(real, (model, *args), kwargs)
        return real(model, *args, **kwargs)

    def arguments_of_compile(self, model: Any) -> Dict[str, Any]:
        return self._compiled[id(model)][1]

    def build(self, model: Any, train: Split) -> None:
        """A model that was not told the shape of its inputs makes its weights when it first sees data."""
        if self._library.builds_graphs or (model.built and all(layer.built for layer in model.layers)):
            return
        if type(model).call is not self._library.keras.Model.call:
            inputs = data.taken(train.read[0], slice(train.batch_size or 1))
            model(data.as_tensors(self._library, inputs))

    def record(
        self, model: Any, call: Dict[str, Any], train: Split, validation: Optional[Split], trained: Container[int]
    ) -> Document:
        """`trained` has the ids of the variables that an earlier fit has trained."""
        if id(model) not in self._compiled or getattr(model, "optimizer", None) is None:
            raise Refusal("its model was not compiled with one optimiser")
        compiled = self._compiled[id(model)][1]
        trainable = [id(variable) for variable in model.trainable_weights]
        if self._library.is_keras_3 and self._first_trainable.setdefault(id(model), trainable) != trainable:
            # Whether Keras 3 heeds the change depends on whether it happens to trace the step again.
            raise Refusal("`trainable` has changed since the fit before. Compile the model again after the change")
        leaves = leaves_of(self._library, model)
        variables = [variable for leaf in leaves for variable in leaf.variables]
        layers = _describe_layers(leaves)
        own_values = self._library.values(variables)
        weights = [
            self.origins.describe(variable, values, id(variable) in trained)
            for variable, values in zip(variables, own_values)
        ]
        try:
            is_random = self._is_random_in_evaluation(model, train)
            with self._noise.switched_off(model):
                steps = self._steps(model, leaves, weights, _probe_values(weights, own_values), train, call)
        finally:
            self._library.assign(variables, own_values)

        epochs = range(int(call.get("initial_epoch", 0)), int(call.get("epochs", 1)))
        optimizer = self._optimizers.describe(model.optimizer, len(epochs) * (train.steps or 0))
        return {
            "is_random_in_evaluation": is_random,
            "epochs": epochs.stop,
            "initial_epoch": epochs.start,
            "batch_size": train.batch_size,
            "steps_per_epoch": train.steps,
            "validation_steps": int(call["validation_steps"]) if call.get("validation_steps") else None,
            "shuffles": train.shuffles,
            "class_weight": _class_weight(call),
            "losses": components.describe_losses(model, compiled),
            "loss_weights": components.describe_loss_weights(model, compiled),
            "metrics": components.describe_metrics(model, compiled),
            "optimizer": optimizer,
            "layers": layers,
            "weights": weights,
            "steps": steps,
            "train": data.describe_split(train),
            "validation": data.describe_split(validation, train) if validation else None,
        }

    def _is_random_in_evaluation(self, model: Any, train: Split) -> bool:
        """As with Monte Carlo dropout."""
        inputs = data.taken(train.read[0], slice(train.batch_size or probes.MOST_ROWS_IN_A_STEP))

        def outputs() -> List[NDArray]:
            if self._library.builds_graphs:
                return flattened(model.predict_on_batch(inputs))
            return flattened(model(data.as_tensors(self._library, inputs), training=False))

        try:
            return not all(map(np.array_equal, outputs(), outputs()))
        except Exception:  # a model with a `train_step` of its own may have no `call`
            return False

    def _steps(
        self,
        model: Any,
        leaves: List[Leaf],
        weights: List[Document],
        start: List[NDArray],
        train: Split,
        call: Dict[str, Any],
    ) -> Document:
        """Also adds to `weights` what the steps show of each."""

        def trial_of(size: int) -> Trial:
            rows = data.rows_for_steps(train.read, size)
            return Trial(self._library, model, leaves, start, rows, _class_weight(call))

        available = data.row_count(train.read)
        whole_batch = min(train.batch_size or probes.MOST_ROWS_IN_A_STEP, available)
        trial = trial_of(min(max(whole_batch, 2), probes.MOST_ROWS_IN_A_STEP, available))
        try:
            first = self._first_batch(trial)
        except Exception:
            if trial.size == whole_batch:
                raise
            trial = trial_of(whole_batch)  # the size is built into some models, such as stateful ones
            first = self._first_batch(trial)
        losses, metrics, changes = trial.take_steps()
        if not all(map(math.isfinite, losses[:1])):
            raise Refusal(f"its loss is {losses[0]} on the first batch. Look for missing values in its data")
        if not math.isclose(first.loss, losses[0], rel_tol=SAME_LOSS, abs_tol=1e-12):
            raise Refusal("its model draws random numbers other than for dropout or from a normal distribution")

        for weight, variable, change in zip(weights, trial.variables, changes):
            gradient = first.gradients.get(id(variable))
            weight["trainable"] = id(variable) in first.gradients
            weight["gradient"] = None if gradient is None else stored(probes.sample_of(gradient))
            weight["change"] = stored(probes.sample_of(change))
        inputs, targets, sample_weights = trial.rows
        return {
            "batch_size": trial.size,
            "inputs": data.by_name(inputs, data.input_names(model), "input"),
            "targets": data.by_name(targets, data.output_names(model), "output"),
            "sample_weights": data.by_name(sample_weights, data.output_names(model), "output"),
            "taps": first.taps,
            "penalty": first.penalty,
            "evaluation": first.evaluation,
            "losses": losses,
            "metrics": metrics,
            "normal_draws": first.normal_draws,
            "own_dropout": first.own_dropout,
        }


def _class_weight(call: Dict[str, Any]) -> Optional[Dict[int, float]]:
    given = call.get("class_weight")
    if not isinstance(given, dict) or not given:  # the old releases that took an array ignored it
        return None
    return {int(label): float(weight) for label, weight in given.items()}


def _probe_values(weights: List[Document], own_values: List[NDArray]) -> List[NDArray]:
    return [
        probes.probe_weight(index, values.shape, *weight["probe"]).astype(values.dtype) if weight["probe"] else values
        for index, (weight, values) in enumerate(zip(weights, own_values))
    ]


def _describe_layers(leaves: List[Leaf]) -> List[Document]:
    layers = []
    first = 0
    for layer, variables in leaves:
        indices = list(range(first, first + len(variables)))
        layers.append({"name": layer.name, "kind": _kind_of(layer), "config": config_of(layer), "weights": indices})
        first += len(variables)
    return layers


def _kind_of(layer: Any) -> str:
    """A dropout is switched off for the steps, so only its kind can tell of it. A subclass may have any name."""
    stock = next(kind.__name__ for kind in type(layer).__mro__ if is_from_keras(kind))
    return stock if "Dropout" in stock else type(layer).__name__
