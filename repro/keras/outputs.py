"""What a model's output means, which follows from the loss that it goes into."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Self

from torch import Tensor, nn

from repro.keras.losses import Loss, channels_last, shaped_like
from repro.keras.releases import Quirk

if TYPE_CHECKING:
    from repro.keras.interface import Keras


@dataclass(frozen=True)
class OutputKind:
    keras: "Keras"
    task: Literal["binary", "categorical", "other"] = "other"
    left_out: str | None = None  # the Keras model's last activation: "sigmoid", "softmax", or "exp" of logarithms
    class_axis: int = 1
    each_output_is_binary: bool = False  # for accuracy, however many outputs there are

    @classmethod
    def of(cls, loss: object, keras: "Keras") -> Self:
        """`keras` is the release for a loss that is not one of Keras's."""
        if isinstance(loss, Loss):
            return cls._of_keras_loss(loss)
        if isinstance(loss, nn.BCELoss):
            return cls(keras, "binary", each_output_is_binary=True)
        if isinstance(loss, nn.BCEWithLogitsLoss):
            return cls(keras, "binary", "sigmoid", each_output_is_binary=True)
        if isinstance(loss, nn.CrossEntropyLoss):
            return cls(keras, "categorical", "softmax")
        if isinstance(loss, nn.NLLLoss):
            return cls(keras, "categorical", "exp")
        return cls(keras)

    @classmethod
    def _of_keras_loss(cls, loss: Loss) -> Self:
        if loss.name == "binary_crossentropy":
            by_loss = loss.keras.has(Quirk.LOSS_PICKS_ACCURACY)
            return cls(loss.keras, "binary", loss.activation, loss.axis, each_output_is_binary=by_loss)
        return cls(loss.keras, "categorical" if loss.classifies else "other", loss.activation, loss.axis)

    def as_in_keras(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """What the Keras model gives, and its targets: after the last activation, and with the classes last."""
        outputs, targets = self.channels_last(outputs, targets)
        match self.left_out:
            case "sigmoid":
                return outputs.sigmoid(), targets
            case "softmax":
                return outputs.softmax(-1), targets
            case "exp":
                return outputs.exp(), targets
        return outputs, targets

    def channels_last(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        if outputs.dim() <= 2:
            return outputs, targets
        # (N, 1, L) may also be one step with L classes, so there the loss decides.
        is_one_channel = outputs.shape[1] == 1 and (outputs.dim() > 3 or self.task == "binary")
        return channels_last(outputs, targets, 1 if is_one_channel else self.class_axis)

    def classes(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The predicted and the true class of each sample. A fractional binary target equals neither class."""
        scores, labels = self.channels_last(outputs, targets)
        if self.each_output_is_binary or scores.dim() == 1 or scores.shape[-1] == 1:
            predictions, labels = self.as_in_keras(outputs, targets)
            return self.binary_classes(predictions), shaped_like(predictions, labels)
        if self.left_out == "sigmoid":  # several may round to 1, and Keras then takes the first
            scores = scores.sigmoid()
        return categorical_classes(scores, labels)

    def binary_classes(self, predictions: Tensor) -> Tensor:
        """Keras compares what its model gives with 0.5, even if that is a logit."""
        return predictions.round() if self.keras.has(Quirk.ACCURACY_ROUNDS) else predictions > 0.5


def categorical_classes(scores: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """The predicted and the true class, for targets that are one-hot or class numbers."""
    predicted = scores.argmax(-1)
    if targets.shape == scores.shape:
        return predicted, targets.argmax(-1)
    return predicted, targets.reshape(predicted.shape)
