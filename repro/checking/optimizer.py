"""Compare the optimisers alone, on made-up gradients that show every setting."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn, optim

from repro.checking.bench import Bench
from repro.checking.tolerance import EPSILON, LONG_SUM
from repro.checking.trials import MakeOptimizer, Trial
from repro.checking.wording import call_text, setting_text
from repro.errors import ReproError
from repro.keras import optimizers
from repro.keras.interface import Keras
from repro.keras.optimizers import set_learning_rate
from repro.sources.recording.format import RecordedFit, RecordedOptimizer
from repro.sources.recording.in_keras.probes import optimizer_problem
from repro.verdict.steps import Aspect, Compared

# Keras takes 1 - beta**t in float32, which for a beta of 0.999 loses three digits.
PATH_TOLERANCE = LONG_SUM + 1000 * EPSILON
ANY_RATE = 0.01
NEGLIGIBLE_EFFECT = 0.01  # on how fast the loss falls; a rate that is 5% off has five times this


@dataclass(frozen=True)
class OptimizerCheck:
    row: Compared
    stand_in: MakeOptimizer | None = None  # for the recorded steps, where the port's is right but not the recorded one
    is_torchs_formula: bool = False  # it has Keras's settings, and puts epsilon elsewhere


def compare_optimizers(bench: Bench, *, rates_are_compared: bool) -> OptimizerCheck | None:
    """None where either cannot run alone. The recorded steps then still compare them."""
    recorded, releases = bench.recorded.optimizer, bench.releases
    ours = _path_of(bench.fit.optimizer, bench.conditions.lr)
    if ours is None or recorded.path is None:
        return None
    as_recorded = _like_source(releases.recorded, recorded, recorded.config)
    expected: NDArray[Any] | None = recorded.path.values
    source = as_recorded
    if not releases.are_alike:
        source = _like_source(releases.printed, recorded, recorded.given)
        expected = _path_of(source) if source else None
    if expected is None:
        return None
    stand_in = None if releases.are_alike else as_recorded
    theirs = call_text(recorded.kind, _shown(source.settings if source else recorded.given))

    # The two sides may split a schedule between optimiser and callback in different ways, so it is compared apart.
    knows_rate = releases.are_alike or not recorded.given.keys().isdisjoint(("lr", "learning_rate"))
    if source and rates_are_compared and knows_rate and not _is_same_path(expected, ours):
        source = _at_constant_rate(source)
        port = bench.fit.optimizer
        if isinstance(port, optimizers.Optimizer):
            port = _at_constant_rate(port)
        expected, ours = _path_of(source), _path_of(port, ANY_RATE)
        stand_in = as_recorded
        if expected is None or ours is None:
            return None

    described = _described(bench.assembly.optimizer)
    row = Compared(Aspect.OPTIMIZER, "the optimiser", "same", theirs, described, "optimizer=")
    if _is_same_path(expected, ours):
        return OptimizerCheck(row, stand_in)
    twin = _path_of(partial(_torchs_twin, source)) if source else None
    if twin is not None and _is_same_path(twin, ours):
        return OptimizerCheck(row, as_recorded, is_torchs_formula=True)
    row.status, row.remark = "differs", optimizer_fix(bench.recorded)
    return OptimizerCheck(row)


def judge_torchs_formula(fit: RecordedFit, row: Compared, with_torchs: Trial, with_kerass: Trial) -> None:
    """Where epsilon stands matters only for small gradients. So it is judged by its effect on this model."""
    ours, theirs = (sum(_fall_of_loss(trial)) for trial in (with_torchs, with_kerass))
    effect = abs(ours / theirs - 1) if theirs else 0.0
    if effect > NEGLIGIBLE_EFFECT:
        row.status = "differs"
        row.ours = f"torch's {row.ours}"
        row.remark = f"{optimizer_fix(fit)}, since torch's formula changes this model's steps by {effect:.0%}"


def _fall_of_loss(trial: Trial) -> Iterator[float]:
    """To first order, weight by weight."""
    for gradient, change in zip(trial.gradients, trial.changes, strict=True):
        yield float(np.nansum(np.abs(gradient.astype(np.float64) * change)))


def _path_of(make: MakeOptimizer, lr: float | None = None) -> NDArray[Any] | None:
    start, gradients = optimizer_problem()
    weight = nn.Parameter(torch.from_numpy(start))
    path = []
    try:
        optimizer = make(iter([weight]))
        if lr is not None:
            set_learning_rate(optimizer, lr)
        if [len(group["params"]) for group in optimizer.param_groups] != [1]:
            return None
        for gradient in gradients:
            weight.grad = torch.from_numpy(gradient)
            optimizer.step()
            path.append(weight.detach().numpy().copy())
    except Exception:  # it needs the real model, or torch has no such optimiser
        return None
    if not np.isfinite(path).all():  # with a single weight, the Nadam of Keras 2.11 to 2.15 divides by zero
        return None
    return np.array(path)


def _is_same_path(expected: NDArray[Any], found: NDArray[Any]) -> bool:
    """Each value against its own movement, since the smallest are those that show epsilon."""
    start, _ = optimizer_problem()
    movement = np.abs(expected - start).max(0)
    allowed = PATH_TOLERANCE * movement + len(expected) * EPSILON * np.abs(start)
    return bool((np.abs(expected - found) <= allowed).all())


def _at_constant_rate(optimizer: optimizers.Optimizer) -> optimizers.Optimizer:
    return replace(optimizer, settings={**optimizer.settings, "lr": ANY_RATE, "decay": None})


def _like_source(keras: Keras, recorded: RecordedOptimizer, settings: dict[str, Any]) -> optimizers.Optimizer | None:
    """None for an optimiser that only the recording can stand for. A schedule is known at the recorded steps."""
    kind = recorded.kind
    settings = {"lr" if name == "learning_rate" else name: value for name, value in settings.items()}
    if isinstance(settings.get("lr"), dict):
        if not recorded.rates:
            return None
        steps, rates = zip(*recorded.rates, strict=True)
        settings["lr"] = lambda step: float(np.interp(step, steps, rates))
    try:
        known = keras.optimizer(kind).settings
        return keras.optimizer(kind, **{name: value for name, value in settings.items() if name in known})
    except ReproError:
        return None


def _torchs_twin(source: optimizers.Optimizer, weights: Any) -> optim.Optimizer:
    """torch's class with the same settings. Clipping and decay of the rate have no counterpart there."""
    settings = source.settings
    if any(settings.get(name) for name in ("clipnorm", "clipvalue", "global_clipnorm", "decay")):
        raise LookupError
    shared = {"lr": settings["lr"], "eps": settings["epsilon"]}
    if source.name == "rmsprop":
        centered = bool(settings.get("centered"))
        return optim.RMSprop(
            weights, alpha=settings["rho"], momentum=settings.get("momentum", 0), centered=centered, **shared
        )
    if source.name == "adagrad":
        return optim.Adagrad(weights, initial_accumulator_value=settings.get("initial_accumulator_value", 0), **shared)
    shared["betas"] = settings["beta_1"], settings["beta_2"]
    if source.name in ("adam", "adamw"):
        return optim.AdamW(
            weights, weight_decay=settings.get("weight_decay") or 0, amsgrad=bool(settings.get("amsgrad")), **shared
        )
    if source.name == "nadam":
        return optim.NAdam(weights, **shared)
    if source.name == "adamax":
        return optim.Adamax(weights, **shared)
    raise LookupError(source.name)


def _described(optimizer: optim.Optimizer) -> str:
    group = optimizer.param_groups[0]
    settings = {
        name: float(value) if isinstance(value, torch.Tensor) else value
        for name, value in group.items()
        if name != "params"
    }
    return call_text(type(optimizer).__name__, _shown(settings))


def _shown(settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value and not callable(value)}


def optimizer_fix(fit: RecordedFit) -> str:
    given = {"learning_rate" if name == "lr" else name: value for name, value in fit.optimizer.given.items()}
    arguments = "".join(f", {name}={setting_text(value)}" for name, value in given.items() if value is not None)
    return f'optimizer=keras.optimizer("{fit.optimizer.kind.lower()}"{arguments})'
