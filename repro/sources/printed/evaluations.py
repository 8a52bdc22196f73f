"""Whether an evaluation is of the model that a fit left behind, on data that it was not trained on."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

from repro.keras.releases import possible_readings
from repro.sources.printed.arguments import DEFAULT_BATCH_SIZE
from repro.sources.printed.calls import UNKNOWN_ARGUMENTS, EvaluateCall, FitCall, PrintCall
from repro.sources.printed.names import are_in_other_units, keras_names, quantity
from repro.sources.printed.printout import Bar, Evaluation, Figures, PrintedFit, Reason, Split, Test
from repro.sources.printed.values import NONE, Constant, Score, Thing, Value, contents, is_off, whole_number

_HELD_OUT = re.compile(r"(?i)test|(?<![a-z])(?:val|dev|te)(?![a-z])|valid|hold|held")


@dataclass(frozen=True)
class Returned:
    """A `print` of what `evaluate` returned."""

    call: EvaluateCall
    figures: Figures  # under our names


def printed_scores(evaluation: Evaluation, prints_of: Callable[[int, str], list[PrintCall]]) -> Returned | None:
    """Follow each printed name back to one call of `evaluate`, whose loss comes first."""
    calls = set()
    figures = {}
    for name, text in evaluation.figures.items():
        sources = prints_of(evaluation.cell, name)
        if len(sources) != 1:
            return None
        source = sources[0]
        names = sorted((other for other in evaluation.figures if other in source.text), key=source.text.index)
        score = source.values[names.index(name)] if len(names) == len(source.values) else None
        if not isinstance(score, Score) or score.percent != text.endswith("%"):
            return None
        metric = quantity(name)
        if not score.index and metric.lower() in ("loss", "score"):
            metric = "loss"
        elif not score.index or metric == "loss":
            return None
        calls.add(score.call)
        figures[metric] = text
    call = calls.pop()
    return Returned(call, figures) if isinstance(call, EvaluateCall) and not calls else None


def judged_by_code(
    evaluation: Evaluation, figures: Figures, call: EvaluateCall, fit: PrintedFit, fit_call: FitCall, keras: str | None
) -> Test | Reason:
    """The code shows that nothing came between the fit and this evaluation."""
    if _repeats_validation(evaluation, figures, fit):
        return Test(figures, evaluation.bar, Split.VALIDATION)
    split = _split(call.arguments.get("x", NONE), fit_call)
    if split is Split.TRAINING:
        return Reason.TRAINING_DATA
    if not _ends_on_last_row(fit, may_stop_early=not is_off(fit_call.arguments.get("callbacks"))):
        return Reason.UNKNOWN_WEIGHTS
    if _may_restore_weights(fit_call):
        return Reason.UNKNOWN_WEIGHTS
    if UNKNOWN_ARGUMENTS in call.arguments or not is_off(call.arguments.get("steps")):
        return Reason.PART_OF_DATA
    if not is_off(call.arguments.get("sample_weight")):
        return Reason.PART_OF_DATA
    if not figures.keys() <= _quantities(fit) and evaluation.source == "print":
        return Reason.COMPUTED
    if _depends_on_other_batches(evaluation, call, keras):
        return Reason.OTHER_BATCHES
    if split is Split.UNKNOWN:
        batch_size = whole_number(call.arguments.get("batch_size")) or DEFAULT_BATCH_SIZE
        in_batches = is_off(call.arguments.get("y"))  # of a size that is not known
        if in_batches or _may_be_training_data(evaluation, fit, batch_size):
            return Reason.UNKNOWN_DATA
        split = Split.TEST
    return Test(figures, evaluation.bar, split)


def judged_by_output(evaluation: Evaluation, fit: PrintedFit) -> Test | Reason:
    """There is no code, and the evaluation is printed after the fit."""
    figures = our_figures(evaluation)
    if fit.style == "keras" and _repeats_validation(evaluation, figures, fit):
        return Test(figures, evaluation.bar, Split.VALIDATION)
    if fit.saves_weights or not _ends_on_last_row(fit, may_stop_early=False):
        return Reason.UNKNOWN_WEIGHTS
    if evaluation.source == "print":
        # An error such as an RMSE is often taken after the scaling of the targets has been undone.
        if not figures.keys() <= {"loss", "accuracy"} or len(figures) < len(evaluation.figures):
            return Reason.COMPUTED
        if any(are_in_other_units(metric, [text]) for metric, text in figures.items()):
            return Reason.COMPUTED
    elif fit.style == "loop" or figures.keys() != _quantities(fit):
        return Reason.OTHER_WEIGHTS
    elif _may_be_training_data(evaluation, fit, DEFAULT_BATCH_SIZE):
        return Reason.UNKNOWN_DATA
    return Test(figures, evaluation.bar, Split.TEST)


def our_figures(evaluation: Evaluation) -> Figures:
    if evaluation.source == "print":
        return {quantity(name): text for name, text in evaluation.figures.items()}
    names = keras_names(list(evaluation.figures))
    return {names[name]: text for name, text in evaluation.figures.items()}


def _quantities(fit: PrintedFit) -> set[str]:
    return {ours for ours in fit.metrics.values() if not ours.startswith("val_")}


def _repeats_validation(evaluation: Evaluation, figures: Figures, fit: PrintedFit) -> bool:
    """Equal numbers show that both the weights and the data are those of the last validation."""
    last = {fit.metrics[name]: text for name, text in fit.rows[-1].figures.items() if name in fit.metrics}
    if fit.rows[-1].position is None or "loss" not in figures:
        return False
    compared = dict(figures)
    if evaluation.bar is Bar.OVER_ONE and evaluation.count == fit.validation_samples:
        del compared["loss"]  # that bar's loss is no mean
    if not compared or "nan" in compared.values():
        return False
    return all(last.get(f"val_{metric}") == text for metric, text in compared.items())


def _depends_on_other_batches(evaluation: Evaluation, call: EvaluateCall, release: str | None) -> bool:
    """Some bars show no true mean. A port can compute what they show only for Keras's default batch size."""
    if evaluation.bar not in (Bar.KERAS_3, Bar.OVER_ONE) or not release or not possible_readings(release):
        return False
    if is_off(call.arguments.get("y")):  # a data set has batches of its own
        return True
    return call.arguments.get("batch_size", NONE) not in (NONE, Constant(DEFAULT_BATCH_SIZE))


def _ends_on_last_row(fit: PrintedFit, may_stop_early: bool) -> bool:
    last = fit.rows[-1].position
    if last is None or last < (fit.last_started or 0):
        return False
    if fit.planned is None or last == fit.planned:
        return True
    return may_stop_early and not fit.interrupted


def _may_restore_weights(call: FitCall) -> bool:
    callbacks = call.arguments.get("callbacks", NONE)
    if is_off(callbacks):
        return UNKNOWN_ARGUMENTS in call.arguments
    listed = callbacks.items if isinstance(callbacks, Thing) and callbacks.items is not None else [callbacks]
    for callback in listed:
        if not isinstance(callback, Thing):
            return True
        if any(not is_off(part.keywords.get("restore_best_weights")) for part in contents(callback)):
            return True
        if not callback.made_by[:1].isupper() and not callback.kind:  # made by code that is not in the notebook
            return True
        if callback.kind and callback.kind.sets_weights:
            return True
    return False


def _split(data: Value, fit: FitCall) -> Split:
    training = fit.arguments.get("x", NONE)
    validation = fit.arguments.get("validation_data", NONE)
    if isinstance(validation, Thing) and validation.items:
        validation = validation.items[0]
    data, training, validation = _first_input(data), _first_input(training), _first_input(validation)
    if not isinstance(data, Thing) or not isinstance(training, Thing):
        return Split.UNKNOWN
    if _same_rows(data, training):
        return Split.TRAINING
    if isinstance(validation, Thing) and _same_rows(data, validation):
        return Split.VALIDATION
    if data.owner is training or training.owner is data:
        return Split.TRAINING if data.bounds or training.bounds else Split.UNKNOWN
    if data.bounds and training.bounds and data.owner is training.owner:
        return Split.TEST if _are_apart(data.bounds, training.bounds) else Split.TRAINING
    name = _name(data)
    if "train" in name.lower():
        return Split.TRAINING
    if _HELD_OUT.search(name):
        return Split.TEST
    return Split.UNKNOWN


def _first_input(data: Value) -> Value:
    """The inputs of a model with several are a list or dict, which is written anew for each call."""
    if isinstance(data, Thing) and data.items:
        return data.items[0]
    if isinstance(data, Thing) and data.entries:
        return data.entries[min(data.entries)]
    return data


def _same_rows(first: Thing, second: Thing) -> bool:
    if first is second:
        return True
    return first.bounds is not None and first.bounds == second.bounds and first.owner is second.owner


def _are_apart(first: tuple[Value, Value], second: tuple[Value, Value]) -> bool:
    for (_, end), (start, _) in ((first, second), (second, first)):
        if end != NONE and end == start:
            return True
        end_row, start_row = whole_number(end), whole_number(start)
        if end_row is not None and start_row is not None and 0 <= end_row <= start_row:
            return True
    return False


def _name(data: Thing) -> str:
    """The variable that holds it, or those in an expression such as `scale(x_test) / 255`."""
    names = []
    waiting: list[Value] = [data]
    seen = set()
    while waiting:
        current = waiting.pop()
        if isinstance(current, Thing) and current not in seen:
            seen.add(current)
            if current.label:
                names.append(current.label)
            else:
                waiting += current.sources
    return " ".join(names)


def _may_be_training_data(evaluation: Evaluation, fit: PrintedFit, batch_size: int) -> bool:
    """Judged by the length of the two bars."""
    count = evaluation.count
    if count is None:
        return True
    if fit.samples is not None:  # then both bars count samples
        whole = fit.samples + (fit.validation_samples or 0)  # from which `validation_split` took a part
        return count in (fit.samples, whole)
    if not fit.count or count >= fit.count:
        return True
    # It has fewer steps, so it is the training data only if the fit had smaller batches, of a size that fits.
    fewest, most = (count - 1) * batch_size + 1, count * batch_size
    size = math.ceil(fewest / fit.count)
    return size * (fit.count - 1) < most
