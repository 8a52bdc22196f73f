"""From the checks of one experiment to its verdict, and the sentence that explains it.

These sentences are stored, and are read both after a command and in Python. So they name an option in both ways.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import structs

from repro.experiment.references import FEWEST_RUNS, References, Threshold
from repro.keras.releases import possible_readings
from repro.measurements import Measurements, Reading
from repro.verdict.digest import curves_of, finals_of
from repro.verdict.figures import Figures
from repro.verdict.outcome import Check, Outcome, Status, Verdict
from repro.verdict.requirements import epoch_checks
from repro.verdict.spread import changes_since, why_stale
from repro.verdict.steps import StepCheck
from repro.verdict.stopping import patience_checks
from repro.verdict.structure import structure_checks
from repro.verdict.thresholds import threshold_check

_TOO_FEW_SEEDS = (
    f"The source is one random draw, and judging it takes at least {FEWEST_RUNS} seeds. "
    "Run with --seeds 20, or seeds=20 in Python."
)
_NOTHING_TO_CHECK = "There is no printed number to check. Add references with `repro import`, or a Threshold."
_TOO_WIDE = (
    "The seeds scatter so widely that nearly anything would pass. Run more seeds; if that does not help, "
    "give the port the source's starting weights, or judge it by a Threshold."
)


def judge(
    name: str,
    runs: Sequence[Measurements],
    references: References,
    thresholds: Sequence[Threshold] = (),
    deterministic: bool = False,
    *,
    release: str | None = None,
    overridden: bool = False,
    saves_spread: bool = False,
    step_check: StepCheck | None = None,
) -> Outcome:
    """`release` is the Keras release that the port names. `overridden` says that a run's options changed the fits."""
    failure = _failure(name, runs)
    if failure:
        failure.source = references.source
        failure.step_check = step_check
        return failure
    references = as_printed_by(release, references)
    # Judged against the last spread, each new one could move a little further from the source.
    if saves_spread or deterministic or not references.figures:
        references = structs.replace(references, spread=None)
    notes = []
    with np.errstate(all="ignore"):  # a diverged run is a finding, not a fault
        if spread := references.spread:
            staleness = why_stale(spread, Figures.of(references, runs, deterministic, spread.reading))
            if staleness:
                references = structs.replace(references, spread=None)
                notes.append(staleness)
            elif not overridden:
                notes += changes_since(spread, runs[0])
        hearings = [Figures.of(references, runs, deterministic, reading) for reading in _readings(references)]
        # The reading that leaves the fewest misses, and of equals the true mean.
        figures, checks = min(((figures, figures.checks()) for figures in hearings), key=lambda pair: _misses(pair[1]))
        outcome = _outcome(name, figures, checks, thresholds, step_check)
    outcome.notes += [*notes, *_unevenness(runs)]
    return outcome


def as_printed_by(release: str | None, references: References) -> References:
    """The references, less the readings that this release rules out."""
    if release is None:
        return references
    possible = possible_readings(release)
    figures = [
        structs.replace(figure, readings=tuple(reading for reading in figure.readings if reading in possible))
        for figure in references.figures
    ]
    return structs.replace(references, figures=figures)


def _failure(name: str, runs: Sequence[Measurements]) -> Outcome | None:
    refused = [run for run in runs if run.bad_input]
    if refused:
        return Outcome(name, "failed", str(refused[0].error), bad_input=True, seeds=len(runs))
    crashed = [run for run in runs if run.error]
    if not crashed:
        return None
    reason = str(crashed[0].error)
    if len(runs) > 1:
        reason = f"{len(crashed)} of {len(runs)} seeds crashed. Seed {crashed[0].seed}: {reason}"
    return Outcome(name, "failed", reason, seeds=len(runs))


def _readings(references: References) -> list[Reading | None]:
    """A log seldom names its release, so each thing that the release may have printed gets a hearing."""
    if references.spread:
        return [references.spread.reading]
    named = {reading for figure in references.figures for reading in figure.readings}
    return [None, *(reading for reading in Reading if reading in named)]


def _misses(checks: list[Check]) -> int:
    return sum(check.status == "miss" for check in checks)


def _outcome(
    name: str,
    figures: Figures,
    figure_checks: list[Check],
    thresholds: Sequence[Threshold],
    step_check: StepCheck | None,
) -> Outcome:
    references, runs = figures.references, figures.runs
    fits = runs[0].fits
    checks = [
        *structure_checks(references, [fit.structure for fit in fits]),
        *epoch_checks(references, fits[0]),
        *patience_checks(references, runs),
        *figure_checks,
        *(threshold_check(threshold, figures) for threshold in thresholds),
    ]
    verdict, reason = _decide_with_step_check(checks, figures, step_check)
    notes = list(dict.fromkeys(fit.note for run in runs for fit in run.fits if fit.note))
    if step_check:
        notes += _notes_on(step_check, verdict, checks)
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
        step_check=step_check,
        curves=list(curves_of(runs)),
        finals=list(finals_of(figures, thresholds)),
        watched=sorted({name for fit in fits for name in fit.watched}),
        layers=fits[0].structure.layers,
        hyperparameters=[fit.hyperparameters for fit in fits],
        last_epochs=[[run.fits[index].last_epoch for run in runs] for index in range(len(fits))],
        paths=[fit.path for fit in fits],
        hardware=", ".join(sorted({run.hardware for run in runs})),
        seeds=len(runs),
        seconds=round(sum(run.seconds for run in runs), 3),
    )


def _decide_with_step_check(checks: list[Check], figures: Figures, steps: StepCheck | None) -> tuple[Verdict, str]:
    if steps and steps.differences:
        first = steps.differences[0]
        return "differs", f"{steps.sentence_of(first)} Fix: {first.remark}."
    follows_code = steps is not None and steps.result == "matches"
    verdict, reason = _decide(checks, figures, follows_code)
    miss = next((check for check in checks if check.status == "miss"), None)
    if steps and follows_code and miss and miss.kind != "threshold":
        cause = (
            "The port follows the source's code, so the saved output probably came from other code, data or weights."
        )
        reason = " ".join([reason, cause, *steps.doubts])
    return verdict, reason


def _notes_on(steps: StepCheck, verdict: Verdict, checks: list[Check]) -> Iterator[str]:
    if steps.result == "incomplete":
        yield f"The step check is incomplete. {steps.sentence_of(steps.unchecked[0])}"
    if steps.result == "matches":
        yield f"Step check: {steps.summary}"
    if verdict == "reproduced" and any(check.status == "unjudged" for check in checks):
        yield "That alone decides, since the printed numbers take more seeds to judge: --seeds 20, or seeds=20."


def _decide(checks: list[Check], figures: Figures, follows_code: bool) -> tuple[Verdict, str]:
    """A port that `follows_code` of its source needs printed numbers only not to contradict that."""

    def first(status: Status) -> Check | None:
        return next((check for check in checks if check.status == status), None)

    if miss := first("miss"):
        return "differs", miss.reason or _explain_miss(miss, figures)
    for check in checks:
        if check.kind == "figure" and not math.isfinite(float(check.source)):
            return "inconclusive", f"The source printed {check.source} for {check.label}, which confirms nothing."
    diverged = [run.seed for run in figures.runs if not _stayed_finite(run)]
    if diverged:
        others = f" and {len(diverged) - 1} more" if len(diverged) > 1 else ""
        verdict: Verdict = "differs" if 2 * len(diverged) > figures.seeds else "inconclusive"
        return verdict, f"Training reached NaN or inf in seed {diverged[0]}{others}."
    if missing := first("missing"):
        return "inconclusive", missing.reason or _explain_missing(missing, figures.runs[0])
    if follows_code:
        return "reproduced", ""
    if unjudged := first("unjudged"):
        return "inconclusive", unjudged.reason or _TOO_FEW_SEEDS
    if not any(check.kind in ("figure", "threshold") and check.status == "ok" for check in checks):
        return "inconclusive", _NOTHING_TO_CHECK
    spread = figures.references.spread
    rests_on_our_seeds = figures.references.figures and not figures.deterministic and not (spread and spread.original)
    if rests_on_our_seeds and not figures.is_informative(checks):
        return "inconclusive", _TOO_WIDE
    return "reproduced", ""


def _explain_miss(check: Check, figures: Figures) -> str:
    if check.ours is None:
        return f"First miss: {check.label} is {check.ours_text}, and the source has {check.source}."
    text = f"First miss: {check.label} is {check.ours:.6g}"
    if check.kind == "threshold":
        bound = next(bound for bound in (check.low, check.high) if bound is not None)
        return f"{text}, off the threshold by {abs(check.ours - bound):.3g}."
    text += f", and the source has {check.source}"
    gap = check.ours - float(check.source)
    if not math.isfinite(gap) or check.low is None or check.high is None:
        return f"{text}."
    text += f": off by {gap:+.3g}"
    if figures.deterministic:
        return f"{text}, where rounding allows ±{(check.high - check.low) / 2:.2g}."
    judges = "Right runs" if check.key in figures.spread else "Our seeds"
    text += f". {judges} allow {check.low:.4g} to {check.high:.4g}."
    if check.std == 0:
        text += " Every seed gave the same: set deterministic=True."
    return text


def _explain_missing(check: Check, run: Measurements) -> str:
    key = check.key
    text = f"{check.label} was not measured."
    if key is None:
        return text
    if 1 <= key.fit <= len(run.fits):
        fit = run.fits[key.fit - 1]
        if key.metric in fit.curves and key.epoch and key.epoch <= fit.initial_epoch:
            return f"Training began after {check.label}. Give the Fit the source's initial_epoch."
        if key.metric in fit.curves:
            return f"Training ended before {check.label}. Train for as long as the source did."
        if key.held_out and key.quantity in fit.curves:
            return f"{text} Give the Data a validation or test set, or the Fit a validation_split."
    return f"{text} Add it to the Fit, or leave it out with References.without({key.quantity!r})."


def _stayed_finite(run: Measurements) -> bool:
    for fit in run.fits:
        for values in [*fit.curves.values(), [point.value for point in fit.points]]:
            if not all(map(math.isfinite, values)):
                return False
    return True


def _basis(figures: Figures) -> str:
    spread = figures.references.spread
    if not figures.references.figures:
        return ""
    if figures.deterministic:
        return "the printed digits and float32 rounding"
    if spread:
        return f"{len(spread.seeds)} runs of {spread.origin}"
    return f"our own {figures.seeds} seeds" if figures.seeds >= FEWEST_RUNS else ""


def _unevenness(runs: Sequence[Measurements]) -> Iterator[str]:
    if len({tuple(fit.data_checksum for fit in run.fits) for run in runs}) > 1:
        yield "The seeds did not all get the same data. Give its random generator a fixed seed."
    if len({tuple(fit.path for fit in run.fits) for run in runs}) > 1:
        yield (
            "The seeds did not all take the same code path. "
            "If each has to repeat exactly, use --eager, or eager=True in Python."
        )
