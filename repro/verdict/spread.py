"""Whether a spread belongs to the references that it lies beside."""

from collections.abc import Iterator
from dataclasses import replace

from msgspec import structs

from repro.experiment.references import Spread
from repro.measurements import Measurements
from repro.verdict.figures import Figures


def why_stale(spread: Spread, figures: Figures) -> str | None:
    """The reason why `spread` may not be used, or None if it may."""
    return _other_references(spread, figures) or _contradiction(figures)


def changes_since(spread: Spread, run: Measurements) -> Iterator[str]:
    """A changed port is still judged against its spread, which is what a spread is for. These notes name the change."""
    for fit, saved in zip(run.fits, spread.hyperparameters, strict=False):
        for name in ("epochs", "batch_size", "lr"):
            now, then = getattr(fit.hyperparameters, name), getattr(saved, name)
            if now != then:
                yield f"The spread is of runs with {name.replace('_', ' ')} {then:g}, not {now:g}."


def _other_references(spread: Spread, figures: Figures) -> str | None:
    if spread.original:  # its runs come from the source's own code, and may cover only some of the numbers
        return None
    columns = {key: column for column in spread.columns for key in column.keys}
    for figure in figures.references.figures:
        label = figures.label(figure.key)
        column = columns.get(figure.key)
        if column is None:
            return f"it was saved for references without {label}"
        if column.printed not in (None, figure.text):
            return f"it was saved when the references had {column.printed} for {label}, and now they have {figure.text}"
    if spread.reading and not any(spread.reading in figure.readings for figure in figures.references.figures):
        return "it was saved for another release's progress bar"
    return None


def _contradiction(figures: Figures) -> str | None:
    """A spread is stored seeds, so the printed numbers are tried against it just as against fresh ones."""
    source_alone = structs.replace(figures.references, spread=None)
    trial = replace(figures, references=source_alone, ours=figures.spread)
    for check in trial.checks():
        if check.status == "miss":
            return f"the source's {check.label} ({check.source}) lies outside the spread"
    return None
