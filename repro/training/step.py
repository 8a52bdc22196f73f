"""The single definition of a training step."""

import torch
from torch import Tensor
from torch.optim import Optimizer

from repro.data.batch import Batch, Values
from repro.experiment.fit import Fit
from repro.keras.base_optimizer import BaseOptimizer
from repro.keras.gradients import plain_embeddings
from repro.keras.layer_rules import LayerRules
from repro.keras.objective import Objective
from repro.training.network import Network


class Step:
    """Calling it on the tensors of a batch updates the weights, and returns the batch's row of the objective.

    It holds only what a step uses, since the fast path ends when any of that changes.
    """

    def __init__(
        self, fit: Fit, network: Network, objective: Objective, rules: LayerRules, optimizer: Optimizer, example: Batch
    ) -> None:
        self.optimizer = optimizer
        self._network = network
        self._objective = objective
        self._rules = rules
        self._example = example
        self._penalty = fit.penalty
        self._gradient = fit.gradient
        self._loss_after_update = fit.loss_after_update
        self._weights = list(network.model.parameters())
        self._embeddings = plain_embeddings(network.model)

    def __call__(self, *tensors: Tensor) -> Tensor:
        batch = self._example.filled_with(tensors)
        if not self._embeddings or not isinstance(self.optimizer, BaseOptimizer):
            return self._train(batch)
        with self.optimizer.watching(self._embeddings):
            return self._train(batch)

    def _train(self, batch: Batch) -> Tensor:
        outputs, losses = self.forward(batch, training=True)
        if self._gradient is None:
            losses[0].backward()
        with torch.no_grad():
            row = self._objective.row(losses, outputs, batch, training=True)
            if self._gradient is not None:
                self._set_gradients_by_hand(batch)
        self.optimizer.step()
        self._rules.constrain()
        for weight in self._weights:
            weight.grad = None
        if self._loss_after_update:
            with torch.no_grad():
                row = self.measure(batch, training=True)
        return row

    def forward(self, batch: Batch, training: bool) -> tuple[Values, list[Tensor]]:
        """The outputs, and the losses with their penalties."""
        outputs, penalty = self._rules.with_penalty(lambda: self._network(batch.inputs), len(batch))
        if self._penalty is not None:
            own = self._penalty(self._network.model)
            penalty = own if penalty is None else penalty + own
        return outputs, self._objective.losses(outputs, batch, penalty, training)

    def measure(self, batch: Batch, training: bool = False) -> Tensor:
        """The batch's row of the objective, without an update."""
        outputs, losses = self.forward(batch, training)
        return self._objective.row(losses, outputs, batch, training)

    def state(self) -> list[Tensor]:
        """Every tensor that a step may change, and the learning rate, which a callback may."""
        model = self._network.model
        slots = [value for state in self.optimizer.state.values() for value in state.values()]
        settings = [value for group in self.optimizer.param_groups for value in group.values()]
        tensors = [*model.parameters(), *model.buffers(), *slots, *settings]
        return list({id(tensor): tensor for tensor in tensors if isinstance(tensor, Tensor)}.values())

    def _set_gradients_by_hand(self, batch: Batch) -> None:
        assert self._gradient
        gradients = self._gradient(self._network.model, self._network.prepared(batch.inputs), batch.targets)
        for weight, gradient in zip(self._weights, gradients, strict=True):
            weight.grad = gradient.reshape_as(weight)
