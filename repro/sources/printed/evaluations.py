"""Whether an evaluation is of the model that a fit left behind, on data that it was not trained on."""

import math

from repro.keras.releases import Family, family_of, possible_readings
from repro.sources.printed.arguments import DEFAULT_BATCH_SIZE, active_callbacks, callback_code
from repro.sources.printed.calls import UNKNOWN_ARGUMENTS, EvaluateCall, FitCall
from repro.sources.printed.names import are_in_other_units, keras_names, metric_name, quantity
from repro.sources.printed.printout import Bar, Evaluation, Figures, PrintedFit, Reason, Split, Test
from repro.sources.printed.values import NONE, Constant, Thing, contents, is_off

_NOT_HELD_OUT = {
    Split.TRAINING: Reason.TRAINING_DATA,
    Split.UNKNOWN: Reason.UNKNOWN_DATA,
    Split.ALTERED: Reason.ALTERED_DATA,
}


def judged_by_code(
    evaluation: Evaluation, call: EvaluateCall, fit: PrintedFit, fit_call: FitCall, keras: str | None
) -> Test | Reason:
    """The code shows that nothing came between the fit and this evaluation."""
    if evaluation.source == "returned":
        places = {f"[{index}]": metric for index, metric in enumerate(_returned_metrics(fit, fit_call, keras))}
        if not evaluation.figures.keys() <= places.keys():
            return Reason.UNNAMED
        figures = {places[place]: text for place, text in evaluation.figures.items()}
    else:
        figures = _our_figures(evaluation)
    checkpoint = callback_code(call.checkpoint, fit) if call.checkpoint else None
    if call.checkpoint and not checkpoint:
        return Reason.UNKNOWN_WEIGHTS
    if _repeats_validation(evaluation, figures, fit):
        return Test(figures, evaluation.bar, Split.VALIDATION, checkpoint)
    if _may_restore_weights(fit_call, fit) or not fit.ends_on_last_row:
        return Reason.UNKNOWN_WEIGHTS
    if call.split in _NOT_HELD_OUT:
        return _NOT_HELD_OUT[call.split]
    if not all(is_off(call.arguments.get(name)) for name in (UNKNOWN_ARGUMENTS, "steps", "sample_weight")):
        return Reason.PART_OF_DATA
    if _depends_on_other_batches(evaluation, call, keras):
        return Reason.OTHER_BATCHES
    return Test(figures, evaluation.bar, call.split, checkpoint)


def _returned_metrics(fit: PrintedFit, call: FitCall, keras: str | None) -> list[str]:
    """What `evaluate` returns, in order and as far as that is known. Keras 3 prints its metrics in another order."""
    others = [name for name in fit.quantities if name != "loss"]
    if len(others) == 1 or (keras and family_of(keras) is not Family.KERAS_3):
        return ["loss", *others]
    metrics = call.compiled_with.get("metrics")
    if not isinstance(metrics, Thing) or not metrics.items:
        return ["loss"]
    compiled = [metric_name(str(metric.value)) for metric in metrics.items if isinstance(metric, Constant)]
    return ["loss", *compiled] if sorted(compiled) == sorted(others) else ["loss"]


def judged_by_output(evaluation: Evaluation, fit: PrintedFit) -> Test | Reason:
    """There is no code, and the evaluation is printed after the fit."""
    figures = _our_figures(evaluation)
    if fit.style == "keras" and _repeats_validation(evaluation, figures, fit):
        return Test(figures, evaluation.bar, Split.VALIDATION)
    if fit.saves_weights or fit.stopped_early or not fit.ends_on_last_row:
        return Reason.UNKNOWN_WEIGHTS
    if evaluation.source == "print":
        # An error such as an RMSE is often taken after the scaling of the targets has been undone.
        if not figures.keys() <= {"loss", "accuracy"} or len(figures) < len(evaluation.figures):
            return Reason.COMPUTED
        if any(are_in_other_units(metric, [text]) for metric, text in figures.items()):
            return Reason.COMPUTED
    elif fit.style == "loop" or figures.keys() != set(fit.quantities):
        return Reason.OTHER_WEIGHTS
    elif _may_be_training_data(evaluation, fit):
        return Reason.UNKNOWN_DATA
    return Test(figures, evaluation.bar, Split.TEST)


def _our_figures(evaluation: Evaluation) -> Figures:
    if evaluation.source == "print":
        return {quantity(name): text for name, text in evaluation.figures.items()}
    names = keras_names(list(evaluation.figures))
    return {names[name]: text for name, text in evaluation.figures.items()}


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


def _may_restore_weights(call: FitCall, fit: PrintedFit) -> bool:
    """Whether a callback may put back earlier weights in a way that the port is not told of."""
    if "callbacks" not in call.arguments:
        return UNKNOWN_ARGUMENTS in call.arguments
    callbacks = active_callbacks(call)
    if all(callback_code(callback, fit) for callback in callbacks):
        return False
    for callback in callbacks:
        if not isinstance(callback, Thing):
            return True
        if any(not is_off(part.keywords.get("restore_best_weights")) for part in contents(callback)):
            return True
        if not callback.made_by[:1].isupper() and not callback.kind:  # made by code that is not in the notebook
            return True
        if callback.kind and callback.kind.sets_weights:
            return True
    return False


def _may_be_training_data(evaluation: Evaluation, fit: PrintedFit) -> bool:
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
    fewest, most = (count - 1) * DEFAULT_BATCH_SIZE + 1, count * DEFAULT_BATCH_SIZE
    size = math.ceil(fewest / fit.count)
    return size * (fit.count - 1) < most
