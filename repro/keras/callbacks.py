"""Keras's callbacks, and the base class for your own."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from torch import nn
from torch.optim import Optimizer

from repro.keras.optimizers import learning_rate_of, set_learning_rate

if TYPE_CHECKING:
    from repro.keras.interface import Keras

Logs = dict[str, float]


class Callback:
    """Acts at set points of a fit, as Keras's class of this name does. Each seed gets a copy of its own.

        class StopAtTarget(keras.callbacks.Callback):
            def on_epoch_end(self, epoch, logs):
                if logs["accuracy"] > 0.99:
                    self.model.stop_training = True

    Epochs and batches count from 0. A number that `on_epoch_end` adds to `logs` is recorded as a metric.
    """

    model: nn.Module
    optimizer: Optimizer
    keras: "Keras"
    """The experiment's release, or else Keras 3."""
    params: dict[str, int | None]
    """The fit's `epochs`, and its `steps` in an epoch."""

    @property
    def learning_rate(self) -> float:
        """The optimiser's rate, which a callback may set."""
        return learning_rate_of(self.optimizer)

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        set_learning_rate(self.optimizer, rate)

    def on_train_begin(self, logs: Logs) -> None:
        """Called before the first epoch."""

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        """Called before each epoch."""

    def on_train_batch_begin(self, batch: int, logs: Logs) -> None:
        """Called before each step. A fit with such a callback trains eagerly."""
        self.on_batch_begin(batch, logs)

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        """Called after each step, with the epoch's metrics so far. A fit with such a callback trains eagerly."""
        self.on_batch_end(batch, logs)

    def on_batch_begin(self, batch: int, logs: Logs) -> None:
        """Keras's other name for `on_train_batch_begin`."""

    def on_batch_end(self, batch: int, logs: Logs) -> None:
        """Keras's other name for `on_train_batch_end`."""

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        """Called after each epoch's validation, with all its metrics."""

    def on_train_end(self, logs: Logs) -> None:
        """Called after the last epoch, and before the evaluation on the test data."""


class LearningRateScheduler(Callback):
    """Sets the rate before each epoch to `schedule(epoch, rate so far)`."""

    def __init__(self, schedule: Callable[[int, float], float]) -> None:
        self.schedule = schedule

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        for group in self.optimizer.param_groups:
            set_learning_rate(self.optimizer, float(self.schedule(epoch, float(group["lr"]))), group)


def acts_on_batches(callback: Callback) -> bool:
    hooks = ("on_train_batch_begin", "on_train_batch_end", "on_batch_begin", "on_batch_end")
    return any(hook in vars(callback) or getattr(type(callback), hook) is not getattr(Callback, hook) for hook in hooks)
