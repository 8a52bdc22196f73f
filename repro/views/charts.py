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
            text = io.StringIO()
            no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
            figure.savefig(text, format="svg", transparent=True, metadata=no_metadata)
        return _inlined(text.getvalue())

    return svg


@_chart
def curve_chart(axes: Axes, curve: Curve, outcome: Outcome) -> None:
    printed = [check for check in outcome.checks if check.kind == "figure" and _lies_on(curve, check)]
    if not curve.samples:  # a number from within an epoch has no place among whole epochs
        printed = [check for check in printed if check.key and not check.key.sample]
    every = max(math.ceil(len(printed) / MOST_MARKERS), 1)
    shown = printed[::every]

    _draw_ours(axes, curve, outcome.counter)
    places = [_place(check, curve, outcome.counter) for check in shown]
    sources = _drawable([float(check.source) for check in shown])
    axes.plot(places, sources, "D", color=SOURCE, markerfacecolor="none", markersize=5.5)
    miss = outcome.first_miss
    if miss and _lies_on(curve, miss):
        place = _place(miss, curve, outcome.counter)
        ours = next((check.ours for check in printed if check.key == miss.key), miss.ours)
        axes.axvline(place, color=MISS, linestyle=":", linewidth=1)
        axes.plot([place], _drawable([ours]), "X", color=MISS, markersize=10, gid="first-miss")

    if _spans_decades(np.concatenate([_drawable(curve.median), sources])):
        axes.set_yscale("log", nonpositive="mask")
        axes.yaxis.set_minor_locator(ticker.NullLocator())
    axes.set_ylim(axes.get_ylim())  # the curves set the scale, however wide a range is
    _draw_ranges(axes, shown, places)
    axes.yaxis.set_major_formatter(ticker.FuncFormatter(lambda value, _: f"{value:.4g}"))
    axes.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True, min_n_ticks=1))
    axes.set_xlabel("samples seen" if curve.samples else outcome.counter)


@_chart
def fit_chart(axes: Axes, pictures: Pictures) -> None:
    xs, ys = _columns(pictures.data)
    size = 5 if len(xs) < 30 else 2.5
    if pictures.line:
        axes.plot(*_columns(pictures.line), color=OURS)
        axes.plot(xs, ys, "o", color=MISS, markersize=size, alpha=0.7)
        axes.set(xlabel="input", ylabel="target")
    else:
        axes.plot([xs.min(), xs.max()], [xs.min(), xs.max()], color=INK, linestyle="--", linewidth=1)
        axes.plot(xs, ys, "o", color=OURS, markersize=size, alpha=0.7)
        axes.set(xlabel="target", ylabel="prediction")


@_chart
def descent_chart(axes: Axes, pictures: Pictures) -> None:
    axes.plot(*_columns(pictures.cost), color=INK, linewidth=1.2)
    weights, costs = _columns(pictures.descent)
    axes.plot(weights, costs, "o-", color=OURS, markersize=4, linewidth=1.2)
    axes.annotate("start", (weights[0], costs[0]), xytext=(8, 2), textcoords="offset points")
    axes.yaxis.set_major_formatter(ticker.FuncFormatter(lambda value, _: f"{value:.3g}"))
    axes.set(xlabel="weight", ylabel="loss")


def _draw_ours(axes: Axes, curve: Curve, counter: str) -> None:
    epochs = range(curve.first_epoch, curve.first_epoch + len(curve.median))
    places = curve.samples or [position(epoch, counter) for epoch in epochs]
    kept = np.unique(np.linspace(0, len(places) - 1, MOST_POINTS).astype(int))
    xs = np.array(places)[kept]
    marker = "o" if len(xs) <= 25 else ""
    axes.plot(xs, _drawable(curve.median)[kept], color=OURS, linewidth=1.8, marker=marker, markersize=3.5)
    if curve.low and len(xs) > 1:
        axes.fill_between(xs, _drawable(curve.low)[kept], _drawable(curve.high)[kept], color=OURS, alpha=0.25, lw=0)
    elif curve.low:
        axes.vlines(xs, curve.low, curve.high, color=OURS, alpha=0.4, linewidth=6)


def _draw_ranges(axes: Axes, checks: list[Check], places: list[float]) -> None:
    lows = _drawable([check.low for check in checks]).clip(*axes.get_ylim())
    highs = _drawable([check.high for check in checks]).clip(*axes.get_ylim())
    has_range = np.isfinite(highs - lows)
    if has_range.any():
        width = 12 if len(checks) <= 10 else 4
        xs = np.array(places)[has_range]
        axes.vlines(xs, lows[has_range], highs[has_range], color=INK, alpha=0.22, linewidth=width, zorder=1)


def _lies_on(curve: Curve, check: Check) -> bool:
    key = check.key
    return key is not None and key.epoch is not None and (key.fit, key.metric) == (curve.fit, curve.metric)


def _place(check: Check, curve: Curve, counter: str) -> float:
    assert check.key and check.key.epoch
    if curve.samples:
        return check.key.sample or curve.samples[-1] * (check.key.epoch - curve.first_epoch + 1)
    return position(check.key.epoch, counter)


def _spans_decades(values: NDArray[np.float64]) -> bool:
    positive = values[values > 0]
    if len(positive) == 0 or (values < 0).any():
        return False
    return bool(positive.max() > LOG_RATIO * positive.min())


def _inlined(document: str) -> Markup:
    """An SVG file as a part of the page: without ids that would clash, and with the page's font and colours."""
    svg = document[document.index("<svg") :].replace('id="first-miss"', 'class="first-miss"')
    svg = re.sub(r' xmlns(:\w+)?="[^"]*"|xlink:|(?<=<g) id="[^"]*"|(?<=\n) +', "", svg)
    svg = re.sub(r"font: [^;\"]*|font-family: [^;\"]*", "font-size: 10px", svg)
    return Markup(re.sub(r"#00000[1-5]", lambda colour: f"var(--{_VARIABLES[colour[0]]})", svg))


def _columns(points: Sequence[tuple[float, float]]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    return _drawable([x for x, _ in points]), _drawable([y for _, y in points])


def _drawable(values: Sequence[float | None]) -> NDArray[np.float64]:
    """NaN leaves a gap, where a diverged value would overflow the axis."""
    array = np.array(values, dtype=np.float64)
    return np.where(np.abs(array) < 1e38, array, np.nan)
