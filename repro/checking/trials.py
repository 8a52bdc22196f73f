"""Take the recorded steps with the port, through the same `train_fit` as a run."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.optim import Optimizer

from repro.checking.bench import Bench, Match
from repro.checking.pairing import tensors_by_name
from repro.checking.tolerance import NUDGE, nudges
from repro.checking.watch import Quiet, Watch
from repro.data.batch import Batch
from repro.data.sources import Tensors
from repro.data.splits import Splits
from repro.keras.base_optimizer import BaseOptimizer
from repro.keras.callbacks import Callback, Logs
from repro.keras.metric_names import usual_name
from repro.sources.recording.in_keras.probes import sample_of
from repro.training.assembly import Assembly
from repro.training.loop import train_fit

MakeOptimizer = Callable[[Iterable[nn.Parameter]], Optimizer]


@dataclass(frozen=True)
class Trial:
    """What the recording holds, from the port. The lists have a sample for each of Keras's weights."""

    in_training: Watch
    in_evaluation: Watch
    penalty: float
    evaluation: dict[str, float]
    losses: list[float]
    metrics: dict[str, float]
    gradients: list[NDArray[Any]]
    changes: list[NDArray[Any]]
    moved_spares: list[str]  # tensors that Keras lacks, and that did not stay zero

    def forward_pass(self, training: bool) -> Watch:
        return self.in_training if training else self.in_evaluation


@dataclass(frozen=True)
class Trials:
    exact: Trial
    nudged: list[Trial]

    @property
    def all(self) -> list[Trial]:
        """The exact one first."""
        return [self.exact, *self.nudged]


def run_trials(bench: Bench, match: Match, optimizer: MakeOptimizer | None = None) -> Trials:
    """`optimizer` stands in for the port's own."""
    nudged = [run_trial(bench, match, optimizer, nudge) for nudge in nudges(len(bench.probe_values))]
    return Trials(run_trial(bench, match, optimizer), nudged)


def run_trial(
    bench: Bench, match: Match, optimizer: MakeOptimizer | None = None, nudge: NDArray[Any] | None = None
) -> Trial:
    values = bench.probe_values if nudge is None else bench.probe_values * nudge
    steps, pairing = bench.recorded.steps, match.pairing
    samples = bench.samples(match)
    with bench.loaded(pairing, values):
        in_training = bench.watch_pass(samples.inputs, training=True)
    with bench.loaded(pairing, values):
        in_evaluation = bench.watch_pass(samples.inputs, training=False)

    fit = replace(
        bench.fit,
        optimizer=optimizer or bench.fit.optimizer,
        batch_size=steps.batch_size,
        epochs=1,
        initial_epoch=0,
        steps_per_epoch=None,
        shuffle=False,
        callbacks=(),
        schedule=None,
        watch={},
        predict=None,
        loss_after_update=False,
    )
    metrics = {usual_name(name) for name in steps.metrics}
    lr = None if optimizer else bench.conditions.lr
    conditions = replace(bench.conditions, metrics=metrics, checks_labels=False, epochs=None, batch_size=None, lr=lr)
    data = Splits(Tensors(samples))
    first_batch = samples[: steps.batch_size]
    first_gradients = _FirstGradients(is_nudged=nudge is not None)
    with bench.loaded(pairing, values), Quiet():
        assembly = Assembly(fit, data, 0, conditions)
        evaluation = assembly.evaluate(Tensors(first_batch), steps.batch_size).latest()
        penalty = _penalty(assembly, first_batch)
    with bench.loaded(pairing, values), Quiet():
        start = _copies(bench.model)
        trained = train_fit(fit, data, 0, conditions, callbacks=[first_gradients])
        changes: dict[str, Tensor | None] = {name: now - start[name] for name, now in _copies(bench.model).items()}
        moved_spares = [name for name in pairing.spare if tensors_by_name(bench.model)[name].any()]
    return Trial(
        in_training=in_training,
        in_evaluation=in_evaluation,
        penalty=penalty,
        evaluation=evaluation,
        losses=trained.last_epoch.of_batches("loss").tolist(),
        metrics=trained.last_epoch.latest(),
        gradients=[sample_of(gradient) for gradient in pairing.as_in_keras(first_gradients.by_name)],
        changes=[sample_of(change) for change in pairing.as_in_keras(changes)],
        moved_spares=moved_spares,
    )


@torch.no_grad()
def _penalty(assembly: Assembly, batch: Batch) -> float:
    """What the regularisers and `penalty` add to the loss."""
    assembly.model.train()
    outputs, losses = assembly.step.forward(batch.map(torch.clone), training=True)
    return float(losses[0] - assembly.objective.losses(outputs, batch, None, training=True)[0])


def _copies(model: nn.Module) -> dict[str, Tensor]:
    return {name: tensor.detach().clone() for name, tensor in tensors_by_name(model).items()}


class _FirstGradients(Callback):
    """Keeps the gradients of the first step, before the optimiser clips them."""

    def __init__(self, is_nudged: bool) -> None:
        self.by_name: dict[str, Tensor | None] = {}
        self._is_nudged = is_nudged

    def on_train_begin(self, logs: Logs) -> None:
        self.optimizer.register_step_pre_hook(self._before_update)

    def _before_update(self, *_: object) -> None:
        tensors = tensors_by_name(self.model)
        if not self.by_name:
            for name, tensor in tensors.items():
                gradient = tensor.grad
                if isinstance(self.optimizer, BaseOptimizer):
                    gradient = self.optimizer.gradient_of(tensor)
                self.by_name[name] = None if gradient is None else gradient.clone()
        if self._is_nudged:
            _add_rounding_noise([tensor.grad for tensor in tensors.values() if tensor.grad is not None])


def _add_rounding_noise(gradients: list[Tensor]) -> None:
    """A gradient that should be zero is the rounding of terms that cancel. Adam makes a real step of that."""
    dense = [gradient for gradient in gradients if not gradient.is_sparse]
    size = max((float(gradient.square().mean().sqrt()) for gradient in dense), default=0.0)
    random = np.random.default_rng(0)
    for gradient in dense:
        noise = torch.from_numpy(random.standard_normal(gradient.shape, dtype=np.float32))
        gradient += NUDGE * size * noise * (gradient != 0)
