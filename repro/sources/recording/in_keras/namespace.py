"""The source's global names. One that a failed statement would have defined or changed is spoiled."""

import inspect
import itertools
from typing import Any, Dict, Iterable, List, Optional, Tuple

import numpy as np

MOST_ITEMS = 200  # that are looked at in a container
_IMMUTABLE = (bool, int, float, str, bytes, type(None), np.generic)


class Spoiled(BaseException):
    """Ends a statement that needs something spoiled. The source's `except Exception` lets it through."""


class Namespace(Dict[str, Any]):
    """A spoiled name is taken out, so that using it fails wherever that happens, and defining it again mends it."""

    def __init__(self) -> None:
        super().__init__()
        self.touched: Optional[str] = None  # the cause of the spoiled thing that the running statement has used
        self._causes: Dict[str, str] = {}
        self._objects: Dict[int, Tuple[Any, str]] = {}

    def __missing__(self, name: str) -> Any:
        if name not in self._causes:
            raise KeyError(name)
        raise self.stop(self._causes[name])

    def stop(self, cause: str) -> Spoiled:
        self.touched = self.touched or cause
        return Spoiled(cause)

    def cause_for(self, things: Iterable[Any]) -> Optional[str]:
        return next((self._objects[id(thing)][1] for thing in things if id(thing) in self._objects), None)

    def spoil_names(self, names: Iterable[str], cause: str) -> None:
        for name in names:
            self.pop(name, None)
            self._causes[name] = cause

    def spoil_objects(self, names: Iterable[str], cause: str) -> None:
        """Also spoils the other names of these objects, and of views of them, and the containers that hold them."""
        values = [self[name] for name in names if name in self]
        objects = [item for value in values for item in with_contents(value, 1) if is_changeable(item)]
        objects += [layer for item in objects if hasattr(type(item), "compile") for layer in item.layers]
        self._objects.update((id(item), (item, cause)) for item in objects)
        identities = {id(item) for item in objects}
        arrays = [item for item in objects if isinstance(item, np.ndarray)]

        def is_affected(item: Any) -> bool:
            is_view = isinstance(item, np.ndarray) and any(np.may_share_memory(item, array) for array in arrays)
            return is_view or id(item) in identities

        if objects:
            own = [name for name in self if not name.startswith("__")]
            self.spoil_names([name for name in own if any(map(is_affected, with_contents(self[name], 2)))], cause)


def is_changeable(value: Any) -> bool:
    is_code = inspect.ismodule(value) or inspect.isroutine(value) or inspect.isclass(value)
    return not is_code and not isinstance(value, _IMMUTABLE)


def with_contents(value: Any, depth: int) -> List[Any]:
    items = value.values() if isinstance(value, dict) else value
    if depth == 0 or not isinstance(value, (dict, list, tuple)):
        return [value]
    return [value, *(part for item in itertools.islice(items, MOST_ITEMS) for part in with_contents(item, depth - 1))]
