"""The report's charts, as inline SVG. They hold no text of the user's: captions are the page's job."""

import io
import math
import re
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Concatenate, ParamSpec

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from repro.measurements import Pictures
from repro.verdict.outcome import Check, Curve, Outcome, position

# Stand-ins, which become the page's CSS variables so that the charts follow its dark mode.
INK, OURS, SOURCE, MISS, GRID = "#000001", "#000002", "#000003", "#000004", "#000005"
_VARIABLES = {INK: "muted", OURS: "ours", SOURCE: "source", MISS: "ink", GRID: "line"}
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "repro",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": GRID,
    **dict.fromkeys(["axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color", "text.color"], INK),
}
MOST_MARKERS = 40
MOST_POINTS = 1000
LOG_RATIO = 30  # a curve that spans more than this reads better on a log scale

Arguments = ParamSpec("Arguments")


def _chart(draw: Callable[Concatenate[Axes, Arguments], None]) -> Callable[Arguments, Markup]:
    @wraps(draw)
    def svg(*arguments: Arguments.args, **options: Arguments.kwargs) -> Markup:
        with matplotlib.style.context(["default", _STYLE]), np.errstate(all="ignore"):
            figure = Figure(figsize=(4.4, 2.9))
            draw(figure.add_axes((0.17, 0.17, 0.79, 0.79)), *arguments, **options)
            metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
            figure.savefig(text := io.StringIO(), format="svg", transparent=True, metadata=metadata)
        drawn = text.getvalue().replace('id="first-miss"', 'class="first-miss"')
        drawn = re.sub(r' xmlns(:\w+)?="[^"]*"|xlink:|(?<=<g) id="[^"]*"|(?<=\n) +', "", drawn[drawn.index("<svg") :])
        drawn = re.sub(r"font: [^;\"]*|font-family: [^;\"]*", "font-size: 10px", drawn)
        return Markup(re.sub(r"#00000[1-5]", lambda colour: f"var(--{_VARIABLES[colour[0]]})", drawn))

    return svg


@_chart
def curve_chart(axes: Axes, curve: Curve, outcome: Outcome) -> None:
    def place(check: Check) -> float:
        assert check.key and check.key.epoch
        if curve.samples:
            return check.key.sample or curve.samples[-1] * check.key.epoch
        return position(check.key.epoch, outcome.counter)

    printed = [check for check in checks_on(curve, outcome) if curve.samples or not (check.key and check.key.sample)]
    xs = np.array(curve.samples or [position(epoch, outcome.counter) for epoch in range(1, len(curve.median) + 1)])
    kept = np.unique(np.linspace(0, len(xs) - 1, MOST_POINTS).astype(int))
    ours = _drawable(curve.median)
    axes.plot(xs[kept], ours[kept], color=OURS, linewidth=1.8, marker="o" if len(xs) <= 25 else "", markersize=3.5)
    if curve.low and len(xs) > 1:
        axes.fill_between(
            xs[kept], _drawable(curve.low)[kept], _drawable(curve.high)[kept], color=OURS, alpha=0.25, lw=0
        )
    elif curve.low:
        axes.vlines(xs, curve.low, curve.high, color=OURS, alpha=0.4, linewidth=6)

    shown = printed[:: math.ceil(len(printed) / MOST_MARKERS) or 1]
    sources = _drawable([float(check.source) for check in shown])
    axes.plot([*map(place, shown)], sources, "D", color=SOURCE, markerfacecolor="none", markersize=5.5)
    if ranged := [check for check in shown if check.low is not None and check.high is not None]:
        low, high = (_drawable([getattr(check, end) for check in ranged]) for end in ("low", "high"))
        width = 12 if len(ranged) <= 10 else 4
        axes.vlines([*map(place, ranged)], low, high, color=INK, alpha=0.22, linewidth=width, zorder=1)
    if (
        (miss := outcome.first_miss)
        and miss.key
        and miss.key.epoch
        and any(miss is c for c in checks_on(curve, outcome, miss.kind))
    ):
        axes.axvline(place(miss), color=MISS, linestyle=":", linewidth=1)
        axes.plot([place(miss)], _drawable([miss.ours]), "X", color=MISS, markersize=10, gid="first-miss")

    values = np.concatenate([ours, sources])
    positive = values[values > 0]
    if len(positive) and not (values < 0).any() and positive.max() > LOG_RATIO * positive.min():
        axes.set_yscale("log", nonpositive="mask")
        axes.yaxis.set_minor_locator(ticker.NullLocator())
    axes.yaxis.set_major_formatter(ticker.FuncFormatter(lambda value, _: f"{value:.4g}"))
    axes.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True, min_n_ticks=1))
    axes.set_xlabel("samples seen" if curve.samples else outcome.counter)


@_chart
def fit_chart(axes: Axes, pictures: Pictures) -> None:
    xs, ys = map(_drawable, zip(*pictures.data, strict=True))
    if pictures.line:
        axes.plot(*map(_drawable, zip(*pictures.line, strict=True)), color=OURS)
    else:
        axes.plot([xs.min(), xs.max()], [xs.min(), xs.max()], color=INK, linestyle="--", linewidth=1)
    axes.plot(xs, ys, "o", color=MISS if pictures.line else OURS, markersize=5 if len(xs) < 30 else 2.5, alpha=0.7)
    axes.set(xlabel="input" if pictures.line else "target", ylabel="target" if pictures.line else "prediction")


@_chart
def descent_chart(axes: Axes, pictures: Pictures) -> None:
    axes.plot(*map(_drawable, zip(*pictures.cost, strict=True)), color=INK, linewidth=1.2)
    weights, costs = map(_drawable, zip(*pictures.descent, strict=True))
    axes.plot(weights, costs, "o-", color=OURS, markersize=4, linewidth=1.2)
    axes.annotate("start", (weights[0], costs[0]), xytext=(8, 2), textcoords="offset points")
    axes.yaxis.set_major_formatter(ticker.FuncFormatter(lambda value, _: f"{value:.3g}"))
    axes.set(xlabel="weight", ylabel="loss")


def checks_on(curve: Curve, outcome: Outcome, kind: str = "figure") -> list[Check]:
    return [
        check
        for check in outcome.checks
        if check.kind == kind and check.key and check.key.epoch
        if (check.key.fit, check.key.metric) == (curve.fit, curve.metric)
    ]


def _drawable(values: Sequence[float | None]) -> NDArray[np.float64]:
    """NaN leaves a gap, where a diverged value would overflow the axis."""
    array = np.array(values, dtype=np.float64)
    return np.where(np.abs(array) < 1e38, array, np.nan)
