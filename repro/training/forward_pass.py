"""Follow the tensors of a forward pass, to see what a model does besides calling its layers."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")


@dataclass(eq=False, repr=False)
class Call:
    """One call of a torch function."""

    effects: list[str]  # as a rule just the function's name
    earlier: list["Call"]  # the calls that made its arguments
    uses_weights: bool
    argument_shape: tuple[int, ...]
    result_shapes: list[tuple[int, ...]]


class ForwardPass(TorchFunctionMode):
    def __init__(self, weights: Iterable[Tensor]) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self._weights = set(weights)
        self._made_by: dict[Tensor, Call] = {}
        self._is_in_call = False

    @contextmanager
    def watching(self) -> Iterator[None]:
        with _operators_through(self._run), self:
            yield

    def final_calls(self, outputs: object) -> set[Call]:
        """The calls that lead to these outputs and to no further weights, such as a last softmax."""
        before_weights = _with_ancestors(call for call in self.calls if call.uses_weights)
        before_outputs = _with_ancestors(self._makers(_tensors_in(outputs)))
        return before_outputs - before_weights

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._run(func, args, kwargs or {})

    def _run(self, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        if self._is_in_call:
            return func(*args, **kwargs)
        self._is_in_call = True
        try:
            result = func(*args, **kwargs)
            name = getattr(func, "__name__", "").partition(".")[0].strip("_")
            self._note(_effects(name, args, kwargs), _tensors_in([args, kwargs]), _tensors_in(result))
        finally:
            self._is_in_call = False
        return result

    def _note(self, effects: list[str], arguments: list[Tensor], results: list[Tensor]) -> None:
        if not results:
            return
        are_weights = [argument in self._weights for argument in arguments]
        if arguments and all(are_weights):  # a transposed weight is still a weight
            self._weights.update(results)
        argument_shape = tuple(arguments[0].shape) if arguments else ()
        result_shapes = [tuple(result.shape) for result in results]
        call = Call(effects, self._makers(arguments), any(are_weights), argument_shape, result_shapes)
        self.calls.append(call)
        self._made_by.update(dict.fromkeys(results, call))

    def _makers(self, tensors: list[Tensor]) -> list[Call]:
        return [self._made_by[tensor] for tensor in tensors if tensor in self._made_by]


def _operators_through(run: Callable[..., Any]) -> Any:
    """TorchScript calls no Python function, but its operators still pass the dispatcher."""
    from torch.utils._python_dispatch import TorchDispatchMode

    class Operators(TorchDispatchMode):
        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # or the first call would import the compiler, which takes seconds

        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return run(func, args, kwargs or {})

    return Operators()  # type: ignore[no-untyped-call]


def _effects(name: str, args: Any, kwargs: dict[str, Any]) -> list[str]:
    """What a call does, where its arguments decide that."""
    if name in ("max", "min"):
        is_elementwise = len(_tensors_in([args, kwargs])) > 1
        return [f"{name}imum" if is_elementwise else f"a{name}"]
    if "dropout" in name:
        is_on = args[2] if len(args) > 2 else kwargs.get("training", kwargs.get("train", True))
        return [name] if is_on else []
    if name in _RECURRENT and len(args) == 9:
        is_packed = not isinstance(args[3], bool)
        layers, rate = args[5:7] if is_packed else args[4:6]
        if rate > 0:
            return [name, *["dropout"] * (layers - 1)]
    return [name]


def _tensors_in(value: object) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in _tensors_in(item)]
    return []


def _with_ancestors(calls: Iterable[Call]) -> set[Call]:
    found: set[Call] = set()
    waiting = list(calls)
    while waiting:
        call = waiting.pop()
        if call not in found:
            found.add(call)
            waiting += call.earlier
    return found
