"""Compare the distribution that each weight starts from. The recorded steps cannot show it, since they replace it."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from repro.checking.bench import Bench, Match
from repro.checking.pairing import owner_of, tensors_by_name
from repro.checking.wording import weight_title
from repro.keras.releases import Family
from repro.keras.roles import parts_of
from repro.sources.recording.format import Distribution
from repro.training.network import Network
from repro.training.paths import path_of
from repro.verdict.steps import Aspect, Compared

ENOUGH_VALUES = 4000
MOST_BUILDS = 60
MOST_VALUES_BUILT = 20_000_000
FALSE_ALARMS = 1e-7  # for each test of each weight
CUT_NORMAL_STD = 0.87962566  # Keras 2.1 does not make up for the cut, and later releases do


def compare_start(bench: Bench, match: Match) -> Iterator[Compared]:
    fit = bench.recorded
    wanted = {index: name for index, name in match.pairing.holders.items() if fit.weights[index].initial}
    draws = _draws(bench, match, list(wanted))
    for index, name in wanted.items():
        theirs = fit.weights[index].initial
        assert theirs
        values = np.concatenate(draws[index])
        keras = _text(theirs.quantiles.values, theirs.std)
        row = Compared(
            Aspect.START, f"the start of {weight_title(fit, index)}", "same", place=path_of(bench.model, name)
        )
        row.keras = f"{theirs.initializer}, {keras}" if theirs.initializer and theirs.std else keras
        row.ours = _text(values, float(values.std()))
        is_alike = any(_could_be_drawn_from(theirs, values * factor) for factor in _allowed_factors(bench, theirs))
        if theirs.is_orthogonal and not _is_orthogonal(draws[index][0].reshape(-1, fit.weights[index].shape[-1])):
            is_alike = False
            row.ours += ", not orthogonal"
        if theirs.initializer == "unit_forget_bias":  # too few values for a distribution, and their places matter
            is_alike = all(_opens_forget_gate(draw) for draw in draws[index])
            row.keras, row.ours = "0, 1, 0, 0 by gate", _by_gate(draws[index][0])
        if not is_alike:
            row.status = "differs"
            row.remark = _fix(fit.weights[index].name, theirs, bench.model.get_submodule(owner_of(name)))
        yield row


def _draws(bench: Bench, match: Match, wanted: list[int]) -> dict[int, list[NDArray[Any]]]:
    """The values of each weight in new models, until the smallest one has enough. A fixed start counts once."""
    draws: dict[int, list[NDArray[Any]]] = {index: [] for index in wanted}
    builds = min(MOST_BUILDS, MOST_VALUES_BUILT // len(bench.probe_values) + 1)
    growing = set(wanted)
    for seed in range(builds):
        if not growing:
            break
        model = bench.build_model(seed)
        if any(nn.parameter.is_lazy(weight) for weight in model.parameters()):
            Network(model, bench.assembly.example.inputs, bench.data.scale, bench.assembly.batch_size)
        weights = match.pairing.as_in_keras(dict(tensors_by_name(model)))
        for index in list(growing):
            if draws[index] and np.array_equal(draws[index][-1], weights[index]):
                growing.remove(index)
                continue
            draws[index].append(weights[index].copy())
            if len(draws[index]) * weights[index].size >= ENOUGH_VALUES:
                growing.remove(index)
    return draws


def _could_be_drawn_from(theirs: Distribution, values: NDArray[Any]) -> bool:
    """By the Kolmogorov-Smirnov distance, by how many lie outside the other's range, and by the deviation."""
    quantiles = theirs.quantiles.values
    slack = 1e-6 * np.abs(quantiles).max()
    if quantiles[0] == quantiles[-1]:
        return bool(np.abs(values - quantiles[0]).max() <= slack)
    rarity = math.log(2 / FALSE_ALARMS)
    inverse_counts = 1 / theirs.count + 1 / len(values)
    grid = 1 / min(len(quantiles) - 1, theirs.count)

    ordered = np.sort(values)
    levels = np.linspace(0, 1, len(quantiles))
    below = ordered.searchsorted(quantiles - slack, "left") / len(values)
    up_to = ordered.searchsorted(quantiles + slack, "right") / len(values)
    distance = max((below - levels).max(), (levels - up_to).max())
    if distance > math.sqrt(rarity / 2 * inverse_counts) + grid:
        return False

    ours_outside = below[0] + 1 - up_to[-1]
    theirs_outside = np.mean((quantiles < ordered[0] - slack) | (quantiles > ordered[-1] + slack)) - 2 / len(quantiles)
    if max(ours_outside, theirs_outside) > 1.5 * rarity * inverse_counts:
        return False
    std = float(values.std())
    return abs(std - theirs.std) <= math.sqrt(rarity * inverse_counts) * max(std, theirs.std)


def _allowed_factors(bench: Bench, theirs: Distribution) -> list[float]:
    releases = bench.releases
    is_cut = theirs.initializer.lower().replace("_", "").startswith(("glorotnormal", "henormal", "lecunnormal"))
    if is_cut and not releases.are_alike and releases.printed.family is Family.KERAS_2_1:
        return [1, 1 / CUT_NORMAL_STD]
    return [1]


def _is_orthogonal(matrix: NDArray[Any]) -> bool:
    short = matrix if len(matrix) <= matrix.shape[1] else matrix.T
    products = short @ short.T
    return bool(np.allclose(products, products[0, 0] * np.eye(len(short)), atol=1e-4 * products[0, 0]))


def _opens_forget_gate(bias: NDArray[Any]) -> bool:
    return bool((bias.reshape(4, -1).T == [0, 1, 0, 0]).all())


def _by_gate(bias: NDArray[Any]) -> str:
    means = ", ".join(f"{mean:.3g}" for mean in bias.reshape(4, -1).mean(1))
    return f"{means} by gate"


def _text(values: NDArray[Any], std: float) -> str:
    if values.min() == values.max():
        return f"all {values.min():.3g}"
    return f"{values.min():.3g} to {values.max():.3g} (std {std:.3g})"


def _fix(weight: str, theirs: Distribution, layer: nn.Module) -> str:
    if not theirs.initializer:
        return "set the weights that the source sets"
    if not parts_of(layer):
        return f"start it from {theirs.initializer} yourself, since keras.initialised(...) does not know this layer"
    if theirs.initializer in ("glorot_uniform", "zeros", "orthogonal", "unit_forget_bias"):
        return f"build the model with keras.initialised(...), which starts it from {theirs.initializer}"
    return f'keras.layer(layer, {weight.removesuffix("_kernel")}_initializer="{theirs.initializer}")'
