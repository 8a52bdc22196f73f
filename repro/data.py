"""A user's data, in whatever form it comes, as tensors."""

import math
import pickle
import random
import zlib
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, default_collate

from repro.errors import ReproError

MAX_BYTES = 8 * 2**30  # of one map-style data set, which is held in memory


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

    @classmethod
    def of(cls, source: Any, scale: float) -> Self:
        redraw = None
        if isinstance(source, tuple | list) and len(source) == 2:
            inputs, targets = source
        else:
            before = random_state()
            inputs, targets = _read(source)
            redraw = source if random_state() != before else None
        labels = as_tensor(targets)  # torch's losses take neither bytes nor booleans
        labels = (
            labels.long() if labels.dtype == torch.uint8 else labels.float() if labels.dtype == torch.bool else labels
        )
        split = cls(as_tensor(inputs), labels, scale, redraw)
        if not split.inputs.dim() or not split.targets.dim() or not 0 < len(split.inputs) == len(split.targets):
            shapes = f"inputs of shape {tuple(split.inputs.shape)} and targets of shape {tuple(split.targets.shape)}"
            raise ReproError(f"The data has {shapes}. Give one target for each input, and at least one of each.")
        return split

    def __len__(self) -> int:
        return len(self.inputs)

    def rows(self, start: int, stop: int | None = None) -> Self:
        return replace(self, inputs=self.inputs[start:stop], targets=self.targets[start:stop], redraw=None)

    def to(self, device: torch.device) -> Self:
        return replace(self, inputs=self.inputs.to(device), targets=self.targets.to(device))

    def for_next_epoch(self) -> Self:
        if self.redraw is None:
            return self
        return replace(self.of(self.redraw, self.scale).rows(0, len(self)), redraw=self.redraw).to(self.inputs.device)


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
            train, val = replace(train.rows(0, cut), redraw=train.redraw), train.rows(cut)
        checksum = 0
        for split in filter(None, (train, val, test)):
            for tensor in (split.inputs, split.targets):
                checksum = zlib.crc32(tensor.cpu().numpy().data, checksum)
        val, test = (split and split.to(device) for split in (val, test))
        return cls(train.to(device), val or test, test or val, data.classes, f"{checksum:08x}")


def scaled(inputs: Tensor, scale: float) -> Tensor:
    """Inputs as the model takes them. Integers other than bytes are indices, and stay so."""
    if scale != 1:
        return inputs.float() / scale
    return inputs.float() if inputs.dtype in (torch.uint8, torch.bool) else inputs


def as_tensor(values: Any) -> Tensor:
    """Floats become float32, as in Keras, and whole numbers int64, as torch's losses and embeddings need."""
    try:
        tensor = values.detach() if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
    except (TypeError, ValueError) as error:
        raise ReproError(f"The data must be one rectangular array of numbers ({error})") from None
    if tensor.dtype not in (torch.uint8, torch.bool):
        tensor = tensor.float() if tensor.is_floating_point() else tensor.long()
    return tensor.contiguous()


def random_state() -> tuple[object, ...]:
    """Changes whenever Python, NumPy or torch draws a random number on the CPU."""
    return random.getstate(), pickle.dumps(np.random.get_state()), torch.get_rng_state().numpy().tobytes()


def _read(dataset: Any) -> tuple[Tensor, Tensor]:
    if isinstance(dataset, DataLoader | IterableDataset) or not hasattr(dataset, "__getitem__") or not len(dataset):
        raise ReproError(f"Data must be (inputs, targets) or a map-style data set, not {type(dataset).__name__}.")
    if not isinstance(first := dataset[0], tuple | list) or len(first) != 2:
        raise ReproError("Each item of a data set must be an (input, target) pair. Give arrays as (inputs, targets).")
    if hasattr(first[0], "getbands"):
        raise ReproError("The data set gives PIL images. Pass it transform=torchvision.transforms.ToTensor().")
    if (size := len(dataset) * as_tensor(first[0]).nbytes) > MAX_BYTES:
        raise ReproError(f"The data set takes {size / 2**30:.0f} GiB, over the limit of 8 GiB. Use a subset.")
    inputs, targets = default_collate([dataset[index] for index in range(len(dataset))])
    return inputs, targets
