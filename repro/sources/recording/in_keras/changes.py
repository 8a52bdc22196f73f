"""See what one statement does to the variables. A change that is missed only costs the port its data code."""

import ast
import inspect
import itertools
import random
import zlib
from typing import Any, Dict, Iterator, List, Optional, Set, Tuple

import numpy as np

from .effects import changed_by, stored_names
from .library import is_from_keras
from .namespace import is_changeable, with_contents

SAMPLED_VALUES = 20_000
SAMPLED_ITEMS = 30
LONGEST_LITERAL = 100

Scopes = Dict[int, Dict[str, Any]]
Variable = Tuple[int, str]


class Watch:
    def __init__(self, statement: ast.stmt, scope: int, scopes: Scopes) -> None:
        self._statement = statement
        self._scope = scope
        self._before = scopes
        visible = {**scopes[0], **scopes.get(scope, {})}
        is_definition = isinstance(statement, (ast.FunctionDef, ast.ClassDef))
        nodes = [] if is_definition else list(ast.walk(statement))
        names = _with_globals_of_functions({node.id for node in nodes if isinstance(node, ast.Name)}, visible)
        self._seen = [(visible[name], _fingerprint(visible[name], 3)) for name in names if name in visible]
        # A sample does not show a change to a few values.
        stored_in = {name for node in nodes if not isinstance(node, ast.Expr) for name in changed_by(node)}
        self._stored_in = [visible[name] for name in stored_in if name in visible]

    def bound(self, scopes: Scopes) -> List[Variable]:
        missing = object()
        bound = {
            (scope, name)
            for scope, variables in scopes.items()
            for name, value in variables.items()
            if self._before.get(scope, {}).get(name, missing) is not value
        }
        if not hasattr(self._statement, "body"):  # it may have bound the same object again
            local = scopes.get(self._scope, {})
            bound |= {(self._scope, name) for name in stored_names(self._statement) if name in local}
        return sorted(bound)

    def changed(self, scopes: Scopes) -> List[Variable]:
        """The variables whose objects were changed in place, also through another name or a view."""
        objects = self._stored_in + [value for value, before in self._seen if _fingerprint(value, 3) != before]
        objects = [value for value in objects if is_changeable(value)]
        identities = {id(value) for value in objects}
        arrays = [value for value in objects if isinstance(value, np.ndarray)]

        def is_affected(item: Any) -> bool:
            is_view = isinstance(item, np.ndarray) and any(np.may_share_memory(item, array) for array in arrays)
            return is_view or id(item) in identities

        return [
            (scope, name)
            for scope, variables in (self._before if objects else {}).items()
            for name, value in variables.items()
            if not name.startswith("__") and any(map(is_affected, with_contents(value, 1)))
        ]


def _with_globals_of_functions(names: Set[str], visible: Dict[str, Any]) -> Set[str]:
    waiting = list(names)
    while waiting:
        function = visible.get(waiting.pop())
        if inspect.isfunction(function) and function.__module__ == "__main__":
            new = set(function.__code__.co_names) - names
            names |= new
            waiting += new
    return names


def _fingerprint(value: Any, depth: int) -> Any:
    try:
        return _sampled(value, depth)
    except Exception:  # it can be any object
        return None


def _sampled(value: Any, depth: int) -> Any:
    if not is_changeable(value):
        return repr(value) if isinstance(value, (int, float)) else id(value)
    if isinstance(value, np.ndarray):
        sample = value.flat[:: value.size // SAMPLED_VALUES + 1 | 1]  # an odd stride reaches more columns
        return value.shape, zlib.crc32(repr(sample.tolist()).encode() if value.dtype == object else sample.tobytes())
    if isinstance(value, random.Random):
        return value.getstate()
    if isinstance(value, np.random.RandomState):
        return _sampled(value.get_state(), 1)
    if hasattr(type(value), "bit_generator"):
        return repr(value.bit_generator.state)
    if hasattr(type(value), "iloc"):
        sample = value.iloc[:: len(value) // SAMPLED_ITEMS + 1]
        return value.shape, [_sampled(np.asarray(part), 0) for part in (sample, *sample.axes)]
    if isinstance(value, Iterator):
        return object()  # any use may advance it
    if depth == 0 or is_from_keras(value):
        return None
    items = value if isinstance(value, (dict, list, tuple, set)) else vars(value)
    first = itertools.islice(items.values() if isinstance(items, dict) else items, SAMPLED_ITEMS)
    return len(items), [_fingerprint(item, depth - 1) for item in first]


def literal_of(value: Any) -> Optional[str]:
    """The code for a short value that is made of numbers and texts."""
    items = with_contents(value, 2)
    if len(items) > LONGEST_LITERAL or any(type(item) not in _PLAIN for item in items):
        return None
    try:
        is_same = len(repr(value)) <= LONGEST_LITERAL and ast.literal_eval(repr(value)) == value
    except (ValueError, SyntaxError):
        return None
    return repr(value) if is_same else None


_PLAIN = (bool, int, float, str, type(None), list, tuple, dict)
