"""Labels that a loss cannot take. torch gives a meaningless loss for some, and an obscure error for others."""

from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from repro.data import Splits
from repro.errors import ReproError
from repro.keras.losses import Loss
from repro.training.step import Step


def check_all_labels(step: Step, data: Splits) -> None:
    outputs = step.outputs(data.train.inputs[:2])
    for name, split in {"training": data.train, "test": data.test, "validation": data.val}.items():
        if split:
            _check_tokens(step, split.inputs, f"{name} inputs")
            check_labels(step.fit.loss, outputs, split.targets, f"{name} targets")


def check_labels(loss: object, outputs: Tensor, targets: Tensor, what: str) -> None:
    """`outputs` are those of a few samples, and `targets` all that the split has."""
    keras_name = loss.name if isinstance(loss, Loss) else ""
    if keras_name == "binary_crossentropy" or isinstance(loss, nn.BCELoss | nn.BCEWithLogitsLoss):
        _check_probabilities(targets, what, "a binary cross-entropy")
    elif keras_name.endswith("categorical_crossentropy") or isinstance(loss, nn.CrossEntropyLoss | nn.NLLLoss):
        if targets.shape[1:] == outputs.shape[1:] and outputs.shape[1:] != (1,):
            _check_not_negative(targets, what)
            return
        classes = outputs.shape[-1] if keras_name else outputs.shape[min(1, outputs.dim() - 1)]
        if isinstance(loss, nn.CrossEntropyLoss | nn.NLLLoss):
            targets = targets[targets != loss.ignore_index]
        _check_classes(targets, classes, what)


def _check_tokens(step: Step, inputs: Tensor, what: str) -> None:
    """Try the rows with the highest and the lowest index on the model's embeddings."""
    embeddings = [layer for layer in step.model.modules() if isinstance(layer, nn.Embedding)]
    if not embeddings:
        return
    rows = inputs.reshape(len(inputs), -1)
    extreme_rows = torch.cat([rows.argmin(0), rows.argmax(0)]).unique()
    with ExitStack() as hooks:
        for layer in embeddings:
            hooks.enter_context(layer.register_forward_pre_hook(partial(_check_indices, what)))
        step.outputs(inputs[extreme_rows])


def _check_indices(what: str, layer: nn.Embedding, arguments: tuple[Tensor, ...]) -> None:
    for indices in arguments:
        if indices.min() < 0 or indices.max() >= layer.num_embeddings:
            raise ReproError(
                f"The {what} hold indices from {indices.min().item()} to {indices.max().item()}, and an Embedding has "
                f"the rows 0 to {layer.num_embeddings - 1}. Give it a row for each index."
            )


def _check_probabilities(targets: Tensor, what: str, loss: str) -> None:
    low, high = targets.min().item(), targets.max().item()
    rounding = 1e-6  # of a scaler
    if low < -rounding or high > 1 + rounding:
        raise ReproError(
            f"The {what} range from {low:g} to {high:g}, and {loss} needs them from 0 to 1. "
            "Recode the two classes as 0 and 1, or scale the values."
        )


def _check_not_negative(targets: Tensor, what: str) -> None:
    if targets.min() < 0:
        raise ReproError(
            f"The {what} go down to {targets.min().item():g}, and a cross-entropy needs probabilities. "
            "Encode each class as a row of zeros with a single 1."
        )


def _check_classes(labels: Tensor, classes: int, what: str) -> None:
    if not labels.numel():
        return
    if labels.is_floating_point() and not labels.eq(labels.round()).all():
        raise ReproError(
            f"The {what} are not whole numbers, so they name no classes. Give class numbers, or rows of {classes} "
            "probabilities, or use a loss for regression."
        )
    low, high = labels.min().item(), labels.max().item()
    if low < 0 or high >= classes:
        raise ReproError(
            f"The {what} range from {low:g} to {high:g}, and the model's {classes} outputs stand for the classes "
            f"0 to {classes - 1}. Count the classes from 0, and give the last layer an output for each."
        )
