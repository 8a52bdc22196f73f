"""The source's own functions and callbacks, where they are plain Python and so can be carried into a port."""

import builtins
import dis
import inspect
import linecache
import math
from types import CodeType
from typing import Any, Dict, Iterator, List, Set, Tuple

import numpy as np

from .library import is_from_keras
from .notebook import OPTIONAL
from .report import Document, name_of

LONGEST_LITERAL = 4000
_CHANGING = {"append", "extend", "insert", "pop", "remove", "clear", "update", "setdefault"}
_GIVEN_BY_KERAS = ("model", "params")


class NotPlain(Exception):
    pass


class OwnCode:
    def __init__(self, model: Any) -> None:
        self.model_names: List[Tuple[Dict[str, Any], str]] = []  # the global variables by which it reaches the model
        self.numbers: Set[float] = set()  # all that it mentions
        self._model = model
        self._within: List[Any] = []

    def callback(self, callback: Any) -> Document:
        kinds = type(callback).__mro__
        if any(is_from_keras(kind) and kind.__name__ != "Callback" for kind in kinds):
            raise NotPlain
        members = {
            name: value for kind in kinds[-2::-1] if not is_from_keras(kind) for name, value in vars(kind).items()
        }
        members.update(vars(callback))
        self._within = []
        used = [name for name in members if name.startswith("on_")]
        methods, attributes = [], {}
        for name in used:  # which grows
            member = members[name]
            if inspect.isfunction(member) and name not in vars(callback):
                methods.append(dict(self.function(member), name=name))
                used += sorted(set(_attributes_in(member.__code__)) & set(members) - {*used, *_GIVEN_BY_KERAS})
            elif name.startswith("on_"):
                raise NotPlain
            else:
                attributes[name] = self._meaning(member)
        return {"attributes": attributes, "methods": methods}

    def function(self, function: Any) -> Document:
        if not inspect.isfunction(function) or is_from_keras(function) or function in self._within:
            raise NotPlain
        code = function.__code__
        instructions = list(_instructions(code))
        if any(step.opname in ("STORE_GLOBAL", "IMPORT_NAME") for step in instructions):
            raise NotPlain
        if any(step.opname == "STORE_DEREF" and step.argval in code.co_freevars for step in instructions):
            raise NotPlain
        try:
            outside = {name: cell.cell_contents for name, cell in zip(code.co_freevars, function.__closure__ or ())}
        except ValueError:  # a variable has no value yet
            raise NotPlain from None
        outside.pop("__class__", None)
        if any(value is self._model for value in outside.values()):  # no stand-in can take its place there
            raise NotPlain
        for name in {step.argval for step in instructions if step.opname == "LOAD_GLOBAL"} - {OPTIONAL}:
            if name in function.__globals__:
                outside[name] = function.__globals__[name]
            elif not hasattr(builtins, name):
                raise NotPlain
        may_change = _CHANGING & set(_attributes_in(code)) or any(
            step.opname == "STORE_SUBSCR" for step in instructions
        )
        if may_change and any(isinstance(value, (list, dict)) for value in outside.values()):
            raise NotPlain
        self.model_names += [(function.__globals__, name) for name, value in outside.items() if value is self._model]
        for step in instructions:
            if step.opname in ("LOAD_CONST", "LOAD_SMALL_INT") and isinstance(step.argval, (int, float)):
                self._literal(step.argval)

        self._within.append(function)
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
        described = {
            "name": function.__name__,
            "text": "".join(linecache.getlines(code.co_filename)),
            "line": code.co_firstlineno,
            "defaults": {
                each.name: self._literal(each.default) for each in parameters if each.default is not each.empty
            },
            "names": {name: self._meaning(value) for name, value in outside.items()},
        }
        self._within.pop()
        return described

    def _meaning(self, value: Any) -> Document:
        if value is self._model:
            return {"kind": "model"}
        if value is math or value is np:
            return {"kind": "library", "code": value.__name__}
        for library in (math, np):
            if callable(value) and vars(library).get(name_of(value)) is value:
                return {"kind": "library", "code": f"{library.__name__}.{name_of(value)}"}
        if inspect.ismodule(value) and value.__name__.split(".")[0] in ("keras", "tf_keras", "tensorflow"):
            return {"kind": "keras", "code": "keras"}
        if inspect.isclass(value) and any(kind.__name__ == "Callback" for kind in value.__mro__):  # for `super`
            return {"kind": "keras", "code": "Callback"}
        if inspect.isfunction(value) and is_from_keras(value):
            return {"kind": "keras", "code": value.__name__}
        if inspect.isfunction(value):
            return {"kind": "function", "function": self.function(value)}
        return {"kind": "constant", "code": self._literal(value)}

    def _literal(self, value: Any) -> str:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return f"float('{value}')"
        if isinstance(value, (int, float)):
            self.numbers.add(float(value))
        if value is None or type(value) in (bool, int, float, str):
            text = repr(value)
        elif type(value) is list:
            text = "[{}]".format(", ".join(map(self._literal, value)))
        elif type(value) is tuple:
            text = "({})".format("".join(f"{self._literal(item)}, " for item in value))
        elif type(value) is dict:
            text = "{{{}}}".format(", ".join(f"{self._literal(key)}: {self._literal(value[key])}" for key in value))
        else:
            raise NotPlain
        if len(text) > LONGEST_LITERAL:
            raise NotPlain
        return text


def words_in(functions: List[Any]) -> Tuple[Set[str], Set[str]]:
    """The names and texts in these functions and in their helpers, and the attributes that they set."""
    functions, words, stored = list(functions), set(), set()
    for function in functions:  # which grows
        for step in _instructions(function.__code__):
            if not isinstance(step.argval, str):
                continue
            words.add(step.argval)
            if step.opname == "STORE_ATTR":
                stored.add(step.argval)
            used = function.__globals__.get(step.argval) if step.opname == "LOAD_GLOBAL" else None
            if inspect.isfunction(used) and used.__globals__ is function.__globals__ and used not in functions:
                functions.append(used)
    return words, stored


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """With those of the functions and comprehensions inside it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _attributes_in(code: CodeType) -> List[str]:
    return [step.argval for step in _instructions(code) if step.opname in ("LOAD_ATTR", "LOAD_METHOD")]
