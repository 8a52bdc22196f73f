"""The error rates of small fits. One seed stands for the source, and other seeds for the port.

`repro.run` trains each kind at five rates. A verdict takes its runs from those, stage by stage, through the two
functions that `repro.run` calls. One verdict of each kind is also reached by `repro.run` itself, and has to agree.
"""

import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec import structs
from scipy.spatial.distance import cdist
from scipy.stats import binom
from small_fits import KINDS, Kind
from stored_runs import trained

import repro
from repro.experiment.references import Figure
from repro.measurements import Measurements
from repro.verdict.figures import Figures
from repro.verdict.judge import judge
from repro.verdict.outcome import Outcome
from repro.verdict.sharpness import RATE_FACTORS
from repro.verdict.spread import spread_of
from repro.verdict.stages import USUAL_SEEDS, Stage, next_stage
from repro.verdict.steps import Aspect, Compared, StepCheck

SEEDS = {1: 400, 2: 200, 0.5: 200, 4: 30, 0.25: 30}  # by the factor on the rate; the last two are only controls
WRONG_VERDICTS = 100  # for each wrong rate
SPREADS = 20  # each judges ten right ports, and three at each wrong rate
MOST_CONFUSION = 0.05  # for a curve that can show a wrong rate
MATCHING = StepCheck("source", "3", [Compared(Aspect.LAYERS, "all", "same")])

Pools = dict[float, list[Measurements]]
Counts = Counter[str]


@dataclass
class Rates:
    right: Counts
    twice: Counts
    half: Counts


def printed_by(source: Measurements) -> repro.References:
    (fit,) = source.fits
    figures = [
        Figure(metric, f"{value:.4f}" if value > 1e-3 else f"{value:.4e}", epoch=epoch)
        for metric, curve in fit.curves.items()
        for epoch, value in enumerate(curve, 1)
    ]
    return repro.References(figures=figures, stopped_early=fit.stopped_early)


def verdict_on(
    pools: Pools, factor: float, references: repro.References, step_check: StepCheck | None = None
) -> tuple[Outcome, Stage]:
    """As `repro.run` reaches it for the port whose rate is off by this factor."""
    stage = Stage(1 if references.spread else USUAL_SEEDS)
    while True:
        controls = {other: pools[factor * other][: stage.controls] for other in RATE_FACTORS if stage.controls}
        outcome = judge("fit", pools[factor][: stage.seeds], references, controls=controls, step_check=step_check)
        following = next_stage(stage, outcome, pools[factor][0], may_add_seeds=True, overridden=False)
        if following is None:
            return outcome, stage
        stage = following


class Trials:
    def __init__(self, pools: Pools) -> None:
        self._pools = pools
        self._random = np.random.default_rng(0)

    def by_printed_numbers(self) -> Rates:
        sources = self._pools[1]
        right = self._count(1, sources)
        return Rates(right, self._count(2, sources[:WRONG_VERDICTS]), self._count(0.5, sources[-WRONG_VERDICTS:]))

    def with_a_recording(self) -> Counts:
        """Of right ports. The step check itself catches a wrong rate."""
        return self._count(1, self._pools[1], MATCHING)

    def by_saved_spreads(self) -> Rates:
        rates = Rates(Counter(), Counter(), Counter())
        for source in self._pools[1][:SPREADS]:
            references, pools = printed_by(source), self._shuffled(without=[source])
            outcome, stage = verdict_on(pools, 1, references)
            if outcome.verdict != "reproduced":
                continue
            saved = pools[1][: stage.seeds]
            controls = {factor: pools[factor][: stage.controls] for factor in RATE_FACTORS}
            spread = spread_of(Figures(references, saved, False, None), "the port", controls)
            used = [source, *saved, *controls[2], *controls[0.5]]
            for factor, counts, repeats in ((1, rates.right, 10), (2, rates.twice, 3), (0.5, rates.half, 3)):
                for _ in range(repeats):
                    later, _ = verdict_on(self._shuffled(used), factor, structs.replace(references, spread=spread))
                    counts[later.verdict] += 1
        return rates

    def _count(self, factor: float, sources: list[Measurements], step_check: StepCheck | None = None) -> Counts:
        outcomes = (verdict_on(self._shuffled([source]), factor, printed_by(source), step_check) for source in sources)
        return Counter(outcome.verdict for outcome, _ in outcomes)

    def _shuffled(self, without: list[Measurements]) -> Pools:
        """Also without the same seeds at other rates, which start from the same weights."""
        seeds = {run.seed for run in without}
        shuffled = {}
        for factor, runs in self._pools.items():
            others = [runs[index] for index in self._random.permutation(len(runs))]
            shuffled[factor] = sorted(others, key=lambda run: run.seed in seeds)
        return shuffled


def pools_of(kind: Kind, folder: Path) -> Pools:
    experiment = repro.Experiment(kind.fit)
    return {
        factor: trained(experiment, folder / f"times-{factor}", seeds=count, lr=kind.rate * factor)
        for factor, count in SEEDS.items()
    }


def confirm(kind: Kind, pools: Pools, folder: Path) -> None:
    references = printed_by(pools[1][-1])
    (real,) = repro.run(repro.Experiment(kind.fit, references=references), results=folder, progress=False).experiments
    assert real.checks == verdict_on(pools, 1, references)[0].checks


def share(counts: Counts, verdict: str) -> str:
    return f"{100 * counts[verdict] / counts.total():.3g}%" if counts else ""


def confusion(pools: Pools) -> float:
    """How often a run's training loss is taken for one of the other rate, by a classifier that no verdict uses.

    It has 200 runs at each of the two rates, and lets the five nearest vote, on eight epochs of the log loss.
    """
    errors = []
    for factor in RATE_FACTORS:
        curves = [run.fits[0].curves["loss"] for run in (*pools[1][200:], *pools[factor])]
        epochs = np.unique(np.geomspace(1, np.median(list(map(len, curves))), 8).astype(int))
        points = np.log([[curve[min(epoch, len(curve)) - 1] for epoch in epochs] for curve in curves])
        is_wrong = np.arange(len(points)) >= len(pools[1][200:])
        within = np.cov(points[is_wrong].T) + np.cov(points[~is_wrong].T)
        distances = cdist(points, points, "mahalanobis", VI=np.linalg.pinv(within))
        votes = is_wrong[distances.argsort(1)[:, 1:6]].mean(1) > 0.5
        errors.append(float(np.mean(votes != is_wrong)))
    return max(errors)


def meets_targets(rates: Rates, can_show_rate: bool) -> bool:
    def is_at_most(counts: Counts, verdicts: list[str], target: float) -> bool:
        """Within sampling error."""
        return bool(sum(counts[verdict] for verdict in verdicts) <= binom.ppf(0.95, counts.total(), target))

    wrong = rates.twice, rates.half
    met = [is_at_most(rates.right, ["differs"], 0.01), *(is_at_most(counts, ["reproduced"], 0.1) for counts in wrong)]
    if can_show_rate:
        met.append(is_at_most(rates.right, ["inconclusive"], 0.05))
        met += [is_at_most(counts, ["reproduced", "inconclusive"], 0.2) for counts in wrong]
    return all(met)


def measure_all(folder: Path, names: list[str]) -> bool:
    header = "| right: `differs` | right: `inconclusive` | twice: `differs` | half: `differs` | wrong: `reproduced` |"
    tables: dict[str, list[str]] = {"printed numbers alone": [], "a saved spread": [], "a recording": []}
    met = []
    for name in names or KINDS:
        pools = pools_of(KINDS[name], folder / name)
        confirm(KINDS[name], pools, folder / name / "confirmed")
        trials = Trials(pools)
        alone = trials.by_printed_numbers()
        confused = confusion(pools)
        met.append(meets_targets(alone, can_show_rate=confused <= MOST_CONFUSION))
        tables["printed numbers alone"].append(row(name if met[-1] else f"{name} (missed)", alone))
        tables["a saved spread"].append(row(name, trials.by_saved_spreads()))
        tables["a recording"].append(row(name, Rates(trials.with_a_recording(), Counter(), Counter())))
        print(f"{name}: the classifier confuses {confused:.1%} of the runs", flush=True)
        print(*(rows[-1] for rows in tables.values()), sep="\n", file=sys.stderr, flush=True)
    for title, rows in tables.items():
        print(f"\nBy {title}:\n\n| kind {header}\n|---|---|---|---|---|---|", *rows, sep="\n")
    return all(met)


def row(name: str, rates: Rates) -> str:
    worst = max(rates.twice, rates.half, key=lambda counts: counts["reproduced"])
    cells = [name, share(rates.right, "differs"), share(rates.right, "inconclusive")]
    cells += [share(rates.twice, "differs"), share(rates.half, "differs"), share(worst, "reproduced")]
    return f"| {' | '.join(cells)} |"
