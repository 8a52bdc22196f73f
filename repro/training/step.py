"""A fit's model and optimiser, and the single definition of a training step."""

from collections.abc import Callable, Collection
from copy import deepcopy
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from repro.data import Split
from repro.data.tensors import scaled
from repro.errors import ReproError
from repro.experiment.description import Fit
from repro.keras.metrics import is_sample_mean, metrics_of, takes_root
from repro.measurements import Hyperparameters
from repro.training.calls import Calls

# Evaluation may take larger batches than training, as far as the tensors of a forward pass stay this small.
MOST_SAMPLES_EVALUATED = 250
MOST_BYTES_EVALUATED = 2**27


class Step:
    """Calling it on a batch updates the weights, and returns the batch's figures in the order of `names`."""

    def __init__(self, fit: Fit, train: Split, wanted: Collection[str] = (), lr: float | None = None) -> None:
        # A loss may hold class weights. The data stays out, since the fast path inspects all that a step holds.
        loss = deepcopy(fit.loss).to(train.inputs.device) if isinstance(fit.loss, nn.Module) else fit.loss
        self.fit = replace(fit, data=None, loss=loss)
        self.scaled: Callable[[Tensor], Tensor] = partial(scaled, scale=train.scale)
        self.model = fit.model()
        if not isinstance(self.model, nn.Module):
            raise ReproError(f"model must return a torch.nn.Module, not {type(self.model).__name__}.")
        self.model.to(train.inputs.device)
        self.evaluation_batch = fit.batch_size
        self._convert_as_keras_would(train.inputs[:2], train.scale)
        self._prefer_channels_last(train.inputs[:2])
        self.evaluation_batch = max(fit.batch_size, self._samples_that_fit(train.inputs[:2]))
        self.optimizer = fit.optimizer(self.model.parameters())
        if lr is not None:
            for group in self.optimizer.param_groups:
                group["lr"] = lr
        self.metrics = metrics_of(fit, wanted)
        self.names = ["loss", *self.metrics]

    def __call__(self, *batch: Tensor) -> Tensor:
        inputs, targets = batch
        with torch.set_grad_enabled(self.fit.gradient is None):
            loss, figures = self.score(inputs, targets)
        if self.fit.gradient is None:
            loss.backward()
        else:
            with torch.no_grad():
                gradients = self.fit.gradient(self.model, self.scaled(inputs), targets)
            for weight, gradient in zip(self.model.parameters(), gradients, strict=True):
                weight.grad = gradient.reshape_as(weight)
        self.optimizer.step()
        for weight in self.model.parameters():
            weight.grad = None
        if self.fit.loss_after_update:
            with torch.no_grad():
                _, figures = self.score(inputs, targets)
        return figures

    def score(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and all figures without a gradient."""
        outputs = self.model(self.scaled(inputs))
        loss = self.fit.loss(outputs, targets)
        if self.fit.penalty:
            loss = loss + self.fit.penalty(self.model)
        if loss.dim():
            raise ReproError(f"The loss has shape {tuple(loss.shape)}. It must be one number: the mean over the batch.")
        outputs = outputs.detach()
        figures = [loss.detach()]
        for metric in self.metrics.values():  # as in Keras, a metric may give one value for each sample
            figure = torch.as_tensor(metric(outputs, targets), device=loss.device)
            figures.append(figure.float().mean() if figure.dim() else figure)
        return loss, torch.stack(figures)

    def evaluate(self, split: Split) -> dict[str, float]:
        size = self.fit.batch_size
        if all(map(is_sample_mean, [self.fit.loss, *self.metrics.values()])):
            size = self.evaluation_batch
        return self.named(self.running_means(self.batch_figures(split, size), size, len(split))[-1])

    @torch.no_grad()
    def batch_figures(self, split: Split, size: int) -> Tensor:
        self.model.eval()
        split = split.read_again()
        batches = zip(split.inputs.split(size), split.targets.split(size), strict=True)
        return torch.stack([self.score(*batch)[1] for batch in batches])

    @torch.no_grad()
    def outputs(self, inputs: Tensor) -> Tensor:
        self.model.eval()
        return torch.cat([self.model(self.scaled(batch)) for batch in inputs.split(self.evaluation_batch)])

    def running_means(self, rows: Tensor, batch_size: int, samples: int) -> Tensor:
        """The figures after each batch, as Keras keeps them: each batch counts by its size."""
        means = rows.cpu().double()
        if len(rows) > 1:
            seen = (torch.arange(1, len(rows) + 1)[:, None] * batch_size).clamp(max=samples)
            means = (means * seen.diff(dim=0, prepend=seen.new_zeros(1, 1))).cumsum(0) / seen
        for column, (name, metric) in enumerate(self.metrics.items(), 1):
            if takes_root(name, metric):
                means[:, column].sqrt_()
        return means

    def named(self, row: Tensor) -> dict[str, float]:
        return dict(zip(self.names, row.tolist(), strict=True))

    def state(self) -> list[Tensor]:
        """Every tensor that a step may change."""
        slots = [value for state in self.optimizer.state.values() for value in state.values()]
        return [*self.model.parameters(), *self.model.buffers(), *(slot for slot in slots if isinstance(slot, Tensor))]

    def hyperparameters(self) -> Hyperparameters:
        loss = self.fit.loss
        return Hyperparameters(
            epochs=int(self.fit.epochs),
            batch_size=int(self.fit.batch_size),
            lr=float(self.optimizer.param_groups[0]["lr"]),
            optimizer=type(self.optimizer).__name__,
            loss=getattr(loss, "name", None) or getattr(loss, "__name__", type(loss).__name__),
        )

    def _samples_that_fit(self, inputs: Tensor) -> int:
        calls = Calls()
        with calls:
            self.outputs(inputs)
        return min(MOST_SAMPLES_EVALUATED, MOST_BYTES_EVALUATED * len(inputs) // max(calls.bytes, 1))

    def _convert_as_keras_would(self, inputs: Tensor, scale: float) -> None:
        """Keras reads whole numbers as floats, and [N] as [N, 1]. Do so for a model that refuses them as they are."""
        if inputs.dim() == 1 or inputs.dtype == torch.int64:
            try:
                self.outputs(inputs)
            except RuntimeError:
                if not any(isinstance(layer, nn.Embedding) for layer in self.model.modules()):
                    self.scaled = partial(_as_features, scale=scale)

    def _prefer_channels_last(self, inputs: Tensor) -> None:
        """Convolutions and pooling on a CPU are faster so, but a model that calls `view` on images cannot have it."""
        if inputs.device.type != "cpu" or not any(isinstance(layer, nn.Conv2d) for layer in self.model.modules()):
            return
        self.outputs(inputs)  # gives lazy layers their weights, and lets the model's own errors through
        try:
            self.model.to(memory_format=torch.channels_last)
            self.outputs(inputs)
        except RuntimeError:
            for weight in self.model.parameters():
                weight.data = weight.data.clone(memory_format=torch.contiguous_format)


def _as_features(inputs: Tensor, scale: float) -> Tensor:
    return scaled(inputs[:, None] if inputs.dim() == 1 else inputs, scale).float()
