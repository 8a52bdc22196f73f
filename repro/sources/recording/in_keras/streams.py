"""Take a `tf.data.Dataset` or a `Sequence` apart into its rows, and the operations that order and batch them."""

import time
from typing import Any, Dict, Iterable, List, Optional, Tuple

import numpy as np

from . import data
from .data import Batch
from .library import Library, flattened, mapped
from .report import Document, Refusal

MOST_BYTES = 2**30
MOST_SECONDS = 60
BATCHES_READ_AGAIN = 3
ROWS_READ_AGAIN = 200

Whole = Tuple[List[Any], List[Document]]  # the inputs, targets and weights of all rows, and the operations

_CHANGES = "changes from one epoch to the next, as with random augmentation"
_CHANGE_NOTHING = ("Prefetch", "Options", "AssertCardinality")
_MAPS = ("Map", "ParallelMap")
_BATCHES = ("Batch", "ParallelBatch")
_COUNTED = ("Repeat", "Take", "Skip")


class Streams:
    def __init__(self, library: Library) -> None:
        self._library = library
        self._read: Dict[int, Tuple[Any, Whole]] = {}  # by a data set's id

    def kind_of(self, source: Any) -> str:
        if data.is_dataset(self._library, source):
            return "dataset"
        if data.is_sequence(self._library, source):
            return "sequence"
        return "generator" if data.is_stream(self._library, source) else "arrays"

    def whole(self, source: Any, shuffle: bool) -> Whole:
        """`shuffle` is the argument of `fit`. A Refusal says what stands in the way, as it would follow "data that"."""
        kind = self.kind_of(source)
        if kind == "sequence":
            return _sequence(source, shuffle)
        if kind == "generator":
            raise Refusal("comes from a generator")
        if id(source) not in self._read:
            self._read[id(source)] = source, _dataset(source)
        return self._read[id(source)][1]


def _dataset(dataset: Any) -> Whole:
    stages: List[Any] = []  # the last ones, which leave each row to itself
    while _is_understood(dataset, stages):
        stages.insert(0, dataset)
        dataset = dataset._input_dataset
    while stages and _kind(stages[0]) in ("Take", "Skip"):  # what is cut off need not be read
        dataset = stages.pop(0)
    if data.dataset_shuffles(dataset):
        raise Refusal("is shuffled before it is cut up, filtered or joined")
    if any(map(_draws, stages)):
        raise Refusal(_CHANGES)
    operations = [operation for operation in map(_operation, stages) if operation]
    is_batched = not any(_kind(stage) in _BATCHES for stage in stages)

    def in_order(start: Any) -> Any:
        for stage in stages:
            if _kind(stage) in _MAPS:
                start = start.map(stage._map_func._func)
            elif _kind(stage) in _BATCHES:
                start = start.batch(stage._batch_size)
        return start

    if int(getattr(dataset, "cardinality", int)()) == -1:
        raise Refusal("has no end")
    # Other batches must give the same rows, or else a map draws at random or looks across its batch.
    start = dataset.take(BATCHES_READ_AGAIN if is_batched else ROWS_READ_AGAIN)
    first, again = _batches(in_order(start)), _batches(in_order(start.skip(1)))
    skipped = data.row_count(first[0]) if is_batched else 1
    if again and not _are_close(data.taken(_joined(first), slice(skipped, None)), _joined(again)):
        raise Refusal(_CHANGES)
    batches = _batches(in_order(dataset))
    rows = _joined(batches)
    if is_batched:
        operations.insert(0, _batching(batches))
    return list(rows), operations


def _kind(dataset: Any) -> str:
    return type(dataset).__name__.strip("_").replace("Dataset", "")


def _is_understood(dataset: Any, later: List[Any]) -> bool:
    """A cache is not, since it freezes what comes before it."""
    kind = _kind(dataset)
    if kind == "Shuffle":
        return dataset._reshuffle_each_iteration is not False
    if kind in _BATCHES:  # an earlier one makes windows
        return not any(_kind(stage) in _BATCHES for stage in later)
    return kind in (*_CHANGE_NOTHING, *_MAPS, *_COUNTED)


def _draws(stage: Any) -> bool:
    if _kind(stage) not in _MAPS:
        return False
    kinds = [operation.type for operation in stage._map_func.function.graph.get_operations()]
    return any(kind.startswith("Random") for kind in kinds)


def _operation(stage: Any) -> Optional[Document]:
    kind = _kind(stage)
    if kind == "Shuffle":
        return {"name": "shuffle", "number": _count(stage._buffer_size)}
    if kind in _BATCHES:
        return {"name": "batch", "number": int(stage._batch_size), "drop_remainder": bool(stage._drop_remainder)}
    if kind in _COUNTED:
        return {"name": kind.lower(), "number": _count(stage._count)}
    return None


def _count(tensor: Any) -> Optional[int]:
    """A negative one stands for all."""
    return int(tensor) if int(tensor) >= 0 else None


def _sequence(sequence: Any, shuffle: bool) -> Whole:
    def one_pass() -> List[Batch]:
        return _batches(sequence[index] for index in range(len(sequence)))

    first = one_pass()
    sequence.on_epoch_end()
    second = one_pass()
    rows = _joined(first)
    operations = [_batching(first)]
    if _contents(first) == _contents(second):
        if shuffle or not _are_close(rows, _joined(second)):
            operations.append({"name": "shuffle"})
    elif _contents(zip(*flattened(rows))) == _contents(zip(*flattened(_joined(second)))):
        operations.insert(0, {"name": "shuffle"})
        if shuffle and data.row_count(first[-1]) < data.row_count(first[0]):  # the short batch may come anywhere
            operations.append({"name": "shuffle"})
    else:
        raise Refusal(_CHANGES)
    return list(rows), operations


def _contents(items: Iterable[Any]) -> List[int]:
    """The same for any order of the items."""
    return sorted(hash(b"".join(array.tobytes() for array in flattened(item))) for item in items)


def _batches(stream: Iterable[Any]) -> List[Batch]:
    batches = []
    size = 0
    deadline = time.monotonic() + MOST_SECONDS
    for item in stream:
        batches.append(data.as_batch(item))
        size += sum(array.nbytes for array in flattened(batches[-1]))
        if size > MOST_BYTES or time.monotonic() > deadline:
            raise Refusal(f"has more than {MOST_BYTES >> 30} GiB, or takes more than {MOST_SECONDS} s to read")
    return batches


def _joined(batches: List[Batch]) -> Any:
    if len({tuple(array.shape[1:] for array in flattened(batch)) for batch in batches}) > 1:
        raise Refusal("has batches of different shapes")
    return mapped(lambda *parts: np.concatenate(parts), *batches)


def _batching(batches: List[Batch]) -> Document:
    sizes = [data.row_count(batch) for batch in batches]
    if any(size != max(sizes) for size in sizes[:-1]):
        raise Refusal("has batches of different sizes")
    return {"name": "batch", "number": sizes[0]}


def _are_close(rows: Any, others: Any) -> bool:
    pairs = zip(flattened(rows), flattened(others))
    return all(one.shape == other.shape and np.allclose(one, other, equal_nan=True) for one, other in pairs)
