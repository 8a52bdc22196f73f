"""Keras's metrics, and the base class for your own.

A metric keeps its state as means over the samples: `measure` gives those of one batch, training averages them over the
epoch, and `result` turns the averages into the number that Keras prints. So a metric also runs on the fast path.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from repro.errors import unknown
from repro.keras.losses import by_sample, shaped_like
from repro.keras.outputs import OutputKind

Score = Callable[[Tensor, Tensor], Tensor]  # of (outputs, targets): one value for each sample, or their mean


class Metric(ABC):
    """A metric that is no plain mean over the samples.

    class Dice(keras.metrics.Metric):
        name = "dice"

        def measure(self, predictions, targets, weights):
            return torch.stack([(predictions * targets).mean(), (predictions + targets).mean()])

        def result(self, means):
            overlap, total = means
            return 2 * overlap / total
    """

    name: str

    @abstractmethod
    def measure(self, predictions: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
        """The means over one batch of all that the metric is computed from.

        `predictions` are what the Keras model gives, with its last softmax or sigmoid. `weights` has one weight for
        each sample if the metric is among `weighted_metrics`, and is None otherwise.
        """

    @abstractmethod
    def result(self, means: Tensor) -> Tensor:
        """The metric, from the averages of what `measure` gives. Each average is a vector, with one value a batch."""

    def measure_outputs(self, kind: OutputKind, outputs: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
        """As `measure`, from what the port's model gives."""
        return self.measure(kind.predictions(outputs), targets, weights)


class Mean(Metric):
    """The mean over the samples of a function of `(outputs, targets)`."""

    def __init__(self, score: Score, name: str) -> None:
        self.score = score
        self.name = name

    def measure(self, predictions: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
        return _mean(torch.as_tensor(self.score(predictions, targets), device=targets.device), weights)

    def result(self, means: Tensor) -> Tensor:
        if len(means) == 1:
            return means[0]
        weighted_values, weights = means
        return torch.where(weights == 0, 0, weighted_values / weights)


class OfOutputs(Mean):
    """A user's function, which gets the outputs of the port's model as they are."""

    def measure_outputs(self, kind: OutputKind, outputs: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
        return self.measure(outputs, targets, weights)


class Accuracy(Mean):
    """Keras's `"accuracy"`, whose meaning follows from the loss and the shapes."""

    def __init__(self, name: str = "accuracy") -> None:
        super().__init__(torch.eq, name)

    def measure_outputs(self, kind: OutputKind, outputs: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
        predicted, true = kind.classes(outputs, targets)
        return self.measure(predicted, true, weights)


class MeanAbsoluteError(Mean):
    """The mean of `|prediction - target|`."""

    def __init__(self, name: str = "mae") -> None:
        super().__init__(_absolute_errors, name)


class MeanSquaredError(Mean):
    """The mean of `(prediction - target)²`."""

    def __init__(self, name: str = "mse") -> None:
        super().__init__(_squared_errors, name)


class RootMeanSquaredError(Mean):
    """The root of the epoch's mean squared error, which is not the mean of the batches' roots."""

    def __init__(self, name: str = "rmse") -> None:
        super().__init__(_squared_errors, name)

    def result(self, means: Tensor) -> Tensor:
        return super().result(means).sqrt()


# The metrics that a name is enough for.
BY_NAME: dict[str, Callable[[str], Metric]] = {
    "accuracy": Accuracy,
    "mae": MeanAbsoluteError,
    "mse": MeanSquaredError,
    "rmse": RootMeanSquaredError,
}


def metric_named(name: str) -> Metric:
    if name not in BY_NAME:
        raise unknown("metric", name, BY_NAME)
    return BY_NAME[name](name)


def _mean(values: Tensor, weights: Tensor | None) -> Tensor:
    if weights is None:
        return values.float().mean() if values.dim() else values.float()
    values, weights = torch.broadcast_tensors(values.float(), by_sample(weights, values))
    return torch.stack([(values * weights).mean(), weights.mean()])


def _absolute_errors(predictions: Tensor, targets: Tensor) -> Tensor:
    return (predictions - shaped_like(predictions, targets)).abs()


def _squared_errors(predictions: Tensor, targets: Tensor) -> Tensor:
    return (predictions - shaped_like(predictions, targets)).square()
