"""Printed fits, with their summaries and evaluations, as references."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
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
    split = tested_split(fits)
    for index, fit in enumerate(fits):
        # A port goes on from the weights that it tested, which the source did not if they were a checkpoint's.
        if fit.test and (fit.test.split is not split or (fit.test.checkpoint and index < len(fits) - 1)):
            fits[index] = replace(fit, test=None)
    return references_from(fits, f"{printout.name}, fit {' and '.join(map(str, numbers))}", printout.keras)


def references_from(fits: Sequence[PrintedFit | None], source: str, release: str | None) -> References:
    """`fits` has one for each fit of a port, or None where that printed nothing."""
    printed = {place: fit for place, fit in enumerate(fits, 1) if fit}
    figures: list[Figure] = []
    facts: list[Fact] = []
    for place, fit in printed.items():
        own = list(_epoch_figures(fit))
        if fit.test:
            own += [_figure(f"test_{metric}", text, None, fit.test.bar) for metric, text in fit.test.figures.items()]
        figures += [structs.replace(figure, fit=place) for figure in own]
        if fit.summary and fit.summary.count("total"):
            facts += [structs.replace(fact, fit=place) for fact in _facts(fit.summary)]
    references = References(
        source=source,
        keras=release if any(fit.style == "keras" for fit in printed.values()) else None,
        counter="step" if printed and all(fit.counts_from_zero for fit in printed.values()) else "epoch",
        figures=figures,
        facts=facts,
    )
    first = fits[0]
    if first is None:
        return references
    return structs.replace(
        references,
        steps_per_epoch=first.steps,
        train_samples=first.samples,
        stopped_early=first.stopped_early,
        layers=_layers(first.summary) if first.summary and first.summary.count("total") else [],
    )


def tested_split(fits: list[PrintedFit]) -> Split | None:
    """The fits of a port share their data, so their `test_` references must be of one split."""
    splits = {fit.test.split for fit in fits if fit.test}
    if Split.TEST in splits:
        return Split.TEST
    return Split.VALIDATION if splits else None


def _epoch_figures(fit: PrintedFit) -> Iterator[Figure]:
    offset = 1 if fit.counts_from_zero else 0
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
