"""Record a whole step (forward, backward and update) as one graph, but only if the graph is faithful to it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx
from torch.overrides import TorchFunctionMode

from repro.accelerate.internals import as_if_compiling, make_fx
from repro.accelerate.step import Samples, Traceable, Untraceable, rolled_back

Decompositions = dict[Any, Callable[..., Any]]


@dataclass(frozen=True)
class Trace:
    """`graph` takes `tensors` and then a batch. It holds no tensor itself, so its code says all about it."""

    graph: fx.GraphModule
    tensors: list[Tensor]


def trace(step: Traceable, batch: Samples, rewrites: Callable[[], Decompositions] = dict) -> Trace:
    """Trace twice on different data: whatever Python bakes into the graph then shows as a difference."""
    other_batch = [batch[0].roll(1), *batch[1:]]
    with rolled_back(step):
        first = _trace_once(step, batch, rewrites())
        second = _trace_once(step, other_batch, rewrites())
    if first.graph.code != second.graph.code or not all(map(_is_same, first.tensors, second.tensors)):
        raise Untraceable("its operations change from step to step")
    return first


class _NoPeeking(TorchFunctionMode):
    """Values that reach Python would be frozen into the graph, along with any branch taken on them."""

    PEEKS = frozenset(
        {"item", "tolist", "numpy", "__array__", "__bool__", "__float__", "__int__", "__index__"}
        | {"equal", "allclose", "is_nonzero", "__contains__"}
    )

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in self.PEEKS:
            raise Untraceable("it reads tensor values in Python, as a data-dependent branch does")
        return func(*args, **(kwargs or {}))


def _trace_once(step: Traceable, batch: Samples, rewrites: Decompositions) -> Trace:
    def run(*arguments: Tensor) -> tuple[Tensor]:
        with _NoPeeking():
            return (step(*arguments[-len(batch) :]),)

    state = step.state()
    with as_if_compiling(step.optimizer):
        module = make_fx(run, decomposition_table=rewrites)(*state, *(tensor.clone() for tensor in batch))
    graph = module.graph
    for node in reversed(list(graph.nodes)):
        if _shape_depends_on_data(node):
            raise Untraceable("the shapes in it depend on the data")
        node.meta.clear()
        if getattr(node.target, "namespace", None) == "profiler":
            graph.erase_node(node)
    constants = _turn_constants_into_arguments(module, before=graph.find_nodes(op="placeholder")[len(state)])
    if _storages(constants) & _storages(state):
        raise Untraceable("it reaches a weight through a second tensor")  # the graph cannot know that they are one
    graph.set_codegen(fx.graph.CodeGen())  # plain positional arguments
    graph.output_node().args = (tuple(graph.output_node().all_input_nodes),)
    graph.eliminate_dead_code()
    return Trace(fx.GraphModule(torch.nn.Module(), graph), [*state, *constants])


def _turn_constants_into_arguments(module: fx.GraphModule, before: fx.Node) -> list[Tensor]:
    graph = module.graph
    constants: list[Tensor] = []
    arguments: dict[int, fx.Node] = {}
    for node in graph.find_nodes(op="get_attr"):
        constant = getattr(module, str(node.target))
        if not isinstance(constant, Tensor):
            raise Untraceable("it uses a random generator of its own")
        if id(constant) not in arguments:
            with graph.inserting_before(before):
                arguments[id(constant)] = graph.placeholder(f"constant_{len(constants)}")
            constants.append(constant)
        node.replace_all_uses_with(arguments[id(constant)])
        graph.erase_node(node)
    return constants


def _shape_depends_on_data(node: fx.Node) -> bool:
    if node.target is torch.ops.aten.index.Tensor:
        indices = node.all_input_nodes[1:]
        return any(index.meta["val"].dtype is torch.bool for index in indices)
    return torch.Tag.dynamic_output_shape in getattr(node.target, "tags", ())


def _storages(tensors: list[Tensor]) -> set[int]:
    return {tensor.untyped_storage().data_ptr() for tensor in tensors if tensor.numel()}


def _is_same(first: Tensor, second: Tensor) -> bool:
    return first is second or torch.equal(first, second)
