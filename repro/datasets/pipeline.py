"""Batches in the order that `tf.data` would give them."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

from repro.data.batch import Batch
from repro.errors import ReproError

Items = Iterator[Any]  # the numbers of rows, or lists of them once they are batched


class Pipeline:
    """A split that is shuffled, batched and repeated as `tf.data.Dataset.from_tensor_slices((x, y))` would be.

        Data(datasets.Pipeline(x, y).shuffle(1000).batch(32, drop_remainder=True).repeat())

    Each method returns a new pipeline, and their order matters as it does in TensorFlow.
    """

    def __init__(self, inputs: Any, targets: Any, weights: Any = None) -> None:
        self._rows = Batch.of((inputs, targets, weights))
        count = len(self._rows)
        self._count: float = count  # of the items in one pass
        self._items: Callable[[], Items] = lambda: iter(range(count))

    def shuffle(self, buffer_size: int) -> "Pipeline":
        """Draw each item from the next `buffer_size`, anew in each pass. A small buffer keeps much of the order."""
        _check_size("buffer_size", buffer_size)
        return self._with(lambda: _shuffled(self._items(), buffer_size), self._count)

    def batch(self, batch_size: int, drop_remainder: bool = False) -> "Pipeline":
        """Put consecutive rows together. The last batch may be short, unless it is dropped."""
        _check_size("batch_size", batch_size)

        def batches() -> Items:
            items = self._items()
            while batch := list(itertools.islice(items, batch_size)):
                if len(batch) == batch_size or not drop_remainder:
                    yield batch

        count = self._count / batch_size
        if math.isfinite(count):
            count = math.floor(count) if drop_remainder else math.ceil(count)
        return self._with(batches, count)

    def repeat(self, count: int | None = None) -> "Pipeline":
        """Make that many passes, or never end. An endless pipeline needs `steps_per_epoch` or `validation_steps`."""

        def passes() -> Items:
            for _ in itertools.count() if count is None else range(count):
                items = self._items()
                first = next(items, None)
                if first is None:
                    return
                yield first
                yield from items

        return self._with(passes, math.inf if count is None else self._count * count)

    def take(self, count: int) -> "Pipeline":
        """Only the first items."""
        return self._with(lambda: itertools.islice(self._items(), count), min(self._count, count))

    def skip(self, count: int) -> "Pipeline":
        """All but the first items."""
        return self._with(lambda: itertools.islice(self._items(), count, None), max(self._count - count, 0))

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        for item in self._items():
            rows = torch.tensor(item)
            if rows.dim() != 1:
                raise ReproError("A Pipeline must be batched exactly once. Call its batch(...) once.")
            batch = self._rows.take(rows)
            yield batch.inputs, batch.targets, batch.weights

    def _with(self, items: Callable[[], Items], count: float) -> "Pipeline":
        pipeline = object.__new__(_FinitePipeline if math.isfinite(count) else Pipeline)
        pipeline._rows, pipeline._items, pipeline._count = self._rows, items, count
        return pipeline


class _FinitePipeline(Pipeline):
    def __len__(self) -> int:
        return int(self._count)


def _check_size(name: str, size: int) -> None:
    if size < 1:
        raise ReproError(f"{name} must be at least 1, not {size!r}.")


def _shuffled(items: Items, buffer_size: int) -> Items:
    buffer = list(itertools.islice(items, buffer_size))
    while buffer:
        for index in torch.randint(2**62, (1024,)).tolist():
            if not buffer:
                return
            index %= len(buffer)
            buffer[index], buffer[-1] = buffer[-1], buffer[index]
            yield buffer.pop()
            buffer.extend(itertools.islice(items, 1))
