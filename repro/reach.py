"""Walk all that a Python value reaches: its attributes, and the closures and globals of the user's code in it."""

import hashlib
import pickle
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType

import cloudpickle

_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), f"{Path(__file__).parent}/")

# Sees each object. It returns what stands for the object in the digest, or None to have the walk go into it.
Visitor = Callable[[object], object]


class Walker:
    """Pickling does the walking, since it knows what each kind of object holds."""

    def __init__(self) -> None:
        self._modules = list(_users_modules())

    def digest(self, value: object, visit: Visitor) -> bytes | None:
        """A hash of all that `value` reaches. None if that includes something opaque, such as a generator."""
        pickler = _HashingPickler(visit)
        with ExitStack() as undo:
            # Or only the names of these modules' classes and functions would be seen, and none of their variables.
            registered = cloudpickle.list_registry_pickle_by_value()
            for module in self._modules:
                if module.__name__ not in registered and sys.modules.get(module.__name__) is module:
                    cloudpickle.register_pickle_by_value(module)
                    undo.callback(cloudpickle.unregister_pickle_by_value, module)
            try:
                pickler.dump(value)
            except (TypeError, ValueError, RuntimeError, NotImplementedError, pickle.PicklingError):
                return None
        return pickler.hash.digest()


class _HashingPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, visit: Visitor) -> None:
        self.hash = hashlib.sha256()
        self._visit = visit
        super().__init__(self)

    def write(self, content: bytes) -> None:
        self.hash.update(content)

    def persistent_id(self, value: object) -> object:
        return self._visit(value)


def _users_modules() -> Iterator[ModuleType]:
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or not file.startswith("/") or "/site-packages/" in file:
            continue
        if "/dist-packages/" not in file and not file.startswith(_LIBRARY_FOLDERS) and module.__name__ == name:
            yield module
