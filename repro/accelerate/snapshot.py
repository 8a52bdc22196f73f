"""All that a step holds outside its weights. A traced step is valid only while that stays the same."""

import hashlib
import pickle
import random
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

import cloudpickle
import numpy as np
from torch import Tensor

from repro.accelerate.internals import gradient_hooks, times_written
from repro.accelerate.step import Traceable, Untraceable

_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), f"{Path(__file__).parents[1]}/")


@dataclass(frozen=True)
class _TensorMark:
    """What a graph assumes of a tensor. The values of weights are not part of it."""

    identity: int
    address: int  # changes when `.data` is assigned
    layout: tuple[object, ...]
    requires_grad: bool
    times_written: int
    alive: Tensor = field(compare=False)  # so that nothing else can get the address


@dataclass(frozen=True)
class Snapshot:
    digest: bytes
    tensors: list[_TensorMark]


class Snapshots:
    """Takes snapshots of one step: its attributes, and the closures and globals of the user's code in it."""

    def __init__(self, step: Traceable) -> None:
        self._step = step
        self._modules = list(_users_modules())
        self.take()  # pickling caches things on classes the first time

    def take(self) -> Snapshot:
        step = self._step
        hooks = [gradient_hooks(tensor) for tensor in step.state()]
        pickler = _Marking({id(tensor) for tensor in step.state()})
        try:
            with _pickled_by_value(self._modules):
                pickler.dump((step, vars(step.optimizer), hooks))
        except (TypeError, RuntimeError, pickle.PicklingError) as error:
            raise Untraceable("it holds a Python object whose changes cannot be seen, such as a generator") from error
        return Snapshot(pickler.hash.digest(), pickler.marks)


def python_random_state() -> bytes:
    """Changes whenever Python or NumPy draws a random number."""
    return pickle.dumps((random.getstate(), np.random.get_state()))


class _Marking(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles into a hash, and sets tensors aside."""

    def __init__(self, state: set[int]) -> None:
        self.hash = hashlib.sha256()
        self.marks: list[_TensorMark] = []
        self._state = state
        super().__init__(self)

    def write(self, content: bytes) -> None:
        self.hash.update(content)

    def persistent_id(self, value: object) -> int | None:
        if not isinstance(value, Tensor):
            return None
        written = 0 if id(value) in self._state else times_written(value)
        layout = value.shape, value.stride(), value.dtype
        self.marks.append(
            _TensorMark(id(value), value.data_ptr(), layout, value.requires_grad, written, value.detach())
        )
        return len(self.marks)


def _users_modules() -> Iterator[ModuleType]:
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or not Path(file).is_absolute() or module.__name__ != name:
            continue
        installed = "/site-packages/" in file or "/dist-packages/" in file
        if not installed and not file.startswith(_LIBRARY_FOLDERS):
            yield module


@contextmanager
def _pickled_by_value(modules: list[ModuleType]) -> Iterator[None]:
    """Or only the names of their classes and functions would be seen, and none of their variables."""
    with ExitStack() as undo:
        already = cloudpickle.list_registry_pickle_by_value()
        for module in modules:
            if module.__name__ not in already and sys.modules.get(module.__name__) is module:
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
        yield
