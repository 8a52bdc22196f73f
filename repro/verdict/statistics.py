"""The range in which a right run's metric falls, given other right runs."""

import math
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
from numpy.typing import ArrayLike, NDArray

from repro.keras.metric_names import split_name
from repro.measurements import Key
from repro.verdict.outcome import LAST_EPOCH

Array = NDArray[np.float64]
Summary = Callable[..., Array]  # of epochs, along `axis`

FALSE_ALARMS = 0.01  # shared out among the checks of a run, by Bonferroni's rule
MARGIN = 1.0  # a shift of under one run's standard deviation is no difference, however many seeds show it
# A run can be thrown off to the bad side by more than a normal tail allows. A median of seeds is steadier, so these
# are degrees of freedom for each seed.
LONG_TAIL, SHORT_TAIL = 4, 8
RARE = 50  # runs are winsorised at one in this many


def worse_direction(key: Key) -> int:
    """1 if a metric gets worse as it rises, -1 if as it falls, and 0 if that is not known."""
    _, metric = split_name(key.metric)
    if metric is None:
        return 0
    return -1 if metric.higher_is_better else 1


class Transform(Enum):
    NONE = auto()
    LOG = auto()
    ARCSINE_ROOT = auto()


@dataclass(frozen=True)
class Scale:
    """The scale on which a metric is nearly normal: logarithms for errors, and the arcsine root for shares."""

    transform: Transform
    worse: int

    @classmethod
    def of(cls, key: Key, runs: Array) -> "Scale":
        _, metric = split_name(key.metric)
        worse = worse_direction(key)
        if metric and metric.is_share and runs.min() >= 0 and runs.max() <= 1:
            return cls(Transform.ARCSINE_ROOT, worse)
        if (worse > 0 or key.metric == LAST_EPOCH) and runs.min() > 0:
            return cls(Transform.LOG, worse)
        return cls(Transform.NONE, worse)

    def onto(self, values: ArrayLike) -> Array:
        scaled = np.asarray(values, dtype=np.float64)
        if self.transform is Transform.LOG:
            scaled = np.log(scaled.clip(min=1e-300))
        elif self.transform is Transform.ARCSINE_ROOT:
            scaled = np.arcsin(np.sqrt(scaled.clip(0, 1)))
        return scaled

    def back(self, value: float) -> float:
        if self.transform is Transform.LOG:
            return math.exp(min(value, 700))
        if self.transform is Transform.ARCSINE_ROOT:
            return math.sin(min(max(value, 0), math.pi / 2)) ** 2
        return value


def median(values: Iterable[float]) -> float:
    """Over the seeds that stayed finite, as long as most did."""
    values = list(values)
    finite = [value for value in values if math.isfinite(value)]
    if 2 * len(finite) > len(values):
        return float(statistics.median(finite))
    return float(next(value for value in values if not math.isfinite(value)))


def centre_and_std(values: Array) -> tuple[float, float]:
    """Winsorised, so that one wild run in a hundred does not open the range for all."""
    ordered = np.sort(values)
    rare = len(values) // RARE
    tamed = ordered.clip(ordered[rare], ordered[-1 - rare])
    return float(tamed.mean()), float(tamed.std(ddof=1))


def student(freedom: float, tail: float) -> float:
    """The quantile of Student's t above which `tail` of it lies."""
    from scipy.special import stdtrit

    return -float(stdtrit(freedom, tail))


def median_variance(count: int) -> float:
    """The variance of the median of `count` unit normals. It is exact for 1 and within 7% for more."""
    if count == 2:
        return 0.5
    return math.pi / 2 / (count + math.pi / 2 - 1)


def allowed_range(
    key: Key,
    runs: Array,
    seeds: int,
    *,
    checks: int,
    resolution: float,
    tail: float = math.inf,
    following: Array | None = None,
) -> tuple[float, float]:
    """A prediction interval for the median of `seeds` new runs, as one of `checks` checks.

    `resolution` is the smallest step that the metric can take, such as one sample's share of an accuracy. It keeps the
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
        freedom: float = len(runs) - 1
        if side != -scale.worse:  # the bad side, or either if that is not known
            freedom = min(freedom, tail * seeds)
        reach = MARGIN + student(freedom, FALSE_ALARMS / checks) * error
        bounds.append(scale.back(centre + side * reach * std) + side * resolution)
    low, high = bounds
    if scale.transform is Transform.ARCSINE_ROOT:
        return max(low, 0.0), min(high, 1.0)
    return low, high


def trend_of(key: Key) -> tuple[str, Summary]:
    """What makes one steady number of several epochs. Held-out metrics have bad spells, and so their best counts."""
    if not key.held_out:
        return "mean", np.mean
    worse = worse_direction(key)
    if worse > 0:
        return "best", np.min
    if worse < 0:
        return "best", np.max
    return "median", np.median


def slope(epochs: Array, axis: int) -> Array:
    """The later epochs' mean over the earlier ones'. The luck of the start cancels out, and the rate does not."""
    early, late = np.array_split(epochs, 2, axis)
    ratio: Array = late.mean(axis) / early.mean(axis)
    return ratio
