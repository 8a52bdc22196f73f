"""The literal arguments of a notebook's `compile` and `fit` calls. The code is parsed, and never run."""

import ast
import re
import warnings
from dataclasses import dataclass, field

_LOSSES = (
    *("mse", "mae", "huber", "mean_squared_error", "mean_absolute_error"),
    *("binary_crossentropy", "categorical_crossentropy", "sparse_categorical_crossentropy"),
)
_CHANGE_TRAINING = ("batch_size", "validation_split", "callbacks", "class_weight", "sample_weight", "steps_per_epoch")
_OPTIMIZERS = ("sgd", "adam", "adamw", "nadam", "rmsprop", "adadelta", "adagrad")


@dataclass
class Written:
    """Only names from the lists above and plain numbers get in here, so it is safe to put into generated code."""

    loss: str | None = None  # the arguments of keras.loss
    optimizer: str | None = None  # the arguments of keras.optimizer
    seeded: bool = False
    regularised: bool = False
    fit: dict[str, float] = field(default_factory=dict)
    unported: list[str] = field(default_factory=list)  # arguments of `fit` that the user has to look at


def read_code(code: str) -> Written:
    """`code` is the cells up to the fit's own, between NUL lines. Where one cell has several calls, none is sure."""
    written, values = Written(), {}
    for cell in code.split("\0"):
        calls: dict[str, list[ast.Call]] = {"compile": [], "fit": []}
        for node in ast.walk(_parse(cell)):
            match node:
                case ast.Assign(targets=[ast.Name(id=name)], value=value):
                    values[name] = value
                case ast.Call(func=ast.Attribute(attr="set_random_seed" | "set_seed")):
                    written.seeded = True
                case ast.keyword(arg=str(name)) if name.endswith("_regularizer"):
                    written.regularised = True
                case ast.Call(func=ast.Attribute(attr=method)) if method in calls:
                    calls[method].append(node)
        if calls["compile"]:
            arguments = _arguments(calls["compile"], ("optimizer", "loss"), values)
            written.loss = _described(arguments.get("loss"), _LOSSES, (), values)
            written.optimizer = _described(arguments.get("optimizer"), _OPTIMIZERS, ("lr",), values)
        if calls["fit"]:
            arguments = _arguments(calls["fit"], ("x", "y", "batch_size"), values)
            numbers = {name: _number(arguments.get(name)) for name in ("batch_size", "validation_split", "shuffle")}
            written.fit = {name: number for name, number in numbers.items() if number is not None}
            written.unported = [name for name in _CHANGE_TRAINING if name in arguments and name not in written.fit]
    return written


def _parse(cell: str) -> ast.AST:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(re.sub(r"(?m)^[ \t]*[%!].*", "", cell))
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # Python 2, or not Python
        return ast.Module([], [])


def _arguments(calls: list[ast.Call], positional: tuple[str, ...], values: dict[str, ast.expr]) -> dict[str, ast.expr]:
    if len(calls) > 1:
        return {}
    given = dict(zip(positional, calls[0].args, strict=False)) | {k.arg: k.value for k in calls[0].keywords if k.arg}
    return {name: values.get(node.id, node) if isinstance(node, ast.Name) else node for name, node in given.items()}


def _described(
    node: ast.expr | None, known: tuple[str, ...], positional: tuple[str, ...], values: dict[str, ast.expr]
) -> str | None:
    settings: dict[str, float | None] = {}
    if isinstance(node, ast.Call):
        if len(node.args) > len(positional):
            return None
        settings = {name: _number(value) for name, value in _arguments([node], positional, values).items()}
        node = node.func
    match node:
        case ast.Constant(value=str(name)) | ast.Attribute(attr=name) | ast.Name(id=name):
            ours = [ours for ours in known if ours.replace("_", "") == name.lower().replace("_", "")]
            if ours and None not in settings.values():
                return ", ".join([f'"{ours[0]}"', *(f"{name}={value!r}" for name, value in settings.items())])
    return None


def _number(node: ast.expr | None) -> float | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, int | float) else None
