"""Fits that a callback may end, so that each seed has a last epoch of its own."""

from collections.abc import Iterator, Sequence

import numpy as np

from repro.experiment.references import FEWEST_RUNS, References
from repro.measurements import FitMeasurements, Key, Measurements
from repro.verdict.outcome import LAST_EPOCH, Check
from repro.verdict.statistics import worse_direction

# With a `min_delta`, the best epoch need not be the one that was waited from. So only a large gap is a miss.
PATIENCE_FACTOR = 2


def last_printed_epochs(references: References) -> dict[int, int]:
    """By the number of the fit."""
    last: dict[int, int] = {}
    for figure in references.figures:
        if figure.epoch:
            last[figure.fit] = max(figure.epoch, last.get(figure.fit, 0))
    return last


def source_stopped(references: References, fit: int) -> bool:
    return references.stopped_early and fit == 1


def stopping_fits(references: References, runs: Sequence[Measurements]) -> dict[int, int]:
    """The source's last printed epoch, for each fit whose length is a result and not a setting."""
    columns = references.spread.columns if references.spread else []
    found = {}
    for number, printed in last_printed_epochs(references).items():
        if number > len(runs[0].fits):
            continue
        fits = [run.fits[number - 1] for run in runs]
        was_given_enough_epochs = fits[0].hyperparameters.epochs >= printed
        spread_stopped = any(Key(LAST_EPOCH, number) in column.keys for column in columns)
        some_stopped = source_stopped(references, number) or spread_stopped or any(fit.stopped_early for fit in fits)
        if was_given_enough_epochs and some_stopped:
            found[number] = printed
    return found


def patience_checks(references: References, runs: Sequence[Measurements]) -> Iterator[Check]:
    """If all seeds stop equally long after a metric's best epoch, that is their patience. The source must share it."""
    stopped = [run.fits[0] for run in runs if run.fits[0].stopped_early]
    if not references.stopped_early or len(stopped) < FEWEST_RUNS:
        return
    by_metric = [_patience_check(metric, references, stopped) for metric in stopped[0].curves]
    checks = [check for check in by_metric if check]
    # Other metrics may have their best epoch together with the monitored one, so one that agrees is enough.
    yield from sorted(checks, key=lambda check: check.status != "ok")[:1]


def _patience_check(metric: str, references: References, stopped: list[FitMeasurements]) -> Check | None:
    direction = worse_direction(Key(metric))
    printed = {
        figure.epoch: direction * figure.value
        for figure in references.figures
        if (figure.metric, figure.fit, figure.sample) == (metric, 1, None) and figure.epoch and not figure.readings
    }
    last = last_printed_epochs(references).get(1, 0)
    is_whole = bool(printed) and len(printed) == last - stopped[0].initial_epoch
    if not direction or not is_whole or not all(metric in fit.curves for fit in stopped):
        return None
    waits = {len(fit.curves[metric]) - 1 - int(np.argmin(direction * np.array(fit.curves[metric]))) for fit in stopped}
    if len(waits) > 1 or 0 in waits:
        return None
    ours = waits.pop()
    best = min(printed.values())
    possible = [last - epoch for epoch, value in printed.items() if value == best]  # printed digits may tie
    if not possible:
        return None
    source = min(possible, key=lambda wait: abs(wait - ours))
    low, high = ours / PATIENCE_FACTOR, ours * PATIENCE_FACTOR
    check = Check("stop", f"epochs after the best {metric}", "ok", str(source), ours, str(ours), low, high)
    if not low <= source <= high:
        check.status = "miss"
        check.reason = (
            f"Epochs after the best {metric}: the port waits for {ours}, and the source waited for {source}. "
            "Give the callback the source's patience."
        )
    return check
