"""One fit of a port, set up to be given the weights and the batches of a recorded fit."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from repro.checking.adapters import Form, forms_of, in_port_form
from repro.checking.pairing import Pairing
from repro.checking.watch import Watch
from repro.data.batch import Batch, Values, tensors_of
from repro.data.splits import Splits
from repro.experiment.fit import Fit
from repro.hardware.arithmetic import seed_everything
from repro.keras import callbacks
from repro.keras.interface import Keras
from repro.keras.losses import Loss
from repro.sources.recording.format import RecordedFit
from repro.sources.recording.in_keras.probes import probe_weight
from repro.training.assembly import Assembly, Conditions
from repro.training.fresh_start import restored_afterwards


@dataclass(frozen=True)
class Releases:
    """A difference between these two is no fault of the port's."""

    recorded: Keras
    printed: Keras

    @property
    def are_alike(self) -> bool:
        return self.recorded.family is self.printed.family


@dataclass(frozen=True)
class Match:
    """A way to read the port as the source: its weights, its inputs and its targets."""

    pairing: Pairing
    inputs: Form
    targets: Form | None  # None if the Keras model computes its own loss


class Bench:
    def __init__(
        self, fit: Fit, data: Splits, recorded: RecordedFit, conditions: Conditions, releases: Releases
    ) -> None:
        self.original = fit
        self.data = data
        self.recorded = recorded
        self.releases = releases
        self.conditions = conditions
        self.model = self.build_model(seed=0)
        loss = _in_release(fit.loss, releases.recorded) if not releases.are_alike else fit.loss
        self.fit = replace(fit, model=lambda: self.model, continues=None, loss=loss)
        self.assembly = Assembly(self.fit, data, 0, conditions)

    def build_model(self, seed: int) -> nn.Module:
        """A continued fit gets its predecessor's model untrained, since the recording replaces the weights."""
        seed_everything(seed)
        return _build(self.original)

    @cached_property
    def probe_values(self) -> NDArray[np.float32]:
        """All the weights that the recording started from, as `Pairing.load` takes them."""
        parts = []
        for index, weight in enumerate(self.recorded.weights):
            centre, width = weight.probe or (0.0, 0.0)
            parts.append(probe_weight(index, weight.shape, centre, width).ravel())
        return np.concatenate([*parts, np.zeros(1, np.float32)])

    @property
    def has_own_callback(self) -> bool:
        return any(type(callback).__module__ != callbacks.__name__ for callback in self.fit.callbacks)

    def input_forms(self) -> list[Form]:
        return forms_of(self.recorded.steps.inputs, self.assembly.example.inputs, are_targets=False)

    def target_forms(self) -> list[Form]:
        return forms_of(self.recorded.steps.targets, self.assembly.example.targets, are_targets=True)

    def samples(self, match: Match) -> Batch:
        """The rows of all recorded steps. A port without sample weights gets none, and its loss then shows that."""
        steps, example = self.recorded.steps, self.assembly.example
        inputs = self.inputs(match.inputs)
        if match.targets is None:  # as in an autoencoder
            return Batch(inputs, tensors_of(inputs)[0].clone())
        weights = None
        if steps.sample_weights and example.weights is not None:
            forms = forms_of(steps.sample_weights, example.weights, are_targets=False)
            weights = in_port_form(forms[0], steps.sample_weights, example.weights) if forms else None
        return Batch(inputs, in_port_form(match.targets, steps.targets, example.targets), weights)

    def inputs(self, form: Form) -> Values:
        return in_port_form(form, self.recorded.steps.inputs, self.assembly.example.inputs)

    @contextmanager
    def loaded(self, pairing: Pairing | None, values: NDArray[Any] | None = None) -> Iterator[None]:
        """The model has the recording's weights in here, or `values`, and its own again afterwards."""
        with restored_afterwards(self.model):
            if pairing:
                pairing.load(self.model, self.probe_values if values is None else values)
            yield

    def watch_pass(self, inputs: Values, *, training: bool) -> Watch:
        """A forward pass over the first batch. The model's last softmax or sigmoid is added, if the port omits it."""
        assembly = self._unscaled
        first = Batch(inputs, inputs)[: self.recorded.steps.batch_size].map(torch.clone)
        sizes = {math.prod(tap.shape) for tap in self.recorded.steps.taps}
        watch = Watch(self.model, sizes | {tensor.numel() for tensor in tensors_of(first.inputs)})
        self.model.train(training)
        if training:
            assembly.rules.after_switch_to_training()
        with torch.no_grad():
            with watch.watching():
                for tensor in tensors_of(first.inputs):
                    watch.note("input", tensor)
                outputs = assembly.network(first.inputs)
            for head in assembly.objective.heads:
                output = head.part(outputs)
                if isinstance(output, Tensor) and head.kind.left_out:
                    watch.note("prediction", head.kind.as_in_keras(output, output)[0])
        return watch

    @cached_property
    def _unscaled(self) -> Assembly:
        """The recording's inputs are as the model gets them."""
        return Assembly(self.fit, replace(self.data, scale=1), 0, self.conditions)


def _build(fit: Fit) -> nn.Module:
    if fit.continues is None:
        return fit.model()
    earlier = _build(fit.continues.fit)
    return fit.continues.change_model(earlier) if fit.continues.change_model else earlier


def _in_release(loss: Any, keras: Keras) -> Any:
    if isinstance(loss, dict):
        return {name: _in_release(part, keras) for name, part in loss.items()}
    if isinstance(loss, list | tuple):
        return [_in_release(part, keras) for part in loss]
    return replace(loss, keras=keras) if isinstance(loss, Loss) else loss
