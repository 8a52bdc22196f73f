"""An experiment's neighbours: the user's own modules, which it imports from its folder.

Python keeps one module for each name, but two experiments and their caller may each have a `net.py`. So an
experiment's modules are in `sys.modules` only while its code runs.
"""

import hashlib
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType

from repro.experiment.loading.imports import RESERVED_NAMES, is_library, module_file, own_sources
from repro.experiment.loading.randomness import fixed_seed


class Neighbours:
    def __init__(self, file: Path) -> None:
        self.folder = file.parent
        # Read once, so that a module which is imported late is still the one that the digest covers.
        self.sources = own_sources(file)
        self._top_names = {_top_name(source, self.folder) for source in self.sources if source != file}
        self._top_names -= RESERVED_NAMES
        self._modules: dict[str, ModuleType] = {}
        self._added_paths: list[str] = []  # by the experiment itself
        self._seeded = False

    @property
    def digest(self) -> str:
        """Of the code alone, wherever its folder lies."""
        digest = hashlib.sha256()
        for file in sorted(self.sources):
            digest.update(hashlib.sha256(self.sources[file]).digest())
        return digest.hexdigest()[:16]

    @contextmanager
    def importable(self) -> Iterator[None]:
        """In here, imports give the experiment's modules. Afterwards `sys.modules` and `sys.path` are the caller's."""
        if self in sys.meta_path:
            yield
            return
        callers_path = list(sys.path)
        hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if self._has_own(name)}
        callers_names = set(sys.modules)
        sys.modules.update(self._modules)
        # The folder comes last, so that a script in it never stands in for a library that torch imports late.
        sys.path[:] = [*self._added_paths, *callers_path, str(self.folder)]
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            added = [entry for entry in sys.path if entry not in (*callers_path, str(self.folder))]
            self._added_paths = [entry for entry in added if not is_library(Path(entry))]
            new_names = [name for name in list(sys.modules) if name not in callers_names]
            own_names = [name for name in new_names if self._has_own(name) or self._lies_in_own_folder(name)]
            self._modules = {name: sys.modules.pop(name) for name in own_names}
            sys.modules.update(hidden)
            sys.meta_path.remove(self)
            # A library that was first imported in here stays, and still needs what it added. Setuptools is one.
            sys.path[:] = callers_path + [entry for entry in added if is_library(Path(entry))]

    @contextmanager
    def seeded(self, label: str) -> Iterator[None]:
        """For running a module's top level. The modules that it imports share its seed, and so may set another."""
        if self._seeded:
            yield
            return
        self._seeded = True
        try:
            with fixed_seed(label):
                yield
        finally:
            self._seeded = False

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """Python's import system calls this."""
        if name.partition(".")[0] not in self._top_names:
            return None
        file = module_file(self.folder, name)
        if file:
            return spec_from_file_location(name, file, loader=_FreshLoader(name, file, self))
        package = self.folder.joinpath(*name.split("."))
        if any(source.is_relative_to(package) for source in self.sources):  # a package without __init__.py
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = [str(package)]
            return spec
        return None

    def _has_own(self, name: str) -> bool:
        top_name = name.partition(".")[0]
        return top_name in self._top_names or top_name in self._modules

    def _lies_in_own_folder(self, name: str) -> bool:
        """For modules that the source does not show: those of a pickle, or of a folder added to `sys.path`."""
        top_name = name.partition(".")[0]
        spec = getattr(sys.modules.get(top_name), "__dict__", {}).get("__spec__")
        if top_name in RESERVED_NAMES or not isinstance(spec, ModuleSpec):
            return False
        places = spec.submodule_search_locations or [spec.origin or ""]
        folders = {self.folder, *(Path(entry).resolve() for entry in self._added_paths)}
        return any(Path(place).is_absolute() and Path(place).parent.resolve() in folders for place in places)


class _FreshLoader(SourceFileLoader):
    """Never uses a .pyc file, which passes for current after an edit of equal size within the same second."""

    def __init__(self, name: str, file: Path, neighbours: Neighbours) -> None:
        super().__init__(name, str(file))
        self._neighbours = neighbours

    def get_code(self, fullname: str) -> CodeType:
        source = self._neighbours.sources.get(Path(self.path))
        if source is None:
            source = self.get_data(self.path)
        return compile(source, self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        # An import inside `model()` runs for a worker's first seed only, so it must not use up that seed's numbers.
        with self._neighbours.seeded(self.name):
            super().exec_module(module)


def _top_name(file: Path, folder: Path) -> str:
    return file.relative_to(folder).parts[0].removesuffix(".py")
