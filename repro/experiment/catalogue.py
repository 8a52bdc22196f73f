"""Find experiments by name, file or folder, and load them. Built-in ones load as a user's do."""

import ast
import copy
import hashlib
import os
import re
import runpy
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import msgspec

from repro.errors import ReproError, describe, unknown
from repro.experiment.loading.discovery import Evidence, survey
from repro.experiment.loading.imports import own_sources
from repro.experiment.loading.neighbours import Neighbours
from repro.experiment.loading.randomness import seeded_numpy_generators, unseeded_draws
from repro.experiment.references import References

if TYPE_CHECKING:
    from repro.experiment.description import Experiment

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel keeps the built-in experiments inside the package, and a clone beside it.
BUILT_IN_FOLDER = _PACKAGE / "experiments" if (_PACKAGE / "experiments").is_dir() else _PACKAGE.parent / "experiments"
_QUICKEST_FIRST = ("hello_world", "manual_gradient", "linear_regression", "fashion_mlp", "mnist_cnn")

_neighbours_of: "WeakKeyDictionary[Experiment, Neighbours]" = WeakKeyDictionary()


@dataclass(frozen=True)
class Loaded:
    name: str
    experiment: "Experiment"
    file: Path | None = None
    title: str = ""
    fingerprint: str = ""  # of its code and its references
    code_digest: str = ""  # of its code alone, which can be known without running it
    notes: tuple[str, ...] = ()  # to be shown with its result
    has_drawn: bool = False  # running its file took random numbers

    @property
    def differs_by_seed(self) -> bool:
        """Whether each seed has to run its file anew."""
        return self.has_drawn and not self.experiment.deterministic


class _NoExperimentError(ReproError):
    """A file ran, and did not define exactly one experiment."""

    def __init__(self, file: Path, names: list[str]) -> None:
        if names:
            super().__init__(f"{file.name} defines {' and '.join(names)}. Call the one to run `experiment`.")
        else:
            super().__init__(f"{file.name} needs a line `experiment = Experiment(Fit(...), ...)`.")
        self.names = names


def built_in() -> dict[str, Path]:
    return {name: BUILT_IN_FOLDER / f"{name}.py" for name in _QUICKEST_FIRST}


def title_of(file: Path) -> str:
    return (ast.get_docstring(ast.parse(file.read_bytes())) or "").partition("\n")[0]


def find(target: str | Path) -> list[Path]:
    """The files that a name, `all`, a file or a folder stands for. Nothing is run."""
    built_in_files = _built_in_files(target)
    if built_in_files:
        return built_in_files
    path = Path(target).expanduser()
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        files = [file.resolve() for file, evidence in survey(path.resolve()).items() if evidence is not Evidence.NONE]
        if not files:
            raise _no_experiment_in(path)
        return files
    if os.path.isfile(path):  # noqa: PTH113
        if path.suffix.lower() != ".py":
            raise ReproError(f"{path} is not a Python file. For a notebook, start with `repro port` or `repro import`.")
        return [path.resolve()]
    if path.suffix or len(path.parts) > 1:
        raise ReproError(f"There is no file or folder {path}. Check the path.")
    raise unknown("experiment", str(target), ["all", *built_in(), *sorted(file.name for file in Path().glob("*.py"))])


def load_all(targets: Iterable["str | Path | Experiment"]) -> list[Loaded]:
    """Each experiment once, however often it is named."""
    unique: dict[object, Loaded] = {}
    for target in targets:
        for item in _load_target(target):
            unique.setdefault(item.file or item.experiment, item)
    loaded = list(unique.values())
    _check_names(loaded)
    return loaded


def load(file: Path, seed: int = 0) -> Loaded:
    """Run the file with fresh neighbours. What it draws at random depends on `seed` alone, in every process."""
    from repro.data.randomness import global_random_state

    neighbours = Neighbours(file)
    label = f"experiment {seed}" if seed else "experiment"
    with neighbours.seeded(label), neighbours.importable(), seeded_numpy_generators():
        random_state = global_random_state()
        try:
            namespace = runpy.run_path(str(file), run_name=f"repro_experiment_{file.stem}")
        except (Exception, SystemExit) as error:
            raise ReproError(describe(error)) from error
        has_drawn = global_random_state() != random_state
    # A copy, since the original may belong to a neighbour, and would then keep its own entry alive.
    experiment = copy.copy(_experiment_in(namespace, file))
    _neighbours_of[experiment] = neighbours
    return Loaded(
        name=file.stem,
        experiment=experiment,
        file=file,
        title=title_of(file),
        fingerprint=_fingerprint(neighbours.digest, experiment.references),
        code_digest=neighbours.digest,
        notes=tuple(unseeded_draws(neighbours.sources)),
        has_drawn=has_drawn,
    )


@contextmanager
def running(experiment: "Experiment") -> Iterator[None]:
    """Call an experiment's functions in here: they import its own neighbours, and their generators follow the seed."""
    with ExitStack() as stack:
        stack.enter_context(seeded_numpy_generators())
        if experiment in _neighbours_of:
            stack.enter_context(_neighbours_of[experiment].importable())
        yield


def _built_in_files(target: str | Path) -> list[Path]:
    if target == "all":
        return list(built_in().values())
    if isinstance(target, str) and target in built_in():
        return [built_in()[target]]
    return []


def _load_target(target: "str | Path | Experiment") -> list[Loaded]:
    if not isinstance(target, str | Path):
        return [_from_memory(target)]
    path = Path(target).expanduser()
    if not _built_in_files(target) and os.path.isdir(path):  # noqa: PTH112
        return _load_folder(path)
    return [load(file) for file in find(target)]


def _load_folder(folder: Path) -> list[Loaded]:
    files = survey(folder.resolve())
    candidates = [file for file, evidence in files.items() if evidence is not Evidence.NONE]
    helpers = {source for file in candidates for source in own_sources(file, only_certain=True) if source != file}
    loaded: dict[Path, Loaded] = {}
    for file in candidates:
        try:
            loaded[file] = load(file.resolve())
        except _NoExperimentError as error:
            has_several = bool(error.names)
            if files[file] is Evidence.DECLARED or (has_several and file not in helpers):
                raise
    if not loaded:
        raise _no_experiment_in(folder)
    first, *others = loaded.values()
    left_out = [file.name for file in files if file not in loaded and file not in helpers]
    if left_out:
        note = (
            f"Left out of {folder.resolve().name}/, since no experiment was found there: {', '.join(left_out)}. "
            "To include a file, assign `experiment` in it."
        )
        first = replace(first, notes=(*first.notes, note))
    return [first, *others]


def _no_experiment_in(folder: Path) -> ReproError:
    return ReproError(f"No file in {folder} has a line `experiment = Experiment(...)`.")


def _from_memory(experiment: object) -> Loaded:
    from repro.experiment.description import Experiment

    if not isinstance(experiment, Experiment):
        raise ReproError(f"Expected a name, a path or an Experiment, not {type(experiment).__name__}.")
    return Loaded(experiment.name or "experiment", experiment)


def _experiment_in(namespace: dict[str, object], file: Path) -> "Experiment":
    """The one that is called `experiment`, or else the only one."""
    from repro.experiment.description import Experiment

    found = {name: value for name, value in namespace.items() if isinstance(value, Experiment)}
    if "experiment" in found:
        return found["experiment"]
    if "experiment" in namespace:
        raise _NoExperimentError(file, [])
    distinct = set(found.values())
    if len(distinct) != 1:
        raise _NoExperimentError(file, list(found))
    return distinct.pop()


def _fingerprint(code_digest: str, references: References) -> str:
    if references.spread and not references.spread.original:
        # A run may save this itself, and it changes nothing that a seed computes.
        references = msgspec.structs.replace(references, spread=None)
    return hashlib.sha256(code_digest.encode() + msgspec.json.encode(references)).hexdigest()[:16]


def _check_names(loaded: list[Loaded]) -> None:
    names = [item.name.lower() for item in loaded]
    for item in loaded:
        if not re.fullmatch(r"[^./\\\0][^/\\\0]{0,99}", item.name) or item.name == "run.json":
            raise ReproError(f"{item.name!r} cannot name a folder of results. Choose a short name without slashes.")
        if names.count(item.name.lower()) > 1:
            raise ReproError(f"Two experiments are called {item.name!r}. Rename one, or run them apart.")
