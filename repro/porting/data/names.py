"""The names in a piece of code: which it reads, and how to change them.

While code is being cut down, a name that is not one of the source's globals carries its home after an "@": `x@3` is
local to the call with scope 3, and `np@:numpy` stands for what `import numpy as np` gives.
"""

import ast
from collections.abc import Callable, Iterator

from repro.sources.recording.in_keras.effects import stored_names

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_FIRST_TO_RUN = ("iter", "generators", "value")  # of a node's fields


def written_as(symbol: str) -> str:
    return symbol.partition("@")[0]


def imported(name: str, path: str) -> str:
    return f"{name}@:{path}"


def import_path(symbol: str) -> str:
    """Empty if it is no import."""
    return symbol.partition("@:")[2]


def dotted(node: ast.AST) -> list[str]:
    """The parts of `a.b.c`. Empty for any other expression."""
    if isinstance(node, ast.Name):
        return [node.id]
    if isinstance(node, ast.Attribute) and (owner := dotted(node.value)):
        return [*owner, node.attr]
    return []


def full_path(node: ast.AST) -> str:
    """Such as "numpy.random.seed". Empty unless the expression starts from an import."""
    parts = dotted(node)
    return ".".join([import_path(parts[0]), *parts[1:]]) if parts and import_path(parts[0]) else ""


def symbols_in(node: ast.AST) -> set[str]:
    names = {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}
    return names | {inner.name for inner in ast.walk(node) if isinstance(inner, DEFINITIONS)}


def free_names(node: ast.AST, *, in_functions: bool = True) -> set[str]:
    """Those that it reads before it binds them, if each of its branches runs."""

    def read(part: ast.AST, bound: set[str]) -> Iterator[str]:
        if isinstance(part, ast.Name):
            if not isinstance(part.ctx, ast.Load):
                bound.add(part.id)
            elif part.id not in bound:
                yield part.id
            return
        if isinstance(part, ast.AugAssign) and isinstance(part.target, ast.Name) and part.target.id not in bound:
            yield part.target.id
        if isinstance(part, (*DEFINITIONS, ast.alias)):
            bound |= stored_names(part)
        if isinstance(part, FUNCTIONS):
            for outside in (*part.args.defaults, *part.args.kw_defaults, *getattr(part, "decorator_list", [])):
                yield from read(outside, bound) if outside else ()
            inside = bound | {inner.arg for inner in ast.walk(part.args) if isinstance(inner, ast.arg)}
            for statement in _listed(part.body) if in_functions else ():
                yield from read(statement, inside)
            return
        if isinstance(part, (*_COMPREHENSIONS, ast.ClassDef)):
            bound = set(bound)
        for _, value in sorted(ast.iter_fields(part), key=lambda pair: _turn(pair[0])):
            for child in _listed(value):
                yield from read(child, bound)

    return set(read(node, set()))


def _turn(field: str) -> int:
    return _FIRST_TO_RUN.index(field) if field in _FIRST_TO_RUN else len(_FIRST_TO_RUN)


def _listed(value: object) -> list[ast.AST]:
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, ast.AST)]


def rename(node: ast.AST, new_name: Callable[[str], str]) -> None:
    """Every use of a name changes alike, whichever scope it is in. That keeps the meaning of all but odd code."""
    methods = {member for owner in ast.walk(node) if isinstance(owner, ast.ClassDef) for member in owner.body}
    for inner in ast.walk(node):
        if isinstance(inner, ast.Name):
            inner.id = new_name(inner.id)
        elif isinstance(inner, ast.arg):
            inner.arg = new_name(inner.arg)
        elif isinstance(inner, DEFINITIONS) and inner not in methods:
            inner.name = new_name(inner.name)
        elif isinstance(inner, ast.Nonlocal):
            inner.names = [new_name(name) for name in inner.names]
