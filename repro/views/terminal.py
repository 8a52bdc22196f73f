"""Tables for a terminal, a pipe or a notebook cell. Users' words go in as `Text`, and so are never markup."""

import io
from collections.abc import Iterator, Sequence

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from repro.measurements import Key
from repro.runs.store import Entry, StoredRun, shortest
from repro.verdict.outcome import Check, Outcome, position
from repro.verdict.steps import StepCheck
from repro.views.cells import Cells, advice, cells, headline, number, printable, tally, total

WIDTH = 80
MOST_STEPS_SHOWN = 21
WIDEST_UNWRAPPED_VALUES = 57
_STYLES = {
    **dict.fromkeys(["reproduced", "ok", "same", "matches"], "green"),
    **dict.fromkeys(["differs", "failed", "MISS", "moved"], "bold red"),
    **dict.fromkeys(["inconclusive", "absent", "unsure", "unknown", "unchecked"], "yellow"),
    **dict.fromkeys(["gap", "gaps", "incomplete", "partial"], "yellow"),
    **dict.fromkeys(["skipped", "wide", "outlier"], "dim"),
}


def show(view: RenderableType) -> None:
    console = Console(force_jupyter=False)
    if console.is_terminal:
        console.print(view, width=min(console.width, 100), crop=False)
    else:
        print(as_text(view))


def as_text(view: RenderableType) -> str:
    return "\n".join(line.rstrip() for line in _recorded(view).export_text().splitlines())


def as_html(view: RenderableType) -> str:
    return _recorded(view).export_html(inline_styles=True, code_format='<pre style="line-height:1.25">{code}</pre>')


def run_view(run: StoredRun, everything: bool = False) -> RenderableType:
    parts: list[RenderableType] = []
    for entry, outcome in zip(run.record.experiments, run.experiments, strict=True):
        parts += [outcome_view(run, entry, outcome, everything), Text()]
    return Group(*parts, Text(f"{total(run)}.", "bold"), Unbroken(f"Stored in {shortest(run.folder)}"))


def outcome_view(run: StoredRun, entry: Entry, outcome: Outcome, everything: bool = False) -> RenderableType:
    title = Text.assemble((printable(outcome.name), "bold"), ": ", _word(outcome.verdict), _aside(outcome))
    tables = list(_tables(outcome, everything))
    if everything and outcome.step_check:
        if tables:
            tables.append(Text())
        tables += [step_table(outcome.step_check), Text()]
    return Group(title, *map(_indented, tables), *map(_sentence, advice(run, entry, outcome)))


def step_table(check: StepCheck) -> Table:
    rows = [(check.subject_of(item), item.keras, item.ours, item.status) for item in check.compared]
    return table(("compared", "Keras", "the port", ""), rows, numeric=False)


def table(header: Sequence[str], rows: Sequence[Sequence[str]], numeric: bool = True) -> Table:
    gap = 1 if len(header) > 5 else 2
    grid = Table(box=None, header_style="dim", pad_edge=False, padding=(0, gap, 0, 0))
    width_of_values = sum(max((len(row[index]) for row in rows), default=0) for index in range(1, len(header)))
    for index, name in enumerate(header):
        is_value = numeric and index > 0
        is_status = index == len(header) - 1 and name in ("verdict", "")
        # Only the labels give way when space is short, unless the values themselves are too long.
        no_wrap = is_value and width_of_values <= WIDEST_UNWRAPPED_VALUES
        is_number = is_value and not is_status
        grid.add_column(plain(name), justify="right" if is_number else "left", overflow="fold", no_wrap=no_wrap)
    for row in rows:
        grid.add_row(*map(plain, row[:-1]), _word(row[-1]))
    return grid


def _tables(outcome: Outcome, everything: bool) -> Iterator[RenderableType]:
    checks = outcome.checks if everything else headline(outcome)
    if checks:
        yield _table_of_checks(checks, outcome, shorten=not everything)
    miss = outcome.first_miss
    if not everything and outcome.watched and outcome.deterministic and miss and miss.key:
        yield Text()
        yield _step_by_step(outcome, miss.key)


def _table_of_checks(checks: list[Check], outcome: Outcome, shorten: bool) -> Table:
    with_seeds = outcome.seeds > 1
    header = Cells("metric", "source", "median" if with_seeds else "ours", "std", "rank", "allowed", "verdict")
    rows = []
    for check in checks:
        row = cells(check, outcome)
        if shorten and _overlong(row.source):
            row = row._replace(source=number(float(row.source), 8))
        if with_seeds:
            row = row._replace(allowed=row.allowed.replace(" to ", ".."))
        rows.append(row.shown(with_seeds))
    return table(header.shown(with_seeds), rows)


def _step_by_step(outcome: Outcome, miss: Key) -> RenderableType:
    """The watched weights from the first miss on, which shows how they run away."""
    by_epoch: dict[int, list[str]] = {}
    header: list[str] = [outcome.counter]
    for check in outcome.checks:
        key = check.key
        if key and key.epoch and key.fit == miss.fit and check.kind == "figure" and check.ours is not None:
            if f"our {key.metric}" not in header:
                header += [f"source {key.metric}", f"our {key.metric}"]
            row = by_epoch.setdefault(key.epoch, [str(position(key.epoch, outcome.counter))])
            row += [check.source, number(check.ours, 6)]
    rows = [row for epoch, row in by_epoch.items() if len(row) == len(header) and epoch >= (miss.epoch or 0)]
    if not rows:
        return Text()
    return table(header, rows[:MOST_STEPS_SHOWN])


class Unbroken:
    """A line to copy, which the terminal may wrap but we may not."""

    def __init__(self, text: str) -> None:
        self.text = printable(text)

    def __rich_console__(self, *_: object) -> Iterator[Text]:
        yield Text(self.text, no_wrap=True, overflow="ignore")


def _sentence(text: str) -> RenderableType:
    words, colon, command = text.partition(": repro ")
    if colon and len(text) > WIDTH - 2:
        return Group(_indented(plain(f"{words}:")), Unbroken(f"    repro {command}"))
    return _indented(plain(text))


def _overlong(source: str) -> bool:
    return len(source) > 12 and source.replace(".", "", 1).lstrip("-").isdecimal()


def _aside(outcome: Outcome) -> Text:
    return Text(f" ({tally(outcome)})" if tally(outcome) else "", "dim")


def _indented(view: RenderableType, depth: int = 2) -> RenderableType:
    return Padding(view, (0, 0, 0, depth), expand=False)


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _word(word: str) -> Text:
    return plain(word, _STYLES.get(word, ""))


def _recorded(view: RenderableType) -> Console:
    console = Console(file=io.StringIO(), width=WIDTH, record=True, force_jupyter=False)
    console.print(view, crop=False)
    return console
