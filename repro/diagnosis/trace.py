"""The torch functions that a model or a loss calls, and where in the user's code it does so."""

import ast
import inspect
import linecache
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import CodeType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from repro.data.batch import Values, tensors_of

_LIBRARIES = (f"{Path(torch.__file__).parent}{os.sep}", f"{Path(__file__).parents[1]}{os.sep}")


@dataclass(frozen=True)
class Site:
    """A call in the user's code."""

    code: CodeType
    line: int
    instruction: int

    def __str__(self) -> str:
        return f"{Path(self.code.co_filename).name}:{self.line}"

    def written(self) -> ast.Call | None:
        """The call as the user wrote it. None where the code has no file."""
        _, last_line, _, last_column = list(self.code.co_positions())[self.instruction // 2]
        linecache.checkcache(self.code.co_filename)
        source = "".join(linecache.getlines(self.code.co_filename))
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Call) and (node.end_lineno, node.end_col_offset) == (last_line, last_column):
                return node
        return None


@dataclass(frozen=True, eq=False)
class Call:
    name: str
    options: dict[str, Any]  # the arguments that are plain numbers, by keyword or else by position
    input_shape: tuple[int, ...]
    output_shape: tuple[int, ...]
    previous: "Call | None"  # the call that made the first argument
    layer: nn.Module | None  # the innermost module that was running
    site: Site | None

    def instruction(self, words: str) -> str:
        """A fix in words, with the place where it applies."""
        return f"in {self.site}, {words}" if self.site else words


@dataclass(frozen=True)
class Trace:
    calls: list[Call]
    layers: list[nn.Module]  # once for each time that it ran
    result: Any
    made_by: dict[Tensor, Call]  # for each tensor of the result

    @property
    def names(self) -> set[str]:
        return {call.name for call in self.calls}


def trace(function: Callable[[], Values]) -> Trace:
    tracer = _Tracer()
    with (
        register_module_forward_pre_hook(tracer.enter_layer),
        register_module_forward_hook(tracer.leave_layer, always_call=True),
        tracer,
    ):
        result = function()
    made_by = {tensor: tracer.made_by[tensor] for tensor in tensors_of(result) if tensor in tracer.made_by}
    return Trace(tracer.calls, tracer.layers, result, made_by)


class _Tracer(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.layers: list[nn.Module] = []
        self.running: list[nn.Module] = []
        self.made_by = WeakIdKeyDictionary()

    def enter_layer(self, layer: nn.Module, *_: object) -> None:
        self.layers.append(layer)
        self.running.append(layer)

    def leave_layer(self, *_: object) -> None:
        self.running.pop()

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if not isinstance(result, Tensor):
            return result
        first = args[0] if args and isinstance(args[0], Tensor) else None
        arguments = {str(position): value for position, value in enumerate(args)} | kwargs
        call = Call(
            name=getattr(func, "__name__", "").strip("_"),
            options={name: value for name, value in arguments.items() if isinstance(value, int | float)},
            input_shape=() if first is None else tuple(first.shape),
            output_shape=tuple(result.shape),
            previous=None if first is None else self.made_by.get(first),
            layer=self.running[-1] if self.running else None,
            site=_users_site(),
        )
        self.calls.append(call)
        self.made_by[result] = call
        return result


def _users_site() -> Site | None:
    """The innermost call that is neither torch's nor ours, within the traced function."""
    frame = inspect.currentframe()
    while frame and frame.f_code is not trace.__code__:
        if not frame.f_code.co_filename.startswith(_LIBRARIES):
            return Site(frame.f_code, frame.f_lineno, frame.f_lasti)
        frame = frame.f_back
    return None
