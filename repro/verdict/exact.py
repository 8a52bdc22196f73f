"""Hold a deterministic fit to the printed digits."""

import math

from repro.experiment.references import Figure
from repro.verdict.figures import Figures
from repro.verdict.outcome import Check
from repro.verdict.stopping import source_stopped

WIDEST_ROUNDING = 0.1  # as a share of the printed number
VANISHED = 1e-3  # a metric that has fallen to this share of its largest value may be all rounding


def exact_checks(figures: Figures) -> list[Check]:
    """In the order of training, so that the first miss is where the port went off."""
    checks = [_figure_check(figures, figure) for figure in figures.in_order]
    return checks + [_stop_check(figures, fit) for fit in figures.stopping]


def _figure_check(figures: Figures, figure: Figure) -> Check:
    check = figures.unjudged_check(figure)
    if check.ours is None:
        return check
    allowance = figures.resolution(figure.key)
    check.low, check.high = figure.value - allowance, figure.value + allowance
    if not math.isfinite(check.high - check.low):  # our weights overflowed, or the source printed NaN
        check.low = check.high = figure.value
    if not math.isfinite(figure.value):
        return check
    check.status = "ok" if check.allows(check.ours) else "miss"
    if check.status == "ok" and _is_lost_in_rounding(figures, figure):
        check.status = "unjudged"
        check.reason = (
            f"Float32 rounding alone could move {check.label} ({figure.text}) by {figures.rounding[figure.key]:.2g}, "
            "so a match proves nothing. Remove deterministic=True, or judge the fit by a Threshold."
        )
    return check


def _is_lost_in_rounding(figures: Figures, figure: Figure) -> bool:
    """Whether the allowance is too wide to mean anything. That of a loss which has reached 0 is not."""
    rounding = figures.rounding.get(figure.key, 0.0)
    if rounding <= max(WIDEST_ROUNDING * abs(figure.value), figures.half_units[figure.key]):
        return False
    fit = figures.runs[0].fits[figure.fit - 1]
    values = [other.value for other in figures.series[figure.fit, figure.metric]]
    values += fit.curves.get(figure.metric, [])[:1]
    values.append(fit.untrained.get(figure.key.quantity, 0.0))
    return rounding > VANISHED * max(map(abs, values))


def _stop_check(figures: Figures, fit: int) -> Check:
    check = figures.unjudged_stop(fit)
    assert check.ours is not None
    check.low = figures.stopping[fit]
    # A source that is not known to have stopped may have gone on after its last printed epoch.
    check.high = check.low if source_stopped(figures.references, fit) else None
    check.status = "ok" if check.allows(check.ours) else "miss"
    if check.status == "miss":
        check.reason = figures.why_stop_misses(fit)
    return check
