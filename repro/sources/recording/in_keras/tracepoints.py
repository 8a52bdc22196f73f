"""Put calls of the trace into the blocks that may lead to `fit` or `evaluate`. All other code keeps its speed."""

import ast
from contextlib import suppress
from typing import Any, Dict, List, Set, Tuple

from .cells import as_python
from .effects import callee

STEP, CALL, PASS = "_repro_step", "_repro_call", "_repro_pass"  # the trace defines them
KERAS_CALLS = ("fit", "fit_generator", "evaluate")


def statements_in(tree: ast.AST) -> List[ast.stmt]:
    """In an order that every Python agrees on, which is not so for their lines and columns."""
    return [node for node in ast.walk(tree) if isinstance(node, ast.stmt)]


class Tracepoints:
    def __init__(self, cells: List[str]) -> None:
        self._statements: Dict[int, List[ast.stmt]] = {}
        for cell, text in enumerate(cells):
            with suppress(SyntaxError, ValueError):
                self._statements[cell] = statements_in(as_python(text)[1])
        functions = [node for nodes in self._statements.values() for node in nodes if isinstance(node, ast.FunctionDef)]
        called = [(function.name, _called_in(function)) for function in functions]
        self._leading = set(KERAS_CALLS)
        for _ in functions:
            self._leading |= {name for name, names in called if names & self._leading}

    def statement(self, node: Tuple[int, int]) -> ast.stmt:
        return self._statements[node[0]][node[1]]

    def number(self, cell: int, tree: ast.AST) -> None:
        """The numbers are attributes, and so outlive a copy."""
        for place, statement in enumerate(statements_in(tree)):
            vars(statement)["traced_as"] = cell, place

    def insert(self, statement: Any) -> None:
        """Into the blocks of a statement that `number` has seen."""
        if not hasattr(statement, "traced_as") or not hasattr(statement, "body"):
            return
        if not isinstance(statement, (ast.If, ast.Try)) and not _called_in(statement) & self._leading:
            return
        if isinstance(statement, ast.ClassDef):
            for member in statement.body:
                if isinstance(member, ast.FunctionDef):
                    self.insert(member)
            return
        if any(isinstance(node, (ast.Yield, ast.YieldFrom, ast.AsyncFunctionDef)) for node in ast.walk(statement)):
            return
        for owner in (statement, *getattr(statement, "handlers", [])):
            for block in ("body", "orelse", "finalbody"):
                if hasattr(owner, block):
                    setattr(owner, block, [self._as_step(inner) for inner in getattr(owner, block)])
        if isinstance(statement, ast.For):
            statement.body.insert(0, _parsed(f"{PASS}()", statement))
        elif isinstance(statement, ast.FunctionDef):
            statement.body = [_inside(CALL, statement, statement.body)]

    def _as_step(self, statement: ast.stmt) -> Any:
        if not hasattr(statement, "traced_as"):  # the `with` around a plot or a print
            return statement
        self.insert(statement)
        return _inside(STEP, statement, [statement])


def _called_in(node: ast.AST) -> Set[str]:
    return {callee(inner) for inner in ast.walk(node) if isinstance(inner, ast.Call)}


def _inside(function: str, statement: Any, body: List[ast.stmt]) -> Any:
    block = _parsed(f"with {function}{statement.traced_as}: pass", statement)
    block.body = body
    return block


def _parsed(code: str, place: ast.AST) -> Any:
    statement = ast.parse(code).body[0]
    for node in ast.walk(statement):
        ast.copy_location(node, place)
    return statement
