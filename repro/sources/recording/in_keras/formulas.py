"""A learning-rate schedule of the source's own, as the arithmetic that TensorFlow traces it to."""

from typing import Any, Dict

from .library import Library
from .report import plain

MOST_OPERATIONS = 200
_OTHER_NAMES = {"SelectV2": "Select"}


def formula_of(library: Library, schedule: Any) -> Any:
    """As `Steering.schedule_formula` has it, or None if it cannot be traced."""
    tf = library.tf

    def rate(step: Any) -> Any:
        return schedule(step)

    for dtype in ("int64", "float32"):  # the newer optimisers count in integers
        try:
            graph = tf.function(rate).get_concrete_function(tf.TensorSpec((), dtype)).graph
            return _Reader(tf).read(graph.outputs[0], {graph.inputs[0].name: "step"})
        except Exception:
            continue
    return None


class _Reader:
    def __init__(self, tf: Any) -> None:
        self._tf = tf
        self._count = 0

    def read(self, tensor: Any, inputs: Dict[str, Any]) -> Any:
        """`inputs` has the formula of each of its graph's inputs."""
        self._count += 1
        if self._count > MOST_OPERATIONS:
            raise OverflowError
        operation = tensor.op
        if operation.type == "Placeholder":
            return inputs[tensor.name] if tensor.name in inputs else self._captured(tensor)
        if operation.type == "Const":
            return plain(self._tf.get_static_value(tensor).item())
        arguments = [self.read(argument, inputs) for argument in operation.inputs]
        if operation.type in ("If", "StatelessIf"):
            branches = [
                self.read(
                    graph.outputs[tensor.value_index], dict(zip((part.name for part in graph.inputs), arguments[1:]))
                )
                for graph in (operation._true_graph, operation._false_graph)
            ]
            return ["Select", arguments[0], *branches]
        if operation.type == "Cast" and operation.inputs[0].dtype.is_bool:
            return ["Indicator", *arguments]
        if operation.type == "Cast" and tensor.dtype.is_integer and operation.inputs[0].dtype.is_floating:
            return ["Trunc", *arguments]
        if operation.type in ("Cast", "Identity", "Squeeze"):
            return arguments[0]
        return [_OTHER_NAMES.get(operation.type, operation.type), *arguments]

    def _captured(self, placeholder: Any) -> Any:
        """A tensor that the schedule made before it was called."""
        return plain(next(value for value, inner in placeholder.graph.captures if inner is placeholder).numpy().item())
