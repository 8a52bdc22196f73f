"""Keras's metrics, and the base class for your own.

A metric keeps its state as means over the samples: `measure` gives those of one batch, training averages them over the
epoch, and `result` turns the averages into the number that Keras prints. So a metric also runs on the fast path.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from repro.errors import ReproError, unknown
from repro.keras.losses import EPSILON, LOSS_NAMES, Loss, by_sample, shaped_like
from repro.keras.metric_names import known_metric
from repro.keras.outputs import OutputKind, categorical_classes
from repro.keras.releases import Quirk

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

        `predictions` are what the Keras model gives, with its last softmax or sigmoid and the classes last.
        `weights` has one weight for each sample if the metric is among `weighted_metrics`, and is None otherwise.
        """

    @abstractmethod
    def result(self, means: Tensor) -> Tensor:
        """The metric, from the averages of what `measure` gives. Each average is a vector, with one value a batch."""

    def measure_outputs(self, kind: OutputKind, outputs: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
        """As `measure`, from what the port's model gives."""
        return self.measure(*kind.as_in_keras(outputs, targets), weights)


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
        return _ratio(weighted_values, weights)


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


class BinaryAccuracy(Mean):
    """The share of all outputs that lie on their target's side of `threshold`."""

    def __init__(self, name: str = "binary_accuracy", threshold: float = 0.5) -> None:
        super().__init__(partial(_binary_hits, threshold=threshold), name)


class CategoricalAccuracy(Mean):
    """The share of samples whose largest output is their class."""

    def __init__(self, name: str = "categorical_accuracy") -> None:
        super().__init__(_categorical_hits, name)


class SparseCategoricalAccuracy(CategoricalAccuracy):
    """As `CategoricalAccuracy`, under the name that Keras gives it for class numbers."""

    def __init__(self, name: str = "sparse_categorical_accuracy") -> None:
        super().__init__(name)


class TopKCategoricalAccuracy(Mean):
    """The share of samples whose class is among their `k` largest outputs. A tie counts as a hit."""

    def __init__(self, k: int = 5, name: str = "top_k_categorical_accuracy") -> None:
        super().__init__(partial(_top_k_hits, k=k), name)


class SparseTopKCategoricalAccuracy(TopKCategoricalAccuracy):
    """As `TopKCategoricalAccuracy`, under the name that Keras gives it for class numbers."""

    def __init__(self, k: int = 5, name: str = "sparse_top_k_categorical_accuracy") -> None:
        super().__init__(k, name)


class OfLoss(Mean):
    """One of Keras's losses as a metric. It takes the last activation from the output's own loss."""

    def __init__(self, loss: str, name: str) -> None:
        self.name = name
        self._loss = loss

    def measure_outputs(self, kind: OutputKind, outputs: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
        activation = "softmax" if kind.left_out == "exp" else kind.left_out
        loss = Loss(kind.keras, self._loss, activation=activation)
        values = loss(*kind.channels_last(outputs, targets), reduction="none")
        is_negated = loss.name == "cosine_similarity" and not kind.keras.has(Quirk.COSINE_LOSS_IS_POSITIVE)
        return _mean(-values if is_negated else values, weights)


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


class _Confusion(Metric):
    """Keeps the true positives, false positives, positives and negatives, each as a mean over the samples."""

    def _counts(self, predictions: Tensor, targets: Tensor, weights: Tensor | None, thresholds: Tensor) -> Tensor:
        """The true positives at each threshold, then the false ones, and then all positives and all negatives."""
        is_positive = shaped_like(predictions, targets) != 0
        each = torch.ones_like(predictions) if weights is None else by_sample(weights, predictions).float()
        by_class = torch.stack([(each * is_positive).flatten(), (each * ~is_positive).flatten()])
        # Counted by bucket, since comparing each pixel with each threshold would take 200 times the memory.
        buckets = torch.bucketize(predictions.flatten().contiguous(), thresholds)
        in_bucket = by_class.new_zeros(2, len(thresholds) + 1).index_add(1, buckets, by_class)
        from_bucket_on = in_bucket.flip(1).cumsum(1).flip(1)
        return torch.cat([from_bucket_on[:, 1:].flatten(), from_bucket_on[:, 0]]) / len(predictions)


class _AtThreshold(_Confusion):
    def __init__(
        self,
        thresholds: float | None = None,
        top_k: int | None = None,
        class_id: int | None = None,
        name: str | None = None,
    ) -> None:
        if not isinstance(thresholds, int | float | None):
            raise ReproError(f"{type(self).__name__} takes one threshold. Add a metric with its own name for each.")
        self.name = name or type(self).__name__.lower()
        self._top_k = top_k
        self._class_id = class_id
        default = -1.0 if top_k else 0.5
        self._threshold = default if thresholds is None else float(thresholds)

    def measure(self, predictions: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
        targets = shaped_like(predictions, targets)
        if self._top_k:
            largest = predictions.topk(self._top_k)
            predictions = torch.full_like(predictions, -torch.inf).scatter(-1, largest.indices, largest.values)
        if self._class_id is not None:
            predictions, targets = predictions[..., self._class_id], targets[..., self._class_id]
        return self._counts(predictions, targets, weights, predictions.new_full((1,), self._threshold))


class Precision(_AtThreshold):
    """Of the epoch's predictions above `thresholds`, or among the `top_k`, the share that is right."""

    def result(self, means: Tensor) -> Tensor:
        true_positives, false_positives, _, _ = means
        return _ratio(true_positives, true_positives + false_positives)


class Recall(_AtThreshold):
    """Of the epoch's positive targets, the share that is predicted above `thresholds`, or among the `top_k`."""

    def result(self, means: Tensor) -> Tensor:
        true_positives, _, positives, _ = means
        return _ratio(true_positives, positives)


class AUC(_Confusion):
    """The area under the "ROC" or the "PR" curve, from evenly spaced thresholds as in Keras."""

    def __init__(
        self, num_thresholds: int = 200, curve: str = "ROC", *, name: str = "auc", from_logits: bool = False
    ) -> None:
        if curve.upper() not in ("ROC", "PR"):
            raise ReproError(f'The curve of AUC must be "ROC" or "PR", not {curve!r}.')
        if num_thresholds < 2:
            raise ReproError(f"AUC needs at least 2 thresholds, not {num_thresholds!r}.")
        self.name = name
        self._curve = curve.upper()
        self._count = num_thresholds
        self._from_logits = from_logits

    def measure(self, predictions: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
        if self._from_logits:
            predictions = predictions.sigmoid()
        steps = torch.arange(self._count, device=predictions.device)
        thresholds = torch.where(steps == 0, -EPSILON, steps / (self._count - 1))
        return self._counts(predictions, targets, weights, thresholds)

    def result(self, means: Tensor) -> Tensor:
        true, false = means[:-2].chunk(2)
        positives, negatives = means[-2:]
        if self._curve == "ROC":
            return -torch.trapezoid(_ratio(true, positives), _ratio(false, negatives), dim=0)
        # Between two thresholds, the true positives grow in line with the predicted ones (Davis and Goadrich, 2006).
        predicted = true + false
        gained = true[:-1] - true[1:]
        slope = _ratio(gained, predicted[:-1] - predicted[1:])
        intercept = true[1:] - slope * predicted[1:]
        growth = torch.where(predicted[1:] > 0, _ratio(predicted[:-1], predicted[1:]), 1)
        return _ratio(slope * (gained + intercept * growth.log()), positives).sum(0)


# The metrics that a name is enough for. metric_names.py has their other spellings.
BY_NAME: dict[str, Callable[..., Metric]] = {
    **{metric.name: partial(OfLoss, loss) for metric, loss in LOSS_NAMES.items() if metric},
    "accuracy": Accuracy,
    "binary_accuracy": BinaryAccuracy,
    "categorical_accuracy": CategoricalAccuracy,
    "sparse_categorical_accuracy": SparseCategoricalAccuracy,
    "top_k_categorical_accuracy": TopKCategoricalAccuracy,
    "sparse_top_k_categorical_accuracy": SparseTopKCategoricalAccuracy,
    "precision": Precision,
    "recall": Recall,
    "auc": AUC,
    "mae": MeanAbsoluteError,
    "mse": MeanSquaredError,
    "rmse": RootMeanSquaredError,
}


def metric_named(spelling: str) -> Metric:
    known = known_metric(spelling)
    name = spelling if spelling in BY_NAME or known is None else known.name
    if name not in BY_NAME:
        raise unknown("metric", name, BY_NAME)
    return BY_NAME[name](name=name)


def _ratio(part: Tensor, whole: Tensor) -> Tensor:
    return torch.where(whole == 0, 0, part / whole)


def _binary_hits(predictions: Tensor, targets: Tensor, threshold: float) -> Tensor:
    return (predictions > threshold) == shaped_like(predictions, targets)


def _categorical_hits(predictions: Tensor, targets: Tensor) -> Tensor:
    return torch.eq(*categorical_classes(predictions, targets))


def _top_k_hits(predictions: Tensor, targets: Tensor, k: int) -> Tensor:
    _, true = categorical_classes(predictions, targets)
    of_true_class = predictions.gather(-1, true.long().unsqueeze(-1))
    return ((predictions > of_true_class).sum(-1) < k) & of_true_class.squeeze(-1).isfinite()


def _mean(values: Tensor, weights: Tensor | None) -> Tensor:
    if weights is None:
        return values.float().mean() if values.dim() else values.float()
    values, weights = torch.broadcast_tensors(values.float(), by_sample(weights, values))
    return torch.stack([(values * weights).mean(), weights.mean()])


def _absolute_errors(predictions: Tensor, targets: Tensor) -> Tensor:
    return (predictions - shaped_like(predictions, targets)).abs()


def _squared_errors(predictions: Tensor, targets: Tensor) -> Tensor:
    return (predictions - shaped_like(predictions, targets)).square()
