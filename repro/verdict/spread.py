"""Make a spread of a port's seeds, and tell whether one still belongs to its references."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from msgspec import structs

from repro.experiment.references import Column, Control, Spread
from repro.measurements import Key, Measurements
from repro.verdict.chance import Chance
from repro.verdict.figures import Figures
from repro.verdict.outcome import LAST_EPOCH

ControlRuns = Mapping[float, Sequence[Measurements]]  # by the factor on the learning rate


def spread_of(figures: Figures, origin: str, controls: ControlRuns) -> Spread:
    printed = {figure.key: figure.text for figure in figures.references.figures}
    return Spread(
        origin=origin,
        original=False,
        seeds=[run.seed for run in figures.runs],
        columns=[Column([key], values.tolist(), printed.get(key)) for key, values in figures.ours.items()],
        hyperparameters=[fit.hyperparameters for fit in figures.runs[0].fits],
        reading=figures.reading,
        controls=controls_of(figures, controls),
    )


def controls_of(figures: Figures, controls: ControlRuns) -> list[Control]:
    found = []
    for factor, runs in controls.items():
        columns = figures.columns_of([run for run in runs if not run.error])
        is_finite = np.isfinite(list(columns.values())).all(0)
        kept = [Column([key], values[is_finite].tolist()) for key, values in columns.items()]
        found.append(Control(factor, kept if 2 * is_finite.sum() > len(runs) else []))
    return found


def why_stale(spread: Spread, figures: Figures) -> str | None:
    """The note that says why `spread` may not be used, or None if it may."""
    cause = _other_references(spread, figures) or _contradiction(figures)
    if cause is None:
        return None
    if spread.original:
        return f"The spread was not used: {cause}. Delete its file."
    return f"The spread was not used: {cause}. Replace it with --save-spread, or save_spread=True in Python."


def changes_since(spread: Spread, run: Measurements) -> Iterator[str]:
    """A changed port is still judged against its spread, which is what a spread is for. These notes name the change."""
    for fit, saved in zip(run.fits, spread.hyperparameters, strict=False):
        for name in ("epochs", "batch_size", "lr"):
            now = getattr(fit.hyperparameters, name)
            then = getattr(saved, name)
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
    trial = Figures(structs.replace(figures.references, spread=None), figures.runs, False, figures.reading)
    trial.ours = figures.spread
    trial.stopping = {fit: last for fit, last in figures.stopping.items() if Key(LAST_EPOCH, fit) in figures.spread}
    for check in Chance(trial).checks:
        if check.status == "miss":
            return f"the source's {check.label} lies outside the spread"
    return None
