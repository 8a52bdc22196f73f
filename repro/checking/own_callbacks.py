"""Compare the callbacks that the source and the port define themselves, by playing both the same scripted fits."""

import io
import math
from collections.abc import Iterator
from contextlib import redirect_stdout
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from repro.checking.bench import Bench
from repro.checking.wording import number_pair
from repro.errors import describe
from repro.keras import callbacks
from repro.keras.metric_names import usual_name
from repro.sources.recording.format import RecordedFit, Rehearsal
from repro.sources.recording.in_keras import scripted
from repro.verdict.steps import Aspect, Compared

RATE_TOLERANCE = 1e-4


class _Played(NamedTuple):
    steps: int  # that were taken
    rates: list[float]  # of each epoch


def compare_own_callbacks(bench: Bench, follows_output: bool) -> Compared | None:
    """None if the source has none."""
    kinds = [callback.kind for callback in bench.recorded.callbacks if callback.is_custom]
    if not kinds:
        return None
    row = Compared(Aspect.SETTINGS, f"the callback {' and '.join(kinds)}", "unchecked", place="callbacks=")
    rehearsal = bench.recorded.rehearsal
    if rehearsal is None:
        row.remark = "the source defines it itself"
        return row
    if not bench.has_own_callback and follows_output and not rehearsal.sets_rate:
        return None  # the port stops by its number of epochs
    try:
        with redirect_stdout(io.StringIO()):
            difference = next(_differences(bench, rehearsal), None)
    except Exception as error:
        row.remark = f"the port's needs more than metrics and a rate ({describe(error).splitlines()[0]})"
        return row
    if difference is None:
        row.status = "same"
        row.keras = row.ours = f"{len(rehearsal.taken)} scripted fits"
    elif _may_be_done_otherwise(bench):
        row.remark = "the source defines it itself, and the port's callbacks do not correspond to the source's"
    else:
        title, row.keras, row.ours = difference
        row.status, row.subject = "differs", f"the effect of {row.subject}, when {title},"
        row.remark = "make it stop, and set the rate, as the source's does"
    return row


def own_callbacks_are_known(bench: Bench) -> bool:
    """Whether the port has none, or only ones that do what the source's own do. They then explain no difference."""
    if not bench.has_own_callback:
        return True
    row = compare_own_callbacks(bench, follows_output=False)
    return row is not None and row.status == "same"


def _may_be_done_otherwise(bench: Bench) -> bool:
    """One of Keras's callbacks on one side may stand for one that the other defines itself."""
    theirs = {callback.kind for callback in bench.recorded.callbacks if not callback.is_custom}
    ours = {type(callback).__name__ for callback in bench.fit.callbacks if not _is_own(callback)}
    if bench.fit.schedule:
        ours.add("LearningRateScheduler")
    return not bench.has_own_callback or bool((theirs ^ ours) - {"ModelCheckpoint", "TerminateOnNaN"})


def _is_own(callback: callbacks.Callback) -> bool:
    return type(callback).__module__ != callbacks.__name__


def _differences(bench: Bench, rehearsal: Rehearsal) -> Iterator[tuple[str, str, str]]:
    """Each script's title, with what happens in Keras and in the port."""
    names = [usual_name(name) for name in rehearsal.names]
    for script, theirs in _recorded(bench.recorded, rehearsal):
        ours = _Played(*scripted.play(script, names, _player(bench, rehearsal.rate)))
        if len(ours.rates) != len(theirs.rates):
            yield script.title, f"{len(theirs.rates)} epoch(s)", f"{len(ours.rates)} epoch(s)"
        elif ours.steps != theirs.steps:
            yield script.title, f"{theirs.steps} step(s)", f"{ours.steps} step(s)"
        else:
            for index in np.flatnonzero(~np.isclose(ours.rates, theirs.rates, rtol=RATE_TOLERANCE, atol=1e-30)):
                keras, port = number_pair(theirs.rates[index], ours.rates[index])
                yield script.title, f"a rate of {keras} in epoch {script.epochs[index] + 1}", port


def _recorded(fit: RecordedFit, rehearsal: Rehearsal) -> Iterator[tuple[scripted.Script, _Played]]:
    rates, start = rehearsal.rates.values.tolist(), 0
    scripts = scripted.scripts(rehearsal.names, rehearsal.levels, range(fit.initial_epoch, fit.epochs), rehearsal.steps)
    for script, taken in zip(scripts, rehearsal.taken, strict=True):
        end = start + math.ceil(taken / script.steps)
        yield script, _Played(taken, rates[start:end])
        start = end


def _player(bench: Bench, rate: float) -> scripted.Player:
    model = nn.Module()
    vars(model)["stop_training"] = False
    optimizer = torch.optim.SGD([nn.Parameter(torch.zeros(1))], lr=rate)
    own = deepcopy([callback for callback in bench.fit.callbacks if _is_own(callback)])
    for callback in own:
        callback.model, callback.optimizer, callback.keras = model, optimizer, bench.assembly.keras
        callback.params = {"epochs": bench.recorded.epochs, "steps": bench.recorded.steps_per_epoch}

    def call(hook: str, *arguments: Any) -> None:
        for callback in own:
            getattr(callback, hook)(*arguments)

    return scripted.Player(call, lambda: bool(model.stop_training), lambda: float(optimizer.param_groups[0]["lr"]))
