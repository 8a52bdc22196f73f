"""Hold each printed number against ours: by its digits, by a spread, or as a draw from our own seeds."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
from msgspec import structs

from repro.experiment.references import FEWEST_RUNS, Figure, References
from repro.keras.metric_names import split_name
from repro.measurements import Key, Measurements, Reading
from repro.verdict.digits import half_units
from repro.verdict.outcome import LAST_EPOCH, Check, label_of, position
from repro.verdict.statistics import LONG_TAIL, SHORT_TAIL, Array, Scale, allowed_range, median, slope, trend_of
from repro.verdict.stopping import source_stopped, stopping_fits

FEWEST_EPOCHS_IN_A_TREND = 3
FEWEST_EPOCHS_IN_A_SLOPE = 10
WIDEST_ROUNDING = 0.1  # as a share of the printed number
VANISHED = 1e-3  # a metric that has fallen to this share of its largest value may be all rounding


@dataclass
class Figures:
    """The printed numbers and ours, under one reading of what the release printed."""

    references: References
    runs: Sequence[Measurements]
    deterministic: bool
    reading: Reading | None
    stopping: dict[int, int]  # the source's last epoch, in each fit that a callback may end
    seeds: int
    ours: dict[Key, Array]  # a value for each seed; in a stopping fit, for each seed that reached the epoch

    @classmethod
    def of(
        cls, references: References, runs: Sequence[Measurements], deterministic: bool, reading: Reading | None
    ) -> Self:
        figures = cls(references, runs, deterministic, reading, stopping_fits(references, runs), len(runs), ours={})
        for figure in references.figures:
            values = [figures._measured(figure, run) for run in runs if figures._has_reached(figure, run)]
            if None not in values:
                figures.ours[figure.key] = np.array(values, dtype=np.float64)
        for fit in figures.stopping:
            figures.ours[Key(LAST_EPOCH, fit)] = np.array([float(run.fits[fit - 1].last_epoch) for run in runs])
        return figures

    @cached_property
    def spread(self) -> dict[Key, Array]:
        """The values of right runs, where there are enough to judge by."""
        return {key: values for key, values in self.stored.items() if len(values) >= FEWEST_RUNS}

    @cached_property
    def stored(self) -> dict[Key, Array]:
        columns = self.references.spread.columns if self.references.spread else []
        return {key: np.array(column.values) for column in columns for key in column.keys}

    def checks(self) -> list[Check]:
        """In the order of training, so that the first miss is where the port went off."""
        checks = [self._check(figure) for figure in sorted(self.references.figures, key=_training_order)]
        checks += [self._stop_check(fit, printed) for fit, printed in self.stopping.items()]
        for figures in self._trends:
            checks += self._trend_checks(figures)
        return checks

    def is_informative(self, checks: Sequence[Check]) -> bool:
        """Whether some late range is narrow enough that not every port would pass. Those of the loss decide."""
        latest: dict[tuple[str, int, str], Check] = {}
        for check in checks:
            if check.key and check.kind in ("figure", "trend") and check.low is not None:
                latest[check.kind, check.key.fit, check.key.metric] = check
        losses = [check for check in latest.values() if check.key and check.key.quantity == "loss"]
        return any(self._is_narrow(check) for check in losses or latest.values())

    def label(self, key: Key) -> str:
        return label_of(key, self.references.counter, len(self.runs[0].fits))

    def resolution(self, key: Key) -> float:
        """The least that a number can be off without meaning anything."""
        half_unit = self._half_units.get(key, 0.0)
        if self.deterministic:
            return half_unit + self._rounding.get(key, 0.0)
        _, metric = split_name(key.metric)
        if metric and metric.is_share and key.fit <= len(self.runs[0].fits):
            split = key.metric.partition("_")[0] if key.held_out else "train"
            shape = self.runs[0].fits[key.fit - 1].structure.splits.get(split)
            if shape:
                return half_unit + 1 / (key.sample or shape[0])  # one sample's share
        return half_unit

    def is_end(self, key: Key) -> bool:
        """Whether the source stopped with this number, which is then held against each seed's own last epoch."""
        if self.deterministic or not source_stopped(self.references, key.fit) or key.fit not in self.stopping:
            return False
        return key.sample is None and key.epoch == self.stopping[key.fit]

    def _has_reached(self, figure: Figure, run: Measurements) -> bool:
        if figure.epoch is None or figure.fit not in self.stopping or self.is_end(figure.key):
            return True
        fit = run.fits[figure.fit - 1]
        return figure.epoch <= fit.last_epoch or figure.metric not in fit.curves

    def _measured(self, figure: Figure, run: Measurements) -> float | None:
        reading = next((other for other in figure.readings if _come_together(self.reading, other)), None)
        if not self.is_end(figure.key):
            return run.value(figure.key, reading)
        key = structs.replace(figure.key, epoch=run.fits[figure.fit - 1].last_epoch)
        return run.value(key, reading)

    def _check(self, figure: Figure) -> Check:
        key = figure.key
        check = Check("figure", self.label(key), "missing", figure.text, key=key)
        if self.is_end(key):
            check.label = f"{self.label(Key(key.metric, key.fit))}, last epoch"
        if key not in self.ours:
            return check
        ours = self.ours[key]
        if self._has_too_few_left(key):
            check.status = "skipped"
            check.reason = f"Too few runs reached epoch {key.epoch}."
        elif self.deterministic:
            self._settle_by_digits(check, figure)
        elif key in self.spread:
            check.low, check.high = self._range(key, self.spread, len(ours))
            _settle(check, ours, figure.value, on_trial="ours")
        else:
            if self._judged_by_own_seeds(key):
                check.low, check.high = self._range(key, self.ours, 1)
            _settle(check, ours, figure.value, on_trial="source")
        return check

    def _has_too_few_left(self, key: Key) -> bool:
        """Whether so many runs have stopped before this epoch that it cannot be judged."""
        left = len(self.ours[key])
        if left == 0:
            return True
        if key in self.spread or left >= FEWEST_RUNS:
            return False
        return left < self.seeds or key in self.stored

    def _settle_by_digits(self, check: Check, figure: Figure) -> None:
        allowance = self.resolution(figure.key)
        check.low, check.high = figure.value - allowance, figure.value + allowance
        if not math.isfinite(check.high - check.low):  # our weights overflowed, or the source printed NaN
            check.low = check.high = figure.value
        _settle(check, self.ours[figure.key], figure.value, on_trial="ours")
        if check.status == "ok" and self._is_lost_in_rounding(figure):
            check.status = "unjudged"
            check.reason = (
                f"Float32 rounding alone could move {check.label} ({figure.text}) by {self._rounding[figure.key]:.2g}, "
                "so a match proves nothing. Remove deterministic=True, or judge the fit by a Threshold."
            )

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

    def _stop_check(self, fit: int, printed: int) -> Check:
        key = Key(LAST_EPOCH, fit)
        ours = self.ours[key]
        # A source that is not known to have stopped may have gone on after its last printed epoch.
        is_exact = source_stopped(self.references, fit)
        check = Check("stop", self.label(key), "unjudged", str(printed), key=key)
        if self.deterministic:
            check.low = printed
            check.high = printed if is_exact else None
            _settle(check, ours, printed, on_trial="ours")
        elif key in self.spread:
            check.low, check.high = self._summary_range(key, self.spread[key], self.seeds, 1, LONG_TAIL)
            _settle(check, ours, printed, on_trial="ours")
        else:
            if self._judged_by_own_seeds(key):
                low, check.high = self._summary_range(key, ours, 1, 1, LONG_TAIL)
                check.low = low if is_exact else None
            _settle(check, ours, printed, on_trial="source")
        check.ours_text = f"{check.ours:g}"
        if check.status == "miss":
            first, last = int(ours.min()), int(ours.max())
            epochs = f"epoch {first}" if first == last else f"epochs {first} to {last}"
            source = "stopped after" if is_exact else "went on to"
            check.reason = f"The port ends after {epochs}, and the source {source} epoch {printed}."
        return check

    def _trend_checks(self, figures: list[Figure]) -> Iterator[Check]:
        yield self._trend_check("trend", figures, self.resolution(figures[-1].key))
        if _has_slope(figures):
            printed = np.array([figure.value for figure in figures])
            resolutions = np.array([self.resolution(figure.key) for figure in figures])
            halves = np.array_split(np.arange(len(figures)), 2)
            relative_error = sum(resolutions[half].sum() / printed[half].sum() for half in halves)
            yield self._trend_check("slope", figures, float(slope(printed, axis=0) * relative_error))

    def _trend_check(self, kind: Literal["trend", "slope"], figures: list[Figure], resolution: float) -> Check:
        keys = [figure.key for figure in figures]
        key = keys[-1]
        word, summary = ("fall", slope) if kind == "slope" else trend_of(key)
        tail = LONG_TAIL if key.held_out or kind == "slope" else SHORT_TAIL
        printed = float(summary(np.array([figure.value for figure in figures]), axis=0))
        ours = summary(np.array([self.ours[key] for key in keys]), axis=0)

        first, last = (position(end.epoch or 0, self.references.counter) for end in (keys[0], key))
        label = f"{self.label(Key(key.metric, key.fit))}, {word} of {first}-{last}"
        check = Check(kind, label, "unjudged", f"{printed:.4g}", key=key)
        if all(self._is_in_every_stored_run(key) for key in keys):
            right_runs = summary(np.array([self.spread[key] for key in keys]), axis=0)
            check.low, check.high = self._summary_range(key, right_runs, self.seeds, resolution, tail)
            _settle(check, ours, printed, on_trial="ours")
        else:
            check.low, check.high = self._summary_range(key, ours, 1, resolution, tail)
            _settle(check, ours, printed, on_trial="source")
        return check

    def _summary_range(self, key: Key, runs: Array, seeds: int, resolution: float, tail: float) -> tuple[float, float]:
        """Trends and last epochs share half of the false alarms."""
        slopes = sum(_has_slope(trend) for trend in self._trends)
        summaries = len(self._trends) + slopes + len(self.stopping)
        return allowed_range(key, runs, seeds, checks=2 * summaries, resolution=resolution, tail=tail)

    def _range(self, key: Key, runs: dict[Key, Array], seeds: int) -> tuple[float, float]:
        # An epoch may be thrown far off only where a trend check holds its series tight.
        tail = LONG_TAIL if self._has_trend_check(key) else math.inf
        checks = len(self.references.figures)
        if self._trends or self.stopping:  # which have the other half of the false alarms
            checks *= 2
        following = self._next_epoch(key, runs)
        return allowed_range(
            key, runs[key], seeds, checks=checks, resolution=self.resolution(key), tail=tail, following=following
        )

    def _next_epoch(self, key: Key, runs: dict[Key, Array]) -> Array | None:
        if key.epoch is None or key.sample:
            return None
        next_key = Key(key.metric, key.fit, key.epoch + 1)
        if next_key in runs and not self.is_end(next_key) and _are_enough(runs[next_key]):
            return runs[next_key]
        return None

    def _judged_by_own_seeds(self, key: Key) -> bool:
        return _are_enough(self.ours[key])

    def _is_in_every_stored_run(self, key: Key) -> bool:
        spread = self.references.spread
        return spread is not None and len(self.spread.get(key, ())) == len(spread.seeds)

    def _is_narrow(self, check: Check) -> bool:
        """Within a quarter of its value on each side, or shorter than the way from an untrained model."""
        assert check.key and check.low is not None and check.high is not None and check.ours is not None
        if check.high - check.low <= abs(check.ours) / 2:
            return True
        untrained = [run.fits[check.key.fit - 1].untrained.get(check.key.quantity, math.nan) for run in self.runs]
        scale = Scale.of(check.key, np.array([check.low, check.high]))
        low, high, ours, start = scale.onto([check.low, check.high, check.ours, float(np.median(untrained))])
        return bool(high - low < abs(start - ours))

    def _has_trend_check(self, key: Key) -> bool:
        return any(
            (trend[0].fit, trend[0].key.held_out, trend[0].key.quantity) == (key.fit, key.held_out, key.quantity)
            for trend in self._trends
        )

    @cached_property
    def _series(self) -> dict[tuple[int, str], list[Figure]]:
        series = defaultdict(list)
        for figure in sorted(self.references.figures, key=_training_order):
            series[figure.fit, figure.metric].append(figure)
        return series

    @cached_property
    def _trends(self) -> list[list[Figure]]:
        """The later epochs of each series that is long enough. The first ones mostly show the luck of the start."""
        if self.deterministic:
            return []
        trends = []
        for series in self._series.values():
            epochs = [figure for figure in series if self._is_epoch_of_every_run(figure.key)]
            can_be_judged = all(figure.key in self.spread or self._judged_by_own_seeds(figure.key) for figure in epochs)
            if len(epochs) >= FEWEST_EPOCHS_IN_A_TREND and can_be_judged:
                start = min(len(epochs) // 2, len(epochs) - FEWEST_EPOCHS_IN_A_TREND)
                trends.append(epochs[start:])
        return trends

    def _is_epoch_of_every_run(self, key: Key) -> bool:
        if not key.epoch or key.sample or self.is_end(key) or len(self.ours.get(key, ())) < self.seeds:
            return False
        return key not in self.stored or self._is_in_every_stored_run(key)

    @cached_property
    def _half_units(self) -> dict[Key, float]:
        units: dict[Key, float] = {}
        for series in self._series.values():
            keys = [figure.key for figure in series]
            units.update(zip(keys, half_units([figure.text for figure in series]), strict=True))
        return units

    @cached_property
    def _rounding(self) -> dict[Key, float]:
        return {point.key: point.value for fit in self.runs[0].fits for point in fit.rounding}


def _settle(check: Check, ours: Array, printed: float, on_trial: Literal["ours", "source"]) -> None:
    """Fill in our side and the status. Where our own seeds have set the range, the source is the one on trial."""
    check.ours = median(ours)
    if len(ours) > 1 and np.isfinite(ours).all():
        check.std = float(ours.std(ddof=1))
        check.rank = float(np.mean(ours < printed) + np.mean(ours == printed) / 2)
    if math.isfinite(printed) != math.isfinite(check.ours):
        check.status = "miss"
    elif not math.isfinite(printed) or (check.low is None and check.high is None):
        check.status = "unjudged"
    else:
        tried = printed if on_trial == "source" else check.ours
        check.status = "ok" if check.allows(tried) else "miss"


def _are_enough(runs: Array) -> bool:
    return len(runs) >= FEWEST_RUNS and bool(np.isfinite(runs).all())


def _come_together(reading: Reading | None, other: Reading) -> bool:
    """Whether a release that prints one prints the other. All but the mean of running means are TensorFlow 2.0's."""
    if reading is None:
        return False
    return (reading == Reading.RUNNING_MEANS) == (other == Reading.RUNNING_MEANS)


def _has_slope(trend: list[Figure]) -> bool:
    is_positive = all(0 < figure.value < math.inf for figure in trend)
    return trend[0].metric == "loss" and len(trend) >= FEWEST_EPOCHS_IN_A_SLOPE and is_positive


def _training_order(figure: Figure) -> tuple[float, ...]:
    sample = math.inf if figure.sample is None else figure.sample
    return figure.fit, figure.epoch or math.inf, sample
