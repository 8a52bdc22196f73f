"""Find experiments by name, file or folder, and load them. Built-in ones load as a user's do."""

import ast
import hashlib
import os
import re
import runpy
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from repro.errors import ReproError, describe, unknown

if TYPE_CHECKING:
    from repro.experiment import Experiment

_PACKAGE = Path(__file__).resolve().parent
# A wheel keeps the built-in experiments inside the package, and a clone beside it.
BUILT_IN_FOLDER = _PACKAGE / "experiments" if (_PACKAGE / "experiments").is_dir() else _PACKAGE.parent / "experiments"
_QUICKEST_FIRST = ("hello_world", "manual_gradient", "linear_regression", "fashion_mlp", "mnist_cnn")
_DEFINES_EXPERIMENT = re.compile(rb"(?m)^(\xef\xbb\xbf)?(experiment\s*[:=]|\w+\s*=\s*(repro\.)?Experiment\()")


@dataclass(frozen=True)
class Loaded:
    name: str
    experiment: "Experiment"
    file: Path | None = None
    title: str = ""
    fingerprint: str = ""  # of its code and its references


def built_in() -> dict[str, Path]:
    return {name: BUILT_IN_FOLDER / f"{name}.py" for name in _QUICKEST_FIRST}


def title_of(file: Path) -> str:
    return (ast.get_docstring(ast.parse(file.read_bytes())) or "").partition("\n")[0]


def find(target: str | Path) -> list[Path]:
    """The files that a name, `all`, a file or a folder stands for."""
    if isinstance(target, str):
        if target == "all":
            return list(built_in().values())
        if target in built_in():
            return [built_in()[target]]
    path = Path(target).expanduser()
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        # Read before anything is run: a folder may hold other scripts too.
        if files := [file for file in sorted(path.glob("*.py")) if _DEFINES_EXPERIMENT.search(file.read_bytes())]:
            return [file.resolve() for file in files]
        raise ReproError(f"No file in {path} has a line `experiment = Experiment(...)`.")
    if os.path.isfile(path):  # noqa: PTH113
        if path.suffix.lower() != ".py":
            raise ReproError(f"{path} is not a Python file. For a notebook or a log, start with `repro import`.")
        return [path.resolve()]
    if path.suffix or len(path.parts) > 1:
        raise ReproError(f"There is no file or folder {path}. Check the path.")
    raise unknown("experiment", str(target), ["all", *built_in(), *sorted(file.name for file in Path().glob("*.py"))])


def load_all(targets: Iterable["str | Path | Experiment"]) -> list[Loaded]:
    found = [item for target in targets for item in (find(target) if isinstance(target, str | Path) else [target])]
    loaded = [
        load(item) if isinstance(item, Path) else _from_memory(item)
        for index, item in enumerate(found)
        if item not in found[:index]
    ]
    names = [item.name.lower() for item in loaded]
    for item in loaded:
        if not re.fullmatch(r"[^./\\\0][^/\\\0]{0,99}", item.name) or item.name == "run.json":
            raise ReproError(f"{item.name!r} cannot name a folder of results. Choose a short name without slashes.")
        if names.count(item.name.lower()) > 1:
            raise ReproError(f"Two experiments are called {item.name!r}. Rename one, or run them apart.")
    return loaded


def load(file: Path) -> Loaded:
    from repro.experiment import Experiment

    folder, known = str(file.parent), set(sys.modules)
    sys.path.insert(0, folder)
    try:
        namespace = runpy.run_path(str(file), run_name=f"repro_experiment_{file.stem}")
    except (Exception, SystemExit) as error:
        raise ReproError(describe(error)) from error
    finally:
        sys.path.remove(folder)
        sys.path += [folder] * (folder not in sys.path)  # for imports inside its functions
        neighbours = _forget_neighbours(file.parent, set(sys.modules) - known)
    found = [value for value in namespace.values() if isinstance(value, Experiment)]
    experiment = namespace.get("experiment", found[0] if len(found) == 1 else None)
    if not isinstance(experiment, Experiment):
        raise ReproError(f"{file.name} needs a line `experiment = Experiment(Fit(...), ...)`.")
    fingerprint = hashlib.sha256(msgspec.json.encode(experiment.references))
    for source in [file, *neighbours]:
        fingerprint.update(source.read_bytes())
    return Loaded(file.stem, experiment, file, title_of(file), fingerprint.hexdigest()[:16])


def _from_memory(experiment: object) -> Loaded:
    from repro.experiment import Experiment

    if not isinstance(experiment, Experiment):
        raise ReproError(f"Expected a name, a path or an Experiment, not {type(experiment).__name__}.")
    return Loaded(experiment.name or "experiment", experiment)


def _forget_neighbours(folder: Path, imported: set[str]) -> list[Path]:
    """The user's own modules. Each load imports them afresh, since another folder may use the same names."""
    files = []
    for name in sorted(imported):
        file, top = getattr(sys.modules[name], "__dict__", {}).get("__file__"), name.partition(".")[0]
        own = file and (Path(file) == folder / f"{top}.py" or Path(file).is_relative_to(folder / top))
        if file and own and top != "repro":
            files.append(Path(file))
            del sys.modules[name]
    return files
