"""A fit's real model, data, loss and optimiser, built as training builds them."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from repro.data import Splits
from repro.experiment import Experiment, Fit
from repro.hardware.arithmetic import seed_everything
from repro.keras import Keras
from repro.measurements import Hyperparameters, Key
from repro.training.calls import Calls
from repro.training.step import Step

PROBE_SAMPLES = 64


@dataclass
class Probe:
    experiment: Experiment
    number: int
    data: Splits

    @property
    def fit(self) -> Fit:
        return self.experiment.fits[self.number - 1]

    @property
    def keras(self) -> Keras | None:
        return self.experiment.keras

    @property
    def reference_settings(self) -> Hyperparameters | None:
        """Those of the runs in the spread."""
        spread = self.experiment.references.spread
        return next(iter(spread.hyperparameters[self.number - 1 :]), None) if spread else None

    @property
    def first_printed_loss(self) -> float | None:
        figures = self.experiment.references.figures
        return next((f.value for f in figures if Key(f.metric, f.fit) == Key("loss", self.number)), None)

    def fresh(self, seed: int = 0) -> Step:
        seed_everything(seed)
        return Step(self.fit, self.data.train)

    @cached_property
    def untrained(self) -> Step:
        step = self.fresh()
        step.outputs(self.inputs)  # gives lazy layers their weights
        return step

    @property
    def inputs(self) -> Tensor:
        return self.data.train.inputs[:PROBE_SAMPLES]

    @property
    def targets(self) -> Tensor:
        return self.data.train.targets[:PROBE_SAMPLES]

    @cached_property
    def outputs(self) -> Tensor:
        return self.untrained.outputs(self.inputs)

    @cached_property
    def model_calls(self) -> list[str]:
        model, inputs = self.untrained.model, self.untrained.scaled(self.inputs)
        calls = Calls()
        with torch.no_grad(), calls:
            model(inputs)
        return calls.names

    @cached_property
    def loss_calls(self) -> list[str]:
        outputs, targets = self.outputs, self.targets
        calls = Calls()
        with calls:
            self.fit.loss(outputs, targets)
        return calls.names
