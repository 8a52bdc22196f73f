"""What an outcome keeps of its seeds: each metric's curve, and its value at the end of training."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import structs

from repro.experiment.references import References, Threshold
from repro.measurements import FitMeasurements, Key, Measurements
from repro.verdict.figures import Figures
from repro.verdict.outcome import Check, Curve, Final, Outcome, label_of
from repro.verdict.statistics import median


def unjudged_outcome(name: str, runs: Sequence[Measurements], references: References, reason: str) -> Outcome:
    """The figures of the seeds that an unfinished run has. It needs no SciPy."""
    outcome = Outcome(name, "inconclusive", reason, unfinished=True, counter=references.counter)
    if not runs:
        return outcome
    figures = Figures(references, runs, deterministic=False, reading=None)
    with np.errstate(all="ignore"):
        outcome.checks = [figures.unjudged_check(figure) for figure in figures.in_order]
        outcome.curves = list(curves_of(runs))
        outcome.finals = list(finals_of(figures, ()))
    printed = set(figures.series)
    for final in outcome.finals:
        if (final.key.fit, final.key.metric) not in printed:
            outcome.checks.append(Check("trend", final.label, "unjudged", ours=final.median))
    outcome.hyperparameters = [fit.hyperparameters for fit in runs[0].fits]
    outcome.paths = [fit.path for fit in runs[0].fits]
    outcome.hardware = runs[0].hardware
    outcome.seeds = len(runs)
    outcome.seconds = round(sum(run.seconds for run in runs), 3)
    return outcome


def curves_of(runs: Sequence[Measurements]) -> Iterator[Curve]:
    """Each epoch has the median of the seeds that reached it."""
    for number, fits in _by_fit(runs):
        for metric in _shared_metrics(fits):
            has_running_means = all(metric in fit.running and fit.running_at == fits[0].running_at for fit in fits)
            series = [fit.running[metric] if has_running_means else fit.curves[metric] for fit in fits]
            length = max(map(len, series))
            epochs = [[values[index] for values in series if index < len(values)] for index in range(length)]
            curve = Curve(number, metric, [median(epoch) for epoch in epochs], first_epoch=fits[0].initial_epoch + 1)
            if has_running_means:
                curve.samples = fits[0].running_at
            if len(runs) > 1:
                bands = np.array([np.quantile(epoch, [0.05, 0.95]) for epoch in epochs])
                curve.low, curve.high = bands.T.tolist()
            yield curve


def finals_of(figures: Figures, thresholds: Sequence[Threshold]) -> Iterator[Final]:
    """Each seed counts with its own last epoch."""
    for number, fits in _by_fit(figures.runs):
        last_epochs = {fit.last_epoch for fit in fits}
        for metric in _shared_metrics(fits):
            key = Key(metric, number, max(last_epochs))
            final = _final(figures, key, [fit.curves[metric][-1] for fit in fits])
            if len(last_epochs) > 1:
                final.label = f"{figures.label(Key(metric, number))}, last epoch"
            yield final
        keys = [point.key for point in fits[0].points if point.key.epoch is None]
        # A test_ metric that only repeats the last val_ one is listed if a threshold asks for it.
        keys += [threshold.key for threshold in thresholds if threshold.fit == number]
        for key in dict.fromkeys(keys):
            of_each_seed = [fit.value(key) for fit in fits]
            values = [value for value in of_each_seed if value is not None]
            if len(values) == len(fits):
                yield _final(figures, key, values)


def _final(figures: Figures, key: Key, values: list[float]) -> Final:
    final = Final(
        key,
        label_of(key, figures.references.counter, len(figures.runs[0].fits)),
        median(np.array(values)),
        values,
        resolution=figures.resolution(key),
    )
    if key.epoch and key.fit in figures.stopping:
        key = structs.replace(key, epoch=figures.stopping[key.fit])
        if not figures.is_end(key):
            return final
    if key in figures.spread and not figures.reading:  # a spread of another reading is not the noise of true means
        final.right_runs = figures.spread[key].tolist()
    return final


def _by_fit(runs: Sequence[Measurements]) -> Iterator[tuple[int, list[FitMeasurements]]]:
    for index in range(len(runs[0].fits)):
        yield index + 1, [run.fits[index] for run in runs]


def _shared_metrics(fits: list[FitMeasurements]) -> list[str]:
    """A callback may log a metric in only some of the seeds."""
    return [metric for metric in fits[0].curves if all(metric in fit.curves for fit in fits)]
