"""A batch: inputs, targets and weights, each a tensor or a tuple or dict of tensors."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from repro.data.tensors import as_targets, as_tensor
from repro.errors import ReproError

Values = Tensor | tuple[Tensor, ...] | dict[str, Tensor]

MOST_ARRAYS = 32  # in a list that stands for several inputs; a longer one is a list of rows


def tensors_of(values: Values | None) -> list[Tensor]:
    if values is None:
        return []
    if isinstance(values, Tensor):
        return [values]
    return list(values.values() if isinstance(values, dict) else values)


def mapped(change: Callable[[Any], Tensor], values: Any) -> Values:
    """The same tuple, dict or single value, with `change` applied to each part."""
    if isinstance(values, tuple):
        return tuple(change(part) for part in values)
    if isinstance(values, dict):
        return {name: change(part) for name, part in values.items()}
    return change(values)


def joined(parts: Sequence[Values]) -> Values:
    """The rows of all parts, one after the other."""
    columns = zip(*(tensors_of(part) for part in parts), strict=True)
    return mapped(lambda _: torch.cat(next(columns)), parts[0])


@dataclass(frozen=True, eq=False, slots=True)
class Batch:
    """Some samples. Every tensor has one row for each."""

    inputs: Values
    targets: Values
    weights: Values | None = None

    @classmethod
    def of(cls, parts: Sequence[Any]) -> Self:
        """From `(inputs, targets)` or `(inputs, targets, weights)`, as a user gives them."""
        inputs, targets = _grouped(parts[0], parts[1])
        weights = None
        if len(parts) == 3 and parts[2] is not None:
            weights = mapped(lambda part: as_tensor(part, "sample weights").float(), _grouped(parts[2], targets)[0])
        batch = cls(
            mapped(lambda part: as_tensor(part, "inputs"), inputs),
            mapped(lambda part: as_targets(part, "targets"), targets),
            weights,
        )
        batch.check_rows()
        return batch

    def check_rows(self) -> None:
        tensors = self.tensors()
        if not tensors_of(self.inputs) or not tensors_of(self.targets) or not all(t.numel() for t in tensors):
            raise ReproError(f"The data is empty: it has {self._shapes()}. Check how it is loaded, filtered and split.")
        if not all(tensor.dim() for tensor in tensors) or len({len(tensor) for tensor in tensors}) > 1:
            what = "one target" if self.weights is None else "one target and one weight"
            raise ReproError(f"The data has {self._shapes()}. Give {what} for each input.")

    def __len__(self) -> int:
        return tensors_of(self.inputs)[0].shape[0]

    def __getitem__(self, rows: slice) -> Self:
        return self.map(lambda tensor: tensor[rows])

    def take(self, rows: Tensor) -> Self:
        """A copy of these rows."""
        return self.map(lambda tensor: tensor.index_select(0, rows.to(tensor.device)))

    def to(self, device: torch.device) -> Self:
        return self.map(lambda tensor: tensor.to(device))

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        """`change` gets the tensors in the order of `tensors`."""
        inputs = mapped(change, self.inputs)
        targets = mapped(change, self.targets)
        weights = None if self.weights is None else mapped(change, self.weights)
        return type(self)(inputs, targets, weights)

    def tensors(self) -> list[Tensor]:
        return [*tensors_of(self.inputs), *tensors_of(self.targets), *tensors_of(self.weights)]

    def filled_with(self, tensors: Iterable[Tensor]) -> Self:
        """A batch of the same form. This undoes `tensors`."""
        remaining = iter(tensors)
        return self.map(lambda _: next(remaining))

    @property
    def bytes_per_sample(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors()) // len(self)

    def _shapes(self) -> str:
        parts = {"inputs": self.inputs, "targets": self.targets, "weights": self.weights}
        described = [
            f"{name} of shape {' and '.join(str(tuple(tensor.shape)) for tensor in tensors_of(values))}"
            for name, values in parts.items()
            if values is not None
        ]
        return " and ".join(described)


def as_inputs(values: Any, like: Values, what: str) -> Values:
    """Inputs without targets, in the form and on the device of those that the model was trained on."""
    if isinstance(like, dict):
        parts = iter([values[name] for name in like])
    else:
        parts = iter([values] if isinstance(like, Tensor) else values)

    def converted(example: Tensor) -> Tensor:
        tensor = as_tensor(next(parts), what).to(example.device)
        return tensor.float() if example.is_floating_point() else tensor

    return mapped(converted, like)


def _grouped(inputs: Any, targets: Any) -> tuple[Any, Any]:
    """Each as a tuple or dict if it holds several arrays.

    A list of arrays may be several inputs, as in Keras, or the rows of one. The number of targets tells which.
    """
    readings = [(first, second) for first in _readings(inputs) for second in _readings(targets)]
    for first, second in readings:
        if len(_lengths(first) | _lengths(second)) == 1:
            return first, second
    return readings[0]


def _readings(values: Any) -> list[Any]:
    if isinstance(values, Mapping):
        return [dict(values)]
    if not isinstance(values, tuple | list):
        return [values]
    if 0 < len(values) <= MOST_ARRAYS and all(getattr(part, "ndim", 0) > 0 for part in values):
        several = tuple(values) if len(values) > 1 else values[0]
        return [several, list(values)]
    return [list(values)]


def _lengths(values: Any) -> set[int]:
    if isinstance(values, dict):
        values = tuple(values.values())
    parts = values if isinstance(values, tuple) else (values,)
    return {_length(part) for part in parts}


def _length(array: Any) -> int:
    if getattr(array, "ndim", 0):
        return int(array.shape[0])
    return len(array) if isinstance(array, Sequence) else 0
