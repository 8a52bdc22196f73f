"""The range in which a right run's figure falls, given other right runs."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from repro.measurements import Key

Array = NDArray[np.float64]
Summary = Callable[..., Array]  # of epochs, along `axis`

FALSE_ALARMS = 0.01  # shared out among the checks of a run, by Bonferroni's rule
MARGIN = 1.0  # a shift of under one run's standard deviation is no difference, however many seeds show it
# A run can be thrown off to the bad side by more than a normal tail allows. A median of seeds is steadier, so these
# are degrees of freedom for each seed.
LONG_TAIL, SHORT_TAIL = 4, 8
RARE = 50  # one run in this many, at each end, counts only as much as its neighbour
WORSE = {"accuracy": -1, "loss": 1, "mae": 1, "mse": 1, "rmse": 1}


@dataclass(frozen=True)
class Scale:
    """The scale on which a figure is nearly normal: logarithms for errors, and the arcsine root for accuracies."""

    kind: str
    worse: int  # the direction in which the figure gets worse; 0 if unknown

    @classmethod
    def of(cls, key: Key, runs: Array) -> "Scale":
        worse = WORSE.get(key.quantity, 0)
        if worse < 0 and runs.min() >= 0 and runs.max() <= 1:
            return cls("share", worse)
        return cls("log" if worse > 0 and runs.min() > 0 else "plain", worse)

    def onto(self, values: ArrayLike) -> Array:
        scaled = np.asarray(values, dtype=np.float64)
        if self.kind == "log":
            scaled = np.log(scaled.clip(min=1e-300))
        elif self.kind == "share":
            scaled = np.arcsin(np.sqrt(scaled.clip(0, 1)))
        return scaled

    def back(self, value: float) -> float:
        if self.kind == "log":
            return math.exp(min(value, 700))
        return math.sin(min(max(value, 0), math.pi / 2)) ** 2 if self.kind == "share" else value


def centre_and_std(values: Array) -> tuple[float, float]:
    """Winsorised, so that one wild run in a hundred does not open the range for all."""
    ordered, rare = np.sort(values), len(values) // RARE
    tamed = ordered.clip(ordered[rare], ordered[-1 - rare])
    return float(tamed.mean()), float(tamed.std(ddof=1))


def student(freedom: float, tail: float) -> float:
    """The quantile of Student's t above which `tail` of it lies."""
    from scipy.special import stdtrit

    return -float(stdtrit(freedom, tail))


def median_variance(count: int) -> float:
    """The variance of the median of `count` unit normals. It is exact for 1 and within 7% for more."""
    return math.pi / 2 / (count + math.pi / 2 - 1) if count != 2 else 0.5


def allowed_range(
    key: Key,
    runs: Array,
    seeds: int,
    *,
    checks: int,
    grain: float,
    tail: float = math.inf,
    following: Array | None = None,
) -> tuple[float, float]:
    """A prediction interval for the median of `seeds` new runs, as one of `checks` checks.

    `grain` is the smallest step that the figure can take, such as one sample's share of an accuracy. It keeps the
    range open where all runs happen to agree. So does the `following` epoch: where all runs sit on a plateau that
    some are about to leave, another right run may have left it already.
    """
    scale = Scale.of(key, runs if following is None else np.concatenate([runs, following]))
    centre, std = centre_and_std(scale.onto(runs))
    if following is not None:
        std = max(std, centre_and_std(scale.onto(following))[1])
    error = math.sqrt(median_variance(seeds) + 1 / len(runs))
    bounds = []
    for side in (-1, 1):
        freedom = min(len(runs) - 1, math.inf if side == -scale.worse else tail * seeds)
        reach = MARGIN + student(freedom, FALSE_ALARMS / checks) * error
        bounds.append(scale.back(centre + side * reach * std) + side * grain)
    low, high = bounds
    return (max(low, 0.0), min(high, 1.0)) if scale.kind == "share" else (low, high)


def trend_of(key: Key) -> tuple[str, Summary]:
    """What makes one steady figure of several epochs. Held-out figures have bad spells, and so their best counts."""
    if not key.held_out:
        return "mean", np.mean
    worse = WORSE.get(key.quantity)
    return ("best", np.min if worse > 0 else np.max) if worse else ("median", np.median)


def slope(epochs: Array, axis: int) -> Array:
    """The later epochs' mean over the earlier ones'. The luck of the start cancels out, and the rate does not."""
    early, late = np.array_split(epochs, 2, axis)
    ratio: Array = late.mean(axis) / early.mean(axis)
    return ratio
