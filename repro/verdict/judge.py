"""From the checks of one experiment to its verdict, and the sentence that explains it."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import structs

from repro.experiment.references import FEWEST_RUNS, References, Spread, Threshold
from repro.measurements import Key, Measurements, Reading
from repro.verdict.figures import Figures, median
from repro.verdict.outcome import Check, Curve, Final, Outcome, Verdict
from repro.verdict.requirements import epoch_checks
from repro.verdict.spread import changes_since, why_stale
from repro.verdict.structure import structure_checks


def judge(
    name: str,
    runs: Sequence[Measurements],
    references: References,
    thresholds: Sequence[Threshold] = (),
    deterministic: bool = False,
    overridden: bool = False,
) -> Outcome:
    """`overridden` says that options such as --lr changed the fits, which then needs no note."""
    if refused := [run for run in runs if run.bad_input]:
        return Outcome(name, "failed", str(refused[0].error), bad_input=True, source=references.source, seeds=len(runs))
    if crashed := [run for run in runs if run.error]:
        which = f"{len(crashed)} of {len(runs)} seeds crashed. Seed {crashed[0].seed}: " if len(runs) > 1 else ""
        return Outcome(name, "failed", f"{which}{crashed[0].error}", source=references.source, seeds=len(runs))
    if deterministic or not references.figures:
        references = structs.replace(references, spread=None)
    notes = []
    with np.errstate(all="ignore"):  # a diverged run is a finding, not a fault
        if spread := references.spread:
            if cause := why_stale(spread, Figures.of(references, runs, deterministic, spread.reading)):
                references = structs.replace(references, spread=None)
                notes.append(_explain_stale(spread, cause))
            elif not overridden:
                notes += changes_since(spread, runs[0])
        outcomes = [
            _judge(name, Figures.of(references, runs, deterministic, reading), thresholds)
            for reading in _readings(references)
        ]
    # The reading that leaves the fewest misses, and of equals the true mean.
    best = min(outcomes, key=lambda outcome: sum(check.status == "miss" for check in outcome.checks))
    best.notes += notes
    return best


def _explain_stale(spread: Spread, cause: str) -> str:
    remedy = "Delete its file" if spread.original else "Replace it with --seeds 20 --save-spread"
    return f"The spread was not used: {cause}. {remedy}."


def _readings(references: References) -> list[Reading | None]:
    """A log seldom names its release, so each thing that the release may have printed gets a hearing."""
    if references.spread:
        return [references.spread.reading]
    return [None, *sorted({reading for figure in references.figures for reading in figure.readings}, key=len)]


def _judge(name: str, figures: Figures, thresholds: Sequence[Threshold]) -> Outcome:
    references, runs = figures.references, figures.runs
    fits = runs[0].fits
    checks = structure_checks(references, [fit.structure for fit in fits])
    checks += epoch_checks(references, fits[0])
    checks += figures.checks()
    checks += [_threshold_check(threshold, figures) for threshold in thresholds]
    verdict, reason = _decide(checks, figures)
    notes = list(dict.fromkeys(fit.note for run in runs for fit in run.fits if fit.note))
    if figures.reading:
        notes.append(f"The source's progress bar did not print the true mean. Ours follows it: {figures.reading}.")
    return Outcome(
        name,
        verdict,
        reason,
        notes,
        basis=_basis(figures),
        source=references.source,
        counter=references.counter,
        deterministic=figures.deterministic,
        reading=figures.reading,
        checks=checks,
        curves=list(_curves(runs)),
        finals=list(_finals(figures, thresholds)),
        watched=sorted({name for fit in fits for name in fit.watched}),
        layers=fits[0].structure.layers,
        hyperparameters=[fit.hyperparameters for fit in fits],
        paths=[fit.path for fit in fits],
        hardware=", ".join(sorted({run.hardware for run in runs})),
        seeds=len(runs),
        seconds=round(sum(run.seconds for run in runs), 3),
    )


def _decide(checks: list[Check], figures: Figures) -> tuple[Verdict, str]:
    first = {check.status: check for check in reversed(checks)}
    runs = figures.runs
    diverged = [run.seed for run in runs if not _stayed_finite(run)]
    if "miss" in first:
        return "differs", first["miss"].reason or _explain_miss(first["miss"], figures)
    for check in checks:
        if check.kind == "figure" and not math.isfinite(float(check.source)):
            return "inconclusive", f"The source printed {check.source} for {check.label}, which confirms nothing."
    if diverged:
        seeds = f"seed {diverged[0]}" + (f" and {len(diverged) - 1} more" if diverged[1:] else "")
        verdict: Verdict = "differs" if 2 * len(diverged) > len(runs) else "inconclusive"
        return verdict, f"Training reached NaN or inf in {seeds}."
    if "missing" in first:
        return "inconclusive", first["missing"].reason or _explain_missing(first["missing"], runs[0])
    if "unjudged" in first:
        return "inconclusive", first["unjudged"].reason or (
            f"The source is one random draw, and judging it takes at least {FEWEST_RUNS} seeds. Run with --seeds 20."
        )
    if not figures.references.figures and not any(check.kind == "threshold" for check in checks):
        return "inconclusive", "There is no figure to check. Add references with `repro import`, or a Threshold."
    original = figures.references.spread and figures.references.spread.original
    if figures.references.figures and not (figures.deterministic or original) and figures.too_wide(checks):
        return "inconclusive", (
            "The seeds scatter so widely that nearly anything would pass. Run more seeds; if that does not help, "
            "give the port the source's starting weights, or judge it by a Threshold."
        )
    return "reproduced", ""


def _explain_miss(check: Check, figures: Figures) -> str:
    if check.ours is None:
        return f"First miss: {check.label} is {check.ours_text}, and the source has {check.source}."
    if check.kind == "threshold":
        gap = abs(check.ours - (check.high if check.low is None else check.low))  # type: ignore[operator]
        return f"First miss: {check.label} is {check.ours:.6g}, off the threshold by {gap:.3g}."
    gap = check.ours - float(check.source)
    text = f"First miss: {check.label} is {check.ours:.6g}, and the source has {check.source}"
    if not math.isfinite(gap) or check.low is None or check.high is None:
        return f"{text}."
    if figures.deterministic:
        return f"{text}: off by {gap:+.3g}, where rounding allows ±{(check.high - check.low) / 2:.2g}."
    text += f": off by {gap:+.3g}. {'Right runs' if check.key in figures.spread else 'Our seeds'} allow "
    text += f"{check.low:.4g} to {check.high:.4g}."
    return text + (" Every seed gave the same: set deterministic=True." if check.std == 0 else "")


def _explain_missing(check: Check, run: Measurements) -> str:
    key = check.key
    if key and key.fit <= len(run.fits) and key.metric in run.fits[key.fit - 1].curves:
        return f"Training ended before {check.label}. Train for as long as the source did."
    if key and key.held_out and key.fit <= len(run.fits) and key.quantity in run.fits[key.fit - 1].curves:
        return f"{check.label} was not measured. Give the Data a validation or test set, or the Fit a validation_split."
    remedy = f" Add it to the Fit, or leave it out with References.without({key.quantity!r})." if key else ""
    return f"{check.label} was not measured.{remedy}"


def _threshold_check(threshold: Threshold, figures: Figures) -> Check:
    key = threshold.key
    label = f"{figures.label(key)}, {threshold.epoch} epoch"
    check = Check("threshold", label, "missing", low=threshold.at_least, high=threshold.at_most, key=key)
    values = []
    for run in figures.runs:
        if not 1 <= key.fit <= len(run.fits):
            return check
        evaluation = run.value(key)
        if not (curve := run.fits[key.fit - 1].curves.get(key.metric, [] if evaluation is None else [evaluation])):
            return check
        best = np.min if threshold.at_least is None else np.max
        values.append(curve[-1] if threshold.epoch == "last" else float(best(curve)))
    check.ours = median(np.array(values))
    low, high = -math.inf if check.low is None else check.low, math.inf if check.high is None else check.high
    # Figures are float32 means, in which an accuracy of exactly 0.95 is 0.94999999.
    slack = float(np.finfo(np.float32).eps) * abs(check.ours)
    check.status = "ok" if math.isfinite(check.ours) and low - slack <= check.ours <= high + slack else "miss"
    return check


def _stayed_finite(run: Measurements) -> bool:
    series = [series for fit in run.fits for series in (*fit.curves.values(), [point.value for point in fit.points])]
    return all(math.isfinite(value) for values in series for value in values)


def _basis(figures: Figures) -> str:
    if not figures.references.figures:
        return ""
    if figures.deterministic:
        return "the printed digits and float32 rounding"
    if spread := figures.references.spread:
        return f"{len(spread.seeds)} runs of {spread.origin}"
    return f"our own {len(figures.runs)} seeds" if len(figures.runs) >= FEWEST_RUNS else ""


def _curves(runs: Sequence[Measurements]) -> Iterator[Curve]:
    for index, fit in enumerate(runs[0].fits):
        for metric in fit.curves:
            values = [run.fits[index].running.get(metric) or run.fits[index].curves[metric] for run in runs]
            curve = Curve(index + 1, metric, values[0], samples=fit.running_at if metric in fit.running else [])
            if len(runs) > 1:
                curve.median = [median(epoch) for epoch in np.array(values).T]
                curve.low, curve.high = np.quantile(values, [0.05, 0.95], axis=0).tolist()
            yield curve


def _finals(figures: Figures, thresholds: Sequence[Threshold]) -> Iterator[Final]:
    for number, fit in enumerate(figures.runs[0].fits, 1):
        keys = [Key(metric, number, len(curve)) for metric, curve in fit.curves.items()]
        keys += [point.key for point in fit.points if point.key.epoch is None]
        # A test_ metric that only repeats the last val_ one is listed if a threshold asks for it.
        keys += [bound.key for bound in thresholds if bound.fit == number and fit.value(bound.key) is not None]
        for key in dict.fromkeys(keys):
            values = np.array([run.value(key) for run in figures.runs], dtype=np.float64)
            # A spread of another reading is not the noise of these true means.
            right_runs = figures.spread[key].tolist() if key in figures.spread and not figures.reading else []
            yield Final(key, figures.label(key), median(values), values.tolist(), right_runs, figures.grain(key))
