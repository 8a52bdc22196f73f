"""How far a run lies from right runs, and how far a right one may lie."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
from numpy.typing import ArrayLike, NDArray

from repro.keras.metric_names import split_name
from repro.measurements import Key
from repro.verdict.outcome import LAST_EPOCH

Array = NDArray[np.float64]
Columns = dict[Key, Array]  # for each number, its value in each run

FALSE_ALARMS = 0.01
# One run can be thrown off to the bad side by more than a normal tail allows. A median of seeds is steadier, and so
# is the best of several epochs, so these are degrees of freedom for each seed and epoch.
LONG_TAIL = 4
PORT_VARIANCE = 0.25  # a right port may lie half a standard deviation off its spread, however many seeds show that
RIDGE = 0.01  # standard deviations that are added in every direction, so that no trifle counts as far off
BEYOND_FARTHEST = 1.15  # a single run may lie this many times as far out as any right run
RUNS_THAT_SHOW_A_TAIL = 150  # another right run lies beyond all of n once in n + 1 times
STEADY_MEDIAN = 3  # seeds, from which on their median does not follow a rare run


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
    offset: float = 0.0  # added before the logarithm, since a printed 0.0000 is not 0

    @classmethod
    def of(cls, key: Key, runs: Array, resolution: float = 0.0) -> "Scale":
        _, metric = split_name(key.metric)
        worse = worse_direction(key)
        if metric and metric.is_share and runs.min() >= 0 and runs.max() <= 1:
            return cls(Transform.ARCSINE_ROOT, worse)
        if (worse > 0 or key.metric == LAST_EPOCH) and runs.min() >= 0 and runs.min() + resolution > 0:
            return cls(Transform.LOG, worse, resolution)
        return cls(Transform.NONE, worse)

    def onto(self, values: ArrayLike) -> Array:
        scaled = np.asarray(values, dtype=np.float64)
        if self.transform is Transform.LOG:
            scaled = np.log((scaled + self.offset).clip(min=1e-300))
        elif self.transform is Transform.ARCSINE_ROOT:
            scaled = np.arcsin(np.sqrt(scaled.clip(0, 1)))
        return scaled

    def back(self, value: float) -> float:
        if self.transform is Transform.LOG:
            return max(math.exp(min(value, 700)) - self.offset, 0.0)
        if self.transform is Transform.ARCSINE_ROOT:
            return math.sin(min(max(value, 0), math.pi / 2)) ** 2
        return value

    def bounded(self, value: float) -> float:
        """Within what the metric can be."""
        if self.transform is Transform.NONE:
            return value
        if self.transform is Transform.LOG:
            return max(value, 0.0)
        return min(max(value, 0.0), 1.0)

    def step(self, value: float, resolution: float) -> float:
        """How long the metric's smallest step is on this scale."""
        low, high = self.onto([self.bounded(value - resolution), self.bounded(value + resolution)])
        return float(high - low) / 2


def median(values: Iterable[float]) -> float:
    """Over the seeds that stayed finite, as long as most did."""
    values = list(values)
    finite = [value for value in values if math.isfinite(value)]
    if 2 * len(finite) > len(values):
        return float(statistics.median(finite))
    return float(next(value for value in values if not math.isfinite(value)))


def student(freedom: float, tail: float) -> float:
    """The quantile of Student's t above which `tail` of it lies."""
    from scipy.special import stdtrit

    return -float(stdtrit(freedom, tail))


def median_variance(count: int) -> float:
    """The variance of the median of `count` unit normals. It is exact for 1 and within 7% for more."""
    if count == 2:
        return 0.5
    return math.pi / 2 / (count + math.pi / 2 - 1)


@dataclass(frozen=True)
class Trial:
    """What is held against the right runs: the source, or the median of so many seeds of a port."""

    seeds: int = 1
    is_port: bool = False

    def error(self, right_runs: int) -> float:
        """The standard error of its distance from their mean, in standard deviations of one run."""
        variance = median_variance(self.seeds) + 1 / right_runs
        if self.is_port:
            variance += PORT_VARIANCE
        return math.sqrt(variance)

    @property
    def may_be_rare(self) -> bool:
        """If so, it is allowed whatever any right run has done."""
        return self.seeds < STEADY_MEDIAN


def allowed_range(
    span: Sequence[Key], runs: Array, trial: Trial, false_alarms: float, resolution: float, long_tail: bool = False
) -> tuple[float, float]:
    """Student's prediction interval. `resolution` is the metric's smallest step, and keeps the interval open."""
    scale = Scale.of(span[0], runs, resolution)
    values = scale.onto(runs)
    bounds = []
    for side in (-1, 1):
        freedom = len(runs) - 1
        if long_tail and side != -scale.worse:  # the bad side, or either if that is not known
            freedom = min(freedom, LONG_TAIL * trial.seeds * len(span))
        reach = student(freedom, false_alarms / 2) * trial.error(len(runs)) * values.std(ddof=1)
        if trial.may_be_rare:
            reach = max(reach, BEYOND_FARTHEST * (side * (values - values.mean())).max())
        bounds.append(scale.back(float(values.mean() + side * reach)))
    return scale.bounded(min(bounds) - resolution), scale.bounded(max(bounds) + resolution)


def whitening(covariance: Array, steps: Array) -> Array:
    """The matrix after which distances are in standard deviations. `steps` are those of the rounding."""
    floor = RIDGE**2 * np.diag(covariance) + steps**2 + 1e-30
    return np.asarray(np.linalg.cholesky(np.linalg.inv(covariance + np.diag(floor))), dtype=np.float64)


def covariance_of(points: Array) -> Array:
    """`points` has a row for each run."""
    return np.asarray(np.atleast_2d(np.cov(points, rowvar=False)), dtype=np.float64)


def allowed_distance(white: Array, trial: Trial, false_alarms: float) -> float:
    """Hotelling's prediction limit on the Mahalanobis distance. `white` has the right runs, centred and whitened."""
    from scipy.special import fdtri

    count, dimensions = white.shape
    quantile = fdtri(dimensions, count - dimensions, 1 - false_alarms)
    limit = math.sqrt(quantile * dimensions * (count - 1) / (count - dimensions)) * trial.error(count)
    if not trial.may_be_rare:
        return limit
    # The distance of the farthest run from all the others, by the Sherman-Morrison formula.
    leverage = min(float((white**2).sum(1).max()) * count / (count - 1) ** 2, 1 - 1e-12)
    farthest = math.sqrt(count * (count - 2) / (count - 1) * leverage / (1 - leverage))
    return max(limit, BEYOND_FARTHEST * farthest)
