"""Walk a traced graph back from its results, and write down the steps that they need."""

import hashlib
from importlib import import_module
from pathlib import Path
from typing import Any, Callable, Dict, List, Optional, Sequence, Tuple

import numpy as np

from .calls import Call, Calls
from .library import Library
from .probes import NDArray
from .report import Document, plain

MOST_WRITTEN_OUT = 32  # the values of a constant
_PASSING_ON = ("Identity", "EnsureShape", "ReadVariableOp", "CheckNumerics", "Snapshot")
_ASSIGNING = ("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp")


class Walk:
    def __init__(
        self,
        library: Library,
        graph: Any,
        calls: Calls,
        variables: Sequence[Any],
        index_of: Callable[[Any], int],
        folder: Path,
    ) -> None:
        """`index_of` numbers the layers."""
        self._tf = library.tf
        self._calls = calls
        self._index_of = index_of
        self._folder = folder
        self._made_by = {tensor.name: call for call in calls.calls for tensor in call.outputs}
        self._weights = {self._origin(variable).name: index for index, variable in enumerate(variables)}
        self._captured = {inner.name: outer for outer, inner in getattr(graph, "captures", [])}
        self._operations = graph.get_operations()
        self._times = {operation.name: time for time, operation in enumerate(self._operations)}
        self._numbers: Dict[str, int] = {}
        self._tensors: List[Document] = []
        self._waiting: List[Any] = []  # operations and calls
        self._steps: Dict[int, Tuple[float, Document]] = {}

    def graph(self, inputs: List[Any], outputs: List[Any]) -> Document:
        for tensor in inputs:
            self._add(tensor)
        found = {
            "inputs": [self._number(tensor) for tensor in inputs],
            "outputs": [self._number(tensor) for tensor in outputs],
            "penalties": [self._number(tensor) for tensor in self._calls.penalties],
        }
        self._waiting += [call for call in self._calls.calls if call.layer is not None and call.layer.weights]
        self._waiting += [operation for operation in self._operations if self._changes_own_weight(operation)]
        while self._waiting:
            item = self._waiting.pop()
            if id(item) not in self._steps:
                self._steps[id(item)] = self._of_call(item) if isinstance(item, Call) else self._of_operation(item)
        steps = [step for _, step in sorted(self._steps.values(), key=lambda timed: timed[0])]
        return dict(found, tensors=self._tensors, steps=steps, scopes=self._scopes())

    def _scopes(self) -> List[Document]:
        def known(tensor: Any) -> Optional[int]:
            return self._numbers.get(self._origin(tensor).name)

        return [
            {
                "layer": self._index_of(scope.thing),
                "parent": scope.parent,
                "arguments": [(known(tensor), name) for tensor, name in scope.arguments if known(tensor) is not None],
                "outputs": [known(tensor) for tensor in scope.outputs if known(tensor) is not None],
            }
            for scope in self._calls.scopes
        ]

    def _changes_own_weight(self, operation: Any) -> bool:
        """As a normalisation of the source's own does with its moving averages."""
        if operation.type not in _ASSIGNING or operation.inputs[0].name not in self._weights:
            return False
        weight = self._weights[operation.inputs[0].name]
        owners = [call.layer for call in self._calls.calls if call.layer is not None]
        whole = {self._weights.get(self._origin(variable).name) for layer in owners for variable in layer.weights}
        return weight not in whole

    def _of_call(self, call: Call) -> Tuple[float, Document]:
        inputs = [
            self._without_cast(tensor) if call.kind == "Embedding" else self._as_fed(tensor) for tensor in call.inputs
        ]
        return call.time - 0.5, {
            "kind": call.kind,
            "inputs": [self._number(tensor) for tensor in inputs],
            "outputs": [self._add(tensor) for tensor in call.outputs],
            "scope": call.scope,
            "settings": dict(call.settings),
            "layer": None if call.layer is None else self._index_of(call.layer),
            "keywords": {name: [self._number(part) for part in parts] for name, parts in call.keywords.items()},
        }

    def _of_operation(self, operation: Any) -> Tuple[float, Document]:
        time = self._times[operation.name]
        spans = [index for index, scope in enumerate(self._calls.scopes) if scope.span[0] <= time < scope.span[1]]
        kind, inputs = operation.type, list(operation.inputs)
        if kind.startswith("StatelessRandom") and _is_seeded_anew(inputs[1]):
            kind, inputs = kind.replace("Stateless", ""), inputs[:1]
        if kind in ("NotEqual", "Shape"):  # as for the mask and the length of tokens
            inputs[0] = self._without_cast(inputs[0])
        return time, {
            "kind": kind,
            "inputs": [self._number(tensor) for tensor in inputs],
            "outputs": [self._add(tensor) for tensor in operation.outputs],
            "scope": max(spans, default=0),
            "settings": _attributes(operation),
        }

    def _number(self, tensor: Any) -> int:
        tensor = self._origin(tensor)
        if tensor.name in self._numbers:
            return self._numbers[tensor.name]
        number = self._add(tensor)
        if tensor.name in self._made_by:
            self._waiting.append(self._made_by[tensor.name])
        elif tensor.name in self._weights:
            self._tensors[number].update(weight=self._weights[tensor.name], shape=None, dtype="float")
        else:
            values = self._constant(tensor)
            if values is None:
                self._waiting.append(tensor.op)
            elif values.size <= MOST_WRITTEN_OUT:
                self._tensors[number]["constant"] = plain(values)
            else:
                self._tensors[number]["file"] = saved(values, self._folder)
        return number

    def _add(self, tensor: Any) -> int:
        if tensor.name not in self._numbers:
            self._numbers[tensor.name] = len(self._tensors)
            shape = None if tensor.shape.ndims is None else tensor.shape.as_list()
            self._tensors.append({"shape": shape, "dtype": _kind_of(tensor)})
        return self._numbers[tensor.name]

    def _origin(self, tensor: Any) -> Any:
        """The tensor of which this one is a mere copy."""
        if not hasattr(tensor, "value_index") or hasattr(tensor, "_numpy"):  # a variable, or made outside the graph
            tensor = self._tf.identity(self._tf.convert_to_tensor(tensor))
        while tensor.name not in self._made_by:
            operation = tensor.op
            is_copy = operation.type in _PASSING_ON
            if operation.type == "Cast" and _kind_of(tensor) == _kind_of(operation.inputs[0]):
                is_copy = True
            if operation.type == "Reshape" and _has_same_shape(tensor, operation.inputs[0]):
                is_copy = True
            if not is_copy:
                break
            tensor = operation.inputs[0]
        return tensor

    def _without_cast(self, tensor: Any) -> Any:
        """Keras makes floats of tokens, and whole numbers again."""
        tensor = self._origin(tensor)
        if tensor.op.type == "Cast" and tensor.name not in self._made_by and tensor.op.inputs[0].dtype.is_integer:
            return tensor.op.inputs[0]
        return tensor

    def _as_fed(self, tensor: Any) -> Any:
        """A model that was built on whole numbers casts its inputs to them, and its first layer casts them back."""
        tensor = self._origin(tensor)
        if tensor.op.type == "Cast" and tensor.dtype.is_integer and tensor.op.inputs[0].op.type == "Placeholder":
            return tensor.op.inputs[0]
        return tensor

    def _constant(self, tensor: Any) -> Optional[NDArray]:
        if tensor.name in self._captured and tensor.dtype.is_numpy_compatible:
            return np.asarray(self._captured[tensor.name])
        values = import_module("tensorflow.python.framework.tensor_util").constant_value(tensor)
        if values is None or np.asarray(values).dtype.kind not in "fiub":
            return None
        return np.asarray(values)


def saved(values: NDArray, folder: Path) -> str:
    values = values.astype({"f": "float32", "b": "bool"}.get(values.dtype.kind, "int64"))
    path = folder / f"{hashlib.sha256(repr(values.shape).encode() + values.tobytes()).hexdigest()[:8]}.npy"
    np.save(str(path), values)
    return str(path)


def _kind_of(tensor: Any) -> str:
    if tensor.dtype.is_bool:
        return "bool"
    return "int" if tensor.dtype.is_integer else "float"


def _has_same_shape(tensor: Any, other: Any) -> bool:
    if tensor.shape.ndims is None or other.shape.ndims is None:
        return False
    sizes = tensor.shape.as_list()
    return bool(sizes == other.shape.as_list() and sizes.count(None) <= 1)


def _is_seeded_anew(seed: Any) -> bool:
    """With a constant seed, a stateless draw gives the same numbers in every step."""
    operation = seed.op
    return bool(operation.op_def.is_stateful) or any(map(_is_seeded_anew, operation.inputs))


def _attributes(operation: Any) -> Document:
    found = {name: operation.get_attr(name) for name in operation.node_def.attr if not name.startswith("_")}
    found = {name: value.decode() if isinstance(value, bytes) else value for name, value in found.items()}
    return {name: plain(value) for name, value in found.items() if isinstance(value, (bool, int, float, str, list))}
