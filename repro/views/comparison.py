"""Two runs side by side, for a terminal or a notebook cell."""

from rich.console import Group, RenderableType
from rich.text import Text

from repro.errors import option
from repro.runs.comparison import StoredComparison
from repro.verdict.movement import Movement
from repro.views.cells import number
from repro.views.terminal import as_text, plain, table


class Comparison(StoredComparison):
    """What `compare` found. It displays as its table, and `same` says whether every metric stayed within noise."""

    def __repr__(self) -> str:
        return as_text(comparison_view(self))


def comparison_view(comparison: StoredComparison) -> RenderableType:
    parts: list[RenderableType] = [plain(f"From {comparison.before} to {comparison.after}"), Text()]
    if comparison.movements:
        rows = [_row(movement) for movement in comparison.movements]
        parts += [table(("metric", "before", "after", "noise", ""), rows), Text()]
    if comparison.differences:
        changed = [(name, *values) for name, values in comparison.differences.items()]
        parts += [table(("what differs", "before", "after"), changed, numeric=False), Text()]
    else:
        parts.append(Text("Settings, versions and device are the same."))
    statuses = [movement.status for movement in comparison.movements]
    parts.append(Text(f"{statuses.count('moved')} of {len(statuses)} metrics moved by more than noise.", "bold"))
    if "unknown" in statuses:
        remedy = f"Run both with {option('seeds', 10)} to measure it."
        parts.append(Text(f"The noise of {statuses.count('unknown')} is unknown. {remedy}"))
    if comparison.vanished:
        parts.append(plain(f"Missing from the second run: {'; '.join(comparison.vanished)}.", "bold red"))
    parts += [plain(f"{name} did not finish in both runs.") for name in comparison.unfinished]
    return Group(*parts)


def _row(movement: Movement) -> tuple[str, ...]:
    label = f"{movement.experiment} {movement.label}"
    noise = "" if movement.noise is None else f"±{movement.noise:.2g}"
    return label, number(movement.before, 6), number(movement.after, 6), noise, movement.status
