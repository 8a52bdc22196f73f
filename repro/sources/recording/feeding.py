"""Where a fit's data came from: its arrays, how they were batched, and the statements that ran before."""

from typing import Literal

from msgspec import Struct


class Column(Struct, frozen=True):
    """One array of a split."""

    argument: str  # of `fit` or `evaluate`
    path: tuple[int | str, ...]  # where it is in that argument, or in the argument's batches
    shape: tuple[int, ...]
    file: str | None  # a .npy file that is named after its contents; None if it is too large to keep
    divisor: int | None = None  # the file has bytes, and the array is their float32 quotient by this
    is_list: bool = False
    variable: str | None = None  # a name that it had at the call


class Operation(Struct, frozen=True):
    """A call of one of the methods of `datasets.Pipeline`."""

    name: Literal["shuffle", "batch", "repeat", "take", "skip"]
    number: int | None = None
    drop_remainder: bool = False


class Rows(Struct, frozen=True):
    """One split. The arrays of a stream are one whole pass, in the order that it has before `operations`."""

    kind: Literal["arrays", "dataset", "sequence", "generator"]
    cell: int
    inputs: tuple[Column, ...] = ()
    targets: tuple[Column, ...] = ()
    weights: tuple[Column, ...] = ()
    operations: tuple[Operation, ...] = ()
    steps: int | None = None  # the batches that the call asked for
    obstacle: str | None = None  # what it does that no array can hold, as it would follow "data that"

    @property
    def columns(self) -> tuple[Column, ...]:
        return (*self.inputs, *self.targets, *self.weights)


class Feeding(Struct, frozen=True):
    train: Rows
    validation: Rows | None
    evaluations: list[Rows]  # what `evaluate` was given with the weights of this fit
    validation_split: float
    has_tensorflow_seed: bool
