"""Tell the experiments in a folder from its other scripts, without running any of them.

A file counts if one of its variables can be traced to `repro.Experiment`, through the user's functions and imports.
"""

import ast
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path

from repro.experiment.loading.imports import dotted_name, imported_from, is_library, module_file, parse
from repro.experiment.references import references_path

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_LITERALS = (ast.Constant, ast.JoinedStr, ast.Dict, ast.List)
_MAIN_GUARDS = ("__name__ == '__main__'", "'__main__' == __name__")
# These take an experiment and give something else.
_CONSUMERS = {"repro.run", "repro.explain", "repro.assert_reproduces"}
_PARTS_OF_AN_EXPERIMENT = {"fits", "references", "thresholds", "deterministic", "keras", "name"}


class Evidence(Enum):
    """How sure it is that a file defines an experiment."""

    NONE = auto()  # it is not run
    LIKELY = auto()  # it is run, and is a helper if it turns out to define none
    DECLARED = auto()  # it assigns `experiment` or has references, so defining none is an error


def survey(folder: Path) -> dict[Path, Evidence]:
    """Each Python file in the folder."""
    files = [path for path in sorted(folder.iterdir()) if _is_python_file(path)]
    tracer = _Tracer([folder, *_own_import_folders()])
    return {file: _evidence(file, files, tracer) for file in files}


def _is_python_file(path: Path) -> bool:
    return path.suffix.lower() == ".py" and not path.name.startswith(".") and path.is_file()


def _own_import_folders() -> list[Path]:
    """Where the user's own packages can be. Libraries make no experiments, and would take long to read."""
    folders = [Path(entry).absolute() for entry in sys.path]
    return [folder for folder in folders if not is_library(folder)]


def _evidence(file: Path, files: list[Path], tracer: "_Tracer") -> Evidence:
    if references_path(file).exists():
        return Evidence.DECLARED
    module = tracer.read(file, file.parent)
    if not module.is_valid:
        # A broken experiment has to stop the run, and a broken script that has nothing to do with them must not.
        words = set(re.findall(r"\w+", file.read_text(encoding="latin-1")))
        related = {"repro", "experiment", "Experiment"} | {other.stem for other in files if other != file}
        return Evidence.DECLARED if words & related else Evidence.NONE
    if module.assigns_experiment:
        return Evidence.DECLARED
    if tracer.offers_experiment(module):
        return Evidence.LIKELY
    return Evidence.NONE


class _Module:
    """Where the names of one file come from."""

    def __init__(self, file: Path, root: Path) -> None:
        self.variables: dict[str, list[ast.AST]] = defaultdict(list)  # each with the code that gives it a value
        self.definitions: dict[str, list[ast.AST]] = defaultdict(list)  # functions and classes
        self.imports: dict[str, list[str]] = defaultdict(list)  # each with the full names that it stands for
        self.star_imports: list[str] = []
        self.unread_imports: list[str] = []  # by full name; they can only be there to be passed on
        self.assigns_experiment = False
        self.is_script = False  # it calls something for its effect alone

        tree = parse(file.read_bytes())
        self.is_valid = tree is not None
        if tree is None:
            return
        for node in ast.walk(tree):
            self._note_import(node, file, root)
        names_read = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        for node in _run_on_loading(tree):
            self._note_binding(node)
            if isinstance(node, ast.ImportFrom):
                for name in {alias.asname or alias.name for alias in node.names} - names_read:
                    self.unread_imports += self.imports.get(name, [])

    def full_names(self, name: str) -> list[str]:
        """What a dotted name can stand for in other modules."""
        first, dot, rest = name.partition(".")
        imported = [full + dot + rest for full in self.imports.get(first, [])]
        return imported + [f"{module}.{name}" for module in self.star_imports]

    def _note_import(self, node: ast.AST, file: Path, root: Path) -> None:
        if isinstance(node, ast.Import):
            for alias in node.names:
                full = alias.name if alias.asname else alias.name.partition(".")[0]
                self.imports[alias.asname or full].append(full)
        elif isinstance(node, ast.ImportFrom):
            module = imported_from(node, file, root)
            for alias in node.names:
                if alias.name == "*":
                    self.star_imports.append(module)
                else:
                    self.imports[alias.asname or alias.name].append(f"{module}.{alias.name}")

    def _note_binding(self, node: ast.AST) -> None:
        if isinstance(node, _DEFINITIONS):
            self.definitions[node.name].append(node)
            for inner in ast.walk(node):
                if isinstance(inner, ast.Global):
                    for name in inner.names:
                        self.variables[name].append(node)
        elif isinstance(node, ast.Assign):
            for target in node.targets:
                self._note_assignment(target, node.value)
        elif isinstance(node, ast.AnnAssign | ast.NamedExpr) and node.value:
            self._note_assignment(node.target, node.value)
        elif isinstance(node, ast.For):
            self._bind(node.target, node.iter)
        elif isinstance(node, ast.withitem) and node.optional_vars:
            self._bind(node.optional_vars, node.context_expr)
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            self.is_script = True

    def _note_assignment(self, target: ast.expr, value: ast.expr) -> None:
        self._bind(target, value)
        if "experiment" in _names_bound_by(target) and not isinstance(value, _LITERALS):
            self.assigns_experiment = True

    def _bind(self, target: ast.expr, value: ast.expr) -> None:
        for name in _names_bound_by(target):
            self.variables[name].append(value)


class _Tracer:
    """Follows names from module to module. Each question visits a name once, so circular imports end."""

    def __init__(self, roots: list[Path]) -> None:
        self._roots = roots
        self._modules: dict[Path, _Module] = {}
        self._visited: set[tuple[_Module, str, bool]] = set()

    def read(self, file: Path, root: Path) -> _Module:
        if file not in self._modules:
            self._modules[file] = _Module(file, root)
        return self._modules[file]

    def offers_experiment(self, module: _Module) -> bool:
        self._visited.clear()
        if any(self._name_leads(module, name, as_value=True) for name in module.variables):
            return True
        # A script or a test that imports an experiment in order to use it is not another experiment.
        passed_on = list(module.unread_imports)
        if not module.is_script:
            passed_on += [f"{source}.*" for source in module.star_imports]
        return any(self._import_leads(full, as_value=True) for full in passed_on)

    def _name_leads(self, module: _Module, name: str, *, as_value: bool) -> bool:
        """Whether the name can be an experiment or, unless `as_value`, something that makes one."""
        if (module, name, as_value) in self._visited:
            return False
        self._visited.add((module, name, as_value))
        first, *attributes = name.split(".")
        if first == "*":
            names = [*module.variables, *module.imports]
            if any(self._name_leads(module, each, as_value=as_value) for each in names):
                return True
        sources = list(module.variables.get(first, []))
        if _PARTS_OF_AN_EXPERIMENT.intersection(attributes):
            sources = []
        if not as_value:
            sources += module.definitions.get(first, [])
        if any(self._code_leads(module, source) for source in sources):
            return True
        return any(self._import_leads(full, as_value=as_value) for full in module.full_names(name))

    def _import_leads(self, full_name: str, *, as_value: bool) -> bool:
        parts = full_name.split(".")
        if parts[0] == "repro":
            return "Experiment" in parts and not as_value
        for length in reversed(range(1, len(parts))):
            for root in self._roots:
                file = module_file(root, ".".join(parts[:length]))
                if file:
                    return self._name_leads(self.read(file, root), ".".join(parts[length:]), as_value=as_value)
        return False

    def _code_leads(self, module: _Module, code: ast.AST) -> bool:
        waiting = [code]
        while waiting:
            node = waiting.pop()
            if _calls_consumer(module, node):
                continue
            name = dotted_name(node)
            if name is None:
                waiting += ast.iter_child_nodes(node)
            elif self._name_leads(module, name, as_value=False):
                return True
        return False


def _calls_consumer(module: _Module, node: ast.AST) -> bool:
    if not isinstance(node, ast.Call):
        return False
    return bool(_CONSUMERS.intersection(module.full_names(dotted_name(node.func) or "")))


def _run_on_loading(tree: ast.Module) -> Iterator[ast.AST]:
    """All but the insides of functions and classes, and what only runs as the main program."""
    waiting: list[ast.AST] = [tree]
    while waiting:
        node = waiting.pop()
        yield node
        if isinstance(node, ast.If) and ast.unparse(node.test) in _MAIN_GUARDS:
            waiting += node.orelse
        elif not isinstance(node, (*_DEFINITIONS, ast.Lambda)):
            waiting += ast.iter_child_nodes(node)


def _names_bound_by(target: ast.expr) -> list[str]:
    return [node.id for node in ast.walk(target) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
