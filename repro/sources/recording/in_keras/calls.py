"""Note which layer or known function makes each part of a graph, while a model is traced."""

import inspect
import sys
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Tuple

from .layers import all_layers
from .library import Library, arguments_of, flattened, is_from_keras, mapped, replaced, wrap_everywhere, wrapped
from .report import Document, name_of, plain

# Keras's layers that are followed into their operations, as the source's own are.
_ARITHMETIC = {
    *("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum", "Concatenate", "Dot"),
    *("Lambda", "Rescaling", "Masking", "Permute", "UnitNormalization", "Identity", "Attention", "AdditiveAttention"),
    *("Cropping1D", "Cropping2D", "Cropping3D", "TimeDistributed"),
}
_UNSEEN = ("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer", "InstanceMethod", "InstanceProperty", "InputLayer")
_ADDING = ("AddLoss", "AddMetric")
_ALIKE_AT_EACH_STEP = ("Dense", "Activation", "Dropout")
# Functions whose operations nobody would recognise, with the arguments that matter.
_FUNCTIONS = {
    "nn.sigmoid_cross_entropy_with_logits": ("logits", "labels"),
    "nn.softmax_cross_entropy_with_logits": ("logits", "labels"),
    "nn.sparse_softmax_cross_entropy_with_logits": ("logits", "labels"),
    "nn.dropout": ("x",),
    "nn.experimental.stateless_dropout": ("x",),
    "nn.moments": ("x",),
    "tensordot": ("a", "b"),
}


class Call(NamedTuple):
    """Of something that is not followed into its operations."""

    kind: str
    layer: Any
    inputs: List[Any]
    keywords: Dict[str, List[Any]]
    settings: Document
    outputs: List[Any]
    scope: int
    time: int  # how many operations there were at its end


class Opened(NamedTuple):
    """A call that is followed. Its lists are filled when it ends."""

    thing: Any
    parent: Optional[int]
    arguments: List[Tuple[Any, str]]
    outputs: List[Any]
    span: List[int]


class Calls:
    """Make it before the source imports anything."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._graph: Any = None
        self._open: List[int] = []
        self._is_inside_call = False
        self.calls: List[Call] = []
        self.scopes: List[Opened] = []
        self.penalties: List[Any] = []
        for path, parameters in _FUNCTIONS.items():
            function = library.tf
            for name in path.split("."):
                function = getattr(function, name, None)
            if function:
                self._know(function, path.split(".")[-1], parameters)
        if not library.is_keras_3:
            self._know(library.keras.backend.dot, "dot", ("x", "y"))
        backends = [library.keras.backend]
        if library.is_keras_3:  # whose releases keep these in different modules
            backends = [
                module for name, module in sys.modules.items() if name.startswith("keras.src.backend.tensorflow.")
            ]
        for name in ("binary_crossentropy", "categorical_crossentropy", "sparse_categorical_crossentropy"):
            for function in {getattr(backend, name) for backend in backends if name in vars(backend)}:
                self._know(function, name, ("output", "target"))

    @property
    def _is_followed(self) -> bool:
        """A model that builds itself late does so in a graph of its own."""
        if not self._open or self._is_inside_call:
            return False
        return import_module("tensorflow.python.framework.ops").get_default_graph() is self._graph

    def _know(self, function: Any, name: str, parameters: Tuple[str, ...]) -> None:
        def noted(real: Any, *args: Any, **kwargs: Any) -> Any:
            if not self._is_followed:
                return real(*args, **kwargs)
            given = arguments_of(real, args, kwargs)
            inputs = [self._library.tf.convert_to_tensor(given.pop(parameter)) for parameter in parameters]
            logits = getattr(inputs[0], "_keras_logits", None)
            if "crossentropy" in name and logits is not None and inputs[0].op.type in ("Sigmoid", "Softmax"):
                given["activation"], inputs[0] = inputs[0].op.type.lower(), logits
            with self._inside(True):
                output = self._distinct(real(*args, **kwargs), inputs)
            self._note(name, None, inputs, {key: value for key, value in given.items() if key != "seed"}, output)
            return output

        wrap_everywhere(function, noted, name)

    @contextmanager
    def watching(self, graph: Any, model: Any = None) -> Iterator[None]:
        self._graph = graph
        self.calls, self.scopes, self.penalties = [], [], []
        with ExitStack() as stack:
            for layer in {id(layer): layer for layer in (all_layers(model) if model else [])}.values():
                stack.enter_context(replaced(layer, "add_loss", wrapped(layer.add_loss, self._add_loss)))
                if layer is not model and type(layer).__name__ not in _UNSEEN:
                    stack.enter_context(replaced(layer, "call", wrapped(layer.call, partial(self._call, layer))))
            yield

    def opened(self, thing: Any, arguments: Dict[str, Any], run: Callable[[], Any]) -> Any:
        named = [(tensor, name) for name, value in arguments.items() for tensor in self.tensors(value)]
        scope = Opened(thing, self._open[-1] if self._open else None, named, [], [self._time()])
        self._open.append(len(self.scopes))
        self.scopes.append(scope)
        try:
            output = run()
        finally:
            self._open.pop()
        scope.outputs.extend(self.tensors(output))
        scope.span.append(self._time())
        return output

    def tensors(self, structure: Any) -> List[Any]:
        return [item for item in flattened(structure) if hasattr(item, "dtype") and "Tensor" in type(item).__name__]

    def _add_loss(self, real: Any, losses: Any, *args: Any, **kwargs: Any) -> None:
        """Regularisers come this way too, and are ported with their layers. The model keeps none of the graph."""
        caller = inspect.stack(0)[2]
        is_regularizer = caller.function in ("__call__", "_handle_activity_regularization")
        if not is_regularizer and self._is_followed:
            self.penalties += self.tensors(losses)

    def _call(self, layer: Any, real: Any, *args: Any, **kwargs: Any) -> Any:
        kind = type(layer).__name__
        if not self._is_followed or kind in _ADDING:
            return real(*args, **kwargs)
        given = arguments_of(real, args, kwargs)
        if kind == "TimeDistributed" and is_from_keras(layer):
            return self._at_each_step(layer, given)
        if not is_from_keras(layer) or kind in _ARITHMETIC or isinstance(layer, self._library.keras.Model):
            return self.opened(layer, given or {"inputs": args}, lambda: _with_control_flow(real, args, kwargs))
        if "training" in inspect.signature(real).parameters and not self._library.builds_graphs:
            given["training"] = bool(given.get("training"))
        return self._call_whole(layer, given, lambda: real(*args, **kwargs))

    def _at_each_step(self, wrapper: Any, given: Document) -> Any:
        tf, inputs = self._library.tf, given["inputs"]
        if type(wrapper.layer).__name__ in _ALIKE_AT_EACH_STEP and len(inputs.shape) == 3:
            with replaced(wrapper.layer, "input_spec", None), replaced(wrapper.layer, "_input_spec", None):
                return wrapper.layer(inputs)

        def run() -> Any:
            _, steps, *rest = inputs.shape.as_list()
            output = wrapper.layer(tf.reshape(inputs, [-1, *rest]))
            return tf.reshape(output, [-1, steps, *output.shape.as_list()[1:]])

        return self.opened(wrapper, {"inputs": inputs}, run)

    def _call_whole(self, layer: Any, given: Document, run: Callable[[], Any]) -> Any:
        """A layer's `activation` argument is a call of its own."""
        inputs = self.tensors(given.pop(next(iter(given))))
        activation = vars(layer).get("activation")
        activated = []

        def activate(tensor: Any) -> Any:
            if type(layer).__name__ != "Activation":
                self._note(type(layer).__name__, layer, inputs, given, tensor)
            activated.append(tensor)
            with self._inside(False):
                return self._activate(layer, activation, tensor)

        is_apart = callable(activation) and not hasattr(layer, "cell") and name_of(activation) != "linear"
        with ExitStack() as stack:
            stack.enter_context(self._inside(True))
            if is_apart:
                stack.enter_context(replaced(layer, "activation", activate))
            output = self._distinct(run(), inputs)
        if not activated:
            self._note(type(layer).__name__, layer, inputs, given, output)
        return output

    def _activate(self, layer: Any, activation: Any, tensor: Any) -> Any:
        if isinstance(activation, self._library.keras.layers.Layer):
            return activation(tensor)
        if not inspect.isroutine(activation) or not is_from_keras(activation):
            return self.opened(activation, {"x": tensor}, lambda: activation(tensor))
        with self._inside(True):
            output = activation(tensor)
        settings = {"activation": name_of(activation), "is_tensorflows": "keras" not in activation.__module__}
        self._note("Activation", layer, [tensor], settings, output)
        return output

    def _note(self, kind: str, layer: Any, inputs: List[Any], given: Document, output: Any) -> None:
        keywords = {name: self.tensors(value) for name, value in given.items() if self.tensors(value)}
        settings = {name: plain(value) for name, value in given.items() if name not in keywords}
        self.calls.append(
            Call(kind, layer, inputs, keywords, settings, self.tensors(output), self._open[-1], self._time())
        )

    def _distinct(self, output: Any, inputs: List[Any]) -> Any:
        """A branch round a layer that does nothing must not seem to come through it."""
        identity = self._library.tf.identity
        return mapped(lambda part: identity(part) if any(part is given for given in inputs) else part, output)

    @contextmanager
    def _inside(self, is_inside: bool) -> Iterator[None]:
        before, self._is_inside_call = self._is_inside_call, is_inside
        try:
            yield
        finally:
            self._is_inside_call = before

    def _time(self) -> int:
        return len(self._graph.get_operations())


def _with_control_flow(function: Any, args: Any, kwargs: Any) -> Any:
    """AutoGraph is slow, and only an `if` or a loop on a tensor needs it."""
    try:
        return function(*args, **kwargs)
    except TypeError as error:
        if type(error).__name__ != "OperatorNotAllowedInGraphError":
            raise
    convert = import_module("tensorflow.python.autograph.impl.api").convert
    return convert(recursive=True)(function)(*args, **kwargs)
