"""Printed fits, with their summaries and evaluations, as references."""

import re
from collections.abc import Iterator
from decimal import Decimal

from msgspec import structs

from repro.experiment.references import Fact, Figure, References
from repro.measurements import Layer, Reading
from repro.sources.printed.printout import Bar, PrintedFit, Printout, Split, Summary

# A port does these in its data or inside another layer, so their rows would match nothing.
_NOT_LAYERS = re.compile(r"ZeroPad|Normalization$|TextVec|InputLayer")


def references_of(printout: Printout, *numbers: int) -> References:
    """The references of a chain of fits, which count from 1 whatever their numbers in the source."""
    fits = [printout.fits[number - 1] for number in numbers]
    first = fits[0]
    from_zero = first.rows[0].position == 0
    split = tested_split(fits)
    figures: list[Figure] = []
    facts: list[Fact] = []
    for place, fit in enumerate(fits, 1):
        own = list(_epoch_figures(fit, offset=1 if from_zero else 0))
        # A port goes on from the weights that it tested, which the source did not if they were a checkpoint's.
        if fit.test and fit.test.split is split and (fit is fits[-1] or not fit.test.checkpoint):
            own += [_figure(f"test_{metric}", text, None, fit.test.bar) for metric, text in fit.test.figures.items()]
        figures += [structs.replace(figure, fit=place) for figure in own]
        if fit.summary and fit.summary.count("total"):
            facts += [structs.replace(fact, fit=place) for fact in _facts(fit.summary)]
    return References(
        source=f"{printout.name}, fit {' and '.join(map(str, numbers))}",
        keras=printout.keras if first.style == "keras" else None,
        counter="step" if from_zero else "epoch",
        steps_per_epoch=first.steps,
        train_samples=first.samples,
        stopped_early=first.stopped_early,
        figures=figures,
        facts=facts,
        layers=_layers(first.summary) if first.summary and first.summary.count("total") else [],
    )


def tested_split(fits: list[PrintedFit]) -> Split | None:
    """The fits of a port share their data, so their `test_` references must be of one split."""
    splits = {fit.test.split for fit in fits if fit.test}
    if Split.TEST in splits:
        return Split.TEST
    return Split.VALIDATION if splits else None


def _epoch_figures(fit: PrintedFit, offset: int) -> Iterator[Figure]:
    for row in fit.rows:
        if row.position is None or row.position + offset == 0:
            continue
        for name, text in row.figures.items():
            if name in fit.metrics:
                yield _figure(fit.metrics[name], text, row.position + offset, fit.bar)


def _figure(metric: str, text: str, epoch: int | None, bar: Bar | None) -> Figure:
    if text.endswith("%"):
        text = f"{Decimal(text[:-1]).scaleb(-2):f}"
    return Figure(metric, text, epoch=epoch, readings=tuple(_readings(metric, epoch, bar)))


def _readings(metric: str, epoch: int | None, bar: Bar | None) -> Iterator[Reading]:
    """What such a bar may show in place of the true mean."""
    if bar is Bar.KERAS_3 and not metric.startswith("val_"):
        yield Reading.RUNNING_MEANS
    if bar is Bar.STEPS and not metric.startswith(("val_", "test_")):
        yield Reading.RUNNING_MEANS
    if bar in (Bar.DATASET, Bar.STEPS) and metric in ("loss", "test_loss"):
        # TensorFlow 2.0 knows how long an epoch is only if it was told, or after the first one.
        known = epoch is not None and (bar is Bar.DATASET or epoch > 1)
        yield Reading.BATCH_MEANS_BUT_LAST if known else Reading.BATCH_MEANS
    if bar is Bar.OVER_ONE and metric == "test_loss":
        yield Reading.HALFWAY_TO_LAST_BATCH


def _layers(summary: Summary) -> list[Layer]:
    """A table whose rows do not add up to its total was cut short or misread."""
    if sum(layer.params for layer in summary.layers) != summary.count("total") - summary.count("optimizer"):
        return []
    return [layer for layer in summary.layers if _is_ported(layer)]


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
