"""A fit's real model, data, loss and optimiser, as training assembles them.

The inspections reach training and the data through `Probe` alone.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

import torch
from msgspec import structs
from torch import Tensor, nn
from torch.optim import Optimizer

from repro.data.batch import Batch, Values
from repro.data.sources import Indexed, Source
from repro.data.splits import CPU, Splits
from repro.diagnosis.construction import Construction
from repro.diagnosis.fixes import layer_paths
from repro.diagnosis.trace import Trace, trace
from repro.diagnosis.trial import Trial, has_unknown_start, is_rate_replaced, schedulers_of
from repro.errors import ReproError
from repro.experiment.description import Experiment
from repro.experiment.fit import Fit
from repro.hardware.arithmetic import seed_everything
from repro.keras.interface import Keras
from repro.measurements import FitMeasurements, Hyperparameters, Measurements, Structure
from repro.training.assembly import Assembly, Conditions
from repro.training.fresh_start import restored_afterwards
from repro.training.loop import load_data, train_fit
from repro.training.seeds import conditions_of, load_all_data
from repro.training.structure import structure_of

MOST_SAMPLES = 64
FEWEST_SAMPLES = 4
SMALL_BATCH_VALUES = 2**18
PROBE_STEPS = 20
LONGEST_EPOCH = 2000  # steps; a longer epoch is not tried


def probes_of(experiment: Experiment) -> list["Probe"]:
    """One for each fit."""
    probes: dict[Fit, Probe] = {}
    for index, (fit, data) in enumerate(zip(experiment.fits, load_all_data(experiment, CPU), strict=True)):
        earlier = probes[fit.continues.fit] if fit.continues else None
        probes[fit] = Probe(experiment, index + 1, data, earlier)
    return list(probes.values())


class Probe:
    """`earlier` is the probe of the fit that this one continues. That fit is assembled, but not trained."""

    def __init__(self, experiment: Experiment, number: int, data: Splits, earlier: "Probe | None") -> None:
        self.experiment = experiment
        self.number = number  # of the fit, from 1
        self.data = data
        self.earlier = earlier
        self.fit = experiment.fits[number - 1]
        self.keras = experiment.keras
        self.reference_settings: Hyperparameters | None = None  # of the runs in the spread, if that can be used
        self._conditions = replace(conditions_of(experiment, number, Conditions()), checks_labels=False)
        self.construction = Construction()
        with self.construction.watching():
            self.assembly = self._assemble()
        with self.assembly.rules.in_force():
            self.trainable = {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}
            self.measured = FitMeasurements(self.assembly.hyperparameters(), structure_of(self.assembly), "")

    def as_run(self, structure: Structure, steps: Sequence[int] = ()) -> Measurements:
        """As the checks of a verdict take it."""
        fit = structs.replace(self.measured, structure=structure, steps=list(steps))
        return Measurements(0, 0, fits=[fit], data_is_drawn=self.data.is_drawn)

    # What the source says

    def printed(self, metric: str) -> dict[int, float]:
        """What the source printed at the end of each epoch of this fit."""
        return {
            figure.epoch: figure.value
            for figure in self.experiment.figures_of(self.number)
            if figure.metric == metric and figure.epoch and figure.sample is None
        }

    def printed_first(self, metric: str) -> float | None:
        return self.printed(metric).get(self.fit.initial_epoch + 1)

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

    @cached_property
    def batch(self) -> Batch:
        """The samples that are probed. Large ones come no more at a time than in training, to spare memory."""
        affordable = SMALL_BATCH_VALUES // sum(tensor[0].numel() for tensor in self.assembly.example.tensors())
        count = min(max(affordable, self.assembly.batch_size, FEWEST_SAMPLES), MOST_SAMPLES)
        return spaced_rows(self.data.train, count)

    @cached_property
    def counted_epoch(self) -> tuple[int, int] | None:
        """The samples and steps of the first epoch, found by reading it. None where that would take too long."""
        stretches = islice(self.assembly.feed.epoch(), LONGEST_EPOCH + 1)
        sizes = [(len(stretch.samples), stretch.steps) for stretch in stretches]
        if len(sizes) > LONGEST_EPOCH:
            return None
        return sum(samples for samples, _ in sizes), sum(steps for _, steps in sizes)

    def rows_with(self, validation_split: float) -> int | None:
        """How many samples the port would train on. None if its data cannot be split so."""
        try:
            return load_data(replace(self.fit, validation_split=validation_split), CPU).train.rows
        except ReproError:
            return None

    # The untrained model

    @property
    def model(self) -> nn.Module:
        return self.assembly.model

    @property
    def optimizer(self) -> Optimizer:
        return self.assembly.optimizer

    @cached_property
    def paths(self) -> dict[nn.Module, str]:
        return layer_paths(self.model)

    @cached_property
    def model_trace(self) -> Trace:
        """One pass in evaluation mode."""
        return trace(lambda: self.outputs_of(self.batch))

    def outputs_of(self, batch: Batch) -> Values:
        return _predict(self.assembly, batch)

    def model_of_seed(self, seed: int) -> nn.Module:
        return self._assemble(seed).model

    def outputs_of_copy(self, batch: Batch, seed: int = 0, change: Callable[[nn.Module], None] | None = None) -> Values:
        """The outputs of a new copy of the model, so that no state carries over. `seed` is for the pass alone."""
        assembly = self._assemble()
        with restored_afterwards(assembly.model):
            if change:
                change(assembly.model)
            seed_everything(seed)
            return _predict(assembly, batch)

    @cached_property
    def first_layer_inputs(self) -> Tensor | None:
        """What the first layer with weights gets, since a model may scale its inputs itself."""
        seen: list[Tensor] = []
        layers = [layer for layer in self.model.modules() if list(layer.parameters(recurse=False))]
        with ExitStack() as hooks:
            for layer in layers:
                hooks.enter_context(layer.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[:1])))
            self.outputs_of(self.batch)
        return seen[0] if seen and isinstance(seen[0], Tensor) else None

    # Training

    @cached_property
    def weights_without_gradient(self) -> list[str]:
        """The trainable weights that the loss does not reach."""
        if self.fit.gradient:
            return []
        assembly = self._assemble()
        with restored_afterwards(assembly.model), assembly.rules.in_force():
            assembly.model.train()
            _, losses = assembly.step.forward(self.batch.map(torch.clone), training=True)
            if losses[0].requires_grad:
                losses[0].backward()
            weights = assembly.model.named_parameters()
            unreached = [name for name, weight in weights if weight.requires_grad and weight.grad is None]
            assembly.model.zero_grad()
        return unreached

    @property
    def can_train(self) -> bool:
        return len(self.weights_without_gradient) < len(self.trainable)

    @property
    def trains_as_written(self) -> bool:
        """Whether the first steps here are the port's own. Neither earlier fits nor the user's callbacks are run."""
        return self.can_train and not self.earlier and not has_unknown_start(self.fit)

    @property
    def uses_initial_rate(self) -> bool:
        """Whether the rate that the optimiser is built with surely counts."""
        return not has_unknown_start(self.fit) and not is_rate_replaced(self.fit)

    def first_losses(self, **changes: Any) -> list[float]:
        """The loss at each of the first steps. `changes` replace arguments of the fit."""
        trial = Trial(PROBE_STEPS)
        self._train(replace(self.fit, **changes), trial)
        return trial.losses

    def first_epoch(self, metric: str, lr: float | None = None) -> float | None:
        """About what the port would print after one epoch. None where that cannot be found out quickly."""
        if not self.trains_as_written or (self.assembly.feed.steps or 0) > LONGEST_EPOCH:
            return None
        trial = Trial(LONGEST_EPOCH + 1)
        measured = self._train(replace(self.fit, epochs=self.fit.initial_epoch + 1), trial, lr)
        return measured.curves[metric][0] if len(trial.losses) <= LONGEST_EPOCH else None

    def _train(self, fit: Fit, trial: Trial, lr: float | None = None) -> FitMeasurements:
        fit = replace(fit, callbacks=schedulers_of(fit), schedule=None, watch={}, predict=None)
        data = replace(self.data, val=None, test=None)
        conditions = replace(self._conditions, lr=lr)
        with ExitStack() as undo:  # a pretrained base may outlive the trial
            return train_fit(fit, data, 0, conditions, callbacks=[trial], undo=undo).measured

    def _assemble(self, seed: int = 0) -> Assembly:
        return Assembly(self.fit, self.data, seed, self._conditions, self._previous(seed))

    def _previous(self, seed: int) -> Assembly | None:
        return self.earlier._assemble(seed) if self.earlier else None


def spaced_rows(source: Source, count: int) -> Batch:
    """Rows from all over the split, since it may be sorted by class. Of a stream, the start of its first batch."""
    if not isinstance(source, Indexed):
        return source.preview[:count]
    rows = torch.linspace(0, source.rows - 1, min(count, source.rows), dtype=torch.float64)
    return source.take(rows.round().long())


@torch.no_grad()
def _predict(assembly: Assembly, batch: Batch) -> Values:
    """In one batch, since it may matter which samples share one."""
    assembly.model.eval()
    return assembly.network(batch.map(torch.clone).inputs)
