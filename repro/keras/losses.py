"""Keras's losses. The cross-entropies take logits: a port leaves out the last softmax or sigmoid."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch.nn.functional as F
from torch import Tensor

from repro.errors import ReproError, unknown
from repro.keras.releases import Family

if TYPE_CHECKING:
    from repro.keras.interface import Keras

EPSILON = 1e-7
_REGRESSION = {"mean_squared_error": F.mse_loss, "mean_absolute_error": F.l1_loss, "huber": F.huber_loss}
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

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if not self.classifies:
            return _REGRESSION[self.name](outputs, shaped_like(outputs, targets))  # type: ignore[operator,no-any-return]
        if self.name == "binary_crossentropy":
            logits = _clip(outputs.sigmoid()).logit() if self.clips else outputs
            return F.binary_cross_entropy_with_logits(logits, shaped_like(outputs, targets))
        logits = outputs.flatten(0, -2)
        one_hot = targets.shape == outputs.shape
        labels = targets.flatten(0, -2).float() if one_hot else targets.flatten().long()
        if not self.clips:
            return F.cross_entropy(logits, labels)
        logs = _clip(logits.softmax(1)).log()
        if self.name == "sparse_categorical_crossentropy":
            return F.cross_entropy(logs, labels)  # this one normalises again after the clip
        return -(labels * logs).sum(1).mean() if one_hot else F.nll_loss(logs, labels)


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
