"""From the checks of one experiment to its verdict, and the sentence that explains it.

These sentences are stored, and are read both after a command and in Python. So they name an option in both ways.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from msgspec import structs

from repro.experiment.references import FEWEST_RUNS, Control, References, Threshold
from repro.keras.releases import possible_readings
from repro.measurements import Measurements, Reading
from repro.verdict.chance import Chance, CurveTest, fail_with_curve
from repro.verdict.digest import curves_of, finals_of
from repro.verdict.exact import exact_checks
from repro.verdict.figures import Figures
from repro.verdict.outcome import Check, Outcome, Status, Verdict
from repro.verdict.requirements import epoch_checks
from repro.verdict.sharpness import RATE_FACTORS, Likeness, likeness, sharpness_of
from repro.verdict.spread import ControlRuns, changes_since, controls_of, why_stale
from repro.verdict.steps import StepCheck
from repro.verdict.stopping import patience_checks
from repro.verdict.structure import structure_checks
from repro.verdict.thresholds import threshold_check

_TOO_FEW_SEEDS = (
    f"The source is one random draw, and judging it takes at least {FEWEST_RUNS} seeds. "
    "Leave out --seeds, or seeds= in Python."
)
_NOTHING_TO_CHECK = "There is no printed number to check. Add references with `repro import`, or a Threshold."
_RECORD = "`repro record` compares the port with the source's own code, which is far sharper."
_NO_CONTROLS = "The spread was saved without controls, so it may not show a wrong learning rate. Save it again."


@dataclass(frozen=True)
class _Decision:
    verdict: Verdict
    reason: str = ""
    lacks: Literal["seeds", "controls"] | None = None


@dataclass(frozen=True)
class _Hearing:
    """The checks of the printed numbers under one reading."""

    figures: Figures
    checks: list[Check]
    curve_tests: list[CurveTest]

    @property
    def misfit(self) -> tuple[int, bool]:
        """The best reading leaves the fewest misses, and of equals it is the true mean."""
        return sum(check.status in ("miss", "outlier") for check in self.checks), self.figures.reading is not None


def judge(
    name: str,
    runs: Sequence[Measurements],
    references: References,
    thresholds: Sequence[Threshold] = (),
    deterministic: bool = False,
    *,
    controls: ControlRuns | None = None,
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
    notes, changes = [], []
    with np.errstate(all="ignore"):  # a diverged run is a finding, not a fault
        if spread := references.spread:
            staleness = why_stale(spread, Figures(references, runs, deterministic, spread.reading))
            if staleness:
                references = structs.replace(references, spread=None)
                notes.append(staleness)
            elif not overridden:
                changes = list(changes_since(spread, runs[0]))
        hearings = [_hear(Figures(references, runs, deterministic, reading)) for reading in _readings(references)]
        hearing = min(hearings, key=lambda hearing: hearing.misfit)
        known = references.spread.controls if references.spread else controls_of(hearing.figures, controls or {})
        outcome = _outcome(name, hearing, known, thresholds, step_check)
    outcome.notes += [*notes, *changes, *_unevenness(runs)]
    if changes and outcome.verdict == "reproduced":  # which one seed may have hidden
        outcome.lacks = "seeds"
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


def _hear(figures: Figures) -> _Hearing:
    if figures.deterministic:
        return _Hearing(figures, exact_checks(figures), [])
    chance = Chance(figures)
    return _Hearing(figures, chance.checks, chance.curve_tests)


def _outcome(
    name: str,
    hearing: _Hearing,
    controls: list[Control],
    thresholds: Sequence[Threshold],
    step_check: StepCheck | None,
) -> Outcome:
    figures = hearing.figures
    references, runs = figures.references, figures.runs
    fits = runs[0].fits
    follows_code = step_check is not None and step_check.result == "matches"
    control_checks = [] if follows_code else list(_control_checks(hearing, controls))
    checks = [
        *structure_checks(references, runs),
        *epoch_checks(references, runs),
        *patience_checks(references, runs),
        *(check for check in control_checks if check.status == "miss"),
        *hearing.checks,
        *(check for check in control_checks if check.status != "miss"),
        *(threshold_check(threshold, figures) for threshold in thresholds),
    ]
    decision = _decide_with_step_check(checks, figures, step_check)
    notes = list(dict.fromkeys(fit.note for run in runs for fit in run.fits if fit.note))
    if step_check:
        notes += _notes_on(step_check, decision.verdict, checks)
    if references.spread and not (references.spread.original or controls or follows_code):
        notes.append(_NO_CONTROLS)
    if figures.reading:
        notes.append(f"The source's progress bar did not print the true mean. Ours follows it: {figures.reading}.")
    rules_out_controls = bool(control_checks) and all(check.status == "ok" for check in control_checks)
    return Outcome(
        name,
        decision.verdict,
        decision.reason,
        sharpness="" if decision.verdict == "differs" else sharpness_of(hearing.curve_tests, rules_out_controls),
        lacks=decision.lacks,
        notes=notes,
        basis=_basis(figures),
        rests_on_spread=bool(figures.spread) and figures.ours.keys() <= figures.spread.keys(),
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


def _control_checks(hearing: _Hearing, controls: list[Control]) -> Iterator[Check]:
    for test in hearing.curve_tests:
        series = test.series
        for control in controls:
            rate = f"{RATE_FACTORS[control.rate_factor]} the rate"
            check = Check("control", f"{series.label}, against {rate}", "ok", ours_text="told apart")
            found = likeness(series, control)
            if found is Likeness.EITHER:
                check.status, check.ours_text = "unjudged", "alike"
                check.reason = (
                    f"The printed {series.label} could as well come from {rate}, so it would not show such a mistake. "
                    + _RECORD
                )
            elif found is Likeness.CONTROL:
                check.status, check.ours_text = "miss", "like it"
                whose = "The port's" if series.trial.is_port else "The printed"
                check.reason = f"{whose} {series.label} is like that of runs at {rate}, and unlike that of the others."
                keys = set(series.keys)
                fail_with_curve([row for row in hearing.checks if row.kind == "figure" and row.key in keys])
            yield check


def _decide_with_step_check(checks: list[Check], figures: Figures, steps: StepCheck | None) -> _Decision:
    if steps and steps.differences:
        first = steps.differences[0]
        return _Decision("differs", f"{steps.sentence_of(first)} Fix: {first.remark}.")
    follows_code = steps is not None and steps.result == "matches"
    decision = _decide(checks, figures, follows_code)
    miss = next((check for check in checks if check.status == "miss"), None)
    if steps and follows_code and miss and miss.kind != "threshold":
        cause = (
            "The port follows the source's code, so the saved output probably came from other code, data or weights."
        )
        return _Decision("differs", " ".join([decision.reason, cause, *steps.doubts]), decision.lacks)
    return decision


def _notes_on(steps: StepCheck, verdict: Verdict, checks: list[Check]) -> Iterator[str]:
    if steps.result == "incomplete":
        yield f"The step check is incomplete. {steps.sentence_of(steps.unchecked[0])}"
    if steps.result == "matches":
        yield f"Step check: {steps.summary}"
    unjudged = next((check for check in checks if check.status == "unjudged"), None)
    if verdict == "reproduced" and unjudged:
        yield f"That alone decides. {unjudged.reason or _TOO_FEW_SEEDS}"


def _decide(checks: list[Check], figures: Figures, follows_code: bool) -> _Decision:
    """A port that `follows_code` of its source needs printed numbers only not to contradict that."""

    def first(status: Status) -> Check | None:
        return next((check for check in checks if check.status == status), None)

    references = figures.references
    is_random = bool(references.figures) and not figures.deterministic
    more_seeds: Literal["seeds"] | None = "seeds" if is_random else None
    if miss := first("miss"):
        is_certain = miss.kind in ("fact", "requirement") or not math.isfinite(miss.ours or 0)
        return _Decision("differs", miss.reason or _explain_miss(miss, figures), None if is_certain else more_seeds)
    for check in checks:
        if check.kind == "figure" and not math.isfinite(float(check.source)):
            reason = f"The source printed {check.source} for {check.label}, which confirms nothing."
            return _Decision("inconclusive", reason)
    diverged = [run.seed for run in figures.runs if not _stayed_finite(run)]
    if diverged:
        others = f" and {len(diverged) - 1} more" if len(diverged) > 1 else ""
        verdict: Verdict = "differs" if 2 * len(diverged) > len(figures.runs) else "inconclusive"
        return _Decision(verdict, f"Training reached NaN or inf in seed {diverged[0]}{others}.")
    if missing := first("missing"):
        return _Decision("inconclusive", missing.reason or _explain_missing(missing, figures.runs[0]))
    unjudged = first("unjudged")
    if follows_code:
        return _Decision("reproduced", lacks=more_seeds if unjudged else None)
    if unjudged:
        return _Decision("inconclusive", unjudged.reason or _TOO_FEW_SEEDS, more_seeds)
    if not any(check.kind in ("figure", "curve", "threshold") and check.status == "ok" for check in checks):
        return _Decision("inconclusive", _NOTHING_TO_CHECK)
    has_curves = any(check.kind == "curve" for check in checks)
    if has_curves and not references.spread and not any(check.kind == "control" for check in checks):
        return _Decision("inconclusive", "No controls have shown that a mistake would be noticed.", "controls")
    return _Decision("reproduced")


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
    return f"our own {len(figures.runs)} seeds" if len(figures.runs) >= FEWEST_RUNS else ""


def _unevenness(runs: Sequence[Measurements]) -> Iterator[str]:
    if len({tuple(fit.data_checksum for fit in run.fits) for run in runs if not run.data_is_drawn}) > 1:
        yield "The seeds did not all get the same data. Give its random generator a fixed seed."
    if len({tuple(fit.path for fit in run.fits) for run in runs}) > 1:
        yield (
            "The seeds did not all take the same code path. "
            "If each has to repeat exactly, use --eager, or eager=True in Python."
        )
