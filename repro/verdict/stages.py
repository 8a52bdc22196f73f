"""How many runs a verdict needs. That depends only on what the runs measured, and never on a clock."""

import math
from dataclasses import dataclass

from repro.measurements import Measurements
from repro.verdict.outcome import Outcome

USUAL_SEEDS = 20
MOST_SEEDS = 200  # a right source lies further out than all of them in one verdict of 201
SEEDS_AGAINST_A_SPREAD = 8
FEWEST_CONTROLS = 10  # at each rate
CONTROLS_FOR_A_SEED = 0.15
MOST_WORK = 1_200_000  # steps of a very small model: about ten minutes of one core


@dataclass(frozen=True)
class Stage:
    seeds: int
    controls: int = 0  # at each rate


def next_stage(
    done: Stage, outcome: Outcome, first_run: Measurements, *, may_add_seeds: bool, overridden: bool
) -> Stage | None:
    """None if the verdict stands. A run whose options change the fit is expected to differ, and gets no second look."""
    if outcome.lacks == "controls":
        return Stage(done.seeds, _controls_for(done.seeds))
    if outcome.lacks != "seeds" or not may_add_seeds:
        return None
    if outcome.rests_on_spread:
        wanted = 1 if overridden else SEEDS_AGAINST_A_SPREAD
    elif done.seeds < USUAL_SEEDS or overridden:
        wanted = USUAL_SEEDS
    else:
        wanted = min(MOST_SEEDS, int(MOST_WORK / _work_of(first_run)))
    if wanted <= done.seeds:
        return None
    return Stage(wanted, _controls_for(wanted) if done.controls else 0)


def _controls_for(seeds: int) -> int:
    return max(FEWEST_CONTROLS, round(CONTROLS_FOR_A_SEED * min(seeds, MOST_SEEDS)))


def _work_of(run: Measurements) -> float:
    """In steps of a very small model. Each weight and each activation of each sample adds a little."""
    work = 1.0
    for fit in run.fits:
        structure = fit.structure
        activations = sum(map(math.prod, structure.shapes))
        batch_size = min(fit.hyperparameters.batch_size, structure.splits["train"][0])
        work += sum(fit.steps) * (1 + batch_size * (structure.trainable + 50 * activations) / 3e6)
    return work
