"""Hold the median over seeds against a bound that the user has set."""

import math

import numpy as np

from repro.experiment.references import Threshold
from repro.measurements import Measurements
from repro.verdict.figures import Figures
from repro.verdict.outcome import Check
from repro.verdict.statistics import median


def threshold_check(threshold: Threshold, figures: Figures) -> Check:
    label = f"{figures.label(threshold.key)}, {threshold.epoch} epoch"
    check = Check("threshold", label, "missing", low=threshold.at_least, high=threshold.at_most, key=threshold.key)
    values = [_value(threshold, run) for run in figures.runs]
    if None in values:
        return check
    check.ours = median(np.array(values))
    # Metrics are float32 means, in which an accuracy of exactly 0.95 is 0.94999999.
    slack = float(np.finfo(np.float32).eps) * abs(check.ours)
    check.status = "ok" if math.isfinite(check.ours) and check.allows(check.ours, slack) else "miss"
    return check


def _value(threshold: Threshold, run: Measurements) -> float | None:
    if not 1 <= threshold.fit <= len(run.fits):
        return None
    curve = run.fits[threshold.fit - 1].curves.get(threshold.metric)
    if not curve:
        return run.value(threshold.key)
    if threshold.epoch == "last":
        return curve[-1]
    return float(np.min(curve) if threshold.at_least is None else np.max(curve))
