"""The printed numbers that a port is held against, under the names that it measures."""

import re
from collections import defaultdict
from collections.abc import Iterable

from msgspec import structs

from repro.experiment.references import Figure, References
from repro.keras.metric_names import usual_name
from repro.porting.plan import PlannedFit
from repro.sources.printed.references import references_from
from repro.sources.recording.selection import Selection
from repro.sources.recording.source import Source


def references_for(
    source: Source, fits: list[PlannedFit], measured: list[set[str]], notes: list[str]
) -> tuple[References, list[str]]:
    """`measured` has each fit's metrics. Also returns the names for `References.without`."""
    counts_calls = bool(source.log) or not any(fit.printed for fit in fits)
    origin = Selection.of([fit.recorded for fit in fits], counts_calls).text(source.path.name)
    if source.log:
        origin += f", as printed in {source.log.name}"
    references = references_from([fit.printed for fit in fits], origin, source.printed_by)

    figures: list[Figure] = []
    lacking: list[tuple[Figure, str]] = []  # each with the name under which it can be left out
    for number, (fit, metrics) in enumerate(zip(fits, measured, strict=True), 1):
        own = [figure for figure in references.figures if figure.fit == number]
        names = _port_names({figure.key.quantity for figure in own}, metrics | {"loss"})
        for figure in own:
            quantity = figure.key.quantity
            if quantity not in names:
                lacking.append((figure, quantity))
            elif figure.metric.startswith("val_") and fit.recorded.validation is None:
                lacking.append((figure, figure.metric))
            else:
                figures.append(structs.replace(figure, metric=figure.metric.removesuffix(quantity) + names[quantity]))

    # `without` acts on all fits, so a name that another fit measures has to go from the file instead.
    needed = {usual_name(name) for figure in figures for name in (figure.metric, figure.key.quantity)}
    without = sorted({name for _, name in lacking if usual_name(name) not in needed})
    figures += [figure for figure, name in lacking if name in without]
    for number, fit in enumerate(fits, 1):
        unchecked = sorted({name for figure, name in lacking if figure.fit == number})
        if unchecked:
            notes.append(
                f"The port cannot measure what {fit.recorded.place} printed as {', '.join(unchecked)}, "
                "so that is not checked."
            )
    return structs.replace(references, figures=figures), without


def _port_names(printed: set[str], measured: set[str]) -> dict[str, str]:
    """Keras numbers layers and metrics as they are made, so a cell that ran twice printed `auc_1` for `auc`."""
    ours = _by_stem(measured)
    names: dict[str, str] = {}
    for stem, theirs in _by_stem(printed).items():
        if len(theirs) == len(ours[stem]):
            names |= dict(zip(theirs, ours[stem], strict=True))
        else:
            names |= {name: name for name in theirs if name in measured}
    return names


def _by_stem(names: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in sorted(names, key=lambda name: ([int(part) for part in re.findall(r"_(\d+)", name)], name)):
        groups[usual_name(re.sub(r"_\d+(?=_|$)", "", name))].append(name)
    return groups
