"""One printed fit, with its summary and evaluation, as references."""

import math
import re
from collections.abc import Iterator
from decimal import Decimal

from repro.importing.printout import Evaluation, PrintedFit, Printout, Summary
from repro.measurements import Layer, Reading
from repro.references import Fact, Figure, References

_SPELLINGS = {
    "accuracy": r"acc|(?:(?:sparse_)?categorical_|binary_)?accuracy",
    "loss": r"cost|loss|score",
    "mae": r"mae|mean_absolute_error",
    "mse": r"mse|mean_squared_error",
    "rmse": r"rmse|root_mean_squared_error",
}
_NOT_FIGURES = ("lr", "learning_rate")
# A port does these in its data or inside another layer, so their rows would match nothing.
_NOT_LAYERS = re.compile(r"ZeroPad|Normalization$|TextVec|InputLayer")


def references_of(printout: Printout, number: int) -> References:
    fit = printout.fits[number - 1]
    from_zero = fit.rows[0].position == 0
    figures = {
        (figure.metric, figure.epoch): figure
        for row in fit.rows
        if row.position is not None
        for name, text in row.figures.items()
        for figure in _figures(metric_name(name), text, row.position + from_zero, fit.bar)
    }
    evaluation = {figure.metric: figure for figure in _evaluation(printout, number)}
    summary = _summary(printout, number)
    return References(
        source=f"{printout.name}, fit {number}",
        keras=printout.keras if fit.style == "keras" else None,
        counter="step" if from_zero else "epoch",
        steps_per_epoch=fit.steps,
        train_samples=fit.samples,
        figures=[*figures.values(), *evaluation.values()],
        facts=list(_facts(summary)) if summary else [],
        layers=[layer for layer in summary.layers if _is_ported(layer)] if summary and _adds_up(summary) else [],
    )


def metric_name(printed: str) -> str:
    """Our name for it: `val_acc` is `val_accuracy`, and `Training Cost` is `loss`."""
    name = re.sub(r"\W+", "_", printed).strip("_")
    words = re.fullmatch(
        r"(?:(?:train(?:ing)?|avg|average|epoch)_)*(?:(val|valid|validation|test|testing)_)?(.+)", name.lower()
    )
    if words:
        for ours, spellings in _SPELLINGS.items():
            if re.fullmatch(spellings, words[2]):
                return f"val_{ours}" if words[1] else ours
    return name


def _figures(metric: str, text: str, epoch: int | None, bar: str | None) -> Iterator[Figure]:
    if text.endswith("%"):
        text = f"{Decimal(text[:-1]).scaleb(-2):f}"
    if metric not in _NOT_FIGURES and epoch != 0:
        yield Figure(metric, text, epoch=epoch, readings=tuple(_readings(metric, epoch, bar)))


def _readings(metric: str, epoch: int | None, bar: str | None) -> Iterator[Reading]:
    if (bar == "3" and not metric.startswith("val_")) or (bar == "steps" and not metric.startswith(("val_", "test_"))):
        yield "mean of running means"
    if bar in ("dataset", "steps") and metric in ("loss", "test_loss"):
        # TensorFlow 2.0 knows how long an epoch is only if it was told, or after the first one.
        known = epoch is not None and (bar == "dataset" or epoch > 1)
        yield "mean of batch means but the last" if known else "mean of batch means"
    if bar == "N/1" and metric == "test_loss":
        yield "halfway to last batch"


def _evaluation(printout: Printout, number: int) -> Iterator[Figure]:
    start, end = printout.fits[number - 1].last_line, _line_of(printout.fits[number : number + 1], math.inf)
    end = min([end, *(summary.line for summary in printout.summaries if summary.line > start and end < math.inf)])
    after = [evaluation for evaluation in printout.evaluations if start < evaluation.line < end]
    printed: list[Evaluation] = [evaluation for evaluation in after if evaluation.bar == "print"]
    bars = [evaluation for evaluation in after if evaluation.bar != "print"]
    if len(bars) > 1 or len(printed) > 1:
        printout.warn(f"Several evaluations follow fit {number}, and none says on which data. They are left out.")
        return
    for evaluation in bars or printed:  # a bar's figures are never rescaled or renamed by hand
        for name, text in evaluation.figures.items():
            metric = f"test_{metric_name(name).removeprefix('val_').removeprefix('test_')}"
            if metric != "test_accuracy" or text.endswith("%") or float(text) <= 1:
                yield from _figures(metric, text, None, evaluation.bar)


def _summary(printout: Printout, number: int) -> Summary | None:
    """The last one between this fit and the one before, or else one that follows the file's last fit."""
    fit, start = printout.fits[number - 1], _line_of(printout.fits[: number - 1], 0)
    before = [summary for summary in printout.summaries if start < summary.line < fit.line]
    after = [summary for summary in printout.summaries if summary.line > fit.line and number == len(printout.fits)]
    # One that counts an optimiser's variables is of a model that has been trained already.
    before = [summary for summary in before if "optimizer" not in summary.totals or number == 1]
    return next((summary for summary in [*before[-1:], *after[:1]] if summary.count("total")), None)


def _line_of(fits: list[PrintedFit], otherwise: float) -> float:
    return fits[-1].line if fits else otherwise


def _adds_up(summary: Summary) -> bool:
    return sum(layer.params for layer in summary.layers) == summary.count("total") - summary.count("optimizer")


def _is_ported(layer: Layer) -> bool:
    return not _NOT_LAYERS.match(layer.kind)


def _facts(summary: Summary) -> Iterator[Fact]:
    whole = not any(layer.params and not _is_ported(layer) for layer in summary.layers)
    if whole and "optimizer" not in summary.totals:  # Keras 3 adds the optimiser's variables to its total
        yield Fact("total params", summary.totals["total"])
    if "trainable" in summary.totals:
        yield Fact("trainable params", summary.totals["trainable"])
    if whole and "non-trainable" in summary.totals:
        yield Fact("non-trainable params", summary.totals["non-trainable"])
