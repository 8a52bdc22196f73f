"""Compare the arguments of `fit`, and the callbacks."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

import torch

from repro.checking.bench import Bench
from repro.checking.own_callbacks import compare_own_callbacks, own_callbacks_are_known
from repro.checking.wording import call_text
from repro.data.batch import Values, tensors_of
from repro.data.sources import Source
from repro.experiment.references import References
from repro.keras.metric_names import usual_name
from repro.keras.releases import shuffles_once
from repro.verdict.steps import Aspect, Compared

BATCHES_COMPARED = 8

# The callbacks that change training, each with the settings that matter.
_CALLBACKS: dict[str, tuple[str, ...]] = {
    "EarlyStopping": ("monitor", "patience", "min_delta", "baseline", "restore_best_weights", "start_from_epoch"),
    "ReduceLROnPlateau": ("monitor", "factor", "patience", "min_delta", "cooldown", "min_lr"),
}


def compare_settings(bench: Bench, references: References, number: int) -> Iterator[Compared]:
    fit, assembly = bench.recorded, bench.assembly
    if fit.batch_size:
        theirs = min(fit.batch_size, fit.train.rows or math.inf)
        ours = min(assembly.batch_size, bench.data.train.rows or math.inf)
        yield _setting("batch_size", theirs, ours)
    if fit.steps_per_epoch and assembly.feed.steps and not _steps_follow_from_other_rows(bench):
        yield _setting("steps_per_epoch", fit.steps_per_epoch, assembly.feed.steps)

    # A port may also train for as long as the source was seen to, where that is not what its code says now.
    last_printed = max((figure.epoch or 0 for figure in references.figures if figure.fit == number), default=0)
    follows_output = assembly.epochs.stop == last_printed
    yield _setting("epochs", last_printed if follows_output else fit.epochs, assembly.epochs.stop)
    if fit.initial_epoch or assembly.epochs.start:
        yield _setting("initial_epoch", fit.initial_epoch, assembly.epochs.start)
    if fit.shuffles is not None:
        yield from _compare_shuffling(bench)
    if fit.class_weight and bench.fit.class_weight:
        yield _setting("class_weight", _weights(fit.class_weight), _weights(bench.fit.class_weight))
    yield from _compare_continuation(bench)
    yield from _compare_callbacks(bench, follows_output)


def _steps_follow_from_other_rows(bench: Bench) -> bool:
    """The comparison of the data then decides, since it knows whether their number is drawn at random."""
    fit, rows = bench.recorded, bench.data.train.rows
    if not rows or not fit.train.rows or not fit.batch_size or rows == fit.train.rows:
        return False
    return bench.fit.steps_per_epoch is None and fit.steps_per_epoch == math.ceil(fit.train.rows / fit.batch_size)


def _setting(name: str, keras: Any, ours: Any) -> Compared:
    row = Compared(Aspect.SETTINGS, f"the setting {name}", "same", str(keras), str(ours))
    if keras != ours:
        row.status, row.remark = "differs", f"{name}={keras}"
    return row


def _compare_shuffling(bench: Bench) -> Iterator[Compared]:
    theirs, train = bench.recorded.shuffles, bench.data.train
    has_several_epochs = len(bench.assembly.epochs) > 1
    if train.rows is None:
        ours = _reshuffles(train) if has_several_epochs else None
        if ours is not None:
            row = _setting("shuffle", theirs, ours)
            if row.status == "differs":
                row.place, row.remark = "data=", f"give the DataLoader shuffle={theirs}"
            yield row
    elif train.rows > bench.assembly.batch_size:
        release_reshuffles = shuffles_once(bench.releases.printed.release) is False
        if theirs and bench.fit.shuffle == "once" and has_several_epochs and release_reshuffles:
            yield _setting("shuffle", theirs, "once")
        else:
            yield _setting("shuffle", theirs, bench.fit.shuffle is not False)


def _reshuffles(stream: Source) -> bool | None:
    """Whether two passes begin with other rows. None if that cannot be told, as when only the inputs change."""
    steps = stream.steps(batch_size=1)
    if steps is None or steps == 1:
        return None
    first, second = ([part.samples for part in islice(stream.stretches(1), BATCHES_COMPARED)] for _ in range(2))
    if not all(_are_equal(one.targets, other.targets) for one, other in zip(first, second, strict=False)):
        return True
    if all(_are_equal(one.inputs, other.inputs) for one, other in zip(first, second, strict=False)):
        return False
    return None


def _are_equal(first: Values, second: Values) -> bool:
    return all(map(torch.equal, tensors_of(first), tensors_of(second)))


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


def _compare_callbacks(bench: Bench, follows_output: bool) -> Iterator[Compared]:
    recorded = bench.recorded.callbacks
    for kind, names in _CALLBACKS.items():
        theirs = next((callback for callback in recorded if callback.kind == kind and not callback.is_custom), None)
        ours = next((callback for callback in bench.fit.callbacks if type(callback).__name__ == kind), None)
        if theirs is None and ours is None:
            continue
        only_stops = kind == "EarlyStopping" and theirs and not theirs.config.get("restore_best_weights")
        if only_stops and ours is None and follows_output:  # the port stops by its number of epochs
            continue
        if theirs:
            names = tuple(name for name in names if name in theirs.config)
        keras = _callback_text(kind, theirs.config, names) if theirs else "absent"
        port = _callback_text(kind, vars(ours), names) if ours else "absent"
        row = Compared(Aspect.SETTINGS, f"the callback {kind}", "same", keras, port, "callbacks=")
        if ours is None and not own_callbacks_are_known(bench):
            row.status, row.remark = "unchecked", "the port has a callback of its own"
        elif keras != port:
            row.status = "differs"
            row.remark = f"callbacks=[keras.callbacks.{keras}]" if theirs else "remove it"
        yield row
    own = compare_own_callbacks(bench, follows_output)
    if own:
        yield own


def _callback_text(kind: str, settings: dict[str, Any], names: tuple[str, ...]) -> str:
    shown = {name: settings.get(name) for name in names if settings.get(name)}
    shown["monitor"] = usual_name(settings["monitor"])
    if "min_delta" in shown:  # Keras turns its sign round for a loss
        shown["min_delta"] = abs(float(settings["min_delta"]))
    return call_text(kind, shown)
