"""The values of Python's expressions, as far as they can be known without running anything."""

import ast
import operator
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from repro.sources.printed.calls import UNKNOWN_ARGUMENTS, Invocation
from repro.sources.printed.values import (
    ANY_ITEM,
    NONE,
    Binding,
    Constant,
    Function,
    Score,
    Thing,
    Value,
    number,
    whole_number,
)

MOST_ITEMS = 30  # a longer loop is read as one of unknown length

ValueOf = Callable[[ast.expr], Value]

_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.eq,
    ast.IsNot: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_DESCRIBES_ONLY = re.compile(
    r"(?:^|_)shape$|^(?:get_config|to_json|history|name|count_params)$"
)  # these share no weights


def evaluated(node: ast.expr, value_of: ValueOf) -> Value:
    """Any expression that neither names nor calls anything itself."""
    match node:
        case ast.Constant(value=value):
            return Constant(value)
        case ast.Attribute(value=owner, attr=name):
            return attribute(value_of(owner), name)
        case ast.Subscript(value=owner, slice=ast.Slice(step=None) as rows):
            return _sliced(value_of(owner), rows, value_of)
        case ast.Subscript(value=owner, slice=ast.Tuple(elts=[ast.Slice(step=None) as rows, *_])):
            return _sliced(value_of(owner), rows, value_of)
        case ast.Subscript(value=owner, slice=key):
            return _item(value_of(owner), value_of(key))
        case ast.BinOp(left=left, op=operation, right=right):
            return combined(operation, value_of(left), value_of(right))
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return combined(ast.Sub(), Constant(0), value_of(operand))
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            condition = value_of(operand)
            return Constant(not condition.value) if isinstance(condition, Constant) else Thing()
        case ast.Compare(left=left, ops=[comparison], comparators=[right]):
            return _compared(comparison, value_of(left), value_of(right))
        case ast.Tuple(elts=elements) | ast.List(elts=elements):
            items = [value_of(element) for element in elements]
            if any(isinstance(element, ast.Starred) for element in elements):
                return Thing(sources=items)
            return sequence(items)
        case ast.Dict(keys=keys, values=values):
            found = [value_of(key) if key else Thing() for key in keys]
            names = [key.value for key in found if isinstance(key, Constant)]
            items = [value_of(value) for value in values]
            if len(names) < len(items):
                return Thing(sources=items)
            return Thing(entries=dict(zip(names, items, strict=True)), sources=items)
    children = [value_of(child) for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
    return Thing(sources=children, operation=type(node).__name__)


def sequence(items: list[Value]) -> Thing:
    return Thing(items=items, sources=list(items))


def attribute(owner: Value, name: str) -> Value:
    if not isinstance(owner, Thing):
        return Thing()
    if name not in owner.attributes:
        path = f"{owner.path}.{name}"[-200:] if owner.path else ""
        sources: list[Value] = [] if _DESCRIBES_ONLY.search(name) else [owner]
        owner.attributes[name] = Binding(Thing(path=path, owner=owner, sources=sources))
    return owner.attributes[name].read()


def item_name(key: Constant) -> str:
    """An item is kept among the attributes, under a name that no attribute can have."""
    return f"[{key.value}]"


def any_item(iterable: Value) -> Thing:
    return Thing(sources=[iterable], owner=iterable if isinstance(iterable, Thing) else None, operation=ANY_ITEM)


def few_items(iterable: Value) -> list[Value] | None:
    if isinstance(iterable, Thing) and iterable.items is not None and len(iterable.items) <= MOST_ITEMS:
        return list(iterable.items)
    return None


def unpacked(value: Value, targets: list[ast.expr]) -> list[Value]:
    if any(isinstance(target, ast.Starred) for target in targets):
        return [Thing(sources=[value]) for _ in targets]
    return [_item(value, Constant(index)) for index in range(len(targets))]


def combined(operation: ast.operator, left: Value, right: Value) -> Value:
    first, second = number(left), number(right)
    if first is not None and second is not None and type(operation) in _ARITHMETIC:
        if isinstance(operation, ast.Pow) and abs(second) > 64:
            return Thing()
        try:
            return Constant(_ARITHMETIC[type(operation)](first, second))
        except ArithmeticError:
            return Thing()
    if isinstance(operation, ast.Mult):
        for score, factor in ((left, second), (right, first)):
            if isinstance(score, Score) and not (score.percent or score.rounded) and factor == 100:
                return Score(score.call, score.index, percent=True)
    first_items, second_items = few_items(left), few_items(right)
    if isinstance(operation, ast.Add) and first_items is not None and second_items is not None:
        return sequence(first_items + second_items)
    operands = " ".join(str(float(operand)) for operand in (first, second) if operand is not None)
    return Thing(sources=[left, right], operation=f"{type(operation).__name__} {operands}")


def built_in(name: str, call: Invocation) -> Value | None:
    """The result of one of Python's own functions, where it is known."""
    if name == "dict" and not call.arguments and UNKNOWN_ARGUMENTS not in call.keywords:
        return Thing(entries=dict(call.keywords), sources=list(call.keywords.values()))
    if call.keywords or not call.arguments:
        return None
    first = call.arguments[0]
    if name in ("round", "float") and isinstance(first, Score):
        return replace(first, rounded=first.rounded or name == "round")
    if name == "range":
        limits = [limit for limit in map(whole_number, call.arguments) if limit is not None]
        if len(limits) == len(call.arguments) <= 2 and not range(*limits)[MOST_ITEMS:]:
            return sequence([Constant(index) for index in range(*limits)])
    items = few_items(first)
    if name == "enumerate" and items is not None and len(call.arguments) == 1:
        return sequence([sequence([Constant(index), item]) for index, item in enumerate(items)])
    return None


def container_method(container: Thing, call: Invocation) -> Value:
    """A method of a list or dict whose contents were known so far."""
    if call.name == "items" and container.entries is not None:
        return sequence([sequence([Constant(name), value]) for name, value in container.entries.items()])
    container.sources += [*call.arguments, *call.keywords.values()]
    if call.name == "append" and not call.doubts and container.items is not None:
        container.items = container.items + call.arguments  # a fit keeps the list as it was
    elif call.name not in ("keys", "values", "get", "copy", "index"):
        container.items = container.entries = None
    return Thing(sources=[container])


def call_arguments(node: ast.Call, value_of: ValueOf) -> tuple[list[Value], dict[str, Value]]:
    arguments: list[Value] = []
    keywords: dict[str, Value] = {}
    for argument in node.args:
        if isinstance(argument, ast.Starred):
            keywords[UNKNOWN_ARGUMENTS] = value_of(argument.value)
            break  # the positions of the rest are not known
        arguments.append(value_of(argument))
    for keyword in node.keywords:
        value = value_of(keyword.value)
        if keyword.arg:
            keywords[keyword.arg] = value
        elif isinstance(value, Thing) and value.entries is not None:
            keywords |= {str(name): entry for name, entry in value.entries.items()}
        else:
            keywords[UNKNOWN_ARGUMENTS] = value
    return arguments, keywords


def parameters(function: Function, arguments: list[Value], keywords: dict[str, Value]) -> dict[str, Value]:
    """What each parameter of a function holds in this call."""
    declared = function.node.args
    positional = [parameter.arg for parameter in (*declared.posonlyargs, *declared.args)]
    names = [*positional, *(parameter.arg for parameter in declared.kwonlyargs)]
    given = dict(zip(positional, arguments, strict=False)) | keywords
    if UNKNOWN_ARGUMENTS not in keywords:
        given = function.defaults | given
    found = {name: given.get(name) or Thing() for name in names}
    if declared.vararg:
        found[declared.vararg.arg] = Thing(sources=arguments[len(positional) :])
    if declared.kwarg:
        others = {name: value for name, value in keywords.items() if name not in names}
        found[declared.kwarg.arg] = Thing(entries=others, sources=list(others.values()))
    return found


def set_item(owner: Thing, key: Value, value: Value, surely: bool) -> None:
    owner.edit("[]=", [key, value])
    owner.items = None
    if owner.entries is not None and isinstance(key, Constant) and surely:
        owner.entries = owner.entries | {key.value: value}
    else:
        owner.entries = None


def _item(owner: Value, key: Value) -> Value:
    index = whole_number(key)
    if isinstance(owner, Score) and owner.index is None and index is not None and index >= 0:
        return Score(owner.call, index)
    if not isinstance(owner, Thing):
        return Thing()
    if owner.items is not None and index is not None and -len(owner.items) <= index < len(owner.items):
        return owner.items[index]
    if owner.entries is not None and isinstance(key, Constant) and key.value in owner.entries:
        return owner.entries[key.value]
    if isinstance(key, Constant):
        return attribute(owner, item_name(key))
    return any_item(owner)


def _sliced(owner: Value, rows: ast.Slice, value_of: ValueOf) -> Thing:
    part = any_item(owner)
    part.bounds = (value_of(rows.lower) if rows.lower else NONE, value_of(rows.upper) if rows.upper else NONE)
    return part


def _compared(comparison: ast.cmpop, left: Value, right: Value) -> Value:
    if not isinstance(left, Constant) or not isinstance(right, Constant) or type(comparison) not in _COMPARISONS:
        return Thing()
    try:
        return Constant(_COMPARISONS[type(comparison)](left.value, right.value))
    except TypeError:
        return Thing()
