"""The printed numbers beside ours, each under the key that they share."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec import structs

from repro.experiment.references import Column, Figure, References
from repro.keras.metric_names import split_name
from repro.measurements import Key, Measurements, Reading
from repro.verdict.digits import half_units
from repro.verdict.outcome import LAST_EPOCH, Check, label_of
from repro.verdict.statistics import Array, Columns, median
from repro.verdict.stopping import source_stopped, stopping_fits

FLOAT32_SUM = 1e-5  # the relative error of a metric that Keras has summed over an epoch's batches


@dataclass
class Figures:
    """The printed numbers and ours, under one reading of what the release printed."""

    references: References
    runs: Sequence[Measurements]
    deterministic: bool
    reading: Reading | None

    @cached_property
    def stopping(self) -> dict[int, int]:
        """The source's last epoch, in each fit that a callback may end."""
        return stopping_fits(self.references, self.runs)

    @cached_property
    def ours(self) -> Columns:
        return self.columns_of(self.runs)

    @cached_property
    def spread(self) -> Columns:
        return by_key(self.references.spread.columns if self.references.spread else [])

    @cached_property
    def printed(self) -> Columns:
        """The source as a single run."""
        values = {figure.key: figure.value for figure in self.references.figures}
        values |= {Key(LAST_EPOCH, fit): float(epoch) for fit, epoch in self.stopping.items()}
        return {key: np.array([value]) for key, value in values.items()}

    @cached_property
    def in_order(self) -> list[Figure]:
        """Of training."""
        return sorted(self.references.figures, key=_training_order)

    @cached_property
    def series(self) -> dict[tuple[int, str], list[Figure]]:
        """By fit and metric."""
        series = defaultdict(list)
        for figure in self.in_order:
            series[figure.fit, figure.metric].append(figure)
        return series

    @cached_property
    def half_units(self) -> dict[Key, float]:
        units: dict[Key, float] = {}
        for series in self.series.values():
            keys = [figure.key for figure in series]
            units.update(zip(keys, half_units([figure.text for figure in series]), strict=True))
        return units

    @cached_property
    def rounding(self) -> dict[Key, float]:
        return {point.key: point.value for fit in self.runs[0].fits for point in fit.rounding}

    def columns_of(self, runs: Sequence[Measurements]) -> Columns:
        """The numbers that all of these runs have measured."""
        columns = {}
        for figure in self.references.figures:
            key = figure.key
            reading = next((other for other in figure.readings if _come_together(self.reading, other)), None)
            values = [run.value(self._key_in(run, key), reading) for run in runs]
            if None not in values:
                columns[key] = np.array(values, dtype=np.float64)
        for fit in self.stopping:
            columns[Key(LAST_EPOCH, fit)] = np.array([float(run.fits[fit - 1].last_epoch) for run in runs])
        return columns

    def label(self, key: Key) -> str:
        if self.is_end(key):
            return f"{self.label(Key(key.metric, key.fit))}, last epoch"
        return label_of(key, self.references.counter, len(self.runs[0].fits))

    def resolution(self, key: Key) -> float:
        """The least that a number can be off without meaning anything."""
        half_unit = self.half_units.get(key, 0.0)
        if self.deterministic:
            return half_unit + self.rounding.get(key, 0.0)
        if key in self.half_units and math.isfinite(printed := float(self.printed[key][0])):
            half_unit += FLOAT32_SUM * abs(printed)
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

    def is_skipped(self, key: Key) -> bool:
        """Whether most of our runs, or of the spread's, have stopped before this number."""
        if key.epoch is None or key.fit not in self.stopping or self.is_end(key):
            return False
        return key.epoch > self._usual_last_epochs[key.fit]

    def unjudged_check(self, figure: Figure) -> Check:
        """The two numbers side by side."""
        key = figure.key
        check = Check("figure", self.label(key), "missing", figure.text, key=key)
        if key in self.ours and self.is_skipped(key):
            check.status = "skipped"
            check.reason = f"Most runs stopped before epoch {key.epoch}."
        elif key in self.ours:
            describe_ours(check, self.ours[key], figure.value)
        return check

    def unjudged_stop(self, fit: int) -> Check:
        key = Key(LAST_EPOCH, fit)
        check = Check("stop", self.label(key), "unjudged", str(self.stopping[fit]), key=key)
        describe_ours(check, self.ours[key], self.stopping[fit])
        check.ours_text = f"{check.ours:g}"
        return check

    def why_stop_misses(self, fit: int) -> str:
        ours = self.ours[Key(LAST_EPOCH, fit)]
        first, last = int(ours.min()), int(ours.max())
        epochs = f"epoch {first}" if first == last else f"epochs {first} to {last}"
        source = "stopped after" if source_stopped(self.references, fit) else "went on to"
        return f"The port ends after {epochs}, and the source {source} epoch {self.stopping[fit]}."

    def _key_in(self, run: Measurements, key: Key) -> Key:
        """A run that has stopped keeps the metrics of its last epoch."""
        if key.epoch is None or key.fit not in self.stopping:
            return key
        last_epoch = run.fits[key.fit - 1].last_epoch
        if self.is_end(key) or key.epoch > last_epoch:
            return structs.replace(key, epoch=last_epoch, sample=None)
        return key

    @cached_property
    def _usual_last_epochs(self) -> dict[int, float]:
        keys = [Key(LAST_EPOCH, fit) for fit in self.stopping]
        return {key.fit: min(median(runs[key]) for runs in (self.ours, self.spread) if key in runs) for key in keys}


def by_key(columns: Sequence[Column]) -> Columns:
    return {key: np.array(column.values) for column in columns for key in column.keys}


def describe_ours(check: Check, ours: Array, printed: float) -> None:
    """Fill in our side. It is a miss already if only one side has diverged."""
    check.ours = median(ours.tolist())
    if len(ours) > 1 and np.isfinite(ours).all():
        check.std = float(ours.std(ddof=1))
        check.rank = float(np.mean(ours < printed) + np.mean(ours == printed) / 2)
    check.status = "unjudged" if math.isfinite(printed) == math.isfinite(check.ours) else "miss"


def _come_together(reading: Reading | None, other: Reading) -> bool:
    """Whether a release that prints one prints the other. All but the mean of running means are TensorFlow 2.0's."""
    if reading is None:
        return False
    return (reading == Reading.RUNNING_MEANS) == (other == Reading.RUNNING_MEANS)


def _training_order(figure: Figure) -> tuple[float, ...]:
    sample = math.inf if figure.sample is None else figure.sample
    return figure.fit, figure.epoch or math.inf, sample
