"""What Keras's `compile` sets up: a loss, a weight and metrics for each output, under the names that it prints."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from repro.data.batch import Batch, Values, tensors_of
from repro.errors import ReproError, unknown
from repro.keras.losses import Loss, by_sample, mean_loss
from repro.keras.metric_names import known_metric
from repro.keras.metrics import BY_NAME, Mean, Metric, OfOutputs, metric_named
from repro.keras.outputs import OutputKind
from repro.keras.releases import Quirk

if TYPE_CHECKING:
    from repro.keras.interface import Keras

RESERVED_NAMES = ("loss", "prediction")


@dataclass(frozen=True)
class Compilation:
    """The arguments of `compile`, and the class weights. Each may be a list or a dict, for several outputs."""

    loss: Any
    loss_weights: Any = None
    metrics: Any = ()
    weighted_metrics: Any = ()
    class_weight: Mapping[int, float] | None = None


class NamedMetric(NamedTuple):
    name: str
    metric: Metric
    is_weighted: bool = False
    is_unasked: bool = False


@dataclass
class Head:
    """One output, with all that is computed from it."""

    name: str  # empty for the only output
    index: int  # among the outputs
    loss: Any
    weight: float
    kind: OutputKind
    metrics: list[NamedMetric] = field(default_factory=list)

    @property
    def prefix(self) -> str:
        return f"{self.name}_" if self.name else ""

    def part(self, values: Any) -> Any:
        """This output's share of the outputs, the targets or the weights. One tensor serves every output."""
        if values is None or isinstance(values, Tensor):
            return values
        if not self.name:
            return tensors_of(values)[0] if len(values) == 1 else values
        return values.get(self.name) if isinstance(values, dict) else values[self.index]


class Objective:
    """The loss and the metrics of a batch.

    `outputs` and `batch` are examples, which show how many outputs there are. A metric that is `wanted` and that a name
    is enough for is measured unasked, and so is the accuracy of a classifier.
    """

    def __init__(
        self, settings: Compilation, keras: "Keras", outputs: Values, batch: Batch, wanted: Collection[str] = ()
    ) -> None:
        self._keras = keras
        device = batch.tensors()[0].device
        self.heads = _heads(settings, keras, outputs, batch.targets, device)
        for head in self.heads:
            head.metrics = _metrics_of(head, self.heads, settings, wanted)
        self._has_several = self.heads[0].name != ""
        if isinstance(batch.weights, dict):
            _for_each_output(batch.weights, _output_names(settings, outputs, batch.targets), "the sample weights")
        self._class_weights = _class_weights(settings.class_weight, self.heads, device)
        self._metrics = [named for head in self.heads for named in head.metrics]
        self.loss_names = ["loss", *(f"{head.name}_loss" for head in self.heads if self._has_several)]
        self.names = [*self.loss_names, *(named.name for named in self._metrics)]
        self.unasked_names = [named.name for named in self._metrics if named.is_unasked]
        _check_names(self.names[1:])
        self._is_weighted = batch.weights is not None or self._class_weights is not None
        self._ends: list[int] = []  # of each metric's place in a row, after the losses

    def losses(self, outputs: Values, batch: Batch, penalty: Tensor | None, training: bool) -> list[Tensor]:
        """The whole loss, followed by that of each output if there are several."""
        losses = []
        for head in self.heads:
            weights = self._weights(head, outputs, batch, training)
            losses.append(mean_loss(head.loss, head.part(outputs), head.part(batch.targets), weights))
        terms = [
            loss if head.weight == 1 else head.weight * loss for head, loss in zip(self.heads, losses, strict=True)
        ]
        if self._has_several and self._keras.has(Quirk.OUTPUT_LOSSES_ARE_WEIGHTED):
            losses = list(terms)
        if penalty is not None:
            terms.append(penalty)
        total = sum(terms[1:], terms[0])
        return [total, *losses] if self._has_several else [total]

    def row(self, losses: list[Tensor], outputs: Values, batch: Batch, training: bool) -> Tensor:
        """The losses, followed by the means that each metric keeps. Rows are averaged by the size of their batches."""
        states = []
        for head in self.heads:
            for _, metric, is_weighted, _ in head.metrics:
                weights = self._weights(head, outputs, batch, training) if is_weighted else None
                if is_weighted and weights is None:
                    weights = losses[0].new_ones(len(batch))
                state = metric.measure_outputs(head.kind, head.part(outputs), head.part(batch.targets), weights)
                if is_weighted and isinstance(metric, Mean) and self._keras.has(Quirk.ZERO_WEIGHTS_DO_NOT_COUNT):
                    state = state[0]  # the weighted values, which are not divided by the weights
                states.append(state)
        self._ends = self._ends or list(accumulate(state.numel() for state in states))
        if all(state.dim() == 0 for state in states):
            return torch.stack([*losses, *states])
        return torch.cat([value.reshape(-1) for value in (*losses, *states)])

    def results(self, rows: Tensor) -> Tensor:
        """From averaged rows to one column for each of `names`."""
        if not self._metrics:
            return rows
        losses, states = rows.T.tensor_split([len(self.loss_names)])
        parts = states.tensor_split(self._ends[:-1])
        results = [named.metric.result(part) for named, part in zip(self._metrics, parts, strict=True)]
        return torch.stack([*losses, *results], dim=1)

    def batch_weights(self, sizes: NDArray[np.int64], full_size: int, columns: int) -> NDArray[np.int64]:
        """How much each batch counts in each column of its row. That is its size, but for some releases' losses."""
        weights = np.repeat(sizes[:, None], columns, axis=1)
        of_outputs = weights[:, 1 : len(self.loss_names)]
        if self._keras.has(Quirk.BATCHES_COUNT_EQUALLY_IN_LOSS):
            weights[:, 0] = 1
        if self._keras.has(Quirk.BATCHES_COUNT_EQUALLY_IN_OUTPUT_LOSSES):
            of_outputs[:] = 1
        if self._keras.has(Quirk.SHORT_BATCH_COUNTS_ONCE_IN_OUTPUT_LOSSES):
            of_outputs[sizes != full_size] = 1
        return weights

    @property
    def allows_other_batch_sizes(self) -> bool:
        """Whether every value over a data set is known not to depend on how it is cut into batches."""
        if self._has_several or self._keras.has(Quirk.BATCHES_COUNT_EQUALLY_IN_LOSS):
            return False
        if self._is_weighted and self._keras.has(Quirk.ZERO_WEIGHTS_DO_NOT_COUNT):
            return False
        own_metrics = [named.metric for named in self._metrics if type(named.metric).__module__ != Metric.__module__]
        functions = [named.metric for named in self._metrics if isinstance(named.metric, OfOutputs)]
        return not own_metrics and not functions and all(_is_mean_over_samples(head.loss) for head in self.heads)

    def _weights(self, head: Head, outputs: Values, batch: Batch, training: bool) -> Tensor | None:
        """Of each sample or time step. Classes are weighed only if `training`."""
        weights: Tensor | None = head.part(batch.weights)
        is_replaced = weights is not None and self._keras.has(Quirk.SAMPLE_WEIGHTS_REPLACE_CLASS_WEIGHTS)
        if self._class_weights is not None and training and not is_replaced:
            classes = _true_classes(*head.kind.channels_last(head.part(outputs), head.part(batch.targets)))
            # A class above those that are named has the table's last weight, which is 1.
            of_classes = self._class_weights[classes.clamp(max=len(self._class_weights) - 1)]
            weights = of_classes if weights is None else of_classes * by_sample(weights, of_classes)
        if weights is not None and self._keras.has(Quirk.ZERO_WEIGHTS_DO_NOT_COUNT):
            return weights / (weights != 0).float().mean()
        return weights


def _true_classes(outputs: Tensor, targets: Tensor) -> Tensor:
    """Of several labels in a row, Keras takes the first."""
    if targets.dim() > 1 and targets.shape == outputs.shape and targets.shape[-1] > 1:
        return targets.float().argmax(-1)
    classes = targets.squeeze(-1) if targets.dim() > 1 else targets
    return classes.float().round().long()


def _heads(settings: Compilation, keras: "Keras", outputs: Values, targets: Values, device: torch.device) -> list[Head]:
    names = _output_names(settings, outputs, targets)
    losses = _for_each_output(settings.loss, names, "loss")
    weights = _for_each_output(settings.loss_weights, names, "loss_weights")
    heads = []
    for index, (name, loss, weight) in enumerate(zip(names, losses, weights, strict=True)):
        if isinstance(loss, nn.Module):  # it may hold class weights
            loss.to(device)
        if loss is not None:
            heads.append(Head(name, index, loss, 1.0 if weight is None else float(weight), OutputKind.of(loss, keras)))
    if not heads:
        raise ReproError("No output has a loss. Give one for at least one of them.")
    for head in heads:
        if isinstance(targets, dict) and head.name and head.name not in targets:
            raise ReproError(f"The data has no targets for the output {head.name!r}. It has: {', '.join(targets)}.")
    if len(names) > 1 and isinstance(targets, tuple) and len(targets) != len(names):
        raise ReproError(f"The model has {len(names)} outputs, and the data {len(targets)} targets. Give one for each.")
    return heads


def _output_names(settings: Compilation, outputs: Values, targets: Values) -> list[str]:
    """One empty name stands for a single loss, which gets the outputs and the targets whole."""
    count = len(tensors_of(outputs))
    one_loss = callable(settings.loss)
    if count == 1 or (one_loss and isinstance(targets, Tensor)):
        return [""]
    for named in (outputs, settings.loss, targets):
        if isinstance(named, Mapping) and len(named) == count:
            return list(named)
    return [f"output_{number}" for number in range(1, count + 1)]


def _for_each_output(given: Any, names: list[str], argument: str) -> list[Any]:
    if isinstance(given, Mapping):
        if names == [""]:
            given = list(given.values())
        else:
            for name in given.keys() - names:
                raise unknown(f"output in {argument}", name, names)
            return [given.get(name) for name in names]
    if not isinstance(given, Sequence):
        return [given for _ in names]
    if len(given) != len(names):
        raise ReproError(f"{argument} has {len(given)} entries, and the model {len(names)} outputs. Give one for each.")
    return list(given)


def _metrics_of(head: Head, heads: list[Head], settings: Compilation, wanted: Collection[str]) -> list[NamedMetric]:
    plain = listed_metrics(_share_of(head, heads, settings.metrics))
    weighted = listed_metrics(_share_of(head, heads, settings.weighted_metrics))
    weighted = {_weighted_name(name, plain, head.kind.keras): metric for name, metric in weighted.items()}
    unasked = {name for name in BY_NAME if head.prefix + name in wanted}
    if head.kind.task != "other":
        unasked.add("accuracy")
    unasked -= {*plain, *weighted}
    found = [NamedMetric(head.prefix + name, metric_named(name), is_unasked=True) for name in sorted(unasked)]
    found += [NamedMetric(head.prefix + name, metric) for name, metric in plain.items()]
    for name, metric in weighted.items():
        found.append(NamedMetric(head.prefix + name, metric, is_weighted=True))
    return found


def _weighted_name(name: str, plain: Collection[str], keras: "Keras") -> str:
    if name not in plain and not keras.has(Quirk.WEIGHTED_METRICS_ALWAYS_HAVE_PREFIX):
        return name
    return f"{name}_1" if keras.has(Quirk.WEIGHTED_METRICS_ARE_NUMBERED) else f"weighted_{name}"


def _share_of(head: Head, heads: list[Head], metrics: Any) -> Any:
    """The metrics of one output. Those that name no output are for each of them."""
    names = [other.name for other in heads]
    if isinstance(metrics, Mapping) and _is_by_output(metrics, names):
        return _for_each_output(metrics, names, "metrics")[names.index(head.name)] or ()
    if isinstance(metrics, list | tuple) and metrics and all(isinstance(part, list | tuple | dict) for part in metrics):
        return metrics[head.index] if head.index < len(metrics) else ()
    return metrics


def _is_by_output(metrics: Mapping[str, Any], names: list[str]) -> bool:
    """Or else the keys are the names of the metrics."""
    return any(key in names or isinstance(value, list | tuple | dict) for key, value in metrics.items())


def listed_metrics(given: Any) -> dict[str, Metric]:
    """By name, from a list of names, `Metric` values and functions, or from a dict of them."""
    if isinstance(given, Mapping):
        return {name: _as_metric(metric) for name, metric in given.items()}
    metrics = [_as_metric(metric) for metric in (given if isinstance(given, list | tuple) else [given])]
    # Under the names that references have, except where two would then be the same.
    usual = [(known_metric(metric.name) or metric).name for metric in metrics]
    names = [name if usual.count(name) == 1 else metric.name for name, metric in zip(usual, metrics, strict=True)]
    _check_names(names)
    return dict(zip(names, metrics, strict=True))


def _as_metric(given: Any) -> Metric:
    if isinstance(given, Metric):
        return given
    if isinstance(given, str):
        return metric_named(given)
    if callable(given) and not isinstance(given, type):
        return OfOutputs(given, getattr(given, "__name__", type(given).__name__))
    raise ReproError(f'A metric is like "mae", keras.metrics.AUC() or a function of (outputs, targets), not {given!r}.')


def _check_names(names: list[str]) -> None:
    """Two values under one name would replace each other."""
    for name in names:
        if name in RESERVED_NAMES or name.startswith(("val_", "test_")) or names.count(name) > 1:
            raise ReproError(
                f"A metric cannot be called {name!r}: loss, prediction, names that start with val_ or test_, and "
                "those of other metrics are taken. Choose another name."
            )


def _class_weights(class_weight: Mapping[int, float] | None, heads: list[Head], device: torch.device) -> Tensor | None:
    if not class_weight:
        return None
    if len(heads) > 1:
        raise ReproError(
            "class_weight needs a model with one output, as in Keras. Give sample weights for each output."
        )
    by_class = {int(label): float(weight) for label, weight in class_weight.items()}
    return torch.tensor([by_class.get(label, 1.0) for label in range(max(by_class) + 2)], device=device)


def _is_mean_over_samples(loss: object) -> bool:
    if isinstance(loss, Loss):
        return True
    is_stock = type(loss).__module__ == nn.MSELoss.__module__
    may_broadcast = isinstance(loss, nn.MSELoss | nn.L1Loss | nn.SmoothL1Loss | nn.HuberLoss)
    is_plain_mean = getattr(loss, "reduction", None) == "mean" and getattr(loss, "weight", None) is None
    return is_stock and is_plain_mean and not may_broadcast
