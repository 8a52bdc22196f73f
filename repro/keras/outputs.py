"""What a model's output means, which follows from the loss that it goes into."""

from dataclasses import dataclass
from typing import Literal, Self

from torch import Tensor, nn

from repro.keras.losses import Loss, shaped_like
from repro.keras.releases import Family


@dataclass(frozen=True)
class OutputKind:
    task: Literal["binary", "categorical", "other"] = "other"
    left_out: Literal["sigmoid", "softmax", "exp"] | None = None  # the Keras model's last activation
    class_axis: int = 1
    each_output_is_binary: bool = False  # for accuracy, however many outputs there are

    @classmethod
    def of(cls, loss: object) -> Self:
        if isinstance(loss, Loss):
            return cls._of_keras_loss(loss)
        if isinstance(loss, nn.BCELoss):
            return cls("binary", each_output_is_binary=True)
        if isinstance(loss, nn.BCEWithLogitsLoss):
            return cls("binary", "sigmoid", each_output_is_binary=True)
        if isinstance(loss, nn.CrossEntropyLoss):
            return cls("categorical", "softmax")
        if isinstance(loss, nn.NLLLoss):
            return cls("categorical", "exp")
        return cls()

    @classmethod
    def _of_keras_loss(cls, loss: Loss) -> Self:
        if loss.name == "binary_crossentropy":
            by_loss = loss.keras.family in (Family.KERAS_2_1, Family.TF_2_0)
            return cls("binary", None if loss.from_logits else "sigmoid", -1, each_output_is_binary=by_loss)
        if loss.classifies:
            return cls("categorical", None if loss.from_logits else "softmax", -1)
        return cls(class_axis=-1)

    def predictions(self, outputs: Tensor) -> Tensor:
        """What the Keras model gives."""
        match self.left_out:
            case "sigmoid":
                return outputs.sigmoid()
            case "softmax":
                return outputs.softmax(self.class_axis)
            case "exp":
                return outputs.exp()
        return outputs

    def classes(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The predicted and the true class of each sample."""
        if self.each_output_is_binary or outputs.dim() == 1 or outputs.shape[self.class_axis] == 1:
            # Keras compares what its model gives with 0.5, even if that is a logit.
            threshold = 0 if self.left_out else 0.5
            return (outputs > threshold).long(), shaped_like(outputs, targets).long()
        predicted = outputs.argmax(self.class_axis)
        if targets.shape == outputs.shape:
            return predicted, targets.argmax(self.class_axis)
        return predicted, targets.reshape(predicted.shape)
