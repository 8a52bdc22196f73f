"""What the fast path asks of a training step, and how it tries one out without consequences."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

import torch
from torch import Tensor

Samples = Sequence[Tensor]  # each with one row for each sample
FastStep = Callable[[Samples], list[Tensor]]  # trains on any number of whole batches, and gives each one's metrics


class Untraceable(Exception):
    """Why the step has to run eagerly."""


class Traceable(Protocol):
    optimizer: torch.optim.Optimizer

    def __call__(self, *batch: Tensor) -> Tensor:
        """Update the weights, and return the batch's loss and metrics."""

    def state(self) -> list[Tensor]:
        """Every tensor that a step may change."""


def batches_of(samples: Samples, batch_size: int) -> Iterator[tuple[Tensor, ...]]:
    return zip(*(tensor.split(batch_size) for tensor in samples), strict=True)


@contextmanager
def rolled_back(step: Traceable) -> Iterator[None]:
    """Undo whatever trial steps do to the weights, the optimiser and the random state."""
    state = step.state()
    saved = [tensor.detach().clone() for tensor in state]
    gpus = [state[0].device] if state[0].is_cuda else []
    try:
        with torch.random.fork_rng(devices=gpus):
            yield
    finally:
        for tensor, value in zip(state, saved, strict=True):
            tensor.detach().copy_(value)
            tensor.grad = None
