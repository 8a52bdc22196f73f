"""Read a map-style data set: one that has a length, and gives an (input, target) pair for an index."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from repro.data.randomness import global_random_state
from repro.data.tensors import as_targets, as_tensor
from repro.errors import ReproError

MAX_BYTES = 8 * 2**30  # of one data set, which is held in memory
ROWS_READ_TWICE = 4096


def read_whole(dataset: Any) -> tuple[Tensor, Tensor, bool]:
    """The inputs, the targets, and whether another reading would give other values."""
    if isinstance(dataset, DataLoader | IterableDataset | str) or not hasattr(dataset, "__getitem__"):
        raise ReproError(f"Data must be (inputs, targets) or a map-style data set, not {type(dataset).__name__}.")
    count = len(dataset)
    if not count:
        raise ReproError("The data set is empty. Check the path or the filter that it was made with.")
    before = global_random_state()
    size = count * sum(part.nbytes for part in _item(dataset, 0))
    if size > MAX_BYTES:
        raise ReproError(f"The data set takes {size / 2**30:.0f} GiB, over the limit of 8 GiB. Use a subset.")
    inputs, targets = read_rows(dataset, range(count))
    return inputs, targets, global_random_state() != before or _reads_differently(dataset, inputs, targets)


def read_rows(dataset: Any, indices: Sequence[int]) -> list[Tensor]:
    """Each item goes straight into its place, so that the data is never held twice."""
    columns: list[Tensor] = []
    for row, index in enumerate(indices):
        parts = _item(dataset, index)
        if not columns:
            columns = [part.new_empty(len(indices), *part.shape) for part in parts]
        for place, part in enumerate(parts):
            column = columns[place]
            if part.shape != column.shape[1:]:
                raise ReproError(
                    f"Item {index} of the data set has shape {tuple(part.shape)}, and item {indices[0]} has "
                    f"{tuple(column.shape[1:])}. Pad, cut or resize the items to one shape."
                )
            if part.dtype != column.dtype:  # a first target of 1 and a second of 0.5
                column = columns[place] = column.to(torch.promote_types(column.dtype, part.dtype))
            column[row] = part
    return columns


def _item(dataset: Any, index: int) -> tuple[Tensor, Tensor]:
    item = dataset[index]
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise ReproError("Each item of a data set must be an (input, target) pair. Give arrays as (inputs, targets).")
    return as_tensor(item[0], "inputs"), as_targets(item[1], "targets")


def _reads_differently(dataset: Any, inputs: Tensor, targets: Tensor) -> bool:
    """A generator of the data set's own leaves no other trace."""
    for index in range(0, len(inputs), len(inputs) // ROWS_READ_TWICE + 1):
        for again, first in zip(_item(dataset, index), (inputs[index], targets[index]), strict=True):
            if again.shape != first.shape or not torch.equal(again.nan_to_num(), first.nan_to_num()):
                return True
    return False
