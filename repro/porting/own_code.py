"""Carry a plain function of the source over. Its constants are filled in, and what it prints is left out."""

import ast
import re
from collections.abc import Callable, Mapping

from repro.keras.metric_names import usual_name
from repro.sources.recording.steering import Meaning, OwnFunction

Define = Callable[[OwnFunction], str]  # adds a function to the module, and returns its name there

_KERAS = r"_keras_(?:\.\w+)*"  # stands for any of Keras's or TensorFlow's modules
_RATE = "self.learning_rate"
_LIBRARIES = {"math": "math", "numpy": "np"}
_IN_MATH = ("exp", "pow", "cos", "sin", "sqrt", "log", "floor", "ceil")
_UNSAFE = ("eval", "exec", "getattr", "setattr", "hasattr", "globals", "locals", "vars", "open", "input", "super")


class NotPlainError(Exception):
    """It needs something that a port does not have."""


def carried(function: OwnFunction, log_names: list[str], define: Define) -> ast.FunctionDef:
    """`log_names` are the metrics' names in the source's logs."""
    node = _definition(function)
    _Outside(function.names, define).visit(node)
    _Rewriter(log_names, has_all_logs=function.name == "on_epoch_end").visit(node)
    node.body = _without_idle(node.body) or [ast.Pass()]
    node.decorator_list, node.returns = [], None
    arguments = node.args
    for argument in ast.walk(arguments):
        if isinstance(argument, ast.arg):
            argument.annotation = ast.Name("Any")
    positional = [*arguments.posonlyargs, *arguments.args]
    arguments.defaults = [
        expression(function.defaults[each.arg]) for each in positional if each.arg in function.defaults
    ]
    arguments.kw_defaults = [
        expression(function.defaults[each.arg]) if each.arg in function.defaults else None
        for each in arguments.kwonlyargs
    ]
    _require_plain(node)
    return ast.fix_missing_locations(node)


def code_of(meaning: Meaning, define: Define) -> str:
    if meaning.function:
        return define(meaning.function)
    if meaning.kind == "library":
        library, dot, member = meaning.code.partition(".")
        return _LIBRARIES[library] + dot + member
    if meaning.kind == "keras":
        return f"_keras_.{meaning.code}"
    return "self.model" if meaning.kind == "model" else meaning.code


def expression(code: str) -> ast.expr:
    return ast.parse(code, mode="eval").body


def _definition(function: OwnFunction) -> ast.FunctionDef:
    try:
        nodes = [node for node in ast.walk(ast.parse(function.text)) if getattr(node, "lineno", 0) == function.line]
    except SyntaxError:
        raise NotPlainError from None
    found = [node for node in nodes if isinstance(node, ast.FunctionDef | ast.Lambda)]
    if len(found) != 1:  # it has a decorator, or shares its line
        raise NotPlainError
    if isinstance(found[0], ast.FunctionDef):
        return found[0]
    (definition,) = ast.parse("def function(): pass").body
    assert isinstance(definition, ast.FunctionDef)
    definition.args, definition.body = found[0].args, [ast.Return(found[0].body)]
    return definition


class _Outside(ast.NodeTransformer):
    """Puts in what the names from outside stand for."""

    def __init__(self, names: Mapping[str, Meaning], define: Define) -> None:
        self._names = names
        self._define = define

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id not in self._names:
            return node
        if not isinstance(node.ctx, ast.Load):  # an inner scope has a variable of that name
            raise NotPlainError
        return expression(code_of(self._names[node.id], self._define))


class _Rewriter(ast.NodeTransformer):
    """From Keras's way to the rate and the metrics to that of `keras.callbacks.Callback`."""

    def __init__(self, log_names: list[str], has_all_logs: bool) -> None:
        self._log_names = log_names
        self._has_all_logs = has_all_logs

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        if isinstance(node.value, str) and node.value in self._log_names:
            return ast.Constant(usual_name(node.value))
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        if re.fullmatch(r"self\.model\.optimizer\.(lr|learning_rate)", ast.unparse(node)):
            return ast.Attribute(ast.Name("self"), "learning_rate", node.ctx)
        if node.attr in ("Inf", "Infinity") and ast.unparse(node.value) == "np":  # which NumPy 2 has removed
            node.attr = "inf"
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        called, arguments = ast.unparse(node.func), [ast.unparse(argument) for argument in node.args]
        if called == f"{_RATE}.numpy" or (
            re.fullmatch(rf"{_KERAS}\.(get_value|eval)", called) and arguments == [_RATE]
        ):
            return expression(_RATE)
        if called == "hasattr" and re.fullmatch(r"self\.model\.optimizer '(lr|learning_rate)'", " ".join(arguments)):
            return ast.Constant(True)
        is_sure_to_be_there = self._has_all_logs and arguments in ([repr(usual_name(name))] for name in self._log_names)
        if called == "logs.get" and is_sure_to_be_there:
            return expression(f"logs[{arguments[0]}]")
        in_math = re.fullmatch(rf"{_KERAS}\.({'|'.join(_IN_MATH)})", called)
        if in_math:
            node.func = expression(f"math.{in_math[1]}")
        return node

    def visit_Expr(self, node: ast.Expr) -> ast.stmt:
        self.generic_visit(node)
        if not isinstance(node.value, ast.Call):
            return ast.Pass() if isinstance(node.value, ast.Constant) else node
        called, arguments = ast.unparse(node.value.func), node.value.args
        if called == "print" or re.fullmatch(r"super\(.*\)\.on_\w+", called):
            return ast.Pass()
        sets_value = re.fullmatch(rf"{_KERAS}\.set_value", called) and arguments and ast.unparse(arguments[0]) == _RATE
        if sets_value or (called == f"{_RATE}.assign" and arguments):
            return ast.parse(f"{_RATE} = {ast.unparse(arguments[-1])}").body[0]
        return node


def _without_idle(statements: list[ast.stmt]) -> list[ast.stmt]:
    """Without `pass`, and without an `if` that has nothing left to do."""
    kept = []
    for statement in statements:
        if isinstance(statement, ast.If):
            statement.body, statement.orelse = _without_idle(statement.body), _without_idle(statement.orelse)
            has_effect = any(isinstance(node, ast.NamedExpr) for node in ast.walk(statement.test))
            is_never = ast.unparse(statement.test) == "not True"
            if not statement.orelse and (is_never or not (statement.body or has_effect)):
                continue
            statement.body = statement.body or [ast.Pass()]
        if not isinstance(statement, ast.Pass):
            kept.append(statement)
    return kept


def _require_plain(function: ast.FunctionDef) -> None:
    nodes = list(ast.walk(function))
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    own = {node.arg for node in nodes if isinstance(node, ast.arg)}
    of_model = [node for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node) == "self.model"]
    stops = [
        node for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node) == "self.model.stop_training"
    ]
    if names & {"_keras_", *_UNSAFE} or len(of_model) != len(stops) or ("self" in names and "self" not in own):
        raise NotPlainError
