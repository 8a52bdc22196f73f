"""Watch the tensors that go through a model's layers."""

import inspect
from contextlib import ExitStack, contextmanager
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Tuple

import numpy as np

from .layers import Leaf
from .library import Library, arguments_of, flattened, is_from_keras, mapped, replaced, wrapped
from .probes import NDArray, order_statistics
from .report import Document, name_of, stored


class Tap(NamedTuple):
    layer: int
    values: NDArray
    sources: List[int]
    before_activation: bool
    is_never_training: bool = False


@contextmanager
def seeing_activation(layer: Any) -> Iterator[List[Any]]:
    """The tensors that the layer gives to its `activation` argument."""
    seen: List[Any] = []
    activation = vars(layer).get("activation")
    is_separate = type(layer).__name__ == "Activation" or hasattr(layer, "recurrent_activation")
    if not callable(activation) or name_of(activation) == "linear" or is_separate or hasattr(layer, "cell"):
        yield seen
        return

    def watched(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        seen.append(tensor)
        return activation(tensor, *args, **kwargs)

    with replaced(layer, "activation", watched):
        yield seen


@contextmanager
def _seeing_training(layer: Any) -> Iterator[List[bool]]:
    """Whether one of Keras's layers is told that it is training, if it asks."""
    flags: List[bool] = []

    def watched(real: Any, *args: Any, **kwargs: Any) -> Any:
        flags.append(bool(arguments_of(real, args, kwargs).get("training")))
        return real(*args, **kwargs)

    with ExitStack() as stack:
        if is_from_keras(layer) and "training" in inspect.signature(layer.call).parameters:
            stack.enter_context(replaced(layer, "call", wrapped(layer.call, watched)))
        yield flags


class EagerTaps:
    """The taps of one eager pass."""

    def __init__(self, library: Library, leaves: List[Leaf], inputs: List[NDArray], training: Optional[bool]) -> None:
        self.taps: List[Tap] = []
        self._library = library
        self._indices = {id(leaf.layer): index for index, leaf in enumerate(leaves)}
        self._inputs = inputs
        self._training = training  # what every layer is told, whatever its caller says
        self._sources: Dict[int, Tuple[Any, List[int]]] = {}  # by a tensor's id. The tensor is kept alive.

    @contextmanager
    def watching(self) -> Iterator[None]:
        keras = self._library.keras
        with ExitStack() as stack:
            _intercept(stack, keras.layers.Layer, self._call_layer)
            if self._library.is_keras_3:  # such as the sum in `x + block(x)`
                _intercept(stack, keras.Operation, self._call_operation)
            yield

    def _tensors(self, structure: Any) -> List[Any]:
        return [item for item in flattened(structure) if hasattr(item, "numpy") and not hasattr(item, "assign")]

    def _call_operation(self, real: Any, operation: Any, *args: Any, **kwargs: Any) -> Any:
        output = real(operation, *args, **kwargs)
        if not isinstance(operation, self._library.keras.layers.Layer):
            known = [tensor for tensor in self._tensors([args, kwargs]) if id(tensor) in self._sources]
            if known:
                self._remember(output, self._sources_of(known))
        return output

    def _call_layer(self, real: Any, layer: Any, *args: Any, **kwargs: Any) -> Any:
        if id(layer) not in self._indices or not self._library.tf.executing_eagerly():
            return real(layer, *args, **kwargs)
        if self._training is not None and "training" in inspect.signature(layer.call).parameters:
            kwargs["training"] = self._training
        given = self._tensors([args, {name: value for name, value in kwargs.items() if "mask" not in name}])
        sources = self._sources_of(given)
        with seeing_activation(layer) as seen, _seeing_training(layer) as flags:
            output = real(layer, *args, **kwargs)
        if not self._tensors(output):
            return output
        first = self._tensors(output)[0]
        if first.dtype.is_integer and len(first.shape) < 2:  # a shape or a size, which a port has as plain numbers
            self._remember(output, [])
            return output
        if any(first is earlier for earlier in given):  # a branch round this layer must not seem to come through it
            output = mapped(lambda tensor: self._copy(tensor) if tensor is first else tensor, output)
        if len(seen) == 1:
            sources = self._add(layer, seen[0], sources, before_activation=True)
        self._remember(output, self._add(layer, self._tensors(output)[0], sources, before_activation=False))
        self.taps[-1] = self.taps[-1]._replace(is_never_training=flags == [False])
        return output

    def _copy(self, tensor: Any) -> Any:
        copy = self._library.tf.reshape(tensor, tensor.shape)  # TensorFlow 2.0's `identity` makes no new tensor
        for name in ("_keras_mask", "_keras_logits"):
            if hasattr(tensor, name):
                setattr(copy, name, getattr(tensor, name))
        return copy

    def _add(self, layer: Any, tensor: Any, sources: List[int], before_activation: bool) -> List[int]:
        self.taps.append(Tap(self._indices[id(layer)], np.asarray(tensor.numpy()), sources, before_activation))
        return [len(self.taps) - 1]

    def _remember(self, output: Any, sources: List[int]) -> None:
        for tensor in self._tensors(output):
            self._sources.setdefault(id(tensor), (tensor, sources))

    def _sources_of(self, tensors: List[Any]) -> List[int]:
        found: List[int] = []
        for tensor in tensors:
            found += self._sources[id(tensor)][1] if id(tensor) in self._sources else [self._likely_source(tensor)]
        return list(dict.fromkeys(found))

    def _likely_source(self, tensor: Any) -> int:
        """A tensor that no layer made is a cast or reshaped copy of another, or else is taken to follow the latest."""
        values = np.ravel(tensor.numpy()).astype("float32")
        candidates = [(index, tap.values) for index, tap in reversed(list(enumerate(self.taps)))]
        candidates += [(-1 - index, part) for index, part in enumerate(self._inputs)]
        for index, other in candidates:
            if other.size == values.size and np.array_equal(np.ravel(other).astype("float32"), values):
                return index
        return len(self.taps) - 1


def _intercept(stack: ExitStack, kind: Any, wrapper: Callable[..., Any]) -> None:
    real = kind.__call__
    kind.__call__ = wrapped(real, wrapper)
    stack.callback(setattr, kind, "__call__", real)


def keyed(taps: List[Tap]) -> Dict[Tuple[int, bool, int], Tap]:
    """Each tap under its layer, its side of the activation, and the number of such taps before it."""
    counts: Dict[Tuple[int, bool], int] = {}
    found = {}
    for tap in taps:
        place = tap.layer, tap.before_activation
        counts[place] = counts.get(place, -1) + 1
        found[tap.layer, tap.before_activation, counts[place]] = tap
    return found


def describe_taps(in_training: List[Tap], in_evaluation: Dict[Tuple[int, bool, int], Tap]) -> List[Document]:
    return [
        {
            "layer": tap.layer,
            "shape": list(tap.values.shape),
            "sources": tap.sources,
            "in_training": stored(order_statistics(tap.values.astype("float32"))),
            "in_evaluation": stored(order_statistics(in_evaluation[key].values.astype("float32"))),
            "before_activation": tap.before_activation,
            "is_never_training": tap.is_never_training,
        }
        for key, tap in keyed(in_training).items()
    ]
