"""Read a map-style data set: one that has a length, and gives a sample for an index."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from repro.data.batch import Batch, mapped
from repro.data.tensors import as_targets, as_tensor
from repro.errors import ReproError

ROWS_READ_TWICE = 4096


def read_rows(dataset: Any, indices: Sequence[int]) -> Batch:
    """Each item goes straight into its place, so that the data is never held twice."""
    first = _item(dataset, indices[0])
    columns = [part.new_empty(len(indices), *part.shape) for part in first.tensors()]
    for row, index in enumerate(indices):
        parts = (_item(dataset, index) if row else first).tensors()
        for place, (part, column) in enumerate(zip(parts, columns, strict=True)):
            if part.shape != column.shape[1:]:
                raise ReproError(
                    f"Item {index} of the data set has shape {tuple(part.shape)}, and item {indices[0]} has "
                    f"{tuple(column.shape[1:])}. Pad, cut or resize the items to one shape."
                )
            if part.dtype != column.dtype:  # a first target of 1 and a second of 0.5
                columns[place] = column.to(torch.promote_types(column.dtype, part.dtype))
            columns[place][row] = part
    return first.filled_with(columns)


def reads_differently(dataset: Any, first_reading: Batch) -> bool:
    """A generator of the data set's own leaves no other trace."""
    count = len(first_reading)
    for index in range(0, count, count // ROWS_READ_TWICE + 1):
        for again, first in zip(_item(dataset, index).tensors(), first_reading.tensors(), strict=True):
            if not torch.equal(again.nan_to_num(), first[index].nan_to_num()):
                return True
    return False


def _item(dataset: Any, index: int) -> Batch:
    """One sample, whose tensors have no axis for the batch."""
    item = dataset[index]
    if not isinstance(item, tuple | list) or len(item) not in (2, 3):
        raise ReproError("Each item of a data set must be an (input, target) pair. Give arrays as (inputs, targets).")
    inputs = mapped(lambda part: as_tensor(part, "inputs"), _parts(item[0]))
    targets = mapped(lambda part: as_targets(part, "targets"), _parts(item[1]))
    if len(item) == 2:
        return Batch(inputs, targets)
    return Batch(inputs, targets, mapped(_as_weight, _parts(item[2])))


def _parts(values: Any) -> Any:
    """A tuple or dict stands for several inputs or targets, and a list for one array."""
    return dict(values) if isinstance(values, Mapping) else values


def _as_weight(value: Any) -> Tensor:
    return as_tensor(value, "sample weights").float()
