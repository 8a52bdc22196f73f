"""Record a whole step (forward, backward and update) as one graph, but only if the graph is faithful to it."""

import io
import pickle
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import cloudpickle
import numpy as np
import torch
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode

Decompositions = dict[Any, Callable[..., Any]]


class Untraceable(Exception):
    """Why the step has to run eagerly."""


class Traceable(Protocol):
    optimizer: torch.optim.Optimizer

    def __call__(self, inputs: Tensor, targets: Tensor) -> Tensor: ...

    def state(self) -> list[Tensor]: ...


@dataclass(frozen=True)
class Trace:
    """`graph` takes `tensors`, then inputs and targets. It holds no tensor itself, so its code says all about it."""

    graph: fx.GraphModule
    tensors: list[Tensor]


def trace(step: Traceable, inputs: Tensor, targets: Tensor, rewrites: Callable[[], Decompositions] = dict) -> Trace:
    """Trace twice on different data: whatever Python bakes into the graph then shows as a difference."""
    with rolled_back(step):
        first, second = (_trace_once(step, inputs.roll(shift), targets, rewrites()) for shift in (0, 1))
    pairs = zip(first.tensors, second.tensors, strict=True)
    if first.graph.code != second.graph.code or not all(a is b or torch.equal(a, b) for a, b in pairs):
        raise Untraceable("its operations change from step to step")
    return first


@contextmanager
def rolled_back(step: Traceable) -> Iterator[None]:
    """Undo whatever trial steps do to the weights, the optimiser and the random state."""
    state = step.state()
    saved = [tensor.detach().clone() for tensor in state]
    try:
        with torch.random.fork_rng(devices=[state[0].device] if state[0].is_cuda else []):
            yield
    finally:
        for tensor, value in zip(state, saved, strict=True):
            tensor.detach().copy_(value)
            tensor.grad = None


def python_state(step: Traceable) -> tuple[object, ...] | None:
    """All that the step holds outside its registered tensors, or None if that cannot be told."""
    registered = {id(tensor) for tensor in step.state()}
    seen: list[_Same] = []

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: object) -> int | None:
            if not isinstance(value, Tensor):
                return None
            seen.append(_Same(value, 0 if id(value) in registered else value._version))
            return 0

    try:
        for _ in range(2):  # pickling caches things on classes the first time
            seen.clear()
            Pickler(file := io.BytesIO()).dump((step, vars(step.optimizer), random.getstate(), np.random.get_state()))
    except (TypeError, RuntimeError, pickle.PicklingError):
        return None
    return file.getvalue(), seen


@dataclass(eq=False)
class _Same:
    """Equal while it is the same tensor and was not written to."""

    tensor: Tensor
    version: int

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and self.tensor is other.tensor and self.version == other.version


class _NoPeeking(TorchFunctionMode):
    """Values that reach Python would be frozen into the graph, along with any branch taken on them."""

    PEEKS = frozenset({"item", "tolist", "numpy", "__array__", "__bool__", "__float__", "__int__", "__index__"})

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in self.PEEKS:
            raise Untraceable("it reads tensor values in Python, as a data-dependent branch does")
        return func(*args, **(kwargs or {}))


@contextmanager
def _as_if_compiling(optimizer: torch.optim.Optimizer) -> Iterator[None]:
    """Under the two flags that torch.compile sets, torch's optimisers keep their step counts in tensors."""
    with ExitStack() as undo:
        undo.callback(setattr, torch.compiler, "_is_compiling_flag", torch.compiler._is_compiling_flag)
        torch.compiler._is_compiling_flag = True
        for group in optimizer.param_groups:
            if "capturable" in group:
                undo.callback(group.update, capturable=group["capturable"])
                group["capturable"] = True
        yield


def _trace_once(step: Traceable, inputs: Tensor, targets: Tensor, rewrites: Decompositions) -> Trace:
    def run(*arguments: Tensor) -> tuple[Tensor]:
        with _NoPeeking():
            return (step(*arguments[-2:]),)

    tensors = step.state()
    try:
        with _as_if_compiling(step.optimizer):
            module = make_fx(run, decomposition_table=rewrites)(*tensors, inputs.clone(), targets.clone())
    except Untraceable:
        raise
    except Exception as error:  # the same step has just run eagerly, so the fault is the tracer's
        raise Untraceable(f"torch cannot trace it ({type(error).__name__})") from error
    graph = module.graph
    inputs_node = graph.find_nodes(op="placeholder")[-2]
    for node in reversed(list(graph.nodes)):
        if _shape_depends_on_data(node):
            raise Untraceable("the shapes in it depend on the data")
        node.meta.clear()
        if node.op == "get_attr":
            if not isinstance(constant := getattr(module, node.target), Tensor):
                raise Untraceable("it uses a random generator of its own")
            with graph.inserting_before(inputs_node):
                node.replace_all_uses_with(graph.placeholder(f"constant_{len(tensors)}"))
            tensors.append(constant)
            graph.erase_node(node)
        elif getattr(node.target, "namespace", None) == "profiler":
            graph.erase_node(node)
    graph.set_codegen(fx.graph.CodeGen())  # plain positional arguments
    graph.output_node().args = (tuple(graph.output_node().all_input_nodes),)
    graph.eliminate_dead_code()
    return Trace(fx.GraphModule(torch.nn.Module(), graph), tensors)


def _shape_depends_on_data(node: fx.Node) -> bool:
    if node.target is torch.ops.aten.index.Tensor:
        return any(index and index.meta["val"].dtype is torch.bool for index in node.args[1])  # type: ignore[union-attr]
    return torch.Tag.dynamic_output_shape in getattr(node.target, "tags", ())
