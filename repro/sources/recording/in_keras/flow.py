"""Follow made-up values, such as the predictions of a model that was not really trained, through a statement."""

import ast
from typing import Iterator, List, Set, Tuple

from .effects import Effects, Name, Scope, callee, changed_by, stored_names

Line = Tuple[str, int]  # in a file


class Flow:
    """It takes no account of the order of lines, so a loop carries a value from its end back to its start."""

    def __init__(self, effects: Effects, names: Set[str], lines: Set[Line]) -> None:
        """`names` were made up before the statement, and `lines` have been given something made up."""
        self._effects = effects
        self._lines = lines
        self._names: Set[Name] = {(None, name) for name in names}
        self._functions: Set[str] = set()  # that return something made up
        self._reached: List[Tuple[Scope, ast.AST]] = []
        self.written: Set[str] = set()  # the global names that the statement gives a made-up value
        size = -1
        while size < len(self._names) + len(self._functions):
            size = len(self._names) + len(self._functions)
            self._spread()

    @property
    def is_used(self) -> bool:
        return bool(self._reached)

    def reaches_fit(self, running: Set[Line]) -> bool:
        """Whether the call of `fit` on one of these lines, or the choice to make it, rests on a made-up value."""
        if any(
            _covers(scope, part, running) and self._is_made_up(scope, part) for scope, part in self._effects.fit_calls()
        ):
            return True
        return any(_covers(scope, part, running) for scope, part in self._guarded())

    def _guarded(self) -> Iterator[Tuple[Scope, ast.AST]]:
        for scope in self._effects.scopes:
            for part, guards in _parts(scope):
                if any(self._is_made_up(scope, guard) for guard in guards):
                    yield scope, part

    def _spread(self) -> None:
        self._reached = list(self._guarded())
        for scope in self._effects.scopes:
            self._reached += [(scope, part) for part, _ in _parts(scope) if self._is_made_up(scope, part)]
        for scope, part in self._reached:
            names = stored_names(part).union(*map(changed_by, ast.walk(part)))
            keys = {scope.key(name) for name in names if not self._effects.is_module(name)}
            self._names |= keys
            self.written |= {name for function, name in keys if function is None}
            if isinstance(part, ast.Return):
                self._functions.add(scope.node.name)
        for scope, argument, parameter in self._effects.passed_arguments():
            if self._is_made_up(scope, argument):
                self._names.add(parameter)

    def _is_made_up(self, scope: Scope, part: ast.AST) -> bool:
        for node in ast.walk(part):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and scope.key(node.id) in self._names:
                return True
            if isinstance(node, ast.Call) and callee(node) in self._functions:
                return True
            if isinstance(node, (ast.Call, ast.Attribute)) and _covers(scope, node, self._lines):
                return True
        return False


def _parts(scope: Scope) -> Iterator[Tuple[ast.AST, List[ast.AST]]]:
    """Each simple statement and each head of a block, with the conditions that decide whether it runs."""

    def within(statements: List[ast.AST], guards: List[ast.AST]) -> Iterator[Tuple[ast.AST, List[ast.AST]]]:
        for node in statements:
            inner = guards
            if isinstance(node, (ast.FunctionDef, ast.ClassDef)) and scope.node is node:
                continue
            if isinstance(node, (ast.If, ast.While)):
                inner = [*guards, node.test]
                yield node.test, guards
            elif isinstance(node, ast.For):
                inner = [*guards, node.iter]
                yield ast.Tuple([node.target, node.iter], ast.Load()), guards
            elif isinstance(node, ast.With):
                yield from ((item, guards) for item in node.items)
            elif not hasattr(node, "body"):
                yield node, guards
            for block in ("body", "handlers", "orelse", "finalbody"):
                yield from within(getattr(node, block, []), inner)

    return within(scope.node.body if scope.local_names else [scope.node], [])


def _covers(scope: Scope, part: ast.AST, lines: Set[Line]) -> bool:
    wanted = [line for filename, line in lines if filename == scope.filename]
    if not wanted:
        return False
    numbers = [
        node.lineno for node in ast.walk(part) if isinstance(node, (ast.expr, ast.stmt)) and hasattr(node, "lineno")
    ]
    return bool(numbers) and any(min(numbers) <= line <= max(numbers) for line in wanted)
