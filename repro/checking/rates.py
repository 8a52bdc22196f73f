"""Compare the learning rate over the whole of training."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from repro.checking.bench import Bench
from repro.checking.own_callbacks import own_callbacks_are_known
from repro.checking.tolerance import EPSILON
from repro.checking.wording import number_pair
from repro.experiment.fit import Fit
from repro.keras import callbacks
from repro.keras.optimizers import Optimizer, learning_rate_of
from repro.verdict.steps import Aspect, Compared

RATE_TOLERANCE = 1e-4  # Keras keeps the rate in float32, and a schedule may multiply it again in each epoch


class _Rates(NamedTuple):
    epoch: int  # counted from 1
    keras: float
    ours: float


def compare_rates(bench: Bench) -> Compared | None:
    """None if the rate is constant on both sides, or if a callback of the port's own may set it in an unknown way."""
    fit, assembly = bench.recorded, bench.assembly
    last_step = (fit.steps_per_epoch or 1) * len(assembly.epochs)
    ours_by_step = {_rate_at(bench, step) for step in (0, last_step // 2, last_step)}
    start = learning_rate_of(assembly.optimizer)
    is_inherited = _rate_before(bench.original, start) != start
    ours_changes = bool(_epoch_schedules(bench.fit)) or len(ours_by_step) > 1 or is_inherited
    if not (fit.epoch_rates or fit.optimizer.rates or ours_changes) or not own_callbacks_are_known(bench):
        return None
    rates = list(_rates_over_training(bench))
    floor = EPSILON * max(rate.keras for rate in rates)
    wrong = [rate for rate in rates if not math.isclose(rate.keras, rate.ours, rel_tol=RATE_TOLERANCE, abs_tol=floor)]
    shown = wrong[0] if wrong else rates[-1]
    keras, ours = number_pair(shown.keras, shown.ours, are_same=not wrong)
    row = Compared(Aspect.OPTIMIZER, f"the learning rate in epoch {shown.epoch}", "same", keras, ours)
    if wrong:
        row.status, row.remark = "differs", "follow the source's schedule, with schedule= or keras.schedules"
    return row


def _rates_over_training(bench: Bench) -> Iterator[_Rates]:
    """One side may set the rate by the epoch and the other by the step, so it is their product that is compared."""
    fit, epochs = bench.recorded, bench.assembly.epochs
    start = learning_rate_of(bench.assembly.optimizer)
    ours_by_epoch = _scheduled_rates(bench.fit, epochs, _rate_before(bench.original, start))

    steps = fit.steps_per_epoch or 1
    theirs_by_step = dict(fit.optimizer.rates)
    if not theirs_by_step:  # the first and the last step of each epoch
        ends = [epoch * steps + step for epoch in range(len(epochs)) for step in (0, steps - 1)]
        theirs_by_step = dict.fromkeys(ends, _source_rate(bench) or start)
    for step, theirs in theirs_by_step.items():
        epoch = step // steps
        if epoch >= len(epochs) or 0 < len(fit.epoch_rates) <= epoch:  # the port may follow a longer log
            return
        if epoch < len(fit.epoch_rates):
            theirs = fit.epoch_rates[epoch] * (theirs / theirs_by_step[0] if theirs_by_step[0] else 1)
        ours = _rate_at(bench, step)
        if start:
            ours *= ours_by_epoch[epoch] / start
        yield _Rates(epochs.start + epoch + 1, theirs, ours)


def _source_rate(bench: Bench) -> float | None:
    """None if the source leaves it to a default, which the release that printed may have had otherwise."""
    optimizer = bench.recorded.optimizer
    settings = optimizer.config if bench.releases.are_alike else optimizer.given
    rate = settings.get("learning_rate", settings.get("lr"))
    return rate if isinstance(rate, float) else None


def _scheduled_rates(fit: Fit, epochs: range, rate: float) -> list[float]:
    rates = []
    for epoch in epochs:
        for scheduler in _epoch_schedules(fit):
            rate = scheduler.rate_for(epoch, rate)
        rates.append(rate)
    return rates


def _rate_before(fit: Fit, start: float) -> float:
    """A fit that keeps the optimiser goes on at the rate that the schedules of the fits before it have left."""
    if fit.continues is None or not fit.continues.keeps_optimizer:
        return start
    earlier = fit.continues.fit
    return _scheduled_rates(earlier, range(earlier.initial_epoch, earlier.epochs), _rate_before(earlier, start))[-1]


def _epoch_schedules(fit: Fit) -> list[callbacks.LearningRateScheduler]:
    schedulers = [item for item in fit.callbacks if isinstance(item, callbacks.LearningRateScheduler)]
    if fit.schedule:
        schedulers.insert(0, callbacks.LearningRateScheduler(fit.schedule))
    return schedulers


def _rate_at(bench: Bench, step: int) -> float:
    """What the port's optimiser makes of its rate by itself."""
    optimizer = bench.fit.optimizer
    if not isinstance(optimizer, Optimizer):
        return learning_rate_of(bench.assembly.optimizer)
    rate = optimizer.settings["lr"]
    rate = rate(step) if callable(rate) else learning_rate_of(bench.assembly.optimizer)
    return float(rate) / (1 + (optimizer.settings.get("decay") or 0) * step)
