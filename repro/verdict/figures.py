"""Hold each printed figure against ours: by its digits, by a spread, or as a draw from our own seeds."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np

from repro.experiment.references import FEWEST_RUNS, Figure, References
from repro.measurements import Key, Measurements, Reading
from repro.verdict.digits import half_units
from repro.verdict.outcome import Check, Status, label_of, position
from repro.verdict.statistics import LONG_TAIL, SHORT_TAIL, Array, Scale, Summary, allowed_range, slope, trend_of

FEWEST_EPOCHS_IN_A_TREND = 3
FEWEST_EPOCHS_IN_A_SLOPE = 10
WIDEST_ROUNDING = 0.1  # as a share of the printed number
VANISHED = 1e-3  # a metric that has fallen to this share of its largest value may be all rounding


@dataclass
class Figures:
    """The printed figures and ours, under one reading of what the release printed."""

    references: References
    runs: Sequence[Measurements]
    deterministic: bool
    reading: Reading | None
    ours: dict[Key, Array]  # one value for each seed, of the figures that every seed measured

    @classmethod
    def of(
        cls, references: References, runs: Sequence[Measurements], deterministic: bool, reading: Reading | None
    ) -> Self:
        ours = {}
        for figure in references.figures:
            own_reading = next((other for other in figure.readings if _come_together(reading, other)), None)
            values = [run.value(figure.key, own_reading) for run in runs]
            if None not in values:
                ours[figure.key] = np.array(values, dtype=np.float64)
        return cls(references, runs, deterministic, reading, ours)

    @cached_property
    def spread(self) -> dict[Key, Array]:
        spread = self.references.spread
        return {key: np.array(column.values) for column in spread.columns for key in column.keys} if spread else {}

    def checks(self) -> list[Check]:
        """In the order of training, so that the first miss is where the port went off."""
        singles = [self._check(figure) for figure in sorted(self.references.figures, key=_training_order)]
        return singles + [check for figures in self._trends for check in self._trend_checks(figures)]

    def too_wide(self, checks: Sequence[Check]) -> bool:
        """Whether our seeds scatter so much that their ranges would let nearly any port through.

        One range has to be narrow: within a quarter of its value, or shorter than the way from an untrained model.
        """
        ranged = [check for check in checks if check.key and check.low is not None and check.high is not None]
        late = [check for check in ranged if check.kind != "slope" and self._is_last(check.key)]
        losses = [check for check in late if check.key and check.key.quantity == "loss"]
        return not any(map(self._is_informative, losses or late))

    def label(self, key: Key) -> str:
        return label_of(key, self.references.counter, len(self.runs[0].fits))

    def grain(self, key: Key) -> float:
        """The least that a figure can be off without meaning anything."""
        grain = self._half_units.get(key, 0.0)
        if self.deterministic:
            return grain + self._rounding.get(key, 0.0)
        if key.quantity == "accuracy" and key.fit <= len(self.runs[0].fits):
            split = key.metric.partition("_")[0] if key.held_out else "train"
            if shape := self.runs[0].fits[key.fit - 1].structure.splits.get(split):
                return grain + 1 / (key.sample or shape[0])
        return grain

    def _check(self, figure: Figure) -> Check:
        key = figure.key
        check = Check("figure", self.label(key), "missing", figure.text, key=key)
        if key not in self.ours:
            return check
        if self.deterministic:
            check.low, check.high = figure.value - self.grain(key), figure.value + self.grain(key)
            if not math.isfinite(check.high - check.low):  # our weights overflowed, or the source printed NaN
                check.low = check.high = figure.value
        elif key in self.spread:
            check.low, check.high = self._range(key, self.spread, len(self.runs))
        elif self._judged_by_own_seeds(key):
            check.low, check.high = self._range(key, self.ours, 1)
        self._settle(check, self.ours[key], figure.value, own=not self.deterministic and key not in self.spread)
        if self.deterministic and check.status == "ok" and self._is_lost_in_rounding(figure):
            check.status = "unjudged"
            check.reason = (
                f"Float32 rounding alone could move {check.label} ({figure.text}) by {self._rounding[key]:.2g}, so a "
                "match proves nothing. Remove deterministic=True, or judge the fit by a Threshold."
            )
        return check

    def _is_lost_in_rounding(self, figure: Figure) -> bool:
        """Whether the allowance is too wide to mean anything. That of a loss which has reached 0 is not."""
        rounding = self._rounding.get(figure.key, 0.0)
        if rounding <= max(WIDEST_ROUNDING * abs(figure.value), self._half_units[figure.key]):
            return False
        fit = self.runs[0].fits[figure.fit - 1]
        values = [other.value for other in self._series[figure.fit, figure.metric]]
        values += fit.curves.get(figure.metric, [])[:1]
        values.append(fit.untrained.get(figure.key.quantity, 0.0))
        return rounding > VANISHED * max(map(abs, values))

    def _trend_checks(self, figures: list[Figure]) -> Iterator[Check]:
        key = figures[-1].key
        yield self._summarised("trend", *trend_of(key), figures, self.grain(key))
        if _has_slope(figures):
            printed = np.array([figure.value for figure in figures])
            roundings = np.array([self.grain(figure.key) for figure in figures])
            early, late = np.array_split(np.arange(len(figures)), 2)
            grain = slope(printed, axis=0) * sum(roundings[half].sum() / printed[half].sum() for half in (early, late))
            yield self._summarised("slope", "fall", slope, figures, float(grain))

    def _summarised(
        self, kind: Literal["trend", "slope"], word: str, summary: Summary, figures: list[Figure], grain: float
    ) -> Check:
        keys = [figure.key for figure in figures]
        key, own = keys[-1], not all(key in self.spread for key in keys)
        first, last = (position(end.epoch or 0, self.references.counter) for end in (keys[0], key))
        printed = float(summary(np.array([figure.value for figure in figures]), axis=0))
        ours = summary(np.array([self.ours[key] for key in keys]), axis=0)
        low, high = allowed_range(
            key,
            ours if own else summary(np.array([self.spread[key] for key in keys]), axis=0),
            1 if own else len(self.runs),
            checks=2 * sum(1 + _has_slope(trend) for trend in self._trends),
            grain=grain,
            tail=LONG_TAIL if key.held_out or kind == "slope" else SHORT_TAIL,
        )
        name = f"{self.label(Key(key.metric, key.fit))}, {word} of {first}-{last}"
        return self._settle(
            Check(kind, name, "unjudged", f"{printed:.4g}", low=low, high=high, key=key), ours, printed, own
        )

    def _settle(self, check: Check, ours: Array, printed: float, own: bool) -> Check:
        """With no spread, the printed figure is the one on trial, and our seeds set the range."""
        check.ours = median(ours)
        if len(ours) > 1 and np.isfinite(ours).all():
            check.std, check.rank = float(ours.std(ddof=1)), float(((ours < printed) + (ours == printed) / 2).mean())
        status: Status = "unjudged"
        if math.isfinite(printed) != math.isfinite(check.ours):
            status = "miss"
        elif check.low is not None and check.high is not None and math.isfinite(printed):
            status = "ok" if check.low <= (printed if own else check.ours) <= check.high else "miss"
        check.status = status
        return check

    def _range(self, key: Key, runs: dict[Key, Array], seeds: int) -> tuple[float, float]:
        # An epoch may be thrown far off only where a trend check holds its series tight.
        tail = LONG_TAIL if (key.fit, key.held_out, key.quantity) in self._held_tight else math.inf
        checks = len(self.references.figures) * (2 if self._trends else 1)  # trends have half of the false alarms
        following = runs.get(Key(key.metric, key.fit, key.epoch + 1)) if key.epoch and not key.sample else None
        following = following if following is not None and np.isfinite(following).all() else None
        return allowed_range(
            key, runs[key], seeds, checks=checks, grain=self.grain(key), tail=tail, following=following
        )

    def _judged_by_own_seeds(self, key: Key) -> bool:
        return len(self.ours[key]) >= FEWEST_RUNS and bool(np.isfinite(self.ours[key]).all())

    def _is_last(self, key: Key | None) -> bool:
        return key is not None and (key.epoch is None or key == self._series[key.fit, key.metric][-1].key)

    def _is_informative(self, check: Check) -> bool:
        assert check.key and check.low is not None and check.high is not None and check.ours is not None
        if check.high - check.low <= abs(check.ours) / 2:
            return True
        untrained = [run.fits[check.key.fit - 1].untrained.get(check.key.quantity, math.nan) for run in self.runs]
        scale = Scale.of(check.key, np.array([check.low, check.high]))
        low, high, ours, start = scale.onto([check.low, check.high, check.ours, np.median(untrained)])
        return bool(high - low < abs(start - ours))

    @cached_property
    def _series(self) -> dict[tuple[int, str], list[Figure]]:
        series = defaultdict(list)
        for figure in sorted(self.references.figures, key=_training_order):
            series[figure.fit, figure.metric].append(figure)
        return series

    @cached_property
    def _trends(self) -> list[list[Figure]]:
        """The later epochs of each series that is long enough. The first ones mostly show the luck of the start."""
        trends = []
        for series in [] if self.deterministic else self._series.values():
            epochs = [figure for figure in series if figure.epoch and not figure.sample and figure.key in self.ours]
            judged = all(f.key in self.spread or self._judged_by_own_seeds(f.key) for f in epochs)
            if len(epochs) >= FEWEST_EPOCHS_IN_A_TREND and judged:
                trends.append(epochs[min(len(epochs) // 2, len(epochs) - FEWEST_EPOCHS_IN_A_TREND) :])
        return trends

    @cached_property
    def _held_tight(self) -> set[tuple[int, bool, str]]:
        return {(figure.fit, figure.key.held_out, figure.key.quantity) for figure, *_ in self._trends}

    @cached_property
    def _half_units(self) -> dict[Key, float]:
        return {
            figure.key: unit
            for series in self._series.values()
            for figure, unit in zip(series, half_units([figure.text for figure in series]), strict=True)
        }

    @cached_property
    def _rounding(self) -> dict[Key, float]:
        return {point.key: point.value for fit in self.runs[0].fits for point in fit.rounding}


def median(values: Array) -> float:
    """Over the seeds that stayed finite, as long as most did."""
    finite = np.isfinite(values)
    return float(np.median(values[finite])) if finite.mean() > 0.5 else float(values[~finite][0])


def _come_together(reading: Reading | None, other: Reading) -> bool:
    """Whether a release that prints one prints the other. All but the mean of running means are TensorFlow 2.0's."""
    averaging = Reading.RUNNING_MEANS
    return reading is not None and (reading == averaging) == (other == averaging)


def _has_slope(trend: list[Figure]) -> bool:
    positive = all(0 < figure.value < math.inf for figure in trend)
    return trend[0].metric == "loss" and len(trend) >= FEWEST_EPOCHS_IN_A_SLOPE and positive


def _training_order(figure: Figure) -> tuple[float, ...]:
    sample = math.inf if figure.sample is None else figure.sample
    return figure.fit, figure.epoch or math.inf, sample
