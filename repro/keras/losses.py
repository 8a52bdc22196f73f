"""Keras's losses. A port leaves out the source's last softmax or sigmoid, and the loss does what Keras did with it."""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from repro.errors import ReproError, unknown
from repro.keras.metric_names import known_metric
from repro.keras.releases import Quirk

if TYPE_CHECKING:
    from repro.keras.interface import Keras

EPSILON = 1e-7
NO_LABEL = -(2**31)  # torch skips the label -100 unless it is told another


def _percentage_errors(predictions: Tensor, targets: Tensor) -> Tensor:
    return 100 * ((targets - predictions) / targets.abs().clamp(min=EPSILON)).abs()


def _squared_log_errors(predictions: Tensor, targets: Tensor) -> Tensor:
    return (predictions.clamp(min=EPSILON).log1p() - targets.clamp(min=EPSILON).log1p()).square()


def _log_cosh(predictions: Tensor, targets: Tensor) -> Tensor:
    errors = predictions - targets
    return errors + F.softplus(-2 * errors) - math.log(2)


def _hinge(predictions: Tensor, targets: Tensor) -> Tensor:
    return (1 - targets * predictions).relu()


def _categorical_hinge(predictions: Tensor, targets: Tensor) -> Tensor:
    return (((1 - targets) * predictions).amax(-1) - (targets * predictions).sum(-1) + 1).relu()


def _kl_divergence(predictions: Tensor, targets: Tensor) -> Tensor:
    targets = targets.clamp(EPSILON, 1)
    return (targets * (targets / predictions.clamp(EPSILON, 1)).log()).sum(-1)


# Functions of (predictions, targets) that give a value for each element or for each row.
_FORMULAS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "mean_absolute_percentage_error": _percentage_errors,
    "mean_squared_logarithmic_error": _squared_log_errors,
    "logcosh": _log_cosh,
    "hinge": _hinge,
    "squared_hinge": lambda predictions, targets: _hinge(predictions, targets).square(),
    "categorical_hinge": _categorical_hinge,
    "kl_divergence": _kl_divergence,
    "poisson": lambda predictions, targets: predictions - targets * (predictions + EPSILON).log(),
    "cosine_similarity": lambda predictions, targets: -F.cosine_similarity(predictions, targets, -1, eps=1e-6),
}
# These take the mean in the same operation, which matters in a small eager step.
_OF_TORCH: dict[str, Callable[..., Tensor]] = {
    "mean_squared_error": F.mse_loss,
    "mean_absolute_error": F.l1_loss,
    "huber": F.huber_loss,
}
# With the activation that usually comes before each.
_CROSS_ENTROPIES = {
    "binary_crossentropy": "sigmoid",
    "categorical_crossentropy": "softmax",
    "sparse_categorical_crossentropy": "softmax",
}
LOSS_NAMES = {known_metric(name): name for name in (*_OF_TORCH, *_CROSS_ENTROPIES, *_FORMULAS)}


class Route(Enum):
    """What a cross-entropy is computed from."""

    LOGITS = auto()  # the values before the last activation
    ACTIVATIONS_AS_LOGITS = auto()
    CLIPPED = auto()  # the activations, held within [1e-7, 1 - 1e-7]; a clipped one passes no gradient


@dataclass(frozen=True)
class Loss:
    """A function of `(outputs, targets)`. `Keras.loss` makes it, and explains the settings."""

    keras: "Keras"
    name: str
    from_logits: bool = False
    _: KW_ONLY
    activation: str | None = "auto"
    label_smoothing: float = 0
    delta: float = 1
    axis: int = -1
    route: Route = field(init=False, repr=False)

    def __post_init__(self) -> None:
        metric = known_metric(self.name)
        if metric not in LOSS_NAMES:
            raise unknown("loss", self.name, [*LOSS_NAMES.values(), "mse", "mae"])
        vars(self)["name"] = LOSS_NAMES[metric]
        if self.activation == "auto":
            vars(self)["activation"] = None if self.from_logits else _CROSS_ENTROPIES.get(self.name)
        elif self.activation == "linear":
            vars(self)["activation"] = None
        self._check_settings()
        vars(self)["route"] = self._route()

    def _check_settings(self) -> None:
        if self.activation not in ("sigmoid", "softmax", None):
            raise ReproError(
                f'activation must be "sigmoid", "softmax" or None, not {self.activation!r}. '
                "Keep any other in the model, and give None."
            )
        if self.label_smoothing and self.name not in ("binary_crossentropy", "categorical_crossentropy"):
            raise ReproError(f"{self.name} has no label_smoothing. The binary and categorical cross-entropies have.")
        if not 0 <= self.label_smoothing <= 1:
            raise ReproError(f"label_smoothing must be from 0 to 1, not {self.label_smoothing!r}.")
        if self.delta != 1 and self.name != "huber":
            raise ReproError(f"{self.name} has no delta. Only huber has.")

    def _route(self) -> Route:
        if self.activation is None:
            return Route.LOGITS if self.from_logits else Route.CLIPPED
        if not self.keras.has(Quirk.ACTIVATIONS_HIDE_LOGITS):
            return Route.LOGITS
        if self.from_logits:
            return Route.ACTIVATIONS_AS_LOGITS
        is_usual_pair = self.activation == _CROSS_ENTROPIES.get(self.name)
        return Route.LOGITS if is_usual_pair and not self.keras.has(Quirk.ALWAYS_CLIPS) else Route.CLIPPED

    @property
    def classifies(self) -> bool:
        return self.name in _CROSS_ENTROPIES

    @property
    def clips(self) -> bool:
        """A confidently wrong sample then costs about 16.1 and teaches nothing."""
        return self.classifies and self.route is Route.CLIPPED

    def __call__(self, outputs: Tensor, targets: Tensor, reduction: str = "mean") -> Tensor:
        if self.axis != -1:
            outputs, targets = channels_last(outputs, targets, self.axis)
        if not self.classifies:
            return self._of_predictions(self._activated(outputs), shaped_like(outputs, targets), reduction)
        if self.name == "binary_crossentropy":
            return self._binary(outputs, shaped_like(outputs, targets), reduction)
        losses = self._categorical(outputs, targets, reduction)
        return losses.view(outputs.shape[:-1]) if losses.dim() else losses

    def _activated(self, outputs: Tensor) -> Tensor:
        if self.activation is None:
            return outputs
        return outputs.sigmoid() if self.activation == "sigmoid" else outputs.softmax(-1)

    def _logits(self, outputs: Tensor) -> Tensor:
        return outputs if self.route is Route.LOGITS else self._activated(outputs)

    def _of_predictions(self, predictions: Tensor, targets: Tensor, reduction: str) -> Tensor:
        if self.name == "huber":
            return F.huber_loss(predictions, targets, reduction=reduction, delta=self.delta)
        if self.name in _OF_TORCH:
            return _OF_TORCH[self.name](predictions, targets, reduction=reduction)
        if self.name in ("hinge", "squared_hinge") and not self.keras.has(Quirk.HINGE_KEEPS_ZERO_LABELS):
            are_binary = ((targets == 0) | (targets == 1)).all()
            targets = torch.where(are_binary, 2 * targets - 1, targets)
        if self.name == "cosine_similarity" and self.keras.has(Quirk.COSINE_LOSS_IS_POSITIVE):
            targets = -targets
        return _reduced(_FORMULAS[self.name](predictions, targets), reduction)

    def _binary(self, outputs: Tensor, targets: Tensor, reduction: str) -> Tensor:
        if self.label_smoothing:
            targets = targets * (1 - self.label_smoothing) + self.label_smoothing / 2
        if self.route is not Route.CLIPPED:
            return F.binary_cross_entropy_with_logits(self._logits(outputs), targets, reduction=reduction)
        clipped = _clip(self._activated(outputs))
        if not self.keras.has(Quirk.BINARY_ADDS_EPSILON):
            return F.binary_cross_entropy_with_logits(clipped.logit(), targets, reduction=reduction)
        rest = (1 + EPSILON) - clipped if self.keras.has(Quirk.BINARY_FOLDS_CONSTANTS) else 1 - clipped + EPSILON
        return _reduced(-targets * (clipped + EPSILON).log() - (1 - targets) * rest.log(), reduction)

    def _categorical(self, outputs: Tensor, targets: Tensor, reduction: str) -> Tensor:
        rows = outputs.flatten(0, -2)
        one_hot = targets.shape == outputs.shape
        labels = targets.flatten(0, -2).float() if one_hot else _class_numbers(outputs, targets)
        settings: dict[str, Any] = {"reduction": reduction, "label_smoothing": self.label_smoothing}
        if not one_hot:
            settings["ignore_index"] = NO_LABEL
        is_softmax_of_steps = outputs.dim() > 2 and self.activation == "softmax" and not self.from_logits
        clips_steps = is_softmax_of_steps and self.keras.has(Quirk.CLIPS_SOFTMAX_OF_STEPS)
        if self.route is not Route.CLIPPED and not clips_steps:
            return F.cross_entropy(self._logits(rows), labels, **settings)
        predictions = self._activated(rows)
        if self.name == "sparse_categorical_crossentropy":  # it normalises after the clip, and the other one before
            return F.cross_entropy(_clip(predictions).log(), labels, **settings)
        logarithms = _clip(predictions / predictions.sum(1, keepdim=True)).log()
        if one_hot:
            losses = -(labels * logarithms).sum(1)
        else:
            losses = F.nll_loss(logarithms, labels, reduction="none", ignore_index=NO_LABEL)
        if self.label_smoothing:
            losses = (1 - self.label_smoothing) * losses - self.label_smoothing * logarithms.mean(1)
        return _reduced(losses, reduction)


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
    if values.shape == (len(weights), 1, *weights.shape[1:]):  # one channel, which comes first
        return weights.unsqueeze(1)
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


def channels_last(outputs: Tensor, targets: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Both as Keras has them. Class numbers have no axis to move."""
    if targets.dim() == outputs.dim():
        targets = targets.movedim(axis, -1)
    return outputs.movedim(axis, -1), targets


def _class_numbers(outputs: Tensor, targets: Tensor) -> Tensor:
    if outputs.dim() > 2 and targets.squeeze().shape != outputs[..., 0].squeeze().shape:
        raise ReproError(
            f"The model gives outputs of shape {tuple(outputs.shape)} for targets of shape {tuple(targets.shape)}. "
            "Keras's losses take the classes from the last axis. If they come after the batch, give the loss axis=1."
        )
    return targets.flatten().long()


def _reduced(losses: Tensor, reduction: str) -> Tensor:
    return losses.mean() if reduction == "mean" else losses


def _clip(probabilities: Tensor) -> Tensor:
    return probabilities.clamp(EPSILON, 1 - EPSILON)
