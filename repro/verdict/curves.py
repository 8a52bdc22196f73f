"""A printed series as a few steady numbers: one for each of three spans that grow geometrically."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from repro.measurements import Key
from repro.verdict.figures import Figures
from repro.verdict.outcome import position
from repro.verdict.statistics import Array, Columns, Scale, Trial, worse_direction

SPANS = 3
BRANCH_GAP = 2  # two groups of runs are branches if this many of the wider one fit between them


@dataclass
class Series:
    """One metric of one fit, with the right runs that it is judged by and what is tried against them."""

    figures: Figures
    keys: list[Key]  # in the order of training
    right: Columns
    tried: Columns
    trial: Trial
    span_count: int = SPANS

    @property
    def fit(self) -> int:
        return self.keys[0].fit

    @property
    def label(self) -> str:
        return self.figures.label(Key(self.keys[0].metric, self.fit))

    @cached_property
    def spans(self) -> list[list[Key]]:
        """Training changes fastest at its start, so 100 epochs are cut into 1-4, 5-21 and 22-100."""
        keys = [key for key in self.keys if key.epoch and not self.figures.is_end(key)]
        if not keys:
            return [self.keys[-1:]]
        times = np.log([self._time(key) for key in keys])
        shares = (times - times[0]) / max(times[-1] - times[0], np.log(2))
        numbers = np.ceil(shares * self.span_count - 1e-9).clip(1, self.span_count)
        return [[key for key, own in zip(keys, numbers, strict=True) if own == number] for number in np.unique(numbers)]

    @cached_property
    def scale(self) -> Scale:
        values = np.concatenate([self.right[key] for key in self.keys])
        return Scale.of(self.keys[0], values, min(map(self.figures.resolution, self.keys)))

    @cached_property
    def steps(self) -> Array:
        """For each span, how much of its mean may be rounding."""

        def step(key: Key) -> float:
            return self.scale.step(float(self.right[key].mean()), self.figures.resolution(key))

        return np.array([np.mean([step(key) for key in span]) for span in self.spans])

    def points(self, runs: Columns) -> Array:
        """A row for each run, with the mean of each span on the metric's scale."""
        means = [self.scale.onto([runs[key] for key in span]).mean(0) for span in self.spans]
        return np.stack(means, axis=1)

    def best(self, runs: Columns, span: Sequence[Key]) -> Array:
        """For each run. A metric has bad spells, and so its best in a span is steadier than its mean."""
        values = np.array([runs[key] for key in span])
        direction = worse_direction(span[0])
        best: Array = direction * (direction * values).min(0) if direction else np.median(values, axis=0)
        return best

    def place(self, span: Sequence[Key]) -> str:
        """As in "epochs 5-21"."""
        counter = self.figures.references.counter
        if not span[0].epoch:
            return "the end"
        first, last = (position(key.epoch or 0, counter) for key in (span[0], span[-1]))
        return f"{counter} {first}" if first == last else f"{counter}s {first}-{last}"

    def on_own_branch(self, runs: Columns) -> Columns:
        """Without a minority of runs that went another way than what is tried, such as seeds that never learn."""
        ends = self.points(runs)[:, -1]
        ordered = np.sort(ends)
        cut = int(np.diff(ordered).argmax()) + 1
        lower, upper = ordered[:cut], ordered[cut:]
        if upper[0] - lower[-1] <= BRANCH_GAP * max(np.ptp(lower), np.ptp(upper), self.steps[-1]):
            return runs
        middle = (lower[-1] + upper[0]) / 2
        is_kept = (ends < middle) == (np.median(self.points(self.tried)[:, -1]) < middle)
        if 2 * is_kept.sum() <= len(ends):
            return runs
        return {key: values[is_kept] for key, values in runs.items()}

    def _time(self, key: Key) -> float:
        """The epochs that the fit has trained for."""
        assert key.epoch
        fit = self.figures.runs[0].fits[key.fit - 1]
        share = min(key.sample / fit.structure.splits["train"][0], 1) if key.sample else 1
        return max(key.epoch - 1 - fit.initial_epoch, 0) + share
