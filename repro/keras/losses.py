"""Keras's losses. The cross-entropies take logits: a port leaves out the last softmax or sigmoid."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch.nn.functional as F
from torch import Tensor, nn

from repro.errors import ReproError, unknown
from repro.keras.releases import Family

if TYPE_CHECKING:
    from repro.keras.interface import Keras

EPSILON = 1e-7
_REGRESSION: dict[str, Callable[..., Tensor]] = {
    "mean_squared_error": F.mse_loss,
    "mean_absolute_error": F.l1_loss,
    "huber": F.huber_loss,
}
_CROSS_ENTROPIES = ("binary_crossentropy", "categorical_crossentropy", "sparse_categorical_crossentropy")
_SHORT = {"mse": "mean_squared_error", "mae": "mean_absolute_error"}


@dataclass(frozen=True)
class Loss:
    keras: "Keras"
    name: str
    from_logits: bool = False  # as the source passed it

    def __post_init__(self) -> None:
        vars(self)["name"] = _SHORT.get(self.name, self.name)
        if self.name not in _REGRESSION and not self.classifies:
            raise unknown("loss", self.name, [*_REGRESSION, *_CROSS_ENTROPIES, *_SHORT])

    @property
    def classifies(self) -> bool:
        return self.name in _CROSS_ENTROPIES

    @property
    def clips(self) -> bool:
        """Keras 2.1 clips probabilities, so a confidently wrong sample costs about 16.1 and teaches nothing."""
        return self.classifies and self.keras.family is Family.KERAS_2_1 and not self.from_logits

    def __call__(self, outputs: Tensor, targets: Tensor, reduction: str = "mean") -> Tensor:
        if not self.classifies:
            return _REGRESSION[self.name](outputs, shaped_like(outputs, targets), reduction=reduction)
        if self.name == "binary_crossentropy":
            logits = _clip(outputs.sigmoid()).logit() if self.clips else outputs
            return F.binary_cross_entropy_with_logits(logits, shaped_like(outputs, targets), reduction=reduction)
        logits = outputs.flatten(0, -2)
        one_hot = targets.shape == outputs.shape
        labels = targets.flatten(0, -2).float() if one_hot else targets.flatten().long()
        # torch skips the label -100 unless it is told another.
        ignoring_none: dict[str, Any] = {} if one_hot else {"ignore_index": -(2**31)}
        if not self.clips:
            losses = F.cross_entropy(logits, labels, reduction=reduction, **ignoring_none)
        elif self.name == "sparse_categorical_crossentropy":  # this one normalises again after the clip
            losses = F.cross_entropy(_clip(logits.softmax(1)).log(), labels, reduction=reduction, **ignoring_none)
        elif one_hot:
            losses = -(labels * _clip(logits.softmax(1)).log()).sum(1)
            losses = losses.mean() if reduction == "mean" else losses
        else:
            losses = F.nll_loss(_clip(logits.softmax(1)).log(), labels, reduction=reduction, **ignoring_none)
        return losses.view(outputs.shape[:-1]) if losses.dim() else losses


def mean_loss(loss: Any, outputs: Any, targets: Any, weights: Tensor | None) -> Tensor:
    """The loss of a batch. Keras divides a weighted sum by the number of samples, and not by the sum of the weights."""
    if weights is None:
        losses: Tensor = loss(outputs, targets)
        return losses.mean() if losses.dim() else losses
    if isinstance(loss, Loss):
        losses = loss(outputs, targets, reduction="none")
    elif isinstance(loss, nn.Module) and getattr(loss, "reduction", None) == "mean":
        unreduced: Any = copy(loss)
        unreduced.reduction = "none"
        losses = unreduced(outputs, targets)
    else:
        losses = loss(outputs, targets)
    return (losses * by_sample(weights, losses)).mean()


def by_sample(weights: Tensor, values: Tensor) -> Tensor:
    """The weights, shaped so that each one applies to all the values of its sample or time step."""
    if weights.dim() > 1:
        weights = weights.squeeze(-1)
    if values.shape[: weights.dim()] != weights.shape:
        raise ReproError(
            f"Weights of shape {tuple(weights.shape)} cannot apply to values of shape {tuple(values.shape)}. "
            "A loss or metric that is weighted must give one value for each sample, and not their mean."
        )
    return weights.reshape(weights.shape + (1,) * (values.dim() - weights.dim()))


def shaped_like(outputs: Tensor, targets: Tensor) -> Tensor:
    """Keras reads [N] targets as [N, 1], where torch would broadcast them to [N, N]."""
    if targets.squeeze().shape != outputs.squeeze().shape:
        raise ReproError(
            f"The model gives outputs of shape {tuple(outputs.shape)} for targets of shape {tuple(targets.shape)}. "
            "Change the last layer or the targets so that they agree."
        )
    return targets.reshape(outputs.shape).to(outputs.dtype)


def _clip(probabilities: Tensor) -> Tensor:
    return probabilities.clamp(EPSILON, 1 - EPSILON)
