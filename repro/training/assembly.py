"""The parts of one fit, put together. This is the only place where that happens."""

from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import nn
from torch.optim import Optimizer

from repro.accelerate.step import batches_of
from repro.data.batch import Batch
from repro.data.feed import Feed
from repro.data.sources import Source, Stream
from repro.data.splits import Splits
from repro.errors import ReproError, option
from repro.experiment.fit import Fit
from repro.hardware.arithmetic import seed_everything
from repro.keras.interface import Keras
from repro.keras.layer_rules import LayerRules
from repro.keras.objective import Objective
from repro.keras.optimizers import learning_rate_of, set_learning_rate
from repro.keras.releases import Quirk, default_shuffle, epoch_crosses_passes
from repro.measurements import Hyperparameters
from repro.training.labels import check_labels
from repro.training.network import Network
from repro.training.step import Step
from repro.training.tally import Tally

DEFAULT_RELEASE = "3"


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """What a fit is trained under, besides its own arguments."""

    keras: Keras | None = None
    metrics: Collection[str] = ()  # that references or thresholds ask for
    checks_labels: bool = True
    lr: float | None = None  # this and the next two override the fit's own
    epochs: int | None = None
    batch_size: int | None = None
    rate_factor: float = 1  # on the rate of every step, for a control run


class Assembly:
    """A fit's model, objective, optimiser and data, ready to train. `previous` is the fit that it continues."""

    def __init__(
        self, fit: Fit, data: Splits, seed: int, conditions: Conditions, previous: "Assembly | None" = None
    ) -> None:
        self.fit = fit
        self.data = data
        self.keras = conditions.keras or Keras(DEFAULT_RELEASE)
        self.batch_size = _batch_size(fit, data.train, conditions.batch_size)
        last_epoch = fit.initial_epoch + conditions.epochs if conditions.epochs else fit.epochs
        self.epochs = range(fit.initial_epoch, last_epoch)  # counted from 0
        self.rate_factor = conditions.rate_factor
        self._checks_labels = conditions.checks_labels
        self._validation_feed: Feed | None = None

        if previous is None:  # a continued fit also continues the random numbers
            seed_everything(seed)
        self.example = data.train.preview[:2]
        self.network = Network(_model(fit, previous), self.example.inputs, data.scale, self.batch_size)
        self.rules = LayerRules(self.model, self.keras, fit.frozen)
        example_outputs = self.network.predict(self.example.inputs)
        self.objective = Objective(fit.compilation, self.keras, example_outputs, self.example, conditions.metrics)
        self.optimizer = _optimizer(fit, self.model, previous, conditions.lr)
        self.step = Step(fit, self.network, self.objective, self.rules, self.optimizer, self.example)

        shuffle = fit.shuffle
        if shuffle is None:
            shuffle = default_shuffle(conditions.keras.release, seed) if conditions.keras else True
        crosses_passes = epoch_crosses_passes(self.keras.release)
        self.feed = Feed(
            data.train, self.batch_size, shuffle=shuffle, steps=fit.steps_per_epoch, crosses_passes=crosses_passes
        )

    @property
    def model(self) -> nn.Module:
        return self.network.model

    def hyperparameters(self) -> Hyperparameters:
        loss_names = [_name_of(head.loss) for head in self.objective.heads]
        return Hyperparameters(
            epochs=int(self.epochs.stop),
            batch_size=int(self.batch_size),
            lr=learning_rate_of(self.optimizer),
            optimizer=type(self.optimizer).__name__,
            loss=" + ".join(loss_names),
        )

    def check_labels(self) -> None:
        """Of all samples that are in memory."""
        if not self._checks_labels:
            return
        self.model.eval()
        check_labels(self.step, self.objective, self.data.train.preview, "training", self.batch_size)
        for source, split in {self.data.test: "test", self.data.val: "validation"}.items():
            if source is None:
                continue
            if self.data.val is self.data.test:
                split = "held-out"
            try:
                check_labels(self.step, self.objective, source.preview, split, self.batch_size)
            except RuntimeError:
                _require_same_shapes(self.example, source.preview, split)
                raise

    @torch.no_grad()
    def evaluate(self, source: Source, batch_size: int | None = None, *, validates: bool = False) -> Tally:
        """As Keras's `evaluate`, or as the validation after an epoch."""
        steps = self.fit.validation_steps if source is self.data.val else None
        if batch_size is None:
            may_grow = steps is None and self.objective.allows_other_batch_sizes and not self.rules.penalises_outputs
            batch_size = self.network.evaluation_batch_size if may_grow else self.batch_size
        self.model.eval()
        tally = Tally(self.objective)
        as_in_training = validates and self._validation_weighs_classes()
        feed = Feed(source, batch_size, steps=steps)
        if validates and steps and source.is_generator:  # each validation goes on where the last one stopped
            feed = self._validation_feed = self._validation_feed or feed
        for stretch in feed.epoch():
            samples = stretch.samples
            batches = batches_of(samples.tensors(), stretch.batch_size)
            rows = [self.step.measure(samples.filled_with(batch), as_in_training) for batch in batches]
            tally.add(stretch, torch.stack(rows))
        return tally

    def _validation_weighs_classes(self) -> bool:
        if self.fit.validation_split:
            return self.keras.has(Quirk.CLASS_WEIGHTS_IN_VALIDATION_SPLIT)
        return self.keras.has(Quirk.CLASS_WEIGHTS_IN_VALIDATION_DATA)


def _require_same_shapes(training: Batch, other: Batch, split: str) -> None:
    expected, found = ([tuple(tensor.shape[1:]) for tensor in batch.tensors()] for batch in (training, other))
    for expected_shape, found_shape in zip(expected, found, strict=False):
        if found_shape != expected_shape:
            raise ReproError(
                f"The {split} data has samples of shape {found_shape}, and the training data {expected_shape}. "
                "Prepare both in the same way."
            )


def _batch_size(fit: Fit, train: Source, override: int | None) -> int:
    if not isinstance(train, Stream):
        return override or fit.batch_size
    if override:
        raise ReproError(f"{option('batch_size')} cannot change the batches of a DataLoader or a stream. Change those.")
    return len(train.preview)


def _model(fit: Fit, previous: Assembly | None) -> nn.Module:
    if previous is None or fit.continues is None:
        return fit.model()
    if fit.continues.change_model is None:
        return previous.model
    return fit.continues.change_model(previous.model)


def _optimizer(fit: Fit, model: nn.Module, previous: Assembly | None, lr: float | None) -> Optimizer:
    if previous and fit.continues and fit.continues.keeps_optimizer:
        return previous.optimizer
    optimizer = fit.optimizer(model.parameters())
    if lr is not None:
        set_learning_rate(optimizer, lr)
    return optimizer


def _name_of(loss: object) -> str:
    return str(getattr(loss, "name", None) or getattr(loss, "__name__", type(loss).__name__))
