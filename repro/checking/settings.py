"""Compare the arguments of `fit`, the learning rate over the whole of training, and the callbacks."""

import math
from collections.abc import Iterator
from typing import Any

from repro.checking.bench import Bench
from repro.checking.wording import call_text, number_pair
from repro.experiment.references import References
from repro.keras import callbacks
from repro.keras.metric_names import usual_name
from repro.keras.optimizers import Optimizer, learning_rate_of
from repro.sources.recording.format import Component
from repro.verdict.steps import Aspect, Compared

RATE_TOLERANCE = 1e-4  # Keras keeps the rate in float32, and a schedule may multiply it again in each epoch
# The callbacks that change training, each with the settings that matter.
_CALLBACKS: dict[str, tuple[str, ...]] = {
    "EarlyStopping": ("monitor", "patience", "min_delta", "baseline", "restore_best_weights", "start_from_epoch"),
    "ReduceLROnPlateau": ("monitor", "factor", "patience", "min_delta", "cooldown", "min_lr"),
}


def compare_settings(bench: Bench, references: References, number: int) -> Iterator[Compared]:
    fit, assembly = bench.recorded, bench.assembly
    rows = fit.train.rows or math.inf
    if fit.batch_size:
        yield _setting(
            "batch_size", min(fit.batch_size, rows), min(assembly.batch_size, bench.data.train.rows or math.inf)
        )
    if fit.steps_per_epoch and assembly.feed.steps:
        yield _setting("steps_per_epoch", fit.steps_per_epoch, assembly.feed.steps)

    # A port may also train for as long as the source was seen to, where that is not what its code says now.
    last_printed = max((figure.epoch or 0 for figure in references.figures if figure.fit == number), default=0)
    follows_output = assembly.epochs.stop == last_printed
    yield _setting("epochs", last_printed if follows_output else fit.epochs, assembly.epochs.stop)
    if fit.initial_epoch or assembly.epochs.start:
        yield _setting("initial_epoch", fit.initial_epoch, assembly.epochs.start)
    if fit.shuffles is not None and bench.data.train.rows and bench.data.train.rows > assembly.batch_size:
        yield _setting("shuffle", fit.shuffles, bench.fit.shuffle is not False)
    if fit.class_weight and bench.fit.class_weight:
        yield _setting("class_weight", _weights(fit.class_weight), _weights(bench.fit.class_weight))
    yield from _compare_continuation(bench)
    yield from _compare_rates(bench)
    yield from _compare_callbacks(bench, follows_output)


def _setting(name: str, keras: Any, ours: Any) -> Compared:
    row = Compared(Aspect.SETTINGS, f"the setting {name}", "same", str(keras), str(ours))
    if keras != ours:
        row.status, row.remark = "differs", f"{name}={keras}"
    return row


def _weights(class_weight: Any) -> dict[int, float]:
    return {int(label): float(f"{weight:.5g}") for label, weight in sorted(class_weight.items()) if weight != 1}


def _compare_continuation(bench: Bench) -> Iterator[Compared]:
    def text(continues: bool, keeps_optimizer: bool) -> str:
        if not continues:
            return "new weights"
        return "the trained weights and optimiser" if keeps_optimizer else "the trained weights and a new optimiser"

    recorded, continues = bench.recorded, bench.original.continues
    theirs = text(recorded.continues is not None, recorded.keeps_optimizer)
    ours = text(continues is not None, bool(continues and continues.keeps_optimizer))
    if theirs != ours:
        fix = "make it with earlier_fit.continued(...), with optimizer= only if the source compiles again"
        yield Compared(Aspect.SETTINGS, "what the fit starts from", "differs", theirs, ours, remark=fix)


def _compare_rates(bench: Bench) -> Iterator[Compared]:
    """One side may set the rate by the epoch and the other by the step, so it is their product that is compared."""
    fit, assembly = bench.recorded, bench.assembly
    schedules = [
        callback.schedule for callback in bench.fit.callbacks if isinstance(callback, callbacks.LearningRateScheduler)
    ]
    schedules += filter(None, [bench.fit.schedule])
    start = learning_rate_of(assembly.optimizer)
    steps = fit.steps_per_epoch or 1
    by_step = dict(fit.optimizer.rates)
    ours_changes = bool(schedules) or _rate_at(bench, steps * len(assembly.epochs)) != start
    if not (fit.epoch_rates or by_step or ours_changes) or _has_own_callback(bench):
        return

    ours_by_epoch = []
    rate = start
    for epoch in assembly.epochs:
        for schedule in schedules:
            rate = float(schedule(epoch, rate))
        ours_by_epoch.append(rate)
    first = by_step.get(0, start)
    pairs = []
    for step in by_step or range(0, steps * len(ours_by_epoch), steps):
        epoch = step // steps
        if epoch < len(ours_by_epoch):
            theirs = by_step.get(step, first)
            if epoch < len(fit.epoch_rates):
                theirs *= fit.epoch_rates[epoch] / first
            ours = _rate_at(bench, step) * (ours_by_epoch[epoch] / start if start else 1)
            pairs.append((step, theirs, ours))
    wrong = [pair for pair in pairs if not math.isclose(*pair[1:], rel_tol=RATE_TOLERANCE, abs_tol=1e-7 * first)]
    step, theirs, ours = wrong[0] if wrong else pairs[-1]
    subject = f"the learning rate in epoch {assembly.epochs.start + step // steps + 1}"
    fix = "follow the source's schedule, with schedule= or keras.schedules" if wrong else ""
    yield Compared(
        Aspect.SETTINGS, subject, "differs" if wrong else "same", *number_pair(theirs, ours, not wrong), remark=fix
    )


def _rate_at(bench: Bench, step: int) -> float:
    """What the port's optimiser makes of its rate by itself."""
    optimizer = bench.fit.optimizer
    if not isinstance(optimizer, Optimizer):
        return learning_rate_of(bench.assembly.optimizer)
    rate = optimizer.settings["lr"]
    rate = rate(step) if callable(rate) else learning_rate_of(bench.assembly.optimizer)
    return float(rate) / (1 + (optimizer.settings.get("decay") or 0) * step)


def _compare_callbacks(bench: Bench, follows_output: bool) -> Iterator[Compared]:
    recorded = bench.recorded.callbacks
    for kind, names in _CALLBACKS.items():
        theirs = next((callback for callback in recorded if callback.kind == kind and not callback.is_custom), None)
        ours = next((callback for callback in bench.fit.callbacks if type(callback).__name__ == kind), None)
        stops_by_hand = kind == "EarlyStopping" and ours is None and follows_output
        if (theirs is None and ours is None) or (
            stops_by_hand and theirs and not theirs.config.get("restore_best_weights")
        ):
            continue
        if theirs:
            names = tuple(name for name in names if name in theirs.config)
        keras = _callback_text(kind, theirs.config, names) if theirs else "absent"
        port = _callback_text(kind, vars(ours), names) if ours else "absent"
        row = Compared(Aspect.SETTINGS, f"the callback {kind}", "same", keras, port, "callbacks=")
        if ours is None and _has_own_callback(bench):
            row.status, row.remark = "unchecked", "the port has a callback of its own"
        elif keras != port:
            row.status, row.remark = "differs", f"callbacks=[keras.callbacks.{keras}]" if theirs else "remove it"
        yield row
    yield from map(_own_callback, (callback for callback in recorded if callback.is_custom))


def _own_callback(callback: Component) -> Compared:
    return Compared(
        Aspect.SETTINGS, f"the callback {callback.kind}", "unchecked", remark="the source defines it itself"
    )


def _callback_text(kind: str, settings: dict[str, Any], names: tuple[str, ...]) -> str:
    shown = {name: settings.get(name) for name in names if settings.get(name)}
    shown["monitor"] = usual_name(settings["monitor"])
    if "min_delta" in shown:  # Keras turns its sign round for a loss
        shown["min_delta"] = abs(float(settings["min_delta"]))
    return call_text(kind, shown)


def _has_own_callback(bench: Bench) -> bool:
    return any(type(callback).__module__ != callbacks.__name__ for callback in bench.fit.callbacks)
