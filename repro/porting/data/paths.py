"""Make the source's paths independent of the working directory, and of where the project lies."""

import ast
import os
import re
from pathlib import Path

from repro.porting.data.splits import Unportable
from repro.porting.data.stand_ins import expression
from repro.porting.draft import literal


class Paths(ast.NodeTransformer):
    """Changes `__file__`, and with `changes_texts` each argument that names a file as seen from `folder`."""

    def __init__(self, module: Path, source: Path, folder: Path, changes_texts: bool) -> None:
        self.files: list[Path] = []
        self._module = module
        self._source = source
        self._folder = folder
        self._changes_texts = changes_texts

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id != "__file__":
            return node
        self.files.append(self._source.parent)
        return expression(f"str({path_code(self._module, self._source)})")

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if node.args and isinstance(node.args[0], ast.Constant) and isinstance(text := node.args[0].value, str):
            path = Path(os.path.normpath(self._folder / text))
            is_near = not text.startswith("/") or path.is_relative_to(self._source.parent)
            if self._changes_texts and is_near and os.path.isfile(path):  # noqa: PTH113, since any text may be given
                self.files.append(path)
                for later in (*node.args[1:], *node.keywords, node.func):
                    self.visit(later)
                node.args[0] = expression(path_code(self._module, path))
                return node
        return self.generic_visit(node)

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        text = node.value
        top_folder = isinstance(text, str) and re.match(r"~?/[^/]+/", text)
        if top_folder and os.path.exists(os.path.expanduser(top_folder.group())):  # noqa: PTH110, PTH111
            raise Unportable("reads files by a path that holds only on this machine")
        return node


def path_code(module: Path, path: Path) -> str:
    steps_up, base = next((up, base) for up, base in enumerate(module.parents) if path.is_relative_to(base))
    start = f"Path(__file__).resolve().parents[{steps_up}]" if steps_up else "Path(__file__).parent"
    return start if path == base else f"{start} / {literal(path.relative_to(base).as_posix())}"
