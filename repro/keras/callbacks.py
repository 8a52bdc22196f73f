"""Keras's callbacks, and the base class for your own."""

import inspect
import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Literal

from torch import nn
from torch.optim import Optimizer

from repro.errors import ReproError, unknown
from repro.keras.metric_names import split_name, usual_name
from repro.keras.optimizers import learning_rate_of, set_learning_rate
from repro.keras.releases import Quirk

if TYPE_CHECKING:
    from repro.keras.interface import Keras

Logs = dict[str, float]


class Callback:
    """Acts at set points of a fit, as Keras's class of this name does. Each seed gets a copy of its own.

        class StopAtTarget(keras.callbacks.Callback):
            def on_epoch_end(self, epoch, logs):
                if logs["accuracy"] > 0.99:
                    self.model.stop_training = True

    Epochs and batches count from 0. A number that `on_epoch_end` adds to `logs` is recorded as a metric. The model has
    no `optimizer`: read and set `self.learning_rate`, or use `self.optimizer`.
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
    """Sets the rate before each epoch to `schedule(epoch, rate so far)`, or to `schedule(epoch)`."""

    def __init__(self, schedule: Callable[..., float]) -> None:
        self.schedule = schedule

    def rate_for(self, epoch: int, rate: float) -> float:
        try:
            inspect.signature(self.schedule).bind(epoch, rate)
        except TypeError:
            return float(self.schedule(epoch))
        return float(self.schedule(epoch, rate))

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        for group in self.optimizer.param_groups:
            set_learning_rate(self.optimizer, self.rate_for(epoch, float(group["lr"])), group)


class LambdaCallback(Callback):
    """A callback made of functions: `LambdaCallback(on_epoch_end=lambda epoch, logs: print(logs))`."""

    def __init__(self, **hooks: Callable[..., object] | None) -> None:
        known = [name for name in vars(Callback) if name.startswith("on_")]
        for name, hook in hooks.items():
            if name not in known:
                raise unknown("hook", name, known)
            if hook is not None:
                setattr(self, name, hook)


class TerminateOnNaN(Callback):
    """Stops after the epoch in which the loss was NaN or infinite. Keras stops within it, and prints the same."""

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if not math.isfinite(logs["loss"]):
            vars(self.model)["stop_training"] = True


@dataclass(eq=False)
class _Monitor(Callback):
    """Follows one metric. Its scores are that metric, negated where higher is better, so that lower always is."""

    monitor: str = "val_loss"
    _: KW_ONLY
    mode: Literal["auto", "min", "max"] = "auto"
    verbose: int = 0  # taken so that a call can be copied; nothing is printed

    def __post_init__(self) -> None:
        if self.mode not in ("auto", "min", "max"):
            raise unknown("mode", self.mode, ("auto", "min", "max"))
        self._best = math.inf
        self._wait = 0
        self._weights: dict[str, Any] | None = None

    def _score(self, logs: Logs) -> float:
        for name in (self.monitor, usual_name(self.monitor)):
            if name in logs:
                return self._as_score(logs[name])
        # Keras only warns. Doing nothing would hide a port that has lost its metric or its validation data.
        raise ReproError(
            f"{type(self).__name__} monitors {self.monitor!r}, and the fit measures only {', '.join(logs)}. "
            "Add the metric or the validation data. If the source warned that it is not available, leave the "
            "callback out, since it did nothing there."
        )

    def _as_score(self, value: float) -> float:
        maximises = self._guesses_maximum() if self.mode == "auto" else self.mode == "max"
        return -value if maximises else value

    def _guesses_maximum(self) -> bool:
        if self.keras.has(Quirk.CALLBACKS_MAXIMISE_ONLY_ACCURACY):
            return "acc" in self.monitor or self.monitor.startswith("fmeasure")
        return self._higher_is_better()

    def _higher_is_better(self) -> bool:
        _, metric = split_name(self.monitor)
        if metric is None:
            raise ReproError(
                f'{type(self).__name__} cannot tell which way {self.monitor!r} improves. Give mode="min" or mode="max".'
            )
        return metric.higher_is_better

    def _keep_weights(self) -> None:
        self._weights = deepcopy(self.model.state_dict())

    def _restore_weights(self) -> None:
        if self._weights is not None:
            self.model.load_state_dict(self._weights)  # in place, so the optimiser and a compiled step follow


@dataclass(eq=False, kw_only=True)
class EarlyStopping(_Monitor):
    """Stops once `monitor` has not improved by more than `min_delta` for `patience` epochs.

    With `restore_best_weights`, Keras 3 always ends with the best epoch's weights. Earlier releases do so only if
    they stop early.
    """

    min_delta: float = 0
    patience: int = 0
    baseline: float | None = None
    restore_best_weights: bool = False
    start_from_epoch: int = 0

    def on_train_begin(self, logs: Logs) -> None:
        self._wait = 0
        self._weights = None
        if self.baseline is not None and self.keras.has(Quirk.STOPPING_STARTS_AT_BASELINE):
            self._best = self._as_score(self.baseline)
        elif not self.keras.has(Quirk.STOPPING_REMEMBERS_LAST_FIT):
            self._best = math.inf

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        score = self._score(logs)
        if epoch < self.start_from_epoch:
            return
        improves = self._beats(score, self._best)
        if self.restore_best_weights and (improves or self._weights is None):
            self._keep_weights()
        self._wait += 1
        if improves:
            self._best = score
            if self.baseline is None or self._beats(score, self._as_score(self.baseline)):
                self._wait = 0
        if self._is_out_of_patience(epoch, improves):
            vars(self.model)["stop_training"] = True
            if self.keras.has(Quirk.STOPPING_RESTORES_ONLY_ON_STOP):
                self._restore_weights()

    def on_train_end(self, logs: Logs) -> None:
        if not self.keras.has(Quirk.STOPPING_RESTORES_ONLY_ON_STOP):
            self._restore_weights()

    def _beats(self, score: float, other: float) -> bool:
        return score + abs(self.min_delta) < other

    def _is_out_of_patience(self, epoch: int, improves: bool) -> bool:
        if improves and not self.keras.has(Quirk.STOPS_WHILE_IMPROVING):
            return False
        if epoch == 0 and not self.keras.has(Quirk.STOPS_AFTER_FIRST_EPOCH):
            return False
        if self.keras.has(Quirk.PATIENCE_IS_ONE_LONGER):
            return self._wait > self.patience
        return self._wait >= self.patience

    def _guesses_maximum(self) -> bool:
        if self.keras.has(Quirk.STOPPING_MAXIMISES_ONLY_ACCURACY):
            return "acc" in self.monitor
        if self.keras.has(Quirk.STOPPING_MAXIMISES_ONLY_ACCURACY_AND_AUC):
            return self.monitor.endswith(("acc", "accuracy", "auc"))
        return self._higher_is_better()


@dataclass(eq=False, kw_only=True)
class ReduceLROnPlateau(_Monitor):
    """Multiplies the rate by `factor` once `monitor` has not improved for `patience` epochs, down to `min_lr`."""

    factor: float = 0.1
    patience: int = 10
    min_delta: float = 1e-4
    cooldown: int = 0
    min_lr: float = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.factor < 1:
            raise ReproError(f"The factor of ReduceLROnPlateau must be at least 0 and below 1, not {self.factor!r}.")

    def on_train_begin(self, logs: Logs) -> None:
        self._best = math.inf
        self._wait = 0
        self._cooldown_left = 0

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        score = self._score(logs)
        if self._cooldown_left:
            self._cooldown_left -= 1
            self._wait = 0
        if score + self.min_delta < self._best:
            self._best = score
            self._wait = 0
        elif not self._cooldown_left:
            self._wait += 1
            needed = self.patience + 1 if self.keras.has(Quirk.PLATEAU_IS_ONE_LONGER) else self.patience
            if self._wait >= needed:
                self._reduce()

    def _reduce(self) -> None:
        for group in self.optimizer.param_groups:
            rate = float(group["lr"])
            if rate > self.min_lr:
                set_learning_rate(self.optimizer, max(rate * self.factor, self.min_lr), group)
        self._cooldown_left = self.cooldown
        self._wait = 1 if self.keras.has(Quirk.PLATEAU_IS_ONE_LONGER) else 0


class ModelCheckpoint(_Monitor):
    """Keeps the last weights, or the best, and loads them when training ends, as the source's `load_weights` does.

    It writes no file, so `filepath` and `save_weights_only` change nothing. Leave it out if the source never loads
    its checkpoint.
    """

    def __init__(
        self,
        filepath: object = None,
        monitor: str = "val_loss",
        *,
        verbose: int = 0,
        save_best_only: bool = False,
        save_weights_only: bool = False,
        mode: Literal["auto", "min", "max"] = "auto",
    ) -> None:
        super().__init__(monitor, mode=mode, verbose=verbose)
        self.save_best_only = save_best_only

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if not self.save_best_only:
            self._keep_weights()
            return
        score = self._score(logs)
        if score < self._best:  # which lasts from one fit to the next, as the file does
            self._best = score
            self._keep_weights()

    def on_train_end(self, logs: Logs) -> None:
        self._restore_weights()


def acts_on_batches(callback: Callback) -> bool:
    hooks = ("on_train_batch_begin", "on_train_batch_end", "on_batch_begin", "on_batch_end")
    return any(hook in vars(callback) or getattr(type(callback), hook) is not getattr(Callback, hook) for hook in hooks)
