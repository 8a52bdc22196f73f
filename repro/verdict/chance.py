"""Whether the printed numbers of a random fit differ from the port's by more than chance explains."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from repro.experiment.references import FEWEST_RUNS
from repro.measurements import Key
from repro.verdict.curves import Series
from repro.verdict.figures import Figures, describe_ours
from repro.verdict.outcome import LAST_EPOCH, Check
from repro.verdict.statistics import (
    FALSE_ALARMS,
    RUNS_THAT_SHOW_A_TAIL,
    Scale,
    Transform,
    Trial,
    allowed_distance,
    allowed_range,
    covariance_of,
    median,
    whitening,
    worse_direction,
)
from repro.verdict.stopping import source_stopped

CURVE_ALARMS = 0.3 * FALSE_ALARMS  # for the main curves of all fits. The controls take about as much.
RANGE_ALARMS = 0.3 * FALSE_ALARMS  # for all ranges together, by Bonferroni's rule
OUTLIERS = 0.002  # the share of a right run's other numbers that lie outside their ranges, which decide nothing
WIDEST_RATIO = 10  # of the ends of a range that still means something
WIDEST_SHARE = 0.5


@dataclass(frozen=True)
class CurveTest:
    """Hotelling's test on the spans of a fit's main series, which is its training loss if that was printed."""

    series: Series
    distance: float  # in standard deviations
    limit: float
    least_shift: float  # of all spans together and on the metric's scale, that reaches the limit

    @property
    def least_change(self) -> float | None:
        """The same as a share of the metric."""
        return math.expm1(min(self.least_shift, 50)) if self.series.scale.transform is Transform.LOG else None


class Chance:
    """With a spread, its runs are the right ones and the port is tried. Otherwise the source is, against our seeds."""

    def __init__(self, figures: Figures) -> None:
        self._figures = figures
        self._series: list[Series] = []
        self._main: list[Series] = []
        for fit in sorted({figure.fit for figure in figures.references.figures}):
            found = self._series_of(fit)
            if found:
                main = min(found, key=_unfitness_as_main)
                branch = main.on_own_branch(main.right)
                if len(branch[main.keys[0]]) >= FEWEST_RUNS:
                    found = [
                        replace(series, right=branch) if series.right is main.right else series for series in found
                    ]
                self._series += found
                self._main.append(min(found, key=_unfitness_as_main))

    @cached_property
    def curve_tests(self) -> list[CurveTest]:
        return [self._curve_test(series) for series in self._main]

    @cached_property
    def checks(self) -> list[Check]:
        """Those that decide come first, so that the first miss is one of them."""
        figures = self._figures
        numbers = {figure.key: figures.unjudged_check(figure) for figure in figures.in_order}
        deciding = []
        for test in self.curve_tests:
            deciding.append((self._curve_check(test), test.series.keys))
        for series in self._series:
            spans = list(self._tested_spans(series))
            deciding += [(self._span_check(series, span), span) for span in spans if len(span) > 1]
            for key in series.keys:
                self._settle(numbers[key], series, [key], decides=[key] in spans)
        for check, keys in deciding:
            if check.status == "miss":
                fail_with_curve([numbers[key] for key in keys])
        stops = [self._stop_check(fit) for fit in figures.stopping]
        return [*(check for check, _ in deciding), *numbers.values(), *stops]

    def _series_of(self, fit: int) -> list[Series]:
        figures = self._figures
        found = []
        for (number, _), printed in figures.series.items():
            keys = [figure.key for figure in printed if number == fit and self._can_be_judged(figure.key)]
            in_spread = [key for key in keys if key in figures.spread]
            others = [key for key in keys if key not in figures.spread]
            found += [self._new_series(group) for group in (in_spread, others) if group]
        return found

    def _new_series(self, keys: list[Key]) -> Series:
        figures = self._figures
        if keys[0] in figures.spread:
            return Series(figures, keys, figures.spread, figures.ours, Trial(len(figures.runs), is_port=True))
        return Series(figures, keys, figures.ours, figures.printed, Trial())

    def _can_be_judged(self, key: Key) -> bool:
        figures = self._figures
        if key not in figures.ours or figures.is_skipped(key):
            return False
        if not np.isfinite(figures.ours[key]).all() or not np.isfinite(figures.printed[key]).all():
            return False
        return key in figures.spread or len(figures.ours[key]) >= FEWEST_RUNS

    def _tested_spans(self, series: Series) -> Iterator[list[Key]]:
        """Those that have a range to keep: its last numbers, and its spans unless Hotelling's test has those."""
        is_main = any(series is main for main in self._main)
        spans = [] if is_main and not series.keys[0].held_out else series.spans
        yield from spans
        for key in series.keys:
            if (key is series.keys[-1] or not key.epoch) and [key] not in spans:
                yield [key]

    @cached_property
    def _alarms_of_a_range(self) -> float:
        count = sum(len(list(self._tested_spans(series))) for series in self._series) + len(self._figures.stopping)
        return RANGE_ALARMS / count

    def _curve_test(self, series: Series) -> CurveTest:
        right = series.points(series.right)
        centre = right.mean(0)
        white = whitening(covariance_of(right), series.steps)
        tried = np.median((series.points(series.tried) - centre) @ white, axis=0)
        limit = allowed_distance((right - centre) @ white, series.trial, CURVE_ALARMS / len(self._main))
        if series.keys[0].held_out:  # a single bad epoch could throw it off, so only the ranges decide
            limit = math.inf
        return CurveTest(series, float(np.linalg.norm(tried)), limit, limit / float(np.linalg.norm(white.sum(0))))

    def _curve_check(self, test: CurveTest) -> Check:
        series, figures = test.series, self._figures
        check = Check("curve", f"{series.label}, curve", "ok", ours=test.distance, key=series.keys[-1])
        check.ours_text = f"{test.distance:.2f} std" if test.distance < 100 else f"{test.distance:.3g} std"
        check.high = float(f"{test.limit:.3g}") if math.isfinite(test.limit) else None
        if test.distance > test.limit:
            ours, printed = (np.median(series.points(runs), axis=0) for runs in (figures.ours, figures.printed))
            stds = series.points(series.right).std(0, ddof=1) + series.steps + 1e-30
            worst = int((np.abs(ours - printed) / stds).argmax())
            check.status, check.key = "miss", series.spans[worst][0]
            check.reason = (
                f"The curve of {series.label} is {test.distance:.3g} standard deviations off, and chance explains "
                f"{test.limit:.3g}. In {series.place(series.spans[worst])} it is {series.scale.back(ours[worst]):.4g}, "
                f"and the source has {series.scale.back(printed[worst]):.4g}."
            )
            if not series.points(figures.ours).std(0).round(12).any() and len(figures.runs) > 1:
                check.reason += " Every seed gave the same: set deterministic=True."
        return check

    def _span_check(self, series: Series, span: list[Key]) -> Check:
        word = "best" if worse_direction(span[0]) else "median"
        printed = float(series.best(self._figures.printed, span)[0])
        label = f"{series.label}, {word} of {series.place(span)}"
        check = Check("trend", label, "unjudged", f"{printed:.4g}", key=span[-1])
        describe_ours(check, series.best(self._figures.ours, span), printed)
        self._settle(check, series, span)
        return check

    def _stop_check(self, fit: int) -> Check:
        figures, key = self._figures, Key(LAST_EPOCH, fit)
        check = figures.unjudged_stop(fit)
        if not self._can_be_judged(key):
            return check
        series = self._new_series([key])
        self._settle(check, series, [key])
        assert check.high is not None
        planned = figures.runs[0].fits[fit - 1].hyperparameters.epochs
        check.high = min(check.high, max(planned, float(series.right[key].max())))
        if not series.trial.is_port and not source_stopped(figures.references, fit):
            check.low = None  # it may have gone on after its last printed epoch
            if check.allows(figures.stopping[fit]):
                check.status, check.reason = "ok", ""
        if check.status == "miss":
            check.reason = figures.why_stop_misses(fit)
        return check

    def _settle(self, check: Check, series: Series, span: list[Key], decides: bool = True) -> None:
        right, tried = series.best(series.right, span), median(series.best(series.tried, span))
        resolution = max(map(self._figures.resolution, span))
        false_alarms = self._alarms_of_a_range if decides else OUTLIERS
        check.low, check.high = allowed_range(span, right, series.trial, false_alarms, resolution)
        if check.allows(tried):
            is_wide = _is_too_wide(Scale.of(span[0], right, resolution), check.low, check.high, resolution)
            check.status = "wide" if is_wide else "ok"
            return
        check.status = "miss" if decides else "outlier"
        if decides and len(right) < RUNS_THAT_SHOW_A_TAIL:
            low, high = allowed_range(span, right, series.trial, false_alarms, resolution, long_tail=True)
            if low <= tried <= high:
                check.status = "unjudged"
                check.reason = (
                    f"{check.label} is {check.ours:.4g}, and the source has {check.source}. That is further off than "
                    "usual, and only more seeds can tell a mistake from one bad epoch."
                )


def fail_with_curve(numbers: list[Check]) -> None:
    """The numbers of a curve that is off do not match, even if each alone could. Their ranges would then mislead."""
    for check in numbers:
        if check.status in ("ok", "wide"):
            check.low = check.high = None
        if check.status in ("ok", "wide", "outlier", "unjudged"):
            check.status = "miss"


def _unfitness_as_main(series: Series) -> tuple[bool, bool, bool, int]:
    key = series.keys[0]
    return not worse_direction(key), key.held_out, key.quantity != "loss", -len(series.keys)


def _is_too_wide(scale: Scale, low: float, high: float, resolution: float) -> bool:
    if scale.transform is Transform.ARCSINE_ROOT:
        return high - low > WIDEST_SHARE
    if scale.transform is Transform.LOG:
        return high > WIDEST_RATIO * max(low, resolution)
    return min(-low, high) > WIDEST_RATIO * resolution  # not even its sign is known
