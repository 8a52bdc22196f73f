"""Hold each fit of a port against its recording."""

import math
import warnings
from collections.abc import Iterable, Iterator

import numpy as np

from repro.checking.bench import Bench, Match, Releases
from repro.checking.data import compare_data
from repro.checking.dropout import compare_dropout, compare_noise
from repro.checking.layers import compare_layers
from repro.checking.optimizer import compare_optimizers, judge_torchs_formula
from repro.checking.pairing import NoCounterpart
from repro.checking.rates import compare_rates
from repro.checking.search import best_match
from repro.checking.settings import compare_settings
from repro.checking.start import compare_start
from repro.checking.steps import compare_gradients, compare_losses, compare_metrics, compare_updates
from repro.checking.trials import run_trial, run_trials
from repro.checking.wording import layer_call, layer_title
from repro.data.batch import tensors_of
from repro.data.randomness import global_random_state
from repro.data.splits import CPU
from repro.errors import describe
from repro.experiment.description import Experiment
from repro.hardware.arithmetic import repeatable
from repro.keras.interface import Keras
from repro.keras.weights import counted_weights
from repro.sources.recording.format import Recording
from repro.training.assembly import Conditions
from repro.training.paths import path_of
from repro.training.seeds import conditions_of, data_loader
from repro.verdict.steps import Aspect, Compared, StepCheck


def check_steps(experiment: Experiment, recording: Recording, overrides: Conditions) -> StepCheck:
    """On one CPU thread, so that the result is the same wherever the port is trained."""
    releases = _releases(experiment, recording)
    compared: list[Compared] = []
    with repeatable(CPU, threads=1), warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        data_of = data_loader(CPU)
        for index, (fit, recorded) in enumerate(zip(experiment.fits, recording.fits, strict=False)):
            try:
                bench = Bench(fit, data_of(fit), recorded, conditions_of(experiment, index + 1, overrides), releases)
                rows = [
                    *_compare_model(bench),
                    *compare_settings(bench, experiment.references, _with_log(recording, index)),
                ]
            except (Exception, SystemExit) as error:  # if the fit cannot train either, its run says so
                rows = [Compared(Aspect.LAYERS, "the port", "unchecked", remark=describe(error).rstrip("."))]
            for row in rows:
                row.fit = index + 1
            compared += sorted(rows, key=lambda row: list(Aspect).index(row.aspect))
    if len(experiment.fits) != len(recording.fits):
        remark = f"the recording has {len(recording.fits)} and the port {len(experiment.fits)}; record it again"
        remark = ". ".join([remark, *recording.left_out[:1]]).rstrip(".")
        compared.append(Compared(Aspect.SETTINGS, "every fit", "unchecked", remark=remark))
    return StepCheck(recording.source, recording.keras, compared, recording.doubts)


def _with_log(recording: Recording, index: int) -> int:
    """The number of the fit that has this one's references. It is another only for a fit that is listed twice."""
    calls = [fit.call for fit in recording.fits]
    return (index if calls[index] is None else calls.index(calls[index])) + 1


def _releases(experiment: Experiment, recording: Recording) -> Releases:
    recorded = Keras(recording.behaves_as)
    printed = recording.printed_by or experiment.references.keras
    if printed:
        return Releases(recorded, Keras(printed))
    return Releases(recorded, experiment.keras or recorded)


def _compare_model(bench: Bench) -> Iterator[Compared]:
    if not bench.input_forms():
        yield _other_shapes(bench, "inputs")
        return
    try:
        match = best_match(bench)
    except NoCounterpart as unpaired:
        yield _unpaired(bench, unpaired.layer, [])
        return
    weights = dict(bench.model.named_parameters())
    extra = [name for name in match.pairing.left_over if name in weights and weights[name].requires_grad]
    if extra:
        yield _unpaired(bench, None, extra)
    elif bench.recorded.steps.targets and match.targets is None:
        yield _other_shapes(bench, "targets")
    else:
        rows = _compare_steps(bench, match)
        yield from rows
        # Under a wrong reading of the port, the rest would only add false leads.
        if not any(row.aspect is Aspect.LAYERS and row.status != "same" for row in rows):
            yield from compare_data(bench, match)
        yield from compare_start(bench, match)


def _compare_steps(bench: Bench, match: Match) -> list[Compared]:
    """Each stage is compared only if all that it is computed from was the same."""
    rates = compare_rates(bench)
    optimizer = compare_optimizers(bench, rates_are_compared=rates is not None)
    trials = run_trials(bench, match, optimizer.stand_in if optimizer else None)
    losses = list(compare_losses(bench, trials))
    gradients = list(compare_gradients(bench, match, trials))
    rows = compare_layers(bench, match, trials, ends_alike=_are_same([*losses, *gradients]))
    if not _are_same([*rows, *losses]) and _draws_random_numbers(bench, match):
        remark = "the port draws random numbers other than for dropout or from a normal distribution"
        return [Compared(Aspect.LAYERS, "the forward pass", "unchecked", remark=remark)]
    if _are_same(rows):
        rows += compare_dropout(bench.recorded, trials.exact)
        rows += compare_noise(bench.recorded, trials.exact)
        rows += _up_to_first_difference([*losses, *gradients])
    is_alike_so_far = _are_same(row for row in rows if row.aspect is not Aspect.DROPOUT)
    if rates:
        rows.append(rates)
    if optimizer:
        if optimizer.is_torchs_formula and is_alike_so_far:
            judge_torchs_formula(bench.recorded, optimizer.row, run_trial(bench, match), trials.exact)
        rows.append(optimizer.row)
    if _are_same(row for row in rows if row.aspect is not Aspect.DROPOUT):
        rows += _up_to_first_difference([*compare_updates(bench, match, trials), *compare_metrics(bench, trials)])
    return rows


def _are_same(rows: Iterable[Compared]) -> bool:
    return all(row.status == "same" for row in rows)


def _up_to_first_difference(rows: Iterable[Compared]) -> Iterator[Compared]:
    for row in rows:
        yield row
        if row.status != "same":
            return


def _draws_random_numbers(bench: Bench, match: Match) -> bool:
    before = global_random_state()
    with bench.loaded(match.pairing):
        bench.watch_pass(bench.inputs(match.inputs), training=True)
    return global_random_state() != before


def _other_shapes(bench: Bench, part: str) -> Compared:
    """Samples of the same rank and another size are other data. Any other form may be the same data."""
    theirs = [array.shape[1:] for array in getattr(bench.recorded.steps, part).values()]
    ours = [tuple(tensor.shape[1:]) for tensor in tensors_of(getattr(bench.assembly.example, part))]
    keras, port = (" and ".join(map(str, shapes)) for shapes in (theirs, ours))
    first_kinds = {layer.kind for layer in bench.recorded.layers[:2]}
    source_resizes = any(kind.startswith(("Resizing", "Cropping", "ZeroPadding")) for kind in first_kinds)
    has_same_ranks = [len(shape) for shape in theirs] == [len(shape) for shape in ours]
    if has_same_ranks and bench.data.train.is_in_memory and not source_resizes:
        fix = "prepare them as the source does"
        return Compared(Aspect.DATA, f"the shape of the {part}", "differs", keras, port, "data=", fix)
    remark = f"its {part} have the shape {port}, and Keras's {keras}"
    return Compared(Aspect.LAYERS, "the model", "unchecked", remark=remark)


def _unpaired(bench: Bench, layer: int | None, extra: list[str]) -> Compared:
    """A port with as many weights in other shapes may compute the same. One with more or fewer cannot."""
    fit = bench.recorded
    theirs = sum(math.prod(weight.shape) for weight in fit.weights if weight.probe)
    ours = sum(weight.numel() for weight in counted_weights(bench.model))
    if ours == theirs:
        what = path_of(bench.model, extra[0]) if layer is None else layer_title(fit.layers[layer])
        return Compared(Aspect.WEIGHTS, "the weights", "unchecked", remark=f"{what} has no counterpart of its shape")
    row = Compared(Aspect.WEIGHTS, "the number of weights", "differs", f"{theirs:,}", f"{ours:,}")
    if layer is None:
        row.place, row.remark = path_of(bench.model, extra[0]), "remove this weight, which the source does not have"
    else:
        shapes = " and ".join(str(fit.weights[index].shape) for index in fit.layers[layer].weights)
        missing = fit.layers[layer]
        wanted = f"{missing.name}, {layer_call(missing)}, with weights of the shapes {shapes}"
        if theirs - ours == sum(math.prod(fit.weights[index].shape) for index in missing.weights):
            row.remark = f"give the model a layer like {wanted}, and see that it is in model.parameters()"
        else:
            row.remark = f"give the model all the source's layers in their sizes; none is left over for {wanted}"
    return row
