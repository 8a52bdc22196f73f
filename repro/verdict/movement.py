"""Whether a final metric moved between two runs by more than noise."""

import math
from typing import Literal

import numpy as np
from msgspec import Struct

from repro.verdict.outcome import Final, Outcome
from repro.verdict.statistics import FALSE_ALARMS, LONG_TAIL, Array, Scale, median_variance, student

FEWEST_FREEDOMS = 3
RARE = 50  # runs are winsorised at one in this many

Status = Literal["same", "moved", "unknown"]


class Movement(Struct):
    experiment: str
    label: str
    before: float
    after: float
    noise: float | None  # the largest change in this direction that noise explains
    status: Status


def movements(pairs: list[tuple[Outcome, Outcome]]) -> list[Movement]:
    shared = []
    for first, second in pairs:
        finals = {_identity(final): final for final in second.finals}
        for before in first.finals:
            if after := finals.get(_identity(before)):
                shared.append((first, before, after))
    found = []
    for outcome, before, after in shared:
        with np.errstate(all="ignore"):
            noise = _rounding(before, after) if outcome.deterministic else _noise(before, after, len(shared))
        status = _status(before.median, after.median, noise)
        found.append(Movement(outcome.name, after.label, before.median, after.median, noise, status))
    return found


def vanished_metrics(before: Outcome, after: Outcome) -> list[Final]:
    """What the first run measured and the second did not."""
    remaining = {_identity(final) for final in after.finals}
    return [final for final in before.finals if _identity(final) not in remaining]


def _identity(final: Final) -> tuple[int, str, int | None]:
    """Without the epoch, since runs of different lengths are compared at their own last epochs."""
    return final.key.fit, final.key.metric, final.key.sample


def _status(before: float, after: float, noise: float | None) -> Status:
    if before == after or (math.isnan(before) and math.isnan(after)):
        return "same"
    change = abs(after - before)
    if noise is None:
        return "unknown" if math.isfinite(change) else "moved"
    return "same" if change <= noise else "moved"


def _rounding(before: Final, after: Final) -> float:
    return 2 * min(filter(math.isfinite, (before.resolution, after.resolution)), default=0.0)


def _noise(before: Final, after: Final, checks: int) -> float | None:
    """A two-sample t test on the medians. The variance is pooled over both runs and the spread, if there is one."""
    groups = [np.array(values) for values in (before.values, after.values, before.right_runs or after.right_runs)]
    groups = [group[np.isfinite(group)] for group in groups]
    freedom = sum(len(group) - 1 for group in groups if len(group) > 1)
    if freedom < FEWEST_FREEDOMS or not math.isfinite(after.median - before.median):
        return None
    scale = Scale.of(before.key, np.concatenate(groups))
    squares = sum((len(group) - 1) * _winsorised(scale.onto(group)).var(ddof=1) for group in groups if len(group) > 1)
    sizes = len(before.values), len(after.values)
    error = math.sqrt(squares / freedom * sum(map(median_variance, sizes)))
    if before.key.held_out:
        freedom = min(freedom, LONG_TAIL * sum(sizes))
    reach = student(freedom, FALSE_ALARMS / 2 / checks) * error
    start = float(scale.onto(before.median))
    furthest = scale.back(start + math.copysign(reach, after.median - before.median))
    return abs(furthest - before.median) + max(before.resolution, after.resolution)


def _winsorised(values: Array) -> Array:
    """So that one wild run in a hundred does not hide a change."""
    ordered = np.sort(values)
    rare = len(values) // RARE
    tamed: Array = ordered.clip(ordered[rare], ordered[-1 - rare])
    return tamed
