"""A fit's real model, data, loss and optimiser, built as training builds them.

The inspections reach training and the data through `Probe` alone.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from repro.data.batch import Batch
from repro.data.sources import Source
from repro.diagnosis.construction import Construction
from repro.diagnosis.fixes import layer_paths
from repro.diagnosis.trace import Trace, trace
from repro.errors import ReproError
from repro.experiment.description import Experiment
from repro.experiment.fit import Fit
from repro.hardware.arithmetic import seed_everything
from repro.keras.interface import Keras
from repro.measurements import Hyperparameters, Structure
from repro.training.assembly import Assembly, Conditions
from repro.training.loop import load_data, train_fit
from repro.training.structure import structure_of

MOST_SAMPLES = 64
FEWEST_SAMPLES = 4
SMALL_BATCH_VALUES = 2**18
PROBE_STEPS = 20
LONGEST_EPOCH = 2000  # steps; a longer epoch is not tried
CPU = torch.device("cpu")


class Probe:
    def __init__(self, experiment: Experiment, number: int) -> None:
        self.experiment = experiment
        self.number = number  # of the fit, from 1
        self.fit = experiment.fits[number - 1]
        self.keras = experiment.keras
        self.loss = self.fit.losses[0]
        self._data = load_data(self.fit, CPU)

    # What the source says

    @property
    def reference_settings(self) -> Hyperparameters | None:
        """Those of the runs in the spread."""
        spread = self.experiment.references.spread
        if spread and len(spread.hyperparameters) >= self.number:
            return spread.hyperparameters[self.number - 1]
        return None

    def printed(self, metric: str) -> dict[int, float]:
        """What the source printed at the end of each epoch of this fit."""
        return {
            figure.epoch: figure.value
            for figure in self.experiment.references.figures
            if figure.metric == metric and figure.fit == self.number and figure.epoch and figure.sample is None
        }

    @property
    def keras_name(self) -> str:
        """How a fix refers to the stated release: by the user's own variable, if there is one."""
        assert self.keras
        builder = getattr(self.fit.model, "func", self.fit.model)
        for name, value in getattr(builder, "__globals__", {}).items():
            if isinstance(value, Keras) and value.family is self.keras.family:
                return str(name)
        return f'Keras("{self.keras.release}")'

    # The data

    @property
    def samples(self) -> int:
        return self._data.train.rows or 0

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.samples / self.fit.batch_size)

    @property
    def validation_samples(self) -> int:
        return (self._data.val.rows or 0) if self._data.val else 0

    def samples_with(self, validation_split: float) -> int | None:
        """How many samples the port would train on. None if its data cannot be split so."""
        try:
            return load_data(replace(self.fit, validation_split=validation_split), CPU).train.rows
        except ReproError:
            return None

    def training_rows(self, count: int) -> tuple[Tensor, Tensor]:
        return _spaced_rows(self._data.train, count)

    def validation_rows(self, count: int) -> tuple[Tensor, Tensor]:
        assert self._data.val
        return _spaced_rows(self._data.val, count)

    @property
    def _batch_size(self) -> int:
        """Of the batch that is probed. Large samples come no more at a time than in training, to spare memory."""
        affordable = SMALL_BATCH_VALUES // self._data.train.preview.tensors()[0][0].numel()
        return min(max(affordable, self.fit.batch_size, FEWEST_SAMPLES), MOST_SAMPLES)

    @cached_property
    def inputs(self) -> Tensor:
        return self.training_rows(self._batch_size)[0]

    @cached_property
    def targets(self) -> Tensor:
        return self.training_rows(self._batch_size)[1]

    # The untrained model

    @cached_property
    def bare_model(self) -> nn.Module:
        """As the user's function returns it. This works even where no optimiser can be built for it."""
        seed_everything(0)
        model = self.fit.model()
        if not isinstance(model, nn.Module):
            raise ReproError(f"model must return a torch.nn.Module, not {type(model).__name__}.")
        return model

    @property
    def model(self) -> nn.Module:
        return self._untrained.model

    @property
    def optimizer(self) -> Optimizer:
        return self._untrained.optimizer

    @property
    def hyperparameters(self) -> Hyperparameters:
        return self._untrained.hyperparameters()

    @property
    def construction(self) -> Construction:
        """How `model` and `optimizer` were built."""
        return self._watched_build[1]

    @cached_property
    def paths(self) -> dict[nn.Module, str]:
        return layer_paths(self.model)

    @cached_property
    def structure(self) -> Structure:
        return structure_of(self._untrained)

    @cached_property
    def outputs(self) -> Tensor:
        return self.outputs_of(self.inputs)

    @cached_property
    def model_trace(self) -> Trace:
        """One pass in evaluation mode."""
        inputs = self._untrained.network.prepared(self.inputs)
        model = self.model.eval()
        with torch.no_grad():
            return trace(lambda: model(inputs))

    @cached_property
    def loss_trace(self) -> Trace:
        outputs, targets = self.outputs_of(self.inputs), self.targets
        return trace(lambda: self.loss(outputs, targets))

    def outputs_of(self, inputs: Tensor) -> Tensor:
        return _predict(self._untrained, inputs)

    def loss_of(self, inputs: Tensor, targets: Tensor) -> float:
        """Without the penalty. The model runs first, since a loss may read what the last pass left behind."""
        return self.loss(self.outputs_of(inputs), targets).mean().item()

    def model_of_seed(self, seed: int) -> nn.Module:
        return self._build(self.fit, seed).model

    def outputs_of_copy(
        self, inputs: Tensor, seed: int = 0, change: Callable[[nn.Module], None] | None = None
    ) -> Tensor:
        """The outputs of a new copy of `model`, so that no state carries over. `seed` is for the pass alone."""
        step = self._build(self.fit)
        if change:
            change(step.model)
        seed_everything(seed)
        return _predict(step, inputs)

    @cached_property
    def first_layer_inputs(self) -> Tensor | None:
        """What the first layer with weights gets, since a model may scale its inputs itself."""
        seen: list[Tensor] = []

        def listen(model: nn.Module) -> None:
            for layer in model.modules():
                if list(layer.parameters(recurse=False)):
                    layer.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[:1]))

        self.outputs_of_copy(self.inputs, change=listen)
        return seen[0] if seen and isinstance(seen[0], Tensor) else None

    # Training

    @cached_property
    def weights_without_gradient(self) -> list[str]:
        """The trainable weights that the loss does not reach."""
        if self.fit.gradient:
            return []
        step = self._build(self.fit)
        step.model.train()
        loss = step.step.forward(Batch(self.inputs, self.targets), training=True)[1][0]
        if loss.requires_grad:
            loss.backward()
        weights = step.model.named_parameters()
        return [name for name, weight in weights if weight.requires_grad and weight.grad is None]

    @property
    def can_train(self) -> bool:
        trainable = [weight for weight in self.model.parameters() if weight.requires_grad]
        return len(self.weights_without_gradient) < len(trainable)

    def first_losses(self, **changes: Any) -> list[float]:
        """The loss at each of the first steps. `changes` replace arguments of the fit."""
        steps = min(PROBE_STEPS, self.fit.epochs * self.steps_per_epoch)
        return self._train(replace(self.fit, **changes), steps)

    def first_epoch_loss(self, lr: float | None = None) -> float | None:
        """About what the port would print after one epoch. None where that would take too long to find out."""
        if self.steps_per_epoch > LONGEST_EPOCH or not self.can_train:
            return None
        losses = self._train(self.fit, self.steps_per_epoch, lr)
        return sum(losses) / len(losses)

    def _train(self, fit: Fit, steps: int, lr: float | None = None) -> list[float]:
        short = replace(
            fit, initial_epoch=0, callbacks=(), schedule=None, epochs=1, steps_per_epoch=steps, watch={}, predict=None
        )
        data = replace(self._data, val=None, test=None)
        trained = train_fit(short, data, 0, Conditions(checks_labels=False, lr=lr, keras=Keras("2.15")))
        return list(trained.last_epoch.of_batches("loss").tolist())

    @property
    def _untrained(self) -> Assembly:
        return self._watched_build[0]

    @cached_property
    def _watched_build(self) -> tuple[Assembly, Construction]:
        construction = Construction()
        with construction.watching():
            return self._build(self.fit), construction

    def _build(self, fit: Fit, seed: int = 0) -> Assembly:
        return Assembly(fit, self._data, seed, Conditions(keras=self.keras))


def _predict(assembly: Assembly, inputs: Tensor) -> Tensor:
    """In one batch, since it may matter which samples share one."""
    assembly.model.eval()
    with torch.no_grad():
        outputs = assembly.network(inputs.clone())
    assert isinstance(outputs, Tensor)
    return outputs


def _spaced_rows(source: Source, count: int) -> tuple[Tensor, Tensor]:
    """Rows from all over the split, since it may be sorted by class."""
    available = len(source.preview)
    rows = torch.linspace(0, available - 1, min(count, available), dtype=torch.float64).round().long()
    samples = source.preview.take(rows)
    assert isinstance(samples.inputs, Tensor) and isinstance(samples.targets, Tensor)
    return samples.inputs, samples.targets
