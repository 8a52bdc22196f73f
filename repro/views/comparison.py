"""Two runs side by side, for a terminal or a notebook cell."""

from rich.console import Group, RenderableType
from rich.text import Text

from repro.runs.comparison import StoredComparison
from repro.views.cells import number
from repro.views.terminal import as_text, plain, table


class Comparison(StoredComparison):
    """What `compare` found. It displays as its table, and `same` says whether every metric stayed within noise."""

    def __repr__(self) -> str:
        return as_text(comparison_view(self))


def comparison_view(comparison: StoredComparison) -> RenderableType:
    rows = [
        (f"{move.experiment} {move.label}", *(number(x, 6) for x in (move.before, move.after)), *[noise, move.status])
        for move in comparison.movements
        for noise in ["" if move.noise is None else f"±{move.noise:.2g}"]
    ]
    parts: list[RenderableType] = [plain(f"From {comparison.before} to {comparison.after}"), Text()]
    parts += [table(("metric", "before", "after", "noise", ""), rows), Text()] if rows else []
    if comparison.differences:
        changed = [(name, *values) for name, values in comparison.differences.items()]
        parts += [table(("what differs", "before", "after"), changed, numeric=False), Text()]
    else:
        parts.append(Text("Settings, versions and device are the same."))
    statuses = [move.status for move in comparison.movements]
    parts.append(Text(f"{statuses.count('moved')} of {len(statuses)} metrics moved by more than noise.", "bold"))
    if unknown := statuses.count("unknown"):
        parts.append(Text(f"The noise of {unknown} is unknown. Run both with --seeds 10 to measure it."))
    if comparison.vanished:
        parts.append(plain(f"Missing from the second run: {'; '.join(comparison.vanished)}.", "bold red"))
    return Group(*parts, *(plain(f"{name} did not finish in both runs.") for name in comparison.unfinished))
