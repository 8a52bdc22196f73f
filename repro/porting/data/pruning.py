"""Take out of a loop or a function what only shows something, or writes files."""

import ast
import re
from typing import Any

from repro.porting.data.names import full_path
from repro.porting.data.stand_ins import is_tensorflow
from repro.sources.recording.in_keras.effects import callee, roots
from repro.sources.recording.in_keras.unknown import CANVASES

_SHOWS = re.compile(r"print|pprint|display|head|info|describe|hist|(plot|show|visuali[sz]e)\w*")
_WRITES = re.compile(
    r"save\w*|write\w*|dump|im(write|save)|tofile|to_(csv|excel|json|pickle|hdf|parquet|feather|sql)|mkdir|makedirs"
)
_PLOTTING = re.compile(r"(matplotlib|seaborn|plotly|bokeh|IPython)\b")
_CHANGES_FILES = re.compile(r"shutil\.|os\.(remove|unlink|rename|rmdir|system|chdir)|subprocess\.")


def prune(node: ast.AST) -> None:
    for inner in list(ast.walk(node))[::-1]:  # a block may turn out empty, so the inner ones go first
        owner: Any = inner
        for block in ("body", "orelse", "finalbody"):
            statements = getattr(owner, block, None)
            if isinstance(statements, list) and (statements or block == "body"):
                kept = [statement for statement in statements if not is_dispensable(statement)]
                setattr(owner, block, kept or ([] if block == "orelse" else [ast.Pass()]))


def is_dispensable(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If | ast.For):
        return not statement.orelse and all(isinstance(inner, ast.Pass) for inner in statement.body)
    if isinstance(statement, ast.With):
        return any(opens_for_writing(item.context_expr) for item in statement.items)
    if isinstance(statement, ast.FunctionDef):
        return bool(_SHOWS.fullmatch(statement.name)) and not any(map(_returns_value, ast.walk(statement)))
    if not isinstance(statement, ast.Expr | ast.Assign) or not isinstance(statement.value, ast.Call):
        return False
    call = statement.value
    path = full_path(call.func)
    if isinstance(statement, ast.Assign):
        return bool(_PLOTTING.match(path)) and callee(call) != "imread"
    name = callee(call).partition("@")[0]
    is_on_canvas = any(re.fullmatch(CANVASES, root.partition("@")[0]) for root in roots(call.func))
    if is_on_canvas or _SHOWS.fullmatch(name) or _WRITES.fullmatch(name):
        return True
    return bool(_PLOTTING.match(path) or _CHANGES_FILES.match(path)) or is_tensorflow(path)


def _returns_value(node: ast.AST) -> bool:
    return isinstance(node, ast.Return) and node.value is not None


def opens_for_writing(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call) or callee(node).partition("@")[0] not in ("open", "File", "HDFStore", "memmap"):
        return False
    modes = [*node.args, *(keyword.value for keyword in node.keywords if keyword.arg == "mode")]
    return any(
        isinstance(mode, ast.Constant) and re.fullmatch(r"[wax]b?\+?b?|rb?\+b?", str(mode.value)) for mode in modes
    )
