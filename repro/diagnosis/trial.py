"""The callbacks of a short trial of a fit. The user's own never run in one, since they may print or write files."""

from repro.experiment.fit import Fit
from repro.keras.callbacks import Callback, LearningRateScheduler, Logs, acts_on_batches


class Trial(Callback):
    """Notes the loss of each step, and stops after `steps`."""

    def __init__(self, steps: int) -> None:
        self.losses: list[float] = []
        self._steps = steps
        self._mean = 0.0

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        earlier_sum = batch * self._mean if batch else 0.0
        self._mean = logs["loss"]  # of the epoch so far
        self.losses.append((batch + 1) * self._mean - earlier_sum)
        if len(self.losses) == self._steps:
            vars(self.model)["stop_training"] = True


def schedulers_of(fit: Fit) -> list[LearningRateScheduler]:
    schedules = [callback.schedule for callback in fit.callbacks if type(callback) is LearningRateScheduler]
    if fit.schedule:
        schedules.insert(0, fit.schedule)
    return [LearningRateScheduler(schedule) for schedule in schedules]


def is_rate_replaced(fit: Fit) -> bool:
    """Whether a schedule sets the first epoch's rate without regard to the optimiser's."""
    schedules = [scheduler.schedule for scheduler in schedulers_of(fit)]
    return any(schedule(fit.initial_epoch, 1.0) == schedule(fit.initial_epoch, 1e-9) for schedule in schedules)


def has_unknown_start(fit: Fit) -> bool:
    """Whether a callback of the user's acts before the first epoch has ended."""
    own = [callback for callback in fit.callbacks if not type(callback).__module__.startswith("repro.keras.")]
    hooks = [getattr(type(callback), name) for callback in own for name in ("on_train_begin", "on_epoch_begin")]
    acts_early = any(hook not in vars(Callback).values() for hook in hooks)
    return acts_early or any(map(acts_on_batches, own))
