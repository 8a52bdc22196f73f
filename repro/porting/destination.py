"""Where a port goes. Nothing there is ever overwritten, and its files appear together or not at all."""

import os
import shutil
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path

from repro.errors import ReproError, option
from repro.experiment.loading.imports import RESERVED_NAMES, is_library
from repro.experiment.references import references_path, spread_path
from repro.files import writing
from repro.porting.draft import identifier
from repro.sources.recording.format import recording_path

_IN_KERAS = {"keras", "tensorflow", "tf_keras"}  # which another environment may hold


class TakenError(ReproError):
    """A file of the port exists already."""


def require_free(module: Path) -> None:
    if module.suffix != ".py":
        raise ReproError(f"{option('to')} names a Python module, such as mine.py, not {module}.")
    for path in (module, references_path(module), recording_path(module), spread_path(module)):
        if os.path.lexists(path):
            raise _exists(path)
    nearest = next(parent for parent in module.absolute().parents if os.path.lexists(parent))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise ReproError(f"Cannot write {module}. Name a file in a folder that you can write.")


def require_harmless_name(module: Path) -> None:
    if module.name.startswith(".") or _shadows_library(module.stem):
        raise ReproError(
            f"A file called {module.name} would be hidden, or would hide a library. Choose another with {option('to')}."
        )


def modules_for(notebooks: list[Path], folder: Path) -> dict[Path, Path]:
    """One module for each notebook, all directly in the folder. Notebooks of one name are told apart by theirs."""
    stems = [identifier(notebook.stem.lower()) for notebook in notebooks]
    names: list[str] = []
    for notebook, stem in zip(notebooks, stems, strict=True):
        if stems.count(stem) > 1:
            stem = identifier(f"{notebook.resolve().parent.name}_{notebook.stem}".lower())
        namesake = notebook.parent / f"{stem}.py"  # which its data code may import
        if _shadows_library(stem) or (namesake.exists() and not references_path(namesake).exists()):
            stem = f"{stem}_port"
        names.append(identifier(stem, names))
    return {notebook: folder / f"{name}.py" for notebook, name in zip(notebooks, names, strict=True)}


def place(files: Mapping[Path, Path]) -> None:
    """Copy to each path the file that is given for it."""
    made: list[Path] = []
    try:
        for path, content in files.items():
            with writing(path), content.open("rb") as original:
                path.parent.mkdir(parents=True, exist_ok=True)
                try:
                    copy = path.open("xb")
                except FileExistsError:
                    raise _exists(path) from None
                with copy:
                    made.append(path)
                    shutil.copyfileobj(original, copy)
    except BaseException:
        for path in made:
            with suppress(OSError):
                path.unlink()
        raise


def _shadows_library(name: str) -> bool:
    libraries = [entry for entry in sys.path if is_library(Path(entry))]
    return name in RESERVED_NAMES | _IN_KERAS or PathFinder.find_spec(name, libraries) is not None


def _exists(path: Path) -> TakenError:
    return TakenError(f"{path} exists, and nothing is overwritten. Choose another name with {option('to')}.")
