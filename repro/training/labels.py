"""Labels and tokens that a model cannot take. torch gives a meaningless loss for some, and an obscure error for others.

The samples with the extreme values go through the model and the loss, and the torch functions that get them are
watched. So it does not matter how the loss is written, or whether it recodes its labels first.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from repro.data.batch import Batch, tensors_of
from repro.errors import ReproError
from repro.keras.losses import Loss
from repro.keras.objective import Objective
from repro.training.step import Step

ROUNDING_OF_A_SCALER = 1e-6
MOST_COLUMNS = 100  # that may each hold indices for an embedding of their own


@torch.no_grad()
def check_labels(step: Step, objective: Objective, samples: Batch, split: str, batch_size: int) -> None:
    for head in objective.heads:
        if isinstance(head.loss, Loss) and head.loss.name == "sparse_categorical_crossentropy":
            _check_whole_numbers(head.part(samples.targets), split)
    rows = _extreme_rows(samples)
    with _Watch(split):
        for start in range(0, len(rows), batch_size):
            # Never a batch of one, which a model may squeeze away.
            step.forward(samples.take(rows[max(start - 1, 0) : start + batch_size + 1]), training=False)


def _check_whole_numbers(labels: Tensor, split: str) -> None:
    """Keras's loss takes class numbers as floats, and cuts their fractions off."""
    is_one_hot = labels.dim() > 1 and labels.shape[-1] > 1
    if labels.is_floating_point() and not is_one_hot and not labels.eq(labels.round()).all():
        raise ReproError(
            f"The {split} targets are not whole numbers, so they name no classes. "
            "Give class numbers, or use a loss for regression."
        )


def _extreme_rows(samples: Batch) -> Tensor:
    rows = [0, len(samples) - 1]
    inputs = [tensor for tensor in tensors_of(samples.inputs) if tensor.dim() <= 2]
    for tensor in (*inputs, *tensors_of(samples.targets)):
        if tensor.dtype == torch.bool:
            continue
        columns = tensor.reshape(len(tensor), -1)
        rows += [int(columns.amin(1).argmin()), int(columns.amax(1).argmax())]
        if tensor.dtype == torch.int64 and columns.shape[1] <= MOST_COLUMNS:
            rows += columns.argmax(0).tolist()
    return torch.tensor(sorted(set(rows)))


class _Watch(TorchFunctionMode):
    def __init__(self, split: str) -> None:
        super().__init__()
        self._split = split

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in (F.binary_cross_entropy, F.binary_cross_entropy_with_logits):
            self._check_probabilities(args[1])
        elif func in (F.cross_entropy, F.nll_loss):
            self._check_classes(args[0], args[1], kwargs["ignore_index"])
        elif func is F.embedding:
            self._check_indices(args[0], len(args[1]))
        return func(*args, **kwargs)

    def _check_probabilities(self, targets: Tensor) -> None:
        low, high = targets.min().item(), targets.max().item()
        if low < -ROUNDING_OF_A_SCALER or high > 1 + ROUNDING_OF_A_SCALER:
            raise ReproError(
                f"The {self._split} targets range from {low:g} to {high:g}, and a cross-entropy needs them from "
                "0 to 1. Recode the classes as 0 and 1, or scale the values."
            )

    def _check_classes(self, outputs: Tensor, targets: Tensor, ignored: int) -> None:
        if outputs.dim() < 2:
            return
        classes = outputs.shape[1]
        if targets.shape == outputs.shape:
            self._check_probabilities(targets.clamp(max=1))
            return
        if targets.shape != (len(outputs), *outputs.shape[2:]) or targets.is_floating_point():
            raise ReproError(
                f"The {self._split} targets do not suit the model's {classes} outputs. "
                f"Give one whole class number for each sample, or a row of {classes} probabilities."
            )
        labels = targets[targets != ignored]
        if labels.numel() and (labels.min() < 0 or labels.max() >= classes):
            raise ReproError(
                f"The {self._split} targets range from {int(labels.min())} to {int(labels.max())}, and the model's "
                f"{classes} outputs stand for the classes 0 to {classes - 1}. Count the classes from 0, and give the "
                "last layer an output for each."
            )

    def _check_indices(self, indices: Tensor, rows: int) -> None:
        if indices.numel() and (indices.min() < 0 or indices.max() >= rows):
            raise ReproError(
                f"The {self._split} inputs hold indices from {int(indices.min())} to {int(indices.max())}, and an "
                f"Embedding has the rows 0 to {rows - 1}. Give it a row for each index."
            )
