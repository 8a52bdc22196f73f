"""Follow a notebook's statements in order, to learn which model each call belongs to. Nothing is ever run."""

import ast
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from repro.sources.printed import expressions
from repro.sources.printed.calls import UNKNOWN_ARGUMENTS, Doubt, Invocation, Models, PrintCall
from repro.sources.printed.document import Cell
from repro.sources.printed.scores import printed_parts
from repro.sources.printed.values import (
    NONE,
    Binding,
    Branch,
    Class,
    Constant,
    Event,
    Function,
    Scope,
    Thing,
    Value,
)

# Loops and functions multiply the work. These limits keep it linear in the length of the code.
FIRST_STEPS = 300_000
STEPS_PER_CHARACTER = 5
DEEPEST_CALL = 8
MOST_PASSES = 100  # of nested loops, taken together

_MAGIC = re.compile(r"(?m)^([ \t]*)(?:%time |%%(?:time|capture)\b.*|([%!](?![ =(]).*|! .*))")
_PYTHON_2_PRINT = re.compile(r"(?m)^([ \t]*)print[ \t]+([^(\s].*)")
_MAKES_NEW_WEIGHTS = ("clone_model", "from_config", "model_from_json", "predict", "predict_generator", "len")


class _TooLongError(Exception):
    pass


@dataclass
class _Frame:
    """The notebook itself, or a call of one of its functions."""

    scopes: list[Scope]  # innermost first
    branch: Branch | None  # that it was called in
    results: list[Value]
    shared_names: set[str]  # declared `global` or `nonlocal`
    returned: bool = False


def read_code(cells: list[Cell], order: list[int]) -> list[list[Event]]:
    """What each cell does, if the cells run in this order."""
    reader = _Reader()
    events = {index: reader.read_cell(cells[index]) for index in order}
    return [events.get(index, []) for index in range(len(cells))]


def _parse(code: str) -> list[ast.stmt] | None:
    without_magics = _MAGIC.sub(lambda line: f"{line[1]}pass" if line[2] else line[1], code)
    for text in (code, without_magics, _PYTHON_2_PRINT.sub(r"\1print(\2)", without_magics)):
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(text).body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            continue
    return None


class _Reader:
    def __init__(self) -> None:
        self._globals: Scope = {"__name__": Binding(Constant("__main__"))}
        self._frames = [_Frame([self._globals], None, [], set())]
        self._branches: list[Branch] = []
        self._models = Models()
        self._steps_left = FIRST_STEPS
        self._doubts: list[Doubt] = []
        self._passes = 1
        self._trees: list[list[ast.stmt]] = []  # kept alive, since a call site is known by its node's id

    def read_cell(self, cell: Cell) -> list[Event]:
        self._models.events = []
        self._steps_left += STEPS_PER_CHARACTER * len(cell.code)
        statements = _parse(cell.code)
        if statements is None:
            if not cell.failed:
                self._forget_cell(cell.code)
            return []
        self._trees.append(statements)
        try:
            if cell.failed or cell.skipped:  # nothing says how much of it ran
                with self._branch():
                    self._block(statements)
            else:
                self._block(statements)
        except (_TooLongError, RecursionError):
            self._steps_left = max(self._steps_left, 0)
            self._forget_cell(cell.code)
            return []
        return self._models.events

    def _forget_cell(self, code: str) -> None:
        """A cell that cannot be followed may have changed whatever it names."""
        for name in set(re.findall(r"\w+", code)) & self._globals.keys():
            value = self._globals[name].read()
            if isinstance(value, Thing) and value.holds_weights and re.search(r"\.fit|\.load_weights", code):
                value.trained_by = Event()
            self._globals[name] = Binding(Thing(sources=[value]))

    def _count_step(self) -> None:
        self._steps_left -= 1 + self._models.parts_visited
        self._models.parts_visited = 0
        if self._steps_left < 0:
            raise _TooLongError

    # Branches and names

    @contextmanager
    def _branch(self) -> Iterator[None]:
        self._branches.append(Branch())
        try:
            yield
        finally:
            self._branches.pop().ended = True

    @contextmanager
    def _in_doubt(self, doubt: Doubt = Doubt.BRANCH) -> Iterator[None]:
        self._doubts.append(doubt)
        try:
            with self._branch():
                yield
        finally:
            self._doubts.pop()

    @property
    def _current_branch(self) -> Branch | None:
        return self._branches[-1] if self._branches else None

    def _bind(self, scope: Scope, name: str, value: Value) -> None:
        if isinstance(value, Thing) and not value.label:
            value.label = name
        replaced = scope[name].read() if name in scope and self._branches else None
        scope[name] = Binding(value, self._current_branch, replaced)

    def _set(self, name: str, value: Value) -> None:
        frame = self._frames[-1]
        scope = frame.scopes[0]
        if name in frame.shared_names:
            scope = next((outer for outer in frame.scopes[1:] if name in outer), self._globals)
        self._bind(scope, name, value)

    def _get(self, name: str) -> Value:
        for scope in self._frames[-1].scopes:
            if name in scope:
                return scope[name].read()
        self._globals[name] = Binding(Thing(path=name, label=name))
        return self._globals[name].value

    def _assign(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(id=name):
                self._set(name, value)
            case ast.Tuple(elts=targets) | ast.List(elts=targets):
                for inner, item in zip(targets, expressions.unpacked(value, targets), strict=True):
                    self._assign(inner, item)
            case ast.Starred(value=inner):
                self._assign(inner, value)
            case ast.Attribute(value=owner_node, attr=name):
                owner = self._value(owner_node)
                if isinstance(owner, Thing):
                    self._bind(owner.attributes, name, value)
                    if owner.kind:
                        owner.sources.append(value)
                    if not owner.kind or name == "trainable":
                        self._models.alter(owner, name)
            case ast.Subscript(value=owner_node, slice=key_node):
                owner, key = self._value(owner_node), self._value(key_node)
                if isinstance(owner, Thing):
                    expressions.set_item(owner, key, value, surely=not self._branches)
                    if isinstance(key, Constant):
                        self._bind(owner.attributes, expressions.item_name(key), value)
                    else:
                        owner.attributes.clear()

    # Statements

    def _block(self, statements: list[ast.stmt]) -> None:
        frame = self._frames[-1]
        results = len(frame.results)
        for index, statement in enumerate(statements):
            self._statement(statement)
            if frame.returned:
                return
            if len(frame.results) > results:  # it may have returned
                with self._in_doubt():
                    self._block(statements[index + 1 :])
                return

    def _maybe(self, statements: list[ast.stmt]) -> None:
        with self._in_doubt():
            self._block(statements)

    def _statement(self, node: ast.stmt) -> None:
        self._count_step()
        match node:
            case ast.Expr(value=value):
                result = self._value(value)
                if node is self._trees[-1][-1]:  # a notebook shows the value of a cell's last line
                    self._models.events.append(PrintCall([result], ()))
            case ast.Assign(targets=targets, value=value):
                result = self._value(value)
                for target in targets:
                    self._assign(target, result)
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                self._assign(target, self._value(value))
            case ast.AugAssign(target=target, op=operator, value=value):
                self._assign(target, expressions.combined(operator, self._value(target), self._value(value)))
            case ast.Import(names=aliases):
                for alias in aliases:
                    package = alias.name.partition(".")[0]
                    self._set(alias.asname or package, Thing(path=alias.name if alias.asname else package))
            case ast.ImportFrom(module=module, names=aliases):
                for alias in aliases:
                    self._set(alias.asname or alias.name, Thing(path=f"{module}.{alias.name}"))
            case ast.FunctionDef(name=name):
                self._set(name, self._function(node))
            case ast.ClassDef(name=name):
                self._set(name, self._class(node))
            case ast.Global(names=names) | ast.Nonlocal(names=names):
                self._frames[-1].shared_names.update(names)
            case ast.Return(value=returned):
                frame = self._frames[-1]
                if len(self._frames) > 1:
                    frame.results.append(self._value(returned) if returned else NONE)
                    frame.returned = self._current_branch is frame.branch
            case ast.If():
                self._if(node)
            case ast.For() | ast.While():
                self._loop(node)
            case ast.With(items=items, body=body):
                for item in items:
                    context = self._value(item.context_expr)
                    if item.optional_vars:
                        self._assign(item.optional_vars, Thing(sources=[context]))
                self._block(body)
            case ast.Try() | ast.TryStar():
                with self._branch():
                    self._block([*node.body, *node.orelse])
                for handler in node.handlers:
                    self._maybe(handler.body)
                self._block(node.finalbody)
            case ast.Match(cases=cases):
                for case in cases:
                    self._maybe(case.body)

    def _if(self, node: ast.If) -> None:
        condition = self._value(node.test)
        if isinstance(condition, Constant):
            self._block(node.body if condition.value else node.orelse)
        else:
            length = len(self._models.history)
            self._maybe(node.body)
            undone = self._models.undo(length)
            self._maybe(node.orelse)
            self._models.redo(undone, length)

    def _loop(self, node: ast.For | ast.While) -> None:
        iterable = self._value(node.iter) if isinstance(node, ast.For) else Thing()
        inner_nodes = list(ast.walk(node))
        self._steps_left -= len(inner_nodes)
        jumps = any(isinstance(inner, ast.Break | ast.Continue | ast.Return) for inner in inner_nodes)
        items = expressions.few_items(iterable)
        if jumps:
            with self._in_doubt():
                self._loop_of_unknown_length(node, iterable)
        elif isinstance(node, ast.For) and items is not None and self._passes * len(items) <= MOST_PASSES:
            self._loop_over(node, items)
        else:
            self._loop_of_unknown_length(node, iterable)
        self._maybe(node.orelse)

    def _loop_over(self, node: ast.For, items: list[Value]) -> None:
        outer_passes = self._passes
        self._passes *= len(items)
        try:
            for item in items:
                self._assign(node.target, item)
                self._block(node.body)
        finally:
            self._passes = outer_passes

    def _loop_of_unknown_length(self, node: ast.For | ast.While, iterable: Value) -> None:
        """Two passes are read. The second stands for all later ones, so it knows no number from the first."""
        for _ in range(2):
            before = [{name: binding.value for name, binding in scope.items()} for scope in self._frames[-1].scopes]
            self._steps_left -= sum(map(len, before))
            with self._in_doubt(Doubt.LOOP):
                if isinstance(node, ast.For):
                    self._assign(node.target, expressions.any_item(iterable))
                self._block(node.body)
            for scope, values in zip(self._frames[-1].scopes, before, strict=True):
                for name, binding in scope.items():
                    if isinstance(binding.value, Constant) and binding.value != values.get(name):
                        binding.value = Thing()

    def _function(self, node: ast.FunctionDef) -> Function:
        parameters = node.args
        positional = [*parameters.posonlyargs, *parameters.args]
        pairs = [
            *zip(reversed(positional), reversed(parameters.defaults), strict=False),
            *zip(parameters.kwonlyargs, parameters.kw_defaults, strict=True),
        ]
        defaults = {parameter.arg: self._value(default) for parameter, default in pairs if default}
        return Function(node, defaults, self._frames[-1].scopes)

    def _class(self, node: ast.ClassDef) -> Class:
        defined = Class(node.name, {}, holds_weights=False)
        for base in map(self._value, node.bases):
            if isinstance(base, Class):
                defined.methods |= base.methods
                defined.holds_weights |= base.holds_weights
            elif isinstance(base, Thing) and base.path.endswith(("Model", "Layer", "Sequential")):
                defined.holds_weights = True
        for method in node.body:
            if isinstance(method, ast.FunctionDef):
                defined.methods[method.name] = self._function(method)
        for inner in ast.walk(node):
            if isinstance(inner, ast.Attribute) and inner.attr in ("set_weights", "load_weights", "assign"):
                defined.sets_weights = True
        return defined

    # Expressions

    def _value(self, node: ast.expr) -> Value:
        self._count_step()
        match node:
            case ast.Name(id=name):
                return self._get(name)
            case ast.Call():
                return self._call(node)
            case ast.NamedExpr(target=target, value=value):
                result = self._value(value)
                self._assign(target, result)
                return result
            case ast.IfExp(test=test, body=body, orelse=orelse):
                condition = self._value(test)
                if isinstance(condition, Constant):
                    return self._value(body if condition.value else orelse)
                with self._in_doubt():
                    return Thing(sources=[self._value(body), self._value(orelse)])
            case ast.Lambda():
                return Thing(operation=ast.dump(node))
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp():
                return self._comprehension(node.generators, node.elt, is_list=isinstance(node, ast.ListComp))
            case ast.DictComp():
                return self._comprehension(node.generators, node.value, is_list=False)
        return expressions.evaluated(node, self._value)

    def _comprehension(self, generators: list[ast.comprehension], element: ast.expr, is_list: bool) -> Value:
        self._frames.append(_Frame([{}, *self._frames[-1].scopes], self._current_branch, [], set()))
        try:
            first, *others = generators
            iterable = self._value(first.iter)
            items = expressions.few_items(iterable)
            if is_list and items is not None and not first.ifs and not others:
                elements = []
                for item in items:
                    self._assign(first.target, item)
                    elements.append(self._value(element))
                return expressions.sequence(elements)
            with self._in_doubt(Doubt.LOOP):
                self._assign(first.target, expressions.any_item(iterable))
                for generator in others:
                    self._assign(generator.target, expressions.any_item(self._value(generator.iter)))
                return Thing(sources=[self._value(element), self._value(element)])
        finally:
            self._frames.pop()

    def _call(self, node: ast.Call) -> Value:
        if isinstance(node.func, ast.Name) and node.func.id == "print":
            parts = [part for argument in node.args for part in printed_parts(argument, self._value)]
            self._models.events.append(PrintCall(parts, tuple(self._doubts)))
            return NONE
        if isinstance(node.func, ast.Attribute):
            owner = self._value(node.func.value)
            return self._call_method(owner, self._invocation(node, node.func.attr))
        callee = self._value(node.func)
        name = callee.path.rpartition(".")[2] if isinstance(callee, Thing) else ""
        return self._call_value(callee, self._invocation(node, name))

    def _invocation(self, node: ast.Call, name: str) -> Invocation:
        arguments, keywords = expressions.call_arguments(node, self._value)
        return Invocation(name, arguments, keywords, id(node), self._current_branch, tuple(self._doubts))

    def _call_method(self, owner: Value, call: Invocation) -> Value:
        if not isinstance(owner, Thing):
            return Thing(sources=call.arguments)
        if owner.kind and call.name in owner.kind.methods:
            result = self._call_function(owner.kind.methods[call.name], [owner, *call.arguments], call.keywords)
            if call.name in ("compile", "fit") and owner.kind.holds_weights:  # it may hand Keras other arguments
                call.arguments, call.keywords = [], {UNKNOWN_ARGUMENTS: Thing()}
                self._models.call_method(owner, call)
            return result
        if owner.items is not None or owner.entries is not None:
            return expressions.container_method(owner, call)
        known = self._models.call_method(owner, call)
        if known is not None:
            return known
        if call.name in ("sort", "fill", "put", "resize") or "inplace" in call.keywords:
            owner.edit(call.name, call.arguments)
        if call.name in ("append", "extend", "insert"):
            owner.sources += call.arguments
        result = self._call_value(expressions.attribute(owner, call.name), call)
        if call.name == "get_layer" and isinstance(result, Thing):
            result.owner = owner
        return result

    def _call_value(self, callee: Value, call: Invocation) -> Value:
        if isinstance(callee, Function):
            return self._call_function(callee, call.arguments, call.keywords)
        given = [*call.arguments, *call.keywords.values()]
        if isinstance(callee, Class):
            instance = Thing(maker=callee.name, kind=callee, sources=given)
            if "__init__" in callee.methods:
                self._call_function(callee.methods["__init__"], [instance, *call.arguments], call.keywords)
            return instance
        path = callee.path if isinstance(callee, Thing) else ""
        built_in = expressions.built_in(path, call)
        if built_in is not None:
            return built_in
        self._models.call_unknown(call)
        result = Thing(maker=path or call.name, arguments=call.arguments, keywords=call.keywords)
        if call.name not in _MAKES_NEW_WEIGHTS:
            result.sources = [callee, *given]
        if call.name == "load_model":
            result.trained_by = result.changed_by = self._models.load(call)
        return result

    def _call_function(self, function: Function, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        if len(self._frames) > DEEPEST_CALL:
            return Thing(sources=arguments)
        frame = _Frame([{}, *function.scopes], self._current_branch, [], set())
        for name, value in expressions.parameters(function, arguments, keywords).items():
            frame.scopes[0][name] = Binding(value)
        self._frames.append(frame)
        try:
            self._block(function.node.body)
        finally:
            self._frames.pop()
        if len(frame.results) == 1:
            return frame.results[0]
        return Thing(sources=frame.results)
