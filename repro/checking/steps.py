"""Compare the loss, the metrics, the gradients and the updates of the recorded steps."""

import math
import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from repro.checking.bench import Bench, Match
from repro.checking.optimizer import optimizer_fix
from repro.checking.tolerance import EPSILON, LONG_SUM, is_within_rounding
from repro.checking.trials import Trials
from repro.checking.wording import (
    call_text,
    furthest_pair,
    layer_call,
    layer_of,
    number_pair,
    setting_text,
    weight_title,
)
from repro.keras.metric_names import usual_name
from repro.keras.releases import Family
from repro.sources.recording.format import Component, RecordedFit
from repro.training.paths import path_of
from repro.verdict.steps import Aspect, Compared, Status


def compare_losses(bench: Bench, trials: Trials) -> Iterator[Compared]:
    steps, ours = bench.recorded.steps, trials.exact
    losses = [trial.losses[0] for trial in trials.all]
    in_training = _number(Aspect.LOSS, "the loss of the first batch", steps.losses[0], losses)
    # A port may add its penalty inside its loss. So the penalty alone only says where a difference comes from.
    without_penalty = [trial.losses[0] - trial.penalty for trial in trials.all]
    floor = LONG_SUM * abs(steps.losses[0])
    rest_agrees = is_within_rounding(steps.losses[0] - steps.penalty, without_penalty[0], without_penalty[1:], floor)
    if in_training.status == "differs" and rest_agrees:
        keras, port = number_pair(steps.penalty, ours.penalty)
        fix = _regularisers(bench.recorded)
        yield Compared(Aspect.LOSS, "the penalty in the loss", "differs", keras, port, remark=fix)
        return
    yield _with_fix(in_training, _loss_fix(bench.recorded))
    if "loss" not in steps.evaluation:  # a model with a `train_step` of its own may not know how to evaluate
        return
    values = [trial.evaluation["loss"] for trial in trials.all]
    in_evaluation = _number(Aspect.LOSS, "the loss of the first batch in evaluation", steps.evaluation["loss"], values)
    yield _with_fix(in_evaluation, _loss_fix(bench.recorded))


def compare_metrics(bench: Bench, trials: Trials) -> Iterator[Compared]:
    """Those that the port measures. The verdict on the printed numbers says if it lacks one."""
    steps = bench.recorded.steps
    yield from _metrics(bench, "of the first batch", steps.evaluation, [trial.evaluation for trial in trials.all])
    yield from _metrics(bench, "over the steps", steps.metrics, [trial.metrics for trial in trials.all])


def _metrics(bench: Bench, when: str, expected: dict[str, float], found: list[dict[str, float]]) -> Iterator[Compared]:
    our_names = {usual_name(name): name for name in found[0]}
    settings = [call_text(metric.kind, _own(metric.config)) for metric in bench.recorded.metrics]
    for name, value in expected.items():
        our_name = our_names.get(usual_name(name))
        if our_name and name != "loss":
            row = _number(Aspect.METRICS, f"{name} {when}", value, [metrics[our_name] for metrics in found])
            yield _with_fix(row, f"measure it as Keras does: {', '.join(settings)}")


def compare_gradients(bench: Bench, match: Match, trials: Trials) -> Iterator[Compared]:
    """From the last layer to the first, which is the way that a mistake spreads."""
    fit = bench.recorded
    recorded = [weight.gradient.values for weight in fit.weights if weight.gradient]
    largest = max(map(_root_mean_square, recorded), default=0.0)
    for index, name in reversed(match.pairing.holders.items()):
        weight = fit.weights[index]
        found = [trial.gradients[index] for trial in trials.all]
        is_trained = not np.isnan(found[0]).all()
        row = Compared(
            Aspect.GRADIENTS, f"the gradient of {weight_title(fit, index)}", "same", place=path_of(bench.model, name)
        )
        if weight.gradient is None and not is_trained:
            continue
        if weight.gradient is None:
            row.status, row.keras, row.ours = "differs", "absent, since it is frozen", "computed"
            row.remark = f"add {name.rpartition('.')[0] or name!r} to the fit's frozen layers"
        elif not is_trained and weight.gradient.values.any():
            row.status, row.keras, row.ours = "differs", "computed", "absent"
            row.remark = "train this weight: it is frozen, or cut off from the loss"
        elif is_trained:
            # A gradient that should be zero is the rounding of terms as large as the other gradients.
            is_same = is_within_rounding(weight.gradient.values, found[0], found[1:], floor=LONG_SUM * largest)
            row.keras, row.ours = furthest_pair(weight.gradient.values, found[0], is_same)
            if not is_same:
                row.status = "differs"
                row.remark = "look for a detach, a no_grad or a padding_idx at this layer or after it"
        yield row


def compare_updates(bench: Bench, match: Match, trials: Trials) -> Iterator[Compared]:
    """After the first step, one wrong update moves all the others a little. So only the furthest off is blamed."""
    fit = bench.recorded
    steps = len(fit.steps.losses)
    for name in trials.exact.moved_spares[:1]:
        fix = "build the model with keras.initialised(...), which freezes it, or the bias learns twice as fast"
        yield Compared(Aspect.UPDATES, "a second bias", "differs", "absent", "trained", path_of(bench.model, name), fix)
    worst, largest_error = None, 0.0
    for index, name in match.pairing.holders.items():
        weight = fit.weights[index]
        if weight.change is None or weight.probe is None:
            continue
        expected = weight.change.values
        found = [trial.changes[index] for trial in trials.all]
        centre, width = weight.probe
        rounding_of_weight = EPSILON * (abs(centre) + width)
        floor = steps * rounding_of_weight + _variance_allowance(bench, index)
        subject = f"the change of {weight_title(fit, index)} in {steps} steps"
        is_same = _averages_in_another_way(bench, index) or is_within_rounding(expected, found[0], found[1:], floor)
        row = Compared(
            Aspect.UPDATES, subject, "same", *furthest_pair(expected, found[0], is_same), path_of(bench.model, name)
        )
        if is_same:
            yield row
            continue
        error = _root_mean_square(expected - found[0]) / (_root_mean_square(expected) + floor)
        if worst is None or error > largest_error:
            row.status, row.remark = "differs", _update_fix(fit, index)
            worst, largest_error = row, error
    if worst:
        yield worst


def _variance_allowance(bench: Bench, index: int) -> float:
    """Releases and torch differ on whether the moving variance is unbiased, which matters only in a tiny batch."""
    fit = bench.recorded
    weight = fit.weights[index]
    if weight.name != "moving_variance" or weight.change is None or weight.probe is None:
        return 0.0
    layer = layer_of(fit, index)
    tap = next(tap for tap in fit.steps.taps if fit.layers[tap.layer] is layer)
    count = math.prod(tap.shape) // math.prod(weight.shape)
    momentum = layer.config.get("momentum", 0.0)  # a layer of the source's own need not tell
    faded = (1 - momentum ** len(fit.steps.losses)) * sum(weight.probe)
    from_batches = _root_mean_square(weight.change.values) + faded
    return float(2 * from_batches / max(count - 1, 1))


def _averages_in_another_way(bench: Bench, index: int) -> bool:
    releases = bench.releases
    debiases = Family.KERAS_2_1 in (releases.printed.family, releases.recorded.family)
    return bench.recorded.weights[index].name.startswith("moving_") and debiases and not releases.are_alike


def _root_mean_square(values: ArrayLike) -> float:
    return math.sqrt(np.mean(np.square(values, dtype=np.float64)))


def _number(aspect: Aspect, subject: str, expected: float, found: list[float]) -> Compared:
    """`found` is the port's value, followed by those under each nudge."""
    status: Status = "same" if is_within_rounding(expected, found[0], found[1:], floor=EPSILON**2) else "differs"
    return Compared(aspect, subject, status, *number_pair(expected, found[0], status == "same"))


def _with_fix(row: Compared, fix: str) -> Compared:
    if row.status == "differs":
        row.remark = fix
    return row


def _own(config: dict[str, object]) -> dict[str, object]:
    return {name: value for name, value in config.items() if name not in ("name", "dtype", "reduction", "fn") and value}


def _loss_fix(fit: RecordedFit) -> str:
    fix = "use " + (" and ".join(map(_loss_text, fit.losses)) or "the loss that the source's model computes")
    if len(set(fit.loss_weights)) > 1:
        fix += f", with loss_weights={fit.loss_weights}"
    if fit.class_weight:
        fix += f", with class_weight={fit.class_weight} on the Fit"
    if fit.steps.sample_weights:
        fix += ", with its sample weights"
    if fit.steps.penalty:
        fix += f", and add what the source's layers add to it, which is {fit.steps.penalty:.4g} here"
    return fix


def _loss_text(loss: Component) -> str:
    if loss.is_custom:
        return f"the source's own loss, {loss.kind}"
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", loss.kind).lower()
    settings = {key: value for key, value in _own(loss.config).items() if (key, value) != ("axis", -1)}
    arguments = "".join(f", {key}={setting_text(value)}" for key, value in settings.items())
    takes_logits = " on the logits" if name.endswith("crossentropy") else ""
    return f'keras.loss("{name}"{arguments}){takes_logits}'


def _regularisers(fit: RecordedFit) -> str:
    named = [
        f"{setting}={setting_text(value)} on {layer.name}"
        for layer in fit.layers
        for setting, value in layer.config.items()
        if setting.endswith("_regularizer") and value
    ]
    if named:
        return f"give the layers the source's regularisers with keras.layer(...): {', '.join(named)}"
    return "add what the source gives to add_loss as the fit's penalty" if fit.steps.penalty else "remove the penalty"


def _update_fix(fit: RecordedFit, index: int) -> str:
    layer = layer_of(fit, index)
    if fit.weights[index].name.startswith("moving_"):
        if "momentum" not in layer.config:
            return f"update it as the source's own layer {layer.kind} does"
        return f"use keras.batch_norm for {layer_call(layer)}; torch's momentum is 1 minus Keras's"
    constraints = [
        f"{name}={setting_text(value)}"
        for name, value in layer.config.items()
        if name.endswith("_constraint") and value
    ]
    if constraints:
        return f"give the layer its constraint with keras.layer(..., {', '.join(constraints)})"
    return f"train this weight with {optimizer_fix(fit)} alone, and change it nowhere else"
