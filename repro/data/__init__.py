"""A user's data, in whatever form it comes, as tensors."""

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from repro.data.items import read_rows, read_whole
from repro.data.tensors import as_targets, as_tensor, scaled
from repro.errors import ReproError


@dataclass(frozen=True, eq=False)
class Data:
    """Each split is `(inputs, targets)`, as tensors or arrays, or a map-style data set of such pairs.

    The `val_` figures come from `validation`, or else from `test`; the `test_` figures the other way round.
    """

    train: Any
    _: KW_ONLY
    validation: Any = None
    test: Any = None
    scale: float = 1  # inputs are divided by this, a batch at a time, so that images can stay bytes
    classes: Sequence[str] = ()

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        """The same data with `change` applied to the scaled inputs of each whole split."""

        def changed(source: Any) -> tuple[Tensor, Tensor] | None:
            if source is None:
                return None
            split = Split.of(source, self.scale)
            if split.redraw:
                raise ReproError(
                    "Data.map would freeze a data set's random transform. Put the change in the transform."
                )
            return change(scaled(split.inputs, self.scale)), split.targets

        train, validation, test = map(changed, (self.train, self.validation, self.test))
        return replace(self, train=train, validation=validation, test=test, scale=1)


@dataclass(frozen=True, eq=False)
class Split:
    inputs: Tensor
    targets: Tensor
    scale: float = 1
    redraw: Any = None  # the data set, if it transforms at random and so has to be read again each epoch
    first_row: int = 0  # of that data set

    @classmethod
    def of(cls, source: Any, scale: float) -> Self:
        redraw = None
        if isinstance(source, tuple | list) and len(source) == 2:
            inputs, targets = as_tensor(source[0], "inputs"), as_targets(source[1], "targets")
        else:
            inputs, targets, is_random = read_whole(source)
            redraw = source if is_random else None
        shapes = f"inputs of shape {tuple(inputs.shape)} and targets of shape {tuple(targets.shape)}"
        if not inputs.numel() or not targets.numel():
            raise ReproError(f"The data is empty: it has {shapes}. Check how it is loaded, filtered and split.")
        if not inputs.dim() or not targets.dim() or len(inputs) != len(targets):
            raise ReproError(f"The data has {shapes}. Give one target for each input.")
        return cls(inputs, targets, scale, redraw)

    def __len__(self) -> int:
        return len(self.inputs)

    def rows(self, start: int, stop: int | None = None) -> Self:
        inputs, targets = self.inputs[start:stop], self.targets[start:stop]
        return replace(self, inputs=inputs, targets=targets, first_row=self.first_row + start)

    def to(self, device: torch.device) -> Self:
        return replace(self, inputs=self.inputs.to(device), targets=self.targets.to(device))

    def read_again(self) -> Self:
        if self.redraw is None:
            return self
        inputs, targets = read_rows(self.redraw, range(self.first_row, self.first_row + len(self)))
        return replace(self, inputs=inputs, targets=targets).to(self.inputs.device)


@dataclass(frozen=True, eq=False)
class Splits:
    """The data of one fit, ready to train on."""

    train: Split
    val: Split | None
    test: Split | None
    classes: Sequence[str]
    checksum: str

    @classmethod
    def of(cls, source: Any, validation_split: float, device: torch.device) -> Self:
        data = source() if callable(source) else source
        data = data if isinstance(data, Data) else Data(data)
        train = Split.of(data.train, data.scale)
        val, test = (None if part is None else Split.of(part, data.scale) for part in (data.validation, data.test))
        if validation_split:
            # Keras cuts before it shuffles, and validates on the last rows.
            cut = math.floor(len(train) * (1 - validation_split))
            if val is not None or not 0 < cut < len(train):
                raise ReproError("validation_split needs data with no validation set, and rows on both sides of it.")
            train, val = train.rows(0, cut), train.rows(cut)
        checksum = 0
        for split in filter(None, (train, val, test)):
            for tensor in (split.inputs, split.targets):
                checksum = zlib.crc32(tensor.cpu().numpy().data, checksum)
        val, test = (split and split.to(device) for split in (val, test))
        return cls(train.to(device), val or test, test or val, data.classes, f"{checksum:08x}")
