"""Where batches come from: tensors in memory, a data set that is read as needed, or a stream."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from repro.data.batch import Batch
from repro.data.items import read_rows, reads_differently
from repro.data.randomness import global_random_state
from repro.errors import ReproError

# Several batches are gathered at once, since a small step takes less time than gathering its batch.
SAMPLES_IN_A_STRETCH = 2000
BYTES_IN_A_STRETCH = 2**25
MOST_BYTES_HELD = 8 * 2**30  # a larger map-style data set is read anew in each epoch
ROWS_IN_A_PREVIEW = 64


class Stretch(NamedTuple):
    """Consecutive batches, in one piece. The last of them may be short."""

    samples: Batch
    batch_size: int

    @property
    def steps(self) -> int:
        return math.ceil(len(self.samples) / self.batch_size)


class Source(ABC):
    """One split of the data."""

    preview: Batch  # the samples that are in memory: all of them, or the first few
    is_generator: bool = False  # the user gave one, which Keras cannot rewind
    origin: object = None  # the user's object, if it is read again during training

    @property
    def is_in_memory(self) -> bool:
        return self.origin is None

    @property
    @abstractmethod
    def rows(self) -> int | None:
        """How many samples it has. A stream does not say."""

    @abstractmethod
    def steps(self, batch_size: int) -> int | None:
        """How many batches one pass has, if that is known."""

    @abstractmethod
    def stretches(self, batch_size: int, order: Tensor | None = None) -> Iterator[Stretch]:
        """One pass over the data. A stream keeps its own batches and its own order."""


class Indexed(Source):
    """Samples that can be read in any order."""

    @property
    @abstractmethod
    def rows(self) -> int: ...

    @abstractmethod
    def take(self, rows: Tensor) -> Batch: ...

    @abstractmethod
    def part(self, start: int, stop: int) -> "Indexed": ...

    def steps(self, batch_size: int) -> int:
        return math.ceil(self.rows / batch_size)

    def stretches(self, batch_size: int, order: Tensor | None = None) -> Iterator[Stretch]:
        if order is None:
            order = torch.arange(self.rows)
        if batch_size >= self.rows:
            yield Stretch(self.take(order), self.rows)
            return
        samples = min(SAMPLES_IN_A_STRETCH, BYTES_IN_A_STRETCH / self.preview.bytes_per_sample)
        for rows in order.split(batch_size * math.ceil(samples / batch_size)):
            yield Stretch(self.take(rows), batch_size)


@dataclass(eq=False)
class Tensors(Indexed):
    preview: Batch

    @property
    def rows(self) -> int:
        return len(self.preview)

    def take(self, rows: Tensor) -> Batch:
        return self.preview.take(rows)

    def part(self, start: int, stop: int) -> "Tensors":
        return Tensors(self.preview[start:stop])


class Items(Indexed):
    """Rows of a map-style data set that transforms at random, or that is too large to hold."""

    def __init__(self, dataset: Any, indices: range, device: torch.device) -> None:
        self.origin = dataset
        self._indices = indices
        self._device = device
        self.preview = self.take(torch.arange(min(len(indices), ROWS_IN_A_PREVIEW)))

    @property
    def rows(self) -> int:
        return len(self._indices)

    def take(self, rows: Tensor) -> Batch:
        return read_rows(self.origin, [self._indices[row] for row in rows.tolist()]).to(self._device)

    def part(self, start: int, stop: int) -> "Items":
        return Items(self.origin, self._indices[start:stop], self._device)


class Stream(Source):
    """Batches from a `DataLoader` or another iterable, or from a function that returns one for each pass."""

    def __init__(
        self, origin: Iterable[Any] | Callable[[], Iterable[Any]], device: torch.device, *, is_generator: bool = False
    ) -> None:
        self.origin = origin
        self.is_generator = is_generator
        self._device = device
        self.preview = next(self._batches())

    @property
    def rows(self) -> None:
        return None

    def steps(self, batch_size: int) -> int | None:
        loads_a_stream = isinstance(getattr(self.origin, "dataset", None), IterableDataset)
        return len(self.origin) if isinstance(self.origin, Sized) and not loads_a_stream else None

    def stretches(self, batch_size: int, order: Tensor | None = None) -> Iterator[Stretch]:
        for batch in self._batches():
            yield Stretch(batch, max(len(batch), len(self.preview)))

    def _batches(self) -> Iterator[Batch]:
        origin: Any = self.origin
        is_empty = True
        for parts in origin() if callable(origin) else origin:
            if not isinstance(parts, tuple | list) or len(parts) not in (2, 3):
                raise ReproError("Each batch of a DataLoader or another iterable must be a pair (inputs, targets).")
            is_empty = False
            # A copy, since a generator may fill one buffer again, and a model may change its inputs in place.
            yield Batch.of(parts).map(lambda tensor: tensor.to(self._device, copy=True))
        if is_empty:
            raise ReproError(
                "The data is empty: its iterable gave no batch. If it can be read only once, give a function that "
                "makes it anew."
            )


def source_of(split: Any, device: torch.device) -> Source:
    """The source for one split, in whichever form the user gave it."""
    is_pair = isinstance(split, tuple | list) and len(split) == 2
    is_triple = isinstance(split, tuple) and len(split) == 3
    if is_pair or is_triple:
        return Tensors(Batch.of(split).to(device))
    if isinstance(split, Iterator):
        raise ReproError("A generator can be read only once, and each seed needs it. Give the function that makes it.")
    if isinstance(split, DataLoader | IterableDataset) or callable(split):
        return Stream(split, device)
    if not isinstance(split, str | dict) and not hasattr(split, "ndim"):  # an array or a frame has no targets
        if hasattr(split, "__getitem__") and isinstance(split, Sized):
            return _map_style_source(split, device)
        if isinstance(split, Iterable):
            return Stream(split, device)
    raise ReproError(f"Data must be (inputs, targets), a data set or a DataLoader, not {type(split).__name__}.")


def _map_style_source(dataset: Any, device: torch.device) -> Indexed:
    """Held in memory, unless that would freeze a random transform or take too much of it."""
    indices = range(len(dataset))
    if not indices:
        raise ReproError("The data set is empty. Check the path or the filter that it was made with.")
    before = global_random_state()
    items = Items(dataset, indices, device)
    if global_random_state() != before or items.rows * items.preview.bytes_per_sample > MOST_BYTES_HELD:
        return items
    whole = read_rows(dataset, indices)
    if global_random_state() != before or reads_differently(dataset, whole):
        return items
    return Tensors(whole.to(device))
