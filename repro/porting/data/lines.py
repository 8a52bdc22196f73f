"""Turn the trace of a source into straight code, in which each line knows the earlier ones that it needs."""

import ast
import copy
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from repro.porting.data.imports import Imports
from repro.porting.data.names import DEFINITIONS, free_names, rename
from repro.porting.data.pruning import opens_for_writing, prune
from repro.porting.data.stand_ins import StandIns, bound_arguments, expression, tensorflow_in
from repro.sources.recording.feeding import Node, Rows, Step
from repro.sources.recording.in_keras.cells import as_python
from repro.sources.recording.in_keras.effects import callee, changed_by, stored_names
from repro.sources.recording.in_keras.tracepoints import KERAS_CALLS, statements_in
from repro.sources.recording.source import Source

Scope = int | str  # a call's number, or the name of one of the source's own modules

_POSITIONS = {"x": 0, "y": 1}  # of the arguments of `fit` and `evaluate` that are given without their names
_OWN_SCOPES = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp, ast.Lambda)


@dataclass(eq=False)
class Line:
    statement: ast.stmt
    step: Step
    bound: set[str]
    needs: set["Line"] = field(default_factory=set)
    earlier_draws: dict[str, "Line"] = field(default_factory=dict)  # the last, of each seeded generator that it uses
    obstacle: str | None = None  # why it cannot be in a port, as it would follow "it"
    comments: list[str] = field(default_factory=list)
    text: str = ""  # as the source has it
    is_ours: bool = False  # it only hands a value on to a parameter or to the `Data`


class Lines:
    def __init__(self, source: Source, trace: list[Step], calls: Iterable[Rows]) -> None:
        self.all: list[Line] = []
        self.imports = Imports({name: Path(file) for step in trace for name, file in step.modules.items()})
        self._source = source
        self._cells: dict[int, tuple[list[str], list[ast.stmt]]] = {}
        self._stand_ins = StandIns()
        self._locals: dict[Scope, set[str]] = {}
        self._last: dict[str, Line] = {}  # that bound or changed each symbol
        self._read_when_called: dict[str, set[str]] = {}  # by a function, or by the methods of a class or its objects
        self._classes: set[str] = set()
        self._last_draw: dict[str, Line] = {}

        for step in reversed(trace):  # a function may use what is imported after its definition
            if step.scope == 0 and isinstance(statement := self._statement(step.node), ast.Import | ast.ImportFrom):
                self.imports.note(statement, [name for _, name in step.bound], lambda name: name)
        wanted = defaultdict(list)
        for rows in calls:
            wanted[rows.mark].append(rows)
        for index, step in enumerate(trace[: max(wanted) + 1]):
            if step.kind == "call":
                self._add_call(step)
            elif step.kind == "pass":
                self._add_pass(step)
            elif step.kind != "keras":
                self._add_statement(step)
            for rows in wanted.get(index, ()):
                self._add_arguments(step, rows)

    def _statement(self, node: Node) -> ast.stmt:
        cell, place = node
        if cell not in self._cells:
            code, tree = as_python(self._source.cells[cell].code)
            self._cells[cell] = code.split("\n"), statements_in(tree)
        return self._cells[cell][1][place]

    def _symbol(self, scope: Scope, name: str) -> str:
        is_local = name in self._locals.get(scope, ()) and "@" not in name
        return f"{name}@{scope}" if is_local else name

    def _add_statement(self, step: Step) -> None:
        statement = self._statement(step.node)
        bound = {self._symbol(*variable) for variable in step.bound}
        if self._add_import(statement, step.scope, step):
            return
        line = self._add(statement, step, step.scope, bound, {self._symbol(*variable) for variable in step.changed})
        cell = self._cells[step.node[0]][0]
        line.comments = _comments_above(cell, statement)
        line.text = textwrap.dedent("\n".join(cell[statement.lineno - 1 : statement.end_lineno]))
        if step.kind == "unusable":
            line.obstacle = "depends on a statement that trains a model, or that failed"

    def _add_import(self, statement: ast.stmt, scope: Scope, step: Step) -> bool:
        if not self.imports.note(statement, [name for _, name in step.bound], lambda name: self._symbol(scope, name)):
            return False
        for module, file in self.imports.own_modules.items():
            if module not in self._locals and module in step.modules:
                self._add_module(module, file, step)
        return True

    def _add_module(self, module: str, file: Path, step: Step) -> None:
        """It was not traced, so its code has to say what each statement does."""
        self._locals[module] = set()
        with suppress(OSError, SyntaxError, ValueError):  # then the check finds its names missing
            statements = ast.parse(file.read_bytes()).body
            self._locals[module] = {name for statement in statements for name in stored_names(statement)}
            for statement in statements:
                if not self._add_import(statement, module, step) and "__main__" not in ast.dump(statement):
                    nodes = [] if isinstance(statement, DEFINITIONS) else ast.walk(statement)
                    changed = {self._symbol(module, name) for node in nodes for name in changed_by(node)}
                    bound = {self._symbol(module, name) for name in stored_names(statement)}
                    self._add(statement, step, module, bound, changed, may_draw=False)

    def _add_pass(self, step: Step) -> None:
        loop = self._statement(step.node)
        assert isinstance(loop, ast.For)
        item = expression(f"list(items)[{step.number}]", {"items": loop.iter})
        bound = {self._symbol(step.scope, name) for name in stored_names(loop.target)}
        self._add(ast.Assign([loop.target], item), step, step.scope, bound)
        for name, code in step.literals.items():
            self._assign(self._symbol(step.scope, name), expression(code), step)

    def _add_call(self, step: Step) -> None:
        assert step.function
        function = self._statement(step.function)
        assert isinstance(function, ast.FunctionDef)
        self._locals[step.inner_scope] = set(step.local_names)
        call = _only_call(self._statement(step.node), [function.name])
        arguments = (call and bound_arguments(call, function.args)) or {}
        for name, variable in step.variables.items():
            value = arguments.get(name)
            if name in step.literals:
                value = expression(step.literals[name])
            elif variable and (value is None or value in function.args.defaults):
                value = ast.Name(variable, ast.Load())
            if value:
                self._assign(f"{name}@{step.inner_scope}", value, step).is_ours = True

    def _add_arguments(self, step: Step, rows: Rows) -> None:
        call = _only_call(self._statement(step.node), KERAS_CALLS)
        for argument in dict.fromkeys(column.argument for column in rows.columns):
            value = _argument(call, argument) if call else None
            if value is None and (variable := rows.variables.get(argument)):
                value = ast.Name(variable, ast.Load())
            line = self._assign(f"{argument}@keras{rows.mark}", value or ast.Constant(None), step)
            line.is_ours = True
            if value is None:
                line.obstacle = "is in a part of the source that cannot be followed, such as a module of its own"

    def line_of(self, rows: Rows, argument: str) -> Line:
        return self._last[f"{argument}@keras{rows.mark}"]

    def _assign(self, symbol: str, value: ast.expr, step: Step) -> Line:
        statement = ast.Assign([ast.Name(symbol, ast.Store())], value)
        may_draw = any(isinstance(node, ast.Call) for node in ast.walk(value))
        return self._add(statement, step, step.scope, {symbol}, may_draw=may_draw)

    def _add(
        self,
        original: ast.stmt,
        step: Step,
        scope: Scope,
        bound: set[str],
        changed: Iterable[str] = (),
        may_draw: bool = True,
    ) -> Line:
        statement = copy.deepcopy(original)
        rename(statement, lambda name: self._symbol(scope, name))
        statement = self._stand_ins.visit(self.imports.resolved(statement, self._last))
        prune(statement)
        line = Line(ast.fix_missing_locations(statement), step, bound)
        if left := tensorflow_in(statement):
            line.obstacle = f"needs TensorFlow ({left})"
        if any(map(opens_for_writing, ast.walk(statement))):
            line.obstacle = "writes files"

        all_read = free_names(statement)
        is_definition = isinstance(statement, DEFINITIONS) or isinstance(getattr(statement, "value", None), ast.Lambda)
        read = free_names(statement, in_functions=False) if is_definition else self._with_reads_of_calls(all_read)
        line.needs = {self._last[symbol] for symbol in {*read, *changed} if symbol in self._last}
        later = all_read if is_definition else self._with_reads_of_calls(all_read & self._classes) - self._classes
        for symbol in bound:
            self._read_when_called[symbol] = later
            self.imports.forget(symbol)
        if isinstance(statement, ast.ClassDef):
            self._classes.add(statement.name)
        self._last |= dict.fromkeys({*bound, *changed}, line)
        if may_draw:
            drawn = set(step.drew) - set(step.seeded)
            line.earlier_draws = {name: self._last_draw[name] for name in drawn & set(self._last_draw)}
            self._last_draw |= dict.fromkeys([*line.earlier_draws, *step.seeded], line)
        self.all.append(line)
        return line

    def _with_reads_of_calls(self, symbols: set[str]) -> set[str]:
        found, waiting = set(symbols), list(symbols)
        while waiting:
            new = self._read_when_called.get(waiting.pop(), set()) - found
            found |= new
            waiting += new
        return found


def _only_call(statement: ast.stmt, names: Iterable[str]) -> ast.Call | None:
    """None also if its arguments may use the variables of a comprehension or a lambda."""
    calls = [node for node in ast.walk(statement) if isinstance(node, ast.Call) and callee(node) in names]
    inside = {inner for node in ast.walk(statement) if isinstance(node, _OWN_SCOPES) for inner in ast.walk(node)}
    return calls[0] if len(calls) == 1 and calls[0] not in inside else None


def _argument(call: ast.Call, name: str) -> ast.expr | None:
    for keyword in call.keywords:
        if keyword.arg == name or (keyword.arg, name) == ("generator", "x"):
            return keyword.value
    position = _POSITIONS.get(name, len(call.args))
    if position >= len(call.args):
        return None
    first = call.args[0]
    if isinstance(first, ast.Starred):
        return ast.Subscript(first.value, ast.Constant(position), ast.Load())
    return call.args[position]


def _comments_above(lines: list[str], statement: ast.stmt) -> list[str]:
    """Without code that is commented out, rules, and instructions to tools."""
    comments: list[str] = []
    for line in reversed(lines[: statement.lineno - 1]):
        if not line.lstrip().startswith("#"):
            break
        text = line.strip().strip("#-=* ")
        if text and not re.search(
            r"^(@|%|!|(fmt|ruff|type|isort|noqa|yapf)\b)|\w *= *\S|\w\(.*\)$|^(import|from) [\w.]+( import|$)", text
        ):
            comments.insert(0, text)
    return comments
