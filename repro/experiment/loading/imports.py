"""Which of the user's own modules a file imports, anywhere in it. The source is read, and nothing is run."""

import ast
import os
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from pathlib import Path

# Training needs these, so a file of the same name beside an experiment never stands in for them.
RESERVED_NAMES = sys.stdlib_module_names | {"__main__", "numpy", "repro", "torch", "torchvision"}
_ANY_MODULE = "*"


def is_library(folder: Path) -> bool:
    """Whether it belongs to Python itself or to an installed package."""
    return any(folder.is_relative_to(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib"))


def parse(source: bytes) -> ast.Module | None:
    """None if it is not valid Python. Running the file gives the better message."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError):
        return None


def module_file(folder: Path, name: str) -> Path | None:
    """The file of the module with this dotted name, if it lies in the folder."""
    parts = name.split(".")
    if parts[0] in RESERVED_NAMES:
        return None
    path = folder.joinpath(*parts)
    for file in (path / "__init__.py", path.parent / f"{path.name}.py"):
        if os.path.isfile(file):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
            return file
    return None


def dotted_name(node: ast.AST) -> str | None:
    """`a.b.c` for that expression, and None for one of any other form."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute):
        owner = dotted_name(node.value)
        return owner and f"{owner}.{node.attr}"
    return None


def imported_from(node: ast.ImportFrom, file: Path, folder: Path) -> str:
    """The full name of the module after `from`, also where that is relative."""
    if not node.level:
        return node.module or ""
    parts = list(file.relative_to(folder).parts[: -node.level])
    if node.module:
        parts.append(node.module)
    return ".".join(parts)


def own_sources(file: Path, *, only_certain: bool = False) -> dict[Path, bytes]:
    """The file, and all that it may import from its folder, directly or not.

    An import by a computed name may be of any module there. `only_certain` leaves those out.
    """
    folder = file.parent
    sources: dict[Path, bytes] = {}
    waiting = [file]
    while waiting:
        current = waiting.pop()
        if current in sources:
            continue
        sources[current] = current.read_bytes()
        for name in _names_imported_in(sources[current], current, folder):
            if name != _ANY_MODULE or not only_certain:
                waiting += _files_on_the_way_to(name, folder)
    return sources


def _names_imported_in(source: bytes, file: Path, folder: Path) -> list[str]:
    tree = parse(source)
    if tree is None:
        return []
    return [name for node in ast.walk(tree) for name in _imported_names(node, file, folder)]


def _imported_names(node: ast.AST, file: Path, folder: Path) -> list[str]:
    """A name that ends in `*` stands for any module in that package."""
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        module = imported_from(node, file, folder)
        return [f"{module}.{alias.name}" for alias in node.names] if module else []
    if isinstance(node, ast.Call) and (dotted_name(node.func) or "").endswith(("import_module", "__import__")):
        argument = node.args[0] if node.args else None
        if isinstance(argument, ast.Constant) and not str(argument.value).startswith("."):
            return [str(argument.value)]
        return [_ANY_MODULE]  # the name is computed
    return []


def _files_on_the_way_to(name: str, folder: Path) -> Iterator[Path]:
    """Importing `a.b` runs the package `a` first."""
    parts = name.split(".")
    if parts[0] in RESERVED_NAMES:
        return
    for length in range(1, len(parts) + 1):
        file = module_file(folder, ".".join(parts[:length]))
        if file:
            yield file
    if parts[-1] == "*":
        yield from _modules_in(folder.joinpath(*parts[:-1]))


def _modules_in(package: Path) -> Iterator[Path]:
    for file in package.glob("*.py"):
        if file.stem.isidentifier() and file.is_file():
            yield file
    for file in package.glob("*/__init__.py"):
        if file.parent.name not in RESERVED_NAMES:
            yield from _modules_in(file.parent)
