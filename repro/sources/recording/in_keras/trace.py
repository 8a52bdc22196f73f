"""Note each statement that runs, with the names that it binds, the objects that it changes, and whether it draws.

A loop or a call that trains a model is noted as the statements inside it, pass by pass. Any other is one step.
"""

import ast
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Dict, Iterator, List, Optional, Set, Tuple

from .changes import Watch, literal_of
from .draws import Draws, States
from .effects import stored_names
from .report import Document
from .tracepoints import CALL, PASS, STEP, Tracepoints

Variables = Dict[str, Any]
Node = Tuple[int, int]  # a cell, and the place of a statement in `statements_in` its tree


class _Running:
    def __init__(self, node: Node, scope: int, first: int, states: States) -> None:
        self.node = node
        self.scope = scope
        self.first = first  # the index of the first step inside it
        self.states = states  # of the random generators at its start
        self.seeded: Set[str] = set()
        self.calls_keras = False
        self.passes = 0
        self.drawn_by_head: List[str] = []


class Trace:
    def __init__(self, cells: List[str], namespace: Variables, mirror: str) -> None:
        self.steps: List[Document] = []
        self.tracepoints = Tracepoints(cells)
        self.draws = Draws(self._note_seed)
        self._namespace = namespace
        self._mirror = mirror
        self._running: List[_Running] = []
        self._frames: Dict[Any, int] = {}  # the scope of each running function. That of the globals is 0.
        self._scope_count = 0
        namespace.update({STEP: self._step_here, CALL: self._call, PASS: self._pass})

    def step(self, node: Node) -> Any:
        """A context for a statement at the top of a cell."""
        return self._step(node, 0)

    def mark(self) -> None:
        """The running statement calls `fit` or `evaluate`, whose arguments are as they are after this step."""
        for running in self._running:
            running.calls_keras = True
        running = self._running[-1]
        self._add("keras", running, drew=self.draws.since(running.states))

    def name_of(self, value: Any, scope: Optional[int] = None) -> Optional[str]:
        """One that the running statement can see."""
        scopes = self._scopes()
        local = scopes.get(self._running[-1].scope if scope is None else scope, {})
        visible = {**scopes[0], **local}
        return next((name for name in [*local, *visible] if visible[name] is value and name[0] != "_"), None)

    def _add(self, kind: str, running: _Running, **fields: Any) -> None:
        step = {"kind": kind, "node": running.node, "scope": running.scope, "folder": self._real(str(Path.cwd()))}
        self.steps.append(dict(step, states=running.states, **fields))

    def _real(self, path: str) -> str:
        return path[len(self._mirror) :] if path.startswith(self._mirror) else path

    def _scopes(self) -> Dict[int, Variables]:
        return {0: dict(self._namespace), **{scope: dict(frame.f_locals) for frame, scope in self._frames.items()}}

    def _note_seed(self, generator: str) -> None:
        for running in self._running:
            running.seeded.add(generator)

    def _step_here(self, *node: int) -> Any:
        return self._step((node[0], node[1]), self._frames.get(sys._getframe(1), 0))

    @contextmanager
    def _step(self, node: Node, scope: int) -> Iterator[None]:
        statement = self.tracepoints.statement(node)
        running = _Running(node, scope, len(self.steps), self.draws.states())
        watch = Watch(statement, scope, self._scopes())
        self._running.append(running)
        start, has_failed = time.monotonic(), True
        try:
            yield
            has_failed = False
        finally:
            self._running.pop()
            is_open = isinstance(statement, (ast.If, ast.Try)) or (running.calls_keras and hasattr(statement, "body"))
            if not is_open:
                if not running.calls_keras:
                    del self.steps[running.first :]
                scopes = self._scopes()
                self._add(
                    "unusable" if has_failed or running.calls_keras else "statement",
                    running,
                    bound=watch.bound(scopes),
                    changed=[] if running.calls_keras else watch.changed(scopes),
                    drew=self.draws.since(running.states),
                    seeded=sorted(running.seeded),
                    seconds=time.monotonic() - start,
                    modules=self._own_modules() if isinstance(statement, (ast.Import, ast.ImportFrom)) else {},
                )

    def _own_modules(self) -> Dict[str, str]:
        files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
        own = {name: file for name, file in files.items() if isinstance(file, str) and name != "__main__"}
        found = {name: str(Path.cwd() / file) if file[:1] != "/" else file for name, file in own.items()}
        return {name: self._real(file) for name, file in found.items() if file.startswith(self._mirror)}

    def _call(self, *node: int) -> Any:
        return self._called((node[0], node[1]), sys._getframe(1))

    @contextmanager
    def _called(self, function: Node, frame: Any) -> Iterator[None]:
        if not self._running:  # in another thread or process
            yield
            return
        caller = self._running[-1]
        arguments = dict(frame.f_locals)
        self._scope_count += 1
        self._add(
            "call",
            caller,
            function=function,
            inner_scope=self._scope_count,
            local_names=[*frame.f_code.co_varnames, *frame.f_code.co_cellvars],
            literals=_literals(arguments),
            variables={name: self.name_of(value, caller.scope) for name, value in arguments.items()},
            drew=self.draws.since(caller.states),
        )
        self._frames[frame] = self._scope_count
        try:
            yield
        finally:
            del self._frames[frame]

    def _pass(self) -> None:
        loop = self._running[-1]
        if not loop.passes:
            loop.drawn_by_head = self.draws.since(loop.states)
        statement: Any = self.tracepoints.statement(loop.node)
        variables = sys._getframe(1).f_locals
        targets = {name: variables[name] for name in stored_names(statement.target) if name in variables}
        self._add("pass", loop, number=loop.passes, literals=_literals(targets), drew=loop.drawn_by_head)
        loop.passes += 1


def _literals(variables: Variables) -> Dict[str, str]:
    found = {name: literal_of(value) for name, value in variables.items()}
    return {name: code for name, code in found.items() if code}
