"""Trace how a model and its losses compute, as the blueprint's `network`."""

import inspect
import traceback
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, Optional, Tuple

import numpy as np

from . import components
from .calls import Calls
from .data import Split, output_names
from .job import Job
from .layers import Leaf, all_layers, leaves_of
from .library import Library, flattened, is_from_keras, mapped
from .names import Names, attributes_of
from .probes import NDArray
from .report import Document, config_of, name_of
from .runner import Runner
from .walk import Walk, saved
from .weights import Origins

Signature = Tuple[str, List[Optional[int]]]  # the type and the shape of a tensor


class _FoundLoss(Exception):
    """Ends a `train_step` where it asks for the gradients."""


class Networks:
    """Make it before the source runs."""

    def __init__(self, library: Library, job: Job, runner: Runner, origins: Origins) -> None:
        self._library = library
        self._folder = Path(str(job.blueprints))
        self._origins = origins
        self._names = Names(library, runner, job)
        self._calls = Calls(library)
        self._things: List[Any] = []  # the layers and the functions of the present fit
        self._variables: List[Any] = []
        self._outputs: List[Signature] = []
        self._output_names: List[str] = []

    def describe(self, model: Any, compiled: Dict[str, Any], train: Split) -> Document:
        leaves = leaves_of(self._library, model)
        self._things = [model]
        self._variables = [variable for leaf in leaves for variable in leaf.variables]
        self._outputs, self._output_names = [], []
        self._names.note_variables()
        for layer in all_layers(model):
            self._names.note_attributes(layer)
        inputs, targets, _ = train.read
        gives_loss = targets is None and not is_from_keras(
            getattr(type(model), "train_step", self._library.keras.Model)
        )
        training, evaluation = (self._trace_model(model, inputs, gives_loss, flag) for flag in (True, gives_loss))
        _note_modes(training, None if gives_loss else evaluation)
        losses, metrics = components.losses_and_metrics(model, compiled)
        owners = {id(variable): leaf.layer for leaf in self._unwrapped(leaves) for variable in leaf.variables}
        found = {
            "training": training,
            "evaluation": None if gives_loss or evaluation == training else evaluation,
            "gives_loss": gives_loss,
            "output_names": self._output_names,
            "losses": [self._trace_function(output, self._loss(loss), targets) for output, loss in losses],
            "metrics": [
                # Keras 3 gives flat targets an axis for a loss, and not for a metric.
                self._trace_function(output, _metric(item), targets, adds_axis=not self._library.is_keras_3)
                for output, item in metrics
            ],
            "starts": [self._start(owners[id(variable)], variable) for variable in self._variables],
        }
        own = {id(leaf.layer): leaf.variables for leaf in self._unwrapped(leaves)}
        return dict(found, layers=[self._layer(thing, own.get(id(thing), [])) for thing in self._things])

    def _unwrapped(self, leaves: List[Leaf]) -> Iterator[Leaf]:
        """The weights of a TimeDistributed are those of the layers in it."""
        for leaf in leaves:
            if type(leaf.layer).__name__ == "TimeDistributed":
                yield from self._unwrapped(leaves_of(self._library, leaf.layer.layer))
            else:
                yield leaf

    def _trace_model(self, model: Any, arrays: Any, gives_loss: bool, training: bool) -> Optional[Document]:
        # Without an embedding, a port gets whole numbers as floats.
        has_tokens = any(type(layer).__name__ == "Embedding" for layer in all_layers(model))
        takes_columns = not self._library.is_keras_3 or _has_input_layers(model)
        adds_axis = takes_columns and not has_tokens
        signatures = [_signature(array, has_tokens, adds_axis) for array in flattened(arrays)]

        def forward(tensors: List[Any]) -> Any:
            if not self._library.is_keras_3:
                tensors = [tensor[:, None] if len(tensor.shape) == 1 else tensor for tensor in tensors]
            parts = iter(tensors)
            inputs = mapped(lambda _: next(parts), arrays)
            if gives_loss:
                tf = self._library.tf
                loss = tf.reduce_sum(self._loss_of_step(model, inputs))
                return tf.broadcast_to(loss, tf.shape(tensors[0])[:1])  # a port's model gives something for each row
            # Keras 3 tells no layer that it is training unless the model's own `call` takes that argument.
            is_told = not self._library.builds_graphs and getattr(model, "_call_has_training_arg", True)
            outputs = model(inputs, training=training) if is_told else model(inputs)
            self._output_names = list(outputs) if isinstance(outputs, dict) else output_names(model)
            self._outputs = [("float32", tensor.shape.as_list()) for tensor in flattened(outputs)]
            return outputs

        return self._trace(model, _input_names(model, arrays, self._names), signatures, forward)

    def _loss_of_step(self, model: Any, inputs: Any) -> Any:
        def gradient(tape: Any, target: Any, *args: Any, **kwargs: Any) -> None:
            raise _FoundLoss(target)

        tape = self._library.tf.GradientTape
        real, tape.gradient = tape.gradient, gradient
        try:
            model.train_step(inputs)
        except _FoundLoss as found:
            return found.args[0]
        finally:
            tape.gradient = real
        raise ValueError("its `train_step` takes no gradient")

    def _loss(self, loss: Any) -> Any:
        if isinstance(loss, str):
            return self._library.keras.losses.get(loss)
        is_mean = "sum_over" in str(getattr(loss, "reduction", "")) or getattr(loss, "reduction", "") == "auto"
        return loss.call if is_mean else loss

    def _trace_function(self, name: str, function: Any, targets: Any, adds_axis: bool = True) -> Optional[Document]:
        names = self._output_names or [f"output_{index}" for index in range(len(self._outputs))]
        output = names.index(name) if name in names else 0
        if function is None or output >= min(len(self._outputs), len(flattened(targets))):
            return None
        tf = self._library.tf
        array = targets[name] if isinstance(targets, dict) and name in targets else flattened(targets)[output]
        signatures = [self._outputs[output], ("float32" if array.dtype.kind == "f" else "int32", _shape(array))]

        def compute(tensors: List[Any], casts: bool) -> Any:
            outputs, truth = tensors
            if adds_axis and len(truth.shape) == 1 and len(outputs.shape) == 2:
                truth = truth[:, None]
            return function(tf.cast(truth, "float32") if casts else truth, outputs)

        thing = getattr(function, "__self__", function)
        parameters = ["outputs", "targets"]
        as_floats = self._trace(thing, parameters, signatures, lambda tensors: compute(tensors, True))
        return as_floats or self._trace(thing, parameters, signatures, lambda tensors: compute(tensors, False))

    def _trace(
        self, thing: Any, names: List[str], signatures: List[Signature], compute: Callable[[List[Any]], Any]
    ) -> Optional[Document]:
        tf, calls = self._library.tf, self._calls
        graphs = []

        def traced(*tensors: Any) -> None:
            graph = tensors[0].graph
            with ExitStack() as stack:
                stack.enter_context(calls.watching(graph, thing if thing is self._things[0] else None))
                self._inline_functions(stack)
                outputs = calls.tensors(calls.opened(thing, dict(zip(names, tensors)), lambda: compute(list(tensors))))
            walk = Walk(self._library, graph, calls, self._variables, self._index_of, self._folder)
            masks = [getattr(tensor, "_keras_mask", None) for tensor in outputs]
            graphs.append(dict(walk.graph(list(tensors), outputs), masks_output=bool(flattened(masks))))

        try:
            if self._library.builds_graphs:
                traced(*(tf.placeholder(kind, shape) for kind, shape in signatures))
            else:
                specs = [tf.TensorSpec(shape, kind) for kind, shape in signatures]
                tf.function(traced, autograph=False).get_concrete_function(*specs)
        except Exception:  # the source's code may need AutoGraph, NumPy or a fixed batch size
            traceback.print_exc()
            return None
        return graphs[0]

    def _inline_functions(self, stack: ExitStack) -> None:
        """A `tf.function` of the source's would hide its operations in one call."""
        config = self._library.tf.config if not self._library.builds_graphs else None
        switch = getattr(config, "run_functions_eagerly", getattr(config, "experimental_run_functions_eagerly", None))
        if switch:
            stack.callback(switch, getattr(config, "functions_run_eagerly", bool)())
            switch(True)

    def _index_of(self, thing: Any) -> int:
        if not any(thing is known for known in self._things):
            self._things.append(thing)
        return next(index for index, known in enumerate(self._things) if known is thing)

    def _layer(self, thing: Any, own: List[Any]) -> Document:
        is_lambda = type(thing).__name__ == "Lambda"
        function = thing.function if is_lambda else getattr(thing, "call", thing)
        config = {} if isinstance(thing, self._library.keras.Model) else config_of(thing)
        if is_lambda:
            config = {"function": name_of(function)}
        if type(thing).__name__ == "Normalization":
            config.update({name: np.asarray(getattr(thing, name)).tolist() for name in ("mean", "variance")})
        numbers = {id(variable): index for index, variable in enumerate(self._variables)}
        return {
            "identity": id(thing),
            "kind": name_of(thing),
            "keras_name": str(getattr(thing, "name", "")),
            "name": self._names.name_of(thing),
            "result": self._names.result_of(thing),
            "place": self._names.place_of(thing, function),
            "is_custom": not is_from_keras(thing),
            "is_model": isinstance(thing, self._library.keras.Model),
            "config": config,
            "sizes": self._names.sizes_of(thing),
            "weights": [numbers[id(variable)] for variable in own],
        }

    def _start(self, layer: Any, variable: Any) -> Document:
        attribute = next((name for name, value in attributes_of(layer) if value is variable), "")
        (values,) = self._library.values([variable])
        initializer = self._origins.initializer_of(variable, values)
        rules = self._origins.rules_of(variable)
        file = None if initializer else saved(values, self._folder)
        return {"attribute": attribute, "initializer": initializer, "file": file, "rules": rules}


def _metric(metric: Any) -> Any:
    return metric if inspect.isroutine(metric) else None


def _shape(array: NDArray) -> List[Optional[int]]:
    return [None, *array.shape[1:]]


def _signature(array: NDArray, has_tokens: bool, adds_axis: bool) -> Signature:
    is_whole = has_tokens and array.dtype.kind in "iu" and array.dtype != np.uint8
    return "int32" if is_whole else "float32", [None, 1] if array.ndim == 1 and adds_axis else _shape(array)


def _has_input_layers(model: Any) -> bool:
    tensors = flattened(getattr(model, "inputs", None))
    return bool(tensors) and all(len(tensor.shape) > 1 for tensor in tensors)


def _input_names(model: Any, arrays: Any, names: Names) -> List[str]:
    count = len(flattened(arrays))
    if isinstance(arrays, dict) and len(arrays) == count:
        return list(arrays)
    layers = [tensor._keras_history[0] for tensor in flattened(getattr(model, "inputs", None))]
    found = [names.result_of(layer) or names.name_of(layer) for layer in layers]
    if len(set(found)) == count and all(found) and type(model).__name__ != "Sequential":
        return found
    return ["x"] if count == 1 else [f"x_{number}" for number in range(1, count + 1)]


def _note_modes(training: Optional[Document], evaluation: Optional[Document]) -> None:
    """A source may tell a layer that it is always training, or never. Apart from that the two graphs are alike."""
    told: Dict[Tuple[int, str, int], List[Any]] = {}
    for graph in filter(None, (training, evaluation)):
        counts: Any = Counter()
        for step in graph["steps"]:
            if "training" in step["settings"]:
                counts[step["layer"], step["kind"]] += 1
                key = step["layer"], step["kind"], counts[step["layer"], step["kind"]]
                told.setdefault(key, []).append((step, step["settings"].pop("training")))
    for pairs in told.values():
        flags = [flag for _, flag in pairs]
        if flags in ([True, True], [False, False]):
            for step, _ in pairs:
                step["mode"] = "always" if flags[0] else "never"
