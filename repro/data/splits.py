"""The data of a fit: as the user describes it, and ready to train on."""

import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from repro.data.batch import Batch, mapped
from repro.data.randomness import global_random_state
from repro.data.sources import Indexed, Source, Stream, Tensors, source_of
from repro.data.tensors import scaled
from repro.errors import ReproError

CPU = torch.device("cpu")


@dataclass(frozen=True, eq=False)
class Data:
    """The training data of a fit, with its validation and test data.

    Each split is one of these:

    - `(inputs, targets)` or `(inputs, targets, sample weights)`, as tensors, arrays, lists or pandas frames. Several
      inputs or targets go in a tuple or a dict.
    - A map-style data set of such samples, like torchvision's.
    - A `DataLoader`, another iterable of such batches, or a generator function that yields them.

    The `val_` metrics come from `validation`, or else from `test`, and the `test_` metrics the other way round.

        Data((x_train, y_train), test=(x_test, y_test), scale=255)
    """

    train: Any
    _: KW_ONLY
    validation: Any = None
    test: Any = None
    scale: float = 1
    """Inputs are divided by this, a batch at a time, so that images can stay bytes."""
    classes: Sequence[str] = ()
    """The names of the classes, for the report."""

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        """The same data with `change` applied to the scaled inputs of each whole split."""

        def changed(split: Any) -> tuple[Any, ...] | None:
            if split is None:
                return None
            source = source_of(split, CPU)
            if not source.is_in_memory:
                raise ReproError(
                    "Data.map would freeze a random transform or a stream. Put the change in the data set."
                )
            batch = source.preview
            inputs = mapped(lambda tensor: change(scaled(tensor, self.scale)), batch.inputs)
            return (inputs, batch.targets) if batch.weights is None else (inputs, batch.targets, batch.weights)

        return replace(
            self, train=changed(self.train), validation=changed(self.validation), test=changed(self.test), scale=1
        )


@dataclass(frozen=True, eq=False)
class Splits:
    """The data of one fit, ready to train on. `val` and `test` are one object where the data has only one of them."""

    train: Source
    val: Source | None = None
    test: Source | None = None
    scale: float = 1
    classes: Sequence[str] = ()
    is_drawn: bool = False  # the function that gave them took random numbers

    @classmethod
    def of(cls, given: Any, device: torch.device, validation_split: float = 0, sample_weight: Any = None) -> Self:
        """`given` is a `Data`, one split, or a function that returns either."""
        random_state = global_random_state()
        data = _as_data(given)
        is_drawn = global_random_state() != random_state

        def source(name: str) -> Source:
            split = getattr(data, name)
            if isinstance(split, Iterator) and callable(given):  # a generator, which only the function can renew
                return Stream(lambda: getattr(_as_data(given), name), device, is_generator=True)
            return source_of(split, device)

        train = source("train")
        val = None if data.validation is None else source("validation")
        test = None if data.test is None else source("test")
        if sample_weight is not None:
            train = _weighted(train, sample_weight, device)
        if validation_split:
            if val is not None:
                raise ReproError("The data has a validation set already. Leave out that or validation_split.")
            train, val = _cut(train, validation_split)
        return cls(train, val or test, test or val, data.scale, data.classes, is_drawn)

    @property
    def named(self) -> dict[str, Source]:
        sources = {"train": self.train, "val": self.val, "test": self.test}
        return {name: source for name, source in sources.items() if source}

    @cached_property
    def checksum(self) -> str:
        """Of the samples that are in memory."""
        checksum = 0
        for source in dict.fromkeys(self.named.values()):
            for tensor in source.preview.tensors():
                checksum = zlib.crc32(tensor.cpu().numpy().data, checksum)
        return f"{checksum:08x}"


def _as_data(given: Any) -> Data:
    data = given() if callable(given) else given
    return data if isinstance(data, Data) else Data(data)


def _weighted(train: Source, sample_weight: Any, device: torch.device) -> Tensors:
    if not train.is_in_memory or train.preview.weights is not None:
        raise ReproError(
            "sample_weight needs arrays without weights. Give the weights as the third part of each sample."
        )
    return Tensors(Batch.of((train.preview.inputs, train.preview.targets, sample_weight)).to(device))


def _cut(source: Source, validation_split: float) -> tuple[Source, Source]:
    """Keras cuts before it shuffles, and validates on the last rows."""
    if not isinstance(source, Indexed):
        raise ReproError("validation_split cannot cut a stream of batches. Give Data(..., validation=...).")
    cut = math.floor(source.rows * (1 - validation_split))
    if not 0 < cut < source.rows:
        raise ReproError(
            f"validation_split={validation_split} leaves none of {source.rows} rows on one side. Change it."
        )
    return source.part(0, cut), source.part(cut, source.rows)
