"""The metrics that need no definition from the user."""

from collections.abc import Collection
from dataclasses import dataclass

from torch import Tensor, nn

from repro.experiment.description import Fit, Score
from repro.keras.losses import Loss, shaped_like
from repro.keras.releases import Family


@dataclass(frozen=True)
class Accuracy:
    """Keras's `accuracy`, whose meaning follows from the loss and the shapes."""

    loss: Score

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        predicted, true = self.classes(outputs, targets)
        return (predicted == true).float().mean()

    def classes(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The predicted and the true class of each sample."""
        loss = self.loss
        keras = loss if isinstance(loss, Loss) else None
        binary = isinstance(loss, nn.BCELoss | nn.BCEWithLogitsLoss) or (
            keras and keras.name == "binary_crossentropy" and keras.keras.family in (Family.KERAS_2_1, Family.TF_2_0)
        )
        axis = -1 if keras else 1
        if binary or outputs.dim() == 1 or outputs.shape[axis] == 1:
            # Keras compares what the model gives with 0.5, even if that is a logit.
            logits = isinstance(loss, nn.BCEWithLogitsLoss) or (keras and keras.classifies and not keras.from_logits)
            return (outputs > (0 if logits else 0.5)).long(), shaped_like(outputs, targets).long()
        predicted = outputs.argmax(axis)
        return predicted, targets.argmax(axis) if targets.shape == outputs.shape else targets.reshape(predicted.shape)


def classifies(loss: Score) -> bool:
    if isinstance(loss, Loss):
        return loss.classifies
    return isinstance(loss, nn.CrossEntropyLoss | nn.NLLLoss | nn.BCELoss | nn.BCEWithLogitsLoss)


def metrics_of(fit: Fit, wanted: Collection[str]) -> dict[str, Score]:
    known: dict[str, Score] = {"accuracy": Accuracy(fit.loss), "mae": _absolute, "mse": _squared, "rmse": _squared}
    wanted = {*wanted, *(["accuracy"] if classifies(fit.loss) else [])}
    return {name: score for name, score in known.items() if name in wanted} | dict(fit.metrics)


def takes_root(name: str, score: Score) -> bool:
    """RMSE is the root of the epoch's mean, and not a mean of the batches' roots."""
    return name == "rmse" and score is _squared


def is_sample_mean(score: Score) -> bool:
    """Whether its mean over a data set is known not to depend on the batch size."""
    stock = type(score).__module__ == nn.MSELoss.__module__ and getattr(score, "weight", None) is None
    own = isinstance(score, Loss | Accuracy) or score in (_absolute, _squared)
    return own or (stock and getattr(score, "reduction", None) == "mean" and not isinstance(score, nn.MSELoss))


def _absolute(outputs: Tensor, targets: Tensor) -> Tensor:
    return (outputs - shaped_like(outputs, targets)).abs().mean()


def _squared(outputs: Tensor, targets: Tensor) -> Tensor:
    return (outputs - shaped_like(outputs, targets)).square().mean()
