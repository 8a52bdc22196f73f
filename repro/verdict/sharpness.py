"""Whether the printed numbers could have shown a mistake, which controls find out by making one."""

from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto

import numpy as np

from repro.experiment.references import Control
from repro.verdict.chance import CurveTest
from repro.verdict.curves import Series
from repro.verdict.figures import by_key
from repro.verdict.statistics import RUNS_THAT_SHOW_A_TAIL, Array, covariance_of, whitening

RATE_FACTORS = {2.0: "twice", 0.5: "half"}
NEIGHBOURS = 0.2  # the share of a group's runs to which a distance is measured
MOST_RUNS = 1000  # that are compared, since each is compared with each
FINE_SPANS = 6  # they show more of a curve's shape, and take many runs to estimate
LEAST_LEAN = 0.3  # standard deviations


class Likeness(Enum):
    """Whose runs a curve is like."""

    PORT = auto()
    CONTROL = auto()
    EITHER = auto()


def likeness(series: Series, control: Control) -> Likeness:
    """A nearest-neighbour test. Its limits are the extremes of the runs themselves, so it assumes no distribution."""
    columns = by_key(control.columns)
    if not columns:  # the mistake makes training diverge
        return Likeness.PORT
    if not all(key in columns for key in series.keys):
        return Likeness.EITHER
    has_many_runs = len(series.right[series.keys[0]]) >= RUNS_THAT_SHOW_A_TAIL
    if has_many_runs:
        series = replace(series, span_count=FINE_SPANS)
    right, wrong = series.points(series.right)[:MOST_RUNS], series.points(series.on_own_branch(columns))
    pooled = np.concatenate([right - right.mean(0), wrong - wrong.mean(0)])
    white = whitening(covariance_of(pooled), series.steps)
    right, wrong = right @ white, wrong @ white
    tried = np.median(series.points(series.tried) @ white, axis=0, keepdims=True)

    # A curve leans towards the controls by as much as it is nearer to them than to the right runs.
    lean = float((_distances(tried, right) - _distances(tried, wrong))[0])
    leans_of_right = _distances(right, right) - _distances(right, wrong)
    leans_of_wrong = _distances(wrong, right) - _distances(wrong, wrong)
    if lean < min(leans_of_wrong.min(), -LEAST_LEAN):
        return Likeness.PORT
    if lean > max(leans_of_right.max(), LEAST_LEAN) and has_many_runs:
        return Likeness.CONTROL
    return Likeness.EITHER


def sharpness_of(tests: Sequence[CurveTest], rules_out_controls: bool) -> str:
    """In plain words, for the fit whose check is the least sharp."""
    sentences = []
    if rules_out_controls:
        sentences.append("The printed numbers rule out twice and half the learning rate.")
    known = [test for test in tests if test.least_change is not None and np.isfinite(test.limit)]
    if known:
        bluntest = max(known, key=lambda test: test.least_shift)
        change = bluntest.least_change or 0
        amount = f"{100 * change:.2g}%" if change < 0.995 else f"a factor of {1 + change:,.3g}"
        sentences.append(f"The check notices if {bluntest.series.label} is off by {amount} throughout.")
    return " ".join(sentences)


def _distances(points: Array, group: Array) -> Array:
    """From each point to its nearest runs of the group, leaving out the point itself."""
    ordered = np.sort(np.linalg.norm(points[:, None] - group, axis=2), axis=1)
    start = 1 if points is group else 0
    distances: Array = ordered[:, start : start + max(round(NEIGHBOURS * len(group)), 1)].mean(1)
    return distances
