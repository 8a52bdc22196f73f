"""All that a step holds outside its weights. A traced step is valid only while that stays the same."""

import pickle
import random
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from repro.accelerate.internals import gradient_hooks, times_written
from repro.accelerate.step import Traceable, Untraceable
from repro.reach import Walker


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
        self._walker = Walker()
        self.take()  # pickling caches things on classes the first time

    def take(self) -> Snapshot:
        step = self._step
        state = step.state()
        state_ids = {id(tensor) for tensor in state}
        marks: list[_TensorMark] = []

        def mark_tensor(value: object) -> int | None:
            if not isinstance(value, Tensor):
                return None
            written = 0 if id(value) in state_ids else times_written(value)
            layout = value.shape, value.stride(), value.dtype
            marks.append(_TensorMark(id(value), value.data_ptr(), layout, value.requires_grad, written, value.detach()))
            return len(marks)

        hooks = [gradient_hooks(tensor) for tensor in state]
        digest = self._walker.digest((step, vars(step.optimizer), hooks), mark_tensor)
        if digest is None:
            raise Untraceable("it holds a Python object whose changes cannot be seen, such as a generator")
        return Snapshot(digest, marks)


def python_random_state() -> bytes:
    """Changes whenever Python or NumPy draws a random number."""
    return pickle.dumps((random.getstate(), np.random.get_state()))
