"""Follow what the source's names were imported as, and write the imports that its data code needs."""

import ast
from collections.abc import Callable, Container
from pathlib import Path

from repro.porting.data.names import dotted, free_names, full_path, import_path, imported, written_as
from repro.porting.data.stand_ins import current_builtin, current_path, is_tensorflow


class Imports:
    def __init__(self, own_modules: dict[str, Path]) -> None:
        self.own_modules = own_modules
        self.submodules: set[str] = set()  # as in `import sklearn.datasets`, which binds only `sklearn`
        self._paths: dict[str, str] = {}  # by symbol

    def note(self, statement: ast.stmt, starred: list[str], symbol: Callable[[str], str]) -> bool:
        """Whether it does nothing but give a name to something imported. `starred` are the names that a `*` bound."""
        if isinstance(statement, ast.Import):
            for alias in statement.names:
                root = alias.name.partition(".")[0]
                self._paths[symbol(alias.asname or root)] = alias.name if alias.asname else root
                self.submodules.add(alias.name)
            return True
        if isinstance(statement, ast.ImportFrom):
            for alias in statement.names:
                for name in starred if alias.name == "*" else [alias.name]:
                    self._paths[symbol(alias.asname or name)] = f"{statement.module}.{name}"
            return True
        if isinstance(statement, ast.Assign) and len(statement.targets) == 1:  # mnist = tf.keras.datasets.mnist
            target, parts = statement.targets[0], dotted(statement.value)
            path = self._paths.get(symbol(parts[0]), "") if parts else ""
            if isinstance(target, ast.Name) and is_tensorflow(path):
                self._paths[symbol(target.id)] = ".".join([path, *parts[1:]])
                return True
        return False

    def forget(self, symbol: str) -> None:
        self._paths.pop(symbol, None)

    def resolved(self, statement: ast.stmt, variables: Container[str]) -> ast.stmt:
        """Each imported name says what it stands for, and imports inside the statement are taken out."""
        inner = Imports(self.own_modules)
        inner._paths = {name: self._paths[name] for name in free_names(statement) if name in self._paths}
        old_builtins = {name for name in free_names(statement) if name not in variables}
        outer = self

        class Resolver(ast.NodeTransformer):
            def visit_Name(self, node: ast.Name) -> ast.AST:
                if isinstance(node.ctx, ast.Load) and node.id in inner._paths:
                    node.id = outer._symbol_for(written_as(node.id), inner._paths[node.id])
                elif node.id in old_builtins:
                    node.id = current_builtin(node.id)
                return node

            def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
                self.generic_visit(node)
                if full_path(node.value) in outer.own_modules and full_path(node) not in outer.own_modules:
                    return ast.Name(outer._symbol_for(node.attr, full_path(node)), node.ctx)
                return node

            def visit_Import(self, node: ast.Import | ast.ImportFrom) -> ast.AST | None:
                inner.note(node, [], lambda name: name)
                return None

            def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST | None:
                return self.visit_Import(node)

            def visit_Assign(self, node: ast.Assign) -> ast.AST | None:
                is_alias = node is not statement and inner.note(node, [], lambda name: name)
                return None if is_alias else self.generic_visit(node)

            def visit_Global(self, node: ast.Global) -> ast.AST:
                return ast.Nonlocal(node.names)

        resolved: ast.stmt = Resolver().visit(statement)
        self.submodules |= inner.submodules
        return resolved

    def _symbol_for(self, name: str, path: str) -> str:
        module, _, member = path.rpartition(".")
        if module not in self.own_modules or path in self.own_modules:
            return imported(name, current_path(path))
        symbol = f"{member}@{module}"
        return self._symbol_for(name, self._paths[symbol]) if self._paths.get(symbol, path) != path else symbol


def import_statement(symbol: str, name: str) -> str:
    module, _, member = import_path(symbol).rpartition(".")
    statement = f"from {module} import {member}" if module else f"import {member}"
    return statement if name == member else f"{statement} as {name}"
