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
from repro.porting.data.names import DEFINITIONS, free_names, full_path, rename
from repro.porting.data.pruning import opens_for_writing, prune
from repro.porting.data.stand_ins import StandIns, bound_arguments, expression, tensorflow_in
from repro.sources.recording.feeding import Node, Rows, Step
from repro.sources.recording.in_keras.cells import as_python
from repro.sources.recording.in_keras.draws import PYTHON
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
    file: Path  # that it is in
    bound: set[str]
    needs: set["Line"] = field(default_factory=set)
    drew: set[str] = field(default_factory=set)  # the generators, without those that it seeds first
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
        self._makers: dict[
            str, list[Line]
        ] = {}  # the last line that bound each symbol, and those that changed it since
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
        self._note_draws(line, step.drew)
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
                    self._add(statement, step, module, bound, changed).file = file

    def _add_pass(self, step: Step) -> None:
        loop = self._statement(step.node)
        assert isinstance(loop, ast.For)
        item = expression(f"list(items)[{step.number}]", {"items": loop.iter})
        bound = {self._symbol(step.scope, name) for name in stored_names(loop.target)}
        self._note_draws(self._add(ast.Assign([loop.target], item), step, step.scope, bound), step.drew)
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
                line.obstacle = "cannot be followed back from the call of fit"

    def line_of(self, rows: Rows, argument: str) -> Line:
        (line,) = self._makers[f"{argument}@keras{rows.mark}"]
        return line

    def _assign(self, symbol: str, value: ast.expr, step: Step) -> Line:
        """The step's draws are those of the whole statement, in which Keras may have drawn from Python's generator."""
        line = self._add(ast.Assign([ast.Name(symbol, ast.Store())], value), step, step.scope, {symbol})
        calls = [full_path(node.func) for node in ast.walk(line.statement) if isinstance(node, ast.Call)]
        if calls:
            uses_python = any(path.startswith("random.") for path in calls)
            self._note_draws(line, {generator for generator in step.drew if generator != PYTHON or uses_python})
        return line

    def _add(self, original: ast.stmt, step: Step, scope: Scope, bound: set[str], changed: Iterable[str] = ()) -> Line:
        statement = copy.deepcopy(original)
        rename(statement, lambda name: self._symbol(scope, name))
        statement = self._stand_ins.visit(self.imports.resolved(statement, self._makers))
        prune(statement)
        line = Line(ast.fix_missing_locations(statement), step, self._source.path, bound)
        if left := tensorflow_in(statement):
            line.obstacle = f"needs TensorFlow ({left})"
        if any(map(opens_for_writing, ast.walk(statement))):
            line.obstacle = "writes files"

        all_read = free_names(statement)
        if isinstance(statement, DEFINITIONS) or isinstance(getattr(statement, "value", None), ast.Lambda):
            read, read_later = free_names(statement, in_functions=False), all_read
        else:
            read = self._with_reads_of_calls(all_read)
            read_later = self._with_reads_of_calls(all_read & self._classes) - self._classes
        line.needs = {maker for symbol in read for maker in self._makers.get(symbol, ())}
        for symbol in changed:
            self._makers.setdefault(symbol, []).append(line)
        for symbol in bound:
            self._makers[symbol] = [line]
            self._read_when_called[symbol] = read_later
            self.imports.forget(symbol)
        if isinstance(statement, ast.ClassDef):
            self._classes.add(statement.name)
        self.all.append(line)
        return line

    def _note_draws(self, line: Line, generators: Iterable[str]) -> None:
        line.drew = set(generators) - set(line.step.seeded)
        line.earlier_draws = {name: self._last_draw[name] for name in line.drew & set(self._last_draw)}
        self._last_draw |= dict.fromkeys([*line.earlier_draws, *line.step.seeded], line)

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
        unpacked = [keyword.value for keyword in call.keywords if keyword.arg is None]
        return ast.Subscript(unpacked[0], ast.Constant(name), ast.Load()) if len(unpacked) == 1 else None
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
